"""From what a user chose to complete, checked settings, before TensorFlow loads."""

from collections.abc import Mapping
from typing import Any

from tf_seg.data import dataset_class
from tf_seg.errors import TfSegError
from tf_seg.settings import Run, Settings
from tf_seg.settings.networks import AdversaryOptions, network_schema
from tf_seg.settings.parsing import require_known, validate
from tf_seg.settings.recipes import recipe_values
from tf_seg.settings.schema import Schema

_GENERAL = set(Settings.model_fields) - {"model_options", "dataset_options"}


def resolve(chosen: Mapping[str, Any]) -> Settings:
    """Lays `chosen` over the dataset's values, and those over the recipe's."""
    kind = dataset_class(str(chosen.get("dataset", "files")))
    chosen = {"model": Settings().model, "recipe": kind.default_recipe, **chosen}
    checked = assemble(chosen)  # Refuses a bad key or value before the dataset reads anything.
    typed = {key: getattr(checked, key) if key in _GENERAL else value for key, value in chosen.items()}
    dataset = validate(kind, checked.dataset_options)
    settings = assemble(recipe_values(checked.recipe, checked.model) | dataset.defaults(typed) | chosen)
    if len(settings.classes) < 2:
        raise TfSegError(f"classes names {len(settings.classes)} classes, and a model needs two or more.")
    return settings


def resolve_resumed(run: Run, chosen: Mapping[str, Any]) -> Settings:
    """The run's own settings. Only its length, and where its data lies, may change."""
    before = run.settings.flat()
    settings = assemble(before | dict(chosen))
    for key, value in settings.flat().items():
        if value != before.get(key) and key not in ("epochs", "data_root"):
            raise TfSegError(
                f"{run.path} was started with {key}={before.get(key)}, so it cannot go on with {value}."
                " Start a new run with --init-from."
            )
    return settings


def assemble(values: Mapping[str, Any]) -> Settings:
    """Sorts flat keys into the general settings, the model's and the dataset's, and checks each group."""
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
    return general.model_copy(update={"model_options": options, "dataset_options": checked(dataset)})
