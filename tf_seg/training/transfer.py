"""Starting a model from another run's weights, also where the classes or features differ."""

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.models.base import SegmentationModel
from tf_seg.models.saved import load_model, reset_statistics
from tf_seg.progress import console
from tf_seg.settings import Run, Settings
from tf_seg.settings.features import column_names


def transfer_weights(source: Run, model: SegmentationModel, settings: Settings) -> None:
    """Copies every weight that fits. Inputs and classes are matched by name; a new input starts with no effect."""
    old, before = load_model(source), source.settings
    same_layers = len(old.weights) == len(model.weights)
    by_path = {_path(variable.path): variable for variable in old.weights}
    stem = next((each for each in model.weights if each.ndim == 2 and each.shape[0] == settings.num_features), None)
    copied = 0
    for index, variable in enumerate(model.weights):
        if (match := old.weights[index] if same_layers else by_path.get(_path(variable.path))) is None:
            continue
        value, shape = match.numpy(), variable.shape
        if "/logits/" in variable.path and value.shape[:-1] == shape[:-1]:
            value = _by_name(value.T, list(before.classes), variable.numpy().T, list(settings.classes)).T
        elif variable is stem and value.shape == (before.num_features, shape[1]):
            value = _by_name(value, _input_names(before), np.zeros(shape), _input_names(settings))
        if value.shape == shape:
            variable.assign(value)
            copied += value.size
    share = copied / model.count_params()
    if share < 0.5:
        raise TfSegError(f"Only {share:.0%} of this model fits the weights of {source.path}. Keep that run's widths.")
    reset_statistics(model)
    console.print(f"Starting from {source.path.name}, which gives {share:.1%} of the weights.")


def _path(path: str) -> str:
    """A variable's path without the model's own name, which Keras numbers."""
    return path.partition("/")[2]


def _input_names(settings: Settings) -> list[str]:
    return [
        *"xyz",
        *column_names(settings.features),
        *settings.descriptors,
        *[f"room {axis}" for axis in "xyz"] * settings.room_position,
    ]


def _by_name(old: np.ndarray, old_names: list[str], new: np.ndarray, new_names: list[str]) -> np.ndarray:
    return np.array(
        [old[old_names.index(name)] if name in old_names else row for name, row in zip(new_names, new, strict=True)]
    )
