"""Random changes to a training crop. Each is a pure function of its seed."""

import math

import tensorflow as tf

from tf_seg.settings.features import column_slices
from tf_seg.settings.schema import AugmentationSettings


def uniform(seed: tf.Tensor, stream: int, shape: tuple[int, ...] = ()) -> tf.Tensor:
    """Numbers in [0, 1), independent from stream to stream.

    Stream 0 shuffles the crop, and those from 8 up are the features'. A new augmentation takes a negative one.
    """
    return tf.random.stateless_uniform(shape, tf.stack([seed, stream]))


def kept_share(seed: tf.Tensor, settings: AugmentationSettings) -> tf.Tensor:
    """The share of the voxels that thinning leaves."""
    return 1 - settings.thinning * uniform(seed, 1)


def move(xyz: tf.Tensor, seed: tf.Tensor, settings: AugmentationSettings) -> tf.Tensor:
    """Rotates about the vertical, scales each axis, mirrors x and adds noise, in that order."""
    if settings.rotate:
        angle = 2 * math.pi * uniform(seed, 2)
        cos, sin = tf.cos(angle), tf.sin(angle)
        xyz @= tf.convert_to_tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    if settings.scale:
        xyz *= 1 + settings.scale * (2 * uniform(seed, 3, (3,)) - 1)
    if settings.flip:
        xyz *= tf.where(uniform(seed, 4) < 0.5, [-1.0, 1.0, 1.0], 1.0)
    if settings.jitter:
        xyz += tf.random.stateless_normal(tf.shape(xyz), tf.stack([seed, 5]), stddev=settings.jitter)
    return xyz


def disturb(columns: tf.Tensor, seed: tf.Tensor, settings: AugmentationSettings) -> tf.Tensor:
    """Stretches the colours towards full contrast, and blanks whole features as if the file lacked them."""
    parts, end = [], 0
    for index, (feature, where) in enumerate(column_slices(settings.features).items()):
        values, end = columns[:, where], where.stop
        if feature == "color" and settings.color_contrast:
            low, high = tf.reduce_min(values, axis=0), tf.reduce_max(values, axis=0)
            blend = tf.where(uniform(seed, 6) < settings.color_contrast, uniform(seed, 7), 0.0)
            values += blend * (tf.math.divide_no_nan(values - low, high - low) - values)
        if settings.feature_dropout and feature in ("color", *settings.optional_features):
            values *= tf.cast(uniform(seed, 8 + index) >= settings.feature_dropout, tf.float32)
        parts.append(values)
    return tf.concat([*parts, columns[:, end:]], axis=1)
