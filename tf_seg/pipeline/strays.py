"""Finds the stray points under a cloud, which would otherwise pass for its ground.

The lowest voxel of each square is either part of a surface, and has others beside it in 3D, or is lonely. The floor is
the lowest surface nearby, and a stray lies under it. Loneliness is judged against the surroundings, so no density is
assumed, and height counts several times, so sparse ground is less lonely than the rough canopy above it.
"""

import math

import tensorflow as tf

import tf_ops
from tf_seg.pipeline.squares import Squares

_COMPANY = 16
"""The squares that make a surface. A cluster in fewer is lonely as a whole."""
_STRETCH = (1.0, 1.0, 6.0)


def depth_under_floor(xyz: tf.Tensor, squares: Squares, grid_size: float) -> tf.Tensor:
    """How far each voxel lies under the floor, in metres: 0 for all but strays. `squares` are two cells wide."""
    z = xyz[:, 2]
    is_lowest = z == squares.at_points(squares.least(z))
    lows = tf.gather(xyz, squares.least(tf.where(is_lowest, tf.range(tf.size(z)), tf.size(z))))
    stretched = lows * _STRETCH
    company = tf_ops.knn(stretched[None], stretched[None], _COMPANY)[0]
    farthest = company[:, tf.minimum(_COMPANY, tf.shape(lows)[0]) - 1]
    loneliness = tf.norm(tf.gather(stretched, farthest) - stretched, axis=1)

    # Over water, a diffuse cloud has only itself around, so there is a wide and lenient look beside the near one.
    wide = Squares.of(lows, 16 * grid_size, 2)
    least_near, least_far = squares.spread(loneliness, 4), wide.at_points(wide.spread(wide.least(loneliness), 6))
    far = wide.at_points(_floor(wide, wide.least(tf.where(loneliness <= 6 * least_far, lows[:, 2], math.inf)), 6))

    # Where nothing nearby is smooth, the lowest voxels are leaves, and the ground may be very sparse.
    gaps = tf.reduce_max(tf.norm(tf.gather(lows[:, :2], squares.around) - lows[:, :2], axis=2), axis=0)
    tolerance = tf.where(least_near >= 1.8 * gaps, 5.0, 3.0)
    surface = loneliness <= tolerance * tf.minimum(least_near, 2 * least_far)
    # Whatever keeps a surface company belongs to it: its rim, the bed of a ditch, the foot of a wall.
    surface = tf.math.bincount(tf.boolean_mask(company, surface), minlength=tf.size(surface)) > 0
    # On a slope the lowest surface nearby lies downhill. Spreading the highest takes most of that back.
    near = -squares.spread(-_floor(squares, tf.where(surface, lows[:, 2], math.inf), 8), 5)

    depth = squares.at_points(tf.where(surface, -math.inf, tf.maximum(near, far))) - z
    return tf.where(depth > grid_size, depth, 0.0)


def _floor(squares: Squares, heights: tf.Tensor, steps: int) -> tf.Tensor:
    """The lowest of the `heights` within `steps` steps. Where there is none, nothing is under the floor."""
    floor = squares.spread(heights, steps)
    return tf.where(floor < tf.float32.max, floor, -math.inf)
