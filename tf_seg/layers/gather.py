"""Looking up points by index."""

import keras
import tensorflow as tf

import tf_ops
from tf_seg.layers.shapes import dimensions


def gather_points(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Picks points of each cloud of a batch. It takes the symbolic tensors of a functional model too.

    Args:
        values: `[batch, points, channels]`.
        indices: Integers `[batch, ...]`, each into its own cloud.

    Returns:
        `[batch, ..., channels]`.

    Example:
        >>> values = np.float32([[[10], [11], [12]], [[20], [21], [22]]])
        >>> gather_points(values, np.int32([[2, 0], [1, 1]])).numpy().tolist()
        [[[12.0], [10.0]], [[21.0], [21.0]]]
    """
    if any(map(keras.backend.is_keras_tensor, (values, indices))):
        return GatherPoints()(values, indices)
    # One lookup in the stacked clouds: its gradient is one scatter of whole rows.
    return tf.gather(as_rows(values), stacked_indices(indices, values))


def interpolate_points(values: tf.Tensor, indices: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """`tf_ops.three_interpolate`, for the symbolic tensors of a functional model too.

    Args:
        values: `[batch, coarse points, channels]`.
        indices: Three coarse points for each point, `[batch, points, 3]`, from `tf_ops.three_nn`.
        weights: Their weights, `[batch, points, 3]`.

    Returns:
        The weighted sums, `[batch, points, channels]`.

    Example:
        >>> values = np.float32([[[0], [4], [8]]])
        >>> interpolate_points(values, np.int32([[[0, 1, 2]]]), np.float32([[[0.5, 0.25, 0.25]]])).numpy().tolist()
        [[[3.0]]]
    """
    if any(map(keras.backend.is_keras_tensor, (values, indices, weights))):
        return InterpolatePoints()(values, indices, weights)
    return tf_ops.three_interpolate(values, indices, weights)


@keras.saving.register_keras_serializable("tf_seg")
class GatherPoints(keras.Operation):
    """`gather_points` as a node of a functional model."""

    call = staticmethod(gather_points)


@keras.saving.register_keras_serializable("tf_seg")
class InterpolatePoints(keras.Operation):
    """`interpolate_points` as a node of a functional model."""

    call = staticmethod(interpolate_points)


def as_rows(values: tf.Tensor) -> tf.Tensor:
    """`[..., channels]` as a matrix `[rows, channels]`."""
    return values if len(values.shape) == 2 else tf.reshape(values, [-1, values.shape[-1]])


def stacked_indices(indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Turns `[batch, ...]` indices into each cloud of `values` into indices into `as_rows(values)`."""
    batch, points, _ = dimensions(values)
    starts = tf.cast(tf.range(batch) * points, indices.dtype)
    return tf.add(indices, tf.reshape(starts, [-1] + [1] * (len(indices.shape) - 1)))
