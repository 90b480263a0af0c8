"""Looking up points by index."""

import tensorflow as tf


def gather_points(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Picks rows of each cloud: `values` `[batch, points, channels]` at `indices` `[batch, ...]`.

    The result is `[batch, ..., channels]`.
    """
    # One lookup in the stacked clouds: its gradient is one scatter of whole rows.
    batch, points = tf.shape(values)[0], tf.shape(values)[1]
    starts = tf.reshape(tf.range(batch) * points, [-1] + [1] * (len(indices.shape) - 1))
    return tf.gather(tf.reshape(values, [-1, values.shape[-1]]), indices + starts)
