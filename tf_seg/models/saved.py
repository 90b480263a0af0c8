"""The model that a run's settings describe, and its saved weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from tf_seg.errors import TfSegError
from tf_seg.layers.batch_norm import BatchNorm
from tf_seg.models import model_class
from tf_seg.models.adversarial import AdversarialModel
from tf_seg.models.base import SegmentationModel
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
    weights = run.read_weights(which)
    model = create_model(run.settings.model_copy(update={"adversarial": False, "precision": "float32"})).segmenter
    if [weight.shape for weight in weights] != [tuple(weight.shape) for weight in model.weights]:
        raise TfSegError(f"{run.weights_file(which)} does not fit the model in run.json. Copy the run again.")
    for variable, value in zip(model.weights, weights, strict=True):
        variable.assign(value)
    return model


def reset_statistics(model: keras.Model) -> None:
    """Makes each batch norm that is not frozen measure its statistics anew, from the next batch on."""
    for layer in model._flatten_layers():
        if isinstance(layer, BatchNorm) and layer.trainable:
            layer.reset()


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
