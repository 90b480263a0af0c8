"""From the voxels of one crop to the network's inputs. Training and inference share this graph."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from tf_seg.models.padding import cycle
from tf_seg.settings.features import SHAPES, column_names, column_slices
from tf_seg.settings.schema import CropSettings, FeatureSettings, InputSettings

Geometry = Callable[[tf.Tensor, int], dict[str, tf.Tensor]]


def frame(xyz: tf.Tensor, center: tf.Tensor, settings: InputSettings) -> tf.Tensor:
    """A crop's coordinates as the network takes them."""
    axes = {"xyz": [1.0, 1.0, 1.0], "xy": [1.0, 1.0, 0.0], "none": [0.0, 0.0, 0.0]}[settings.centering]
    return (xyz - center * axes) / settings.unit


def encode(
    xyz: tf.Tensor,
    columns: tf.Tensor,
    boxes: tf.Tensor,
    settings: FeatureSettings,
    scaling: Mapping[str, tuple[float, float]],
) -> tf.Tensor:
    """Every feature but the coordinates, on a scale near 1. `boxes` together span the whole cloud."""
    encoded = [columns[:, :0]]
    for feature, where in column_slices(settings.features).items():
        values = columns[:, where]
        if feature == "returns":  # A file without returns holds zeros, and so reads as single returns.
            values = tf.clip_by_value(values - 1, 0, 4) / 2
        elif feature != "color":
            mean, deviation = scaling[feature]
            values = (values - mean) / deviation
        encoded.append(values)
    end = settings.num_columns - len(SHAPES) * settings.shape
    lengths, shapes = columns[:, len(column_names(settings.features)) : end], columns[:, end:]
    encoded += [tf.math.log1p(lengths / settings.grid_size) / 2, 3 * shapes]
    if settings.room_position:
        low, high = tf.reduce_min(boxes[:, 0], axis=0), tf.reduce_max(boxes[:, 1], axis=0)
        encoded.append(tf.math.divide_no_nan(xyz - low, high - low))
    return tf.concat(encoded, axis=1)


def network_inputs(geometry: Geometry, xyz: tf.Tensor, features: tf.Tensor, size: int) -> dict[str, tf.Tensor]:
    """A batch of one crop: its geometry is built on the real points, and then everything is padded to `size`."""
    return {"features": cycle(features[None], size), **geometry(xyz[None], size)}


def pad_first(rows: tf.Tensor, settings: CropSettings) -> tf.Tensor:
    """With `pad_first`, fills a small crop with repeats before any neighbour is looked for, as the original does."""
    return cycle(rows[None], settings.num_points)[0] if settings.pad_first else rows
