"""The model that a run's settings describe, and its saved weights."""

import inspect
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.models import format1
from tf_seg.models.adversarial import AdversarialModel
from tf_seg.models.base import SegmentationModel
from tf_seg.models.names import Variables, named_state, named_weights
from tf_seg.settings import Run, Settings
from tf_seg.settings.run import Weights
from tf_seg.settings.specs import model_class, model_name
from tf_seg.settings.specs.built_in import ADVERSARY, BALL_OPTIONS
from tf_seg.settings.specs.constructors import NO_DEFAULT, network_options, option_defaults


def with_every_option(settings: Settings) -> Settings:
    """The settings with the model's defaults spelled out, so that a saved run does not depend on them."""
    network = model_class(settings.model)
    adversary = option_defaults(AdversarialModel) | settings.model_options if settings.adversarial else {}
    options = {key: value for key, value in adversary.items() if key not in option_defaults(network)}
    options |= option_defaults(network) | network_options(network, settings)
    options = {key: value for key, value in options.items() if value is not NO_DEFAULT}
    return settings.model_copy(update={"model_options": json.loads(json.dumps(options))})  # as they will be read back


def create_model(settings: Settings) -> SegmentationModel:
    """A built model with fresh weights."""
    with _precision(settings.precision):
        model = _create_network(settings)
        if settings.adversarial and not isinstance(model, AdversarialModel):
            options = {key: value for key, value in settings.model_options.items() if key in ADVERSARY.options}
            model = AdversarialModel(model, **options)
        model.build()
    return model


def settings_of(model: SegmentationModel, settings: Settings) -> Settings:
    """`settings` with the name and the options of a live model, so that `create_model` makes its like again."""
    adversarial = type(model) is AdversarialModel
    network = model.segmenter if adversarial else model
    if adversarial and isinstance(network, AdversarialModel):
        raise TfSegError(f"{type(network).__name__} has an adversary already, and a run cannot hold a second.")
    options, adversary = _options_of(network), _options_of(model) if adversarial else {}
    try:
        inspect.signature(type(network).__init__).bind(network, num_classes=0, num_features=0, **options)
    except TypeError as error:
        raise TfSegError(
            f"A run could not make a {type(network).__name__} again ({error}). Its constructor must take num_classes,"
            " num_features and its options by name."
        ) from None
    if network.balls:  # The adversary shares the network's.
        adversary = {key: value for key, value in adversary.items() if key not in BALL_OPTIONS}
    found = {"model": model_name(type(network)), "model_options": adversary | options, "adversarial": adversarial}
    settings = with_every_option(settings.model_copy(update=found))
    for wanted, held in ((options, network_options(type(network), settings)), (adversary, settings.model_options)):
        if lost := [key for key, value in wanted.items() if key not in held or held[key] != value]:
            raise TfSegError(f"A run holds one {lost[0]} for a network and its adversary. Give both the same.")
    return settings


def load_model(run: Run, which: Weights | None = None) -> SegmentationModel:
    """The trained network of a run, without any adversary, in float32."""
    options = network_options(model_class(run.settings.model), run.settings)
    alone = {"model_options": options, "adversarial": False, "precision": "float32"}
    model = create_model(run.settings.model_copy(update=alone)).segmenter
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


def _create_network(settings: Settings) -> SegmentationModel:
    network = model_class(settings.model)
    options = network_options(network, settings)
    try:
        return network(num_classes=len(settings.classes), num_features=settings.num_features, **options)
    except TypeError, ValueError:
        if unknown := options.keys() - option_defaults(network).keys():
            raise TfSegError(f"{settings.model} has no option {min(unknown)}. Install the model as it was.") from None
        raise


def _options_of(model: SegmentationModel) -> dict[str, Any]:
    """The options that a model was made with, as JSON holds them."""

    def plain(key: str, value: Any) -> Any:
        match value:
            case np.generic():
                return plain(key, value.item())
            case None | int() | str():
                return value
            case float() if math.isfinite(value):
                return value
            case list() | tuple() | range():
                return [plain(key, item) for item in value]
            case dict() if all(isinstance(name, str) for name in value):
                return {name: plain(key, item) for name, item in value.items()}
        raise TfSegError(
            f"The option {key} of {type(model).__name__} holds a {type(value).__name__} that JSON cannot, and a run"
            " holds no code. Give it finite numbers, strings, lists and dictionaries with names for keys."
        )

    others = {"num_classes", "num_features", "name", "trainable", "dtype"}
    others |= {"segmenter"} if type(model) is AdversarialModel else set()
    return {key: plain(key, value) for key, value in model.get_config().items() if key not in others}


@contextmanager
def _precision(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
