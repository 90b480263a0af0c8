"""From what a user chose to complete, checked settings, before TensorFlow loads."""

from collections.abc import Mapping
from typing import Any

from tf_seg.data import dataset_class
from tf_seg.errors import TfSegError
from tf_seg.settings import Run, Settings
from tf_seg.settings.networks import AdversaryOptions, network_schema, with_matching_levels
from tf_seg.settings.parsing import require_known, validate
from tf_seg.settings.recipes import recipe_values
from tf_seg.settings.schema import Schema

_GENERAL = set(Settings.model_fields) - {"model_options", "dataset_options"}


def resolve(chosen: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Settings:
    """From weakest to strongest: the recipe, the dataset's values, those `inherited` from a run, and the `chosen`."""
    kind = dataset_class(str(chosen.get("dataset", "files")))
    base = {"model": Settings().model, "recipe": kind.default_recipe, **(inherited or {})}
    checked = assemble(base, chosen)  # Refuses a bad key or value before the dataset reads anything.
    typed = {key: getattr(checked, key) if key in _GENERAL else value for key, value in (base | dict(chosen)).items()}
    dataset = validate(kind, checked.dataset_options)
    settings = assemble(recipe_values(checked.recipe, checked.model) | dataset.defaults(typed) | base, chosen)
    if len(settings.classes) < 2:
        raise TfSegError(f"classes names {len(settings.classes)} classes, and a model needs two or more.")
    return settings


def resolve_resumed(run: Run, chosen: Mapping[str, Any]) -> Settings:
    """The run's own settings. Only its length, and where its data lies, may change."""
    before = run.settings.flat()
    settings = assemble(before, chosen)
    for key, value in settings.flat().items():
        if value != before.get(key) and key not in ("epochs", "data_root"):
            raise TfSegError(
                f"{run.path} was started with {key}={before.get(key)}, so it cannot go on with {value}."
                " Start a new run with --init-from."
            )
    return settings


def assemble(base: Mapping[str, Any], chosen: Mapping[str, Any]) -> Settings:
    """Lays flat keys over others, sorts them into general settings, the model's and the dataset's, and checks each."""
    values = {**base, **chosen}
    general = validate(Settings, {key: value for key, value in values.items() if key in _GENERAL})
    networks: list[type[Schema]] = [network_schema(general.model), *([AdversaryOptions] if general.adversarial else [])]
    dataset = dataset_class(general.dataset)
    known = _GENERAL.union(dataset.model_fields, *(schema.model_fields for schema in networks))
    for key in values:
        require_known(key, known, f"a setting of the model {general.model} and the dataset {general.dataset}")

    def checked(schema: Any, **dump: bool) -> dict[str, Any]:
        own = {key: value for key, value in values.items() if key in schema.model_fields}
        return validate(schema, own).model_dump(mode="json", **dump)

    options = {key: value for schema in networks for key, value in checked(schema, exclude_none=True).items()}
    settings = general.model_copy(update={"model_options": options, "dataset_options": checked(dataset)})
    return with_matching_levels(settings, chosen)
