"""Filling a crop of few points to the one shape that is compiled."""

import tensorflow as tf


def cycle(tensor: tf.Tensor, size: int | None) -> tf.Tensor:
    """Repeats the rows of `[batch, n, ...]` in order up to `[batch, size, ...]`. `n` may be dynamic."""
    if size is None:
        return tensor
    rows = tf.gather(tensor, tf.range(size) % tf.shape(tensor)[1], axis=1)
    return tf.ensure_shape(rows, [tensor.shape[0], size, *tensor.shape[2:]])
