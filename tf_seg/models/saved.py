"""The model that a run's settings describe, and its saved weights."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.models import format1, model_class
from tf_seg.models.adversarial import AdversarialModel
from tf_seg.models.base import SegmentationModel
from tf_seg.models.names import Variables, named_state, named_weights
from tf_seg.settings import Run, Settings
from tf_seg.settings.networks import option_defaults
from tf_seg.settings.run import Weights


def with_every_option(settings: Settings) -> Settings:
    """The settings with the model's defaults spelled out, so that a saved run does not depend on them."""
    options = {key: value for each in _constructors(settings)[::-1] for key, value in option_defaults(each).items()}
    options = json.loads(json.dumps(options | settings.model_options))  # as they will be read back
    return settings.model_copy(update={"model_options": options})


def create_model(settings: Settings) -> SegmentationModel:
    """A built model with fresh weights."""
    network, *wrappers = _constructors(settings)

    def options(constructor: type) -> dict[str, Any]:
        return {key: value for key, value in settings.model_options.items() if key in option_defaults(constructor)}

    with _precision(settings.precision):
        model = network(num_classes=len(settings.classes), num_features=settings.num_features, **options(network))
        for wrapper in wrappers:
            model = wrapper(model, **options(wrapper))
        model.build()
    return model


def load_model(run: Run, which: Weights | None = None) -> SegmentationModel:
    """The trained network of a run, without any adversary, in float32."""
    model = create_model(run.settings.model_copy(update={"adversarial": False, "precision": "float32"})).segmenter
    load_weights(model, run, which)
    return model


def load_weights(model: SegmentationModel, run: Run, which: Weights | None = None) -> None:
    """Sets a model's weights from a run of any format."""
    weights = run.read_named_weights(which)
    if format1.is_numbered(weights):
        weights = _renamed(weights, format1.weight_names(model), run.weights_file(which))
    _assign(named_weights(model), weights, run.weights_file(which))


def load_state(model: SegmentationModel, arrays: Mapping[str, np.ndarray], path: Path) -> None:
    """Sets a compiled model's `state_variables` from what `values(named_state(model))` gave, or from format 1."""
    if format1.is_numbered(arrays):
        arrays = _renamed(arrays, format1.state_names(model), path)
    _assign(named_state(model), arrays, path)


def values(variables: Variables) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in variables.items()}


def _renamed(arrays: Mapping[str, np.ndarray], names: list[str], path: Path) -> dict[str, np.ndarray]:
    if len(arrays) != len(names):
        raise _misfit(path, f"it has {len(arrays)} arrays for {len(names)} variables")
    return dict(zip(names, (arrays[number] for number in sorted(arrays, key=int)), strict=True))


def _assign(variables: Variables, arrays: Mapping[str, np.ndarray], path: Path) -> None:
    for name, variable in variables.items():
        if name not in arrays:
            raise _misfit(path, f"it lacks {name}")
        if arrays[name].shape != tuple(variable.shape):
            raise _misfit(path, f"its {name} has the shape {arrays[name].shape}, not {tuple(variable.shape)}")
    if extra := arrays.keys() - variables.keys():
        raise _misfit(path, f"the model has no {min(extra)!r}")
    for name, variable in variables.items():
        variable.assign(arrays[name])


def _misfit(path: Path, cause: str) -> TfSegError:
    return TfSegError(
        f"{path} does not fit the model in run.json: {cause}. Copy the run again, or install the model as it was."
    )


def _constructors(settings: Settings) -> list[type]:
    network = model_class(settings.model)
    wrapped = settings.adversarial and not issubclass(network, AdversarialModel)
    return [network, AdversarialModel] if wrapped else [network]


@contextmanager
def _precision(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
