"""Looking up points by index."""

import tensorflow as tf

from tf_seg.layers.shapes import dimensions


def gather_points(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Picks rows of each cloud: `values` `[batch, points, channels]` at `indices` `[batch, ...]`.

    The result is `[batch, ..., channels]`.
    """
    # One lookup in the stacked clouds: its gradient is one scatter of whole rows.
    return tf.gather(as_rows(values), stacked_indices(indices, values))


def gather_by_neighbor(rows: tf.Tensor, neighbors: tf.Tensor) -> list[tf.Tensor]:
    """For each k, the `rows` `[points, channels]` of every point's k-th neighbour, from `neighbors` `[..., k]`.

    XLA fuses these lookups into the loop that combines them, whereas it would store the result of a single gather.
    """
    return [tf.gather(rows, column) for column in tf.unstack(neighbors, axis=-1)]


def as_rows(values: tf.Tensor) -> tf.Tensor:
    """`[..., channels]` as a matrix `[rows, channels]`."""
    return values if len(values.shape) == 2 else tf.reshape(values, [-1, values.shape[-1]])


def stacked_indices(indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Turns `[batch, ...]` indices into each cloud of `values` into indices into `as_rows(values)`."""
    batch, points, _ = dimensions(values)
    return indices + tf.reshape(tf.range(batch) * points, [-1] + [1] * (len(indices.shape) - 1))
