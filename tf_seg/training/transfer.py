"""Starting a model from another run's weights, also where the classes or features differ."""

import logging
import re

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.layers.batch_norm import reset_statistics
from tf_seg.models.base import SegmentationModel
from tf_seg.models.names import named_weights
from tf_seg.models.saved import load_model, values
from tf_seg.settings import Run, Settings
from tf_seg.settings.features import column_names

logger = logging.getLogger(__name__)

_STEM = re.compile(r"(trunk/stem|encoder_0/scale_\d+_unit_0)/kernel")
"""The matrices of the built-in models that take the inputs. A plug-in's is its first of that height."""


def transfer_weights(source: Run, model: SegmentationModel, settings: Settings) -> None:
    """Copies every weight that fits. Inputs and classes are matched by name; a new input starts with no effect."""
    old, before, new = values(named_weights(load_model(source))), source.settings, named_weights(model)
    fitting = [name for name, each in new.items() if each.ndim == 2 and each.shape[0] == settings.num_features]
    stems = list(filter(_STEM.fullmatch, fitting)) or fitting[:1]
    copied = 0
    for name, variable in new.items():
        if name not in old:
            continue
        value, shape = old[name], variable.shape
        if "logits" in name.split("/") and value.shape[:-1] == shape[:-1]:
            value = _by_name(value.T, list(before.classes), variable.numpy().T, list(settings.classes)).T
        elif name in stems and value.shape == (before.num_features, shape[1]):
            value = _by_name(value, _input_names(before), np.zeros(shape), _input_names(settings))
        if value.shape == shape:
            variable.assign(value)
            copied += value.size
    share = copied / model.count_params()
    if share < 0.5:
        raise TfSegError(f"Only {share:.0%} of this model fits the weights of {source.path}. Keep that run's widths.")
    reset_statistics(model)
    logger.info(f"Starting from {source.path.name}, which gives {share:.1%} of the weights.")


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
