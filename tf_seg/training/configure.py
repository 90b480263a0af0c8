"""From what a user chose to complete, checked settings, before TensorFlow loads."""

from collections.abc import Mapping
from typing import Any

from tf_seg.data import dataset_class
from tf_seg.errors import TfSegError
from tf_seg.settings import Run, Settings
from tf_seg.settings.parsing import require_known, validate
from tf_seg.settings.schema import Mark
from tf_seg.settings.specs import model_class, model_name, model_spec
from tf_seg.settings.specs.built_in import BUILT_IN
from tf_seg.settings.specs.constructors import network_options

_GENERAL = set(Settings.model_fields) - {"model_options", "dataset_options"}


def resolve(chosen: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Settings:
    """From weakest to strongest: the recipe, the dataset's values, those `inherited` from a run, and the `chosen`."""
    chosen = _named(chosen)
    kind = dataset_class(str(chosen.get("dataset", "files")))
    base = {"model": Settings().model, "recipe": kind.default_recipe, **(inherited or {})}
    checked = assemble(base, chosen)  # Refuses a bad key or value before the dataset reads anything.
    typed = {key: getattr(checked, key) if key in _GENERAL else value for key, value in (base | dict(chosen)).items()}
    dataset = validate(kind, checked.dataset_options)
    settings = assemble(model_spec(checked.model).recipe(checked.recipe) | dataset.defaults(typed) | base, chosen)
    if len(settings.classes) < 2:
        raise TfSegError(f"classes names {len(settings.classes)} classes, and a model needs two or more.")
    return settings


def resolve_resumed(run: Run, chosen: Mapping[str, Any]) -> Settings:
    """The run's own settings. Only its length, and where its data lies, may change."""
    before = run.settings.flat()
    settings = assemble(before, _named(chosen, run))
    for key, value in settings.flat().items():
        if value != before.get(key) and key not in ("epochs", "data_root"):
            raise TfSegError(
                f"{run.path} was started with {key}={before.get(key)}, so it cannot go on with {value}."
                " Start a new run from it with `init_from`."
            )
    return settings


def resolve_from(source: Run, chosen: Mapping[str, Any]) -> Settings:
    """The settings of a run that starts from the weights of `source`, whose model and inputs are its defaults."""
    before, chosen = source.settings, _named(chosen, source)
    if chosen.get("model", before.model) != before.model:
        raise TfSegError(f"{source.path} is a {before.model}, so it cannot start a {chosen['model']}.")
    options = before.model_options if before.model in BUILT_IN else network_options(model_class(before.model), before)
    # An option that the source does not name had the model's default, which None gives in place of the recipe's.
    inherited = {key: options.get(key) for key in model_spec(before.model).options}
    return resolve(chosen, inherited | {key: getattr(before, key) for key in Settings.marked(Mark.INHERITED)})


def assemble(base: Mapping[str, Any], chosen: Mapping[str, Any]) -> Settings:
    """Lays flat keys over others, sorts them into general settings, the model's and the dataset's, and checks each."""
    values = {**base, **chosen}
    general = validate(Settings, {key: value for key, value in values.items() if key in _GENERAL})
    spec, dataset = model_spec(general.model, general.adversarial), dataset_class(general.dataset)
    known = _GENERAL.union(dataset.model_fields, spec.options)
    for key in values:
        require_known(key, known, f"a setting of the model {general.model} and the dataset {general.dataset}")
    options = spec.parse({key: value for key, value in values.items() if value is not None})
    data = validate(dataset, {key: value for key, value in values.items() if key in dataset.model_fields})
    return general.model_copy(
        update={"model_options": spec.match_levels(options, chosen), "dataset_options": data.model_dump(mode="json")}
    )


def _named(chosen: Mapping[str, Any], run: Run | None = None) -> Mapping[str, Any]:
    """`chosen` with a name in place of a model class. A class that has been installed since keeps its name in `run`."""
    if "model" not in chosen:
        return chosen
    name = model_name(chosen["model"])
    if (
        run
        and not {name, run.settings.model} & BUILT_IN.keys()
        and model_class(name) is model_class(run.settings.model)
    ):
        name = run.settings.model
    return {**chosen, "model": name}
