"""A cloud seen from above, as the occupied squares of a grid, each linked to those around it."""

from typing import NamedTuple

import tensorflow as tf

import tf_ops


def cells(xyz: tf.Tensor, size: float) -> tf.Tensor:
    """Each point's cell, counted from the lowest on each axis."""
    found = tf.cast(tf.floor(xyz / size), tf.int64)
    return found - tf.reduce_min(found, axis=0)


class Squares(NamedTuple):
    """`members` `[points]` is each point's square, and `around` `[9, squares]` the nine nearest to each square."""

    members: tf.Tensor
    around: tf.Tensor

    @staticmethod
    def of(xyz: tf.Tensor, size: float, reach: int) -> Squares:
        """Squares of `size` metres. Each stands in for those of its nine that are more than `reach` squares away."""
        plan = cells(xyz[:, :2], size)
        keys, members = tf.unique(plan[:, 0] + 2**20 * plan[:, 1])
        squares = tf.cast(tf.stack([keys % 2**20, keys // 2**20, 0 * keys], axis=1), tf.float32)
        around = tf_ops.knn(squares[None], squares[None], 9)[0]
        near = tf.reduce_max(tf.abs(tf.gather(squares, around) - squares[:, None]), axis=2) <= reach
        return Squares(members, tf.transpose(tf.where(near, around, around[:, :1])))

    def least(self, values: tf.Tensor) -> tf.Tensor:
        """The least of the points' `values` in each square."""
        return tf.math.unsorted_segment_min(values, self.members, tf.shape(self.around)[1])

    def spread(self, values: tf.Tensor, steps: int) -> tf.Tensor:
        """The least of the squares' `values` within `steps` steps of each square, for each column."""
        return tf.ensure_shape(_spread(values, self.around, steps), values.shape)

    def at_points(self, values: tf.Tensor) -> tf.Tensor:
        """The squares' `values`, for each point."""
        return tf.gather(values, self.members)


# One trace serves a dozen calls, each of which would take a tenth of a second.
@tf.function(
    input_signature=[tf.TensorSpec(None), tf.TensorSpec([9, None], tf.int32), tf.TensorSpec([], tf.int32)],
    autograph=False,
)
def _spread(values: tf.Tensor, around: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    def step(values: tf.Tensor) -> list[tf.Tensor]:
        return [tf.reduce_min(tf.gather(values, around), axis=0)]

    return tf.while_loop(lambda _: True, step, [values], maximum_iterations=steps)[0]
