"""Columns that describe a voxel's surroundings. None changes when the cloud is moved, and all are lengths or shares."""

from itertools import accumulate, pairwise

import tensorflow as tf

import tf_ops
from tf_seg.pipeline.squares import Squares
from tf_seg.pipeline.strays import depth_under_floor
from tf_seg.settings.features import HEIGHT_CELLS, RELIEF_REACHES
from tf_seg.settings.schema import ColumnSettings

_SHAPE_NEIGHBORS = 16


def describe(xyz: tf.Tensor, settings: ColumnSettings) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """The voxels as the network sees them, and one `[voxels]` column for each of `settings.descriptors`.

    Where descriptors count from the ground, a stray under it is mirrored in the floor. Up there it lowers no ground,
    and is no more like the ground itself than it was.
    """
    columns = []
    if settings.height or settings.relief:
        squares = Squares.of(xyz, 2 * settings.grid_size, 8)
        xyz += depth_under_floor(xyz, squares, settings.grid_size)[:, None] * [0, 0, 2]
    if settings.height:
        columns += [_height(xyz, size * settings.grid_size) for size in HEIGHT_CELLS]
    if settings.relief:
        columns += _relief(xyz, squares)
    if settings.shape:
        columns += _shape(xyz)
    return xyz, columns


def context_needed(settings: ColumnSettings) -> float:
    """The metres around a voxel of a dense cloud that it and its descriptors depend on."""
    in_cells = (8, 2 * HEIGHT_CELLS[-1] * settings.height, 4 * RELIEF_REACHES[-1] * settings.relief)
    return max(in_cells) * settings.grid_size


def _height(xyz: tf.Tensor, size: float) -> tf.Tensor:
    """Each voxel's height above the lowest one in the nine occupied squares of `size` metres nearest to it."""
    squares = Squares.of(xyz, size, 2)
    return xyz[:, 2] - squares.at_points(squares.spread(squares.least(xyz[:, 2]), 1))


def _relief(xyz: tf.Tensor, squares: Squares) -> list[tf.Tensor]:
    """Each voxel's height above what is left of the lowest surface when all that is narrower than a window is cut off.

    That is a morphological opening (Zhang et al., IEEE TGRS 2003). It removes a house, but keeps a slope or a cliff.
    """
    lowest = squares.least(xyz[:, 2])
    strides = [reach - before for before, reach in pairwise((0, *RELIEF_REACHES))]
    _, *eroded = accumulate(strides, squares.spread, initial=lowest)
    # A step costs the same for several columns as for one, so each narrower window joins the wider ones' last steps.
    raised = lowest[:, None][:, :0]
    for surface, stride in zip(eroded[::-1], strides[::-1], strict=True):
        raised = squares.spread(tf.concat([-surface[:, None], raised], axis=1), stride)
    return tf.unstack(xyz[:, 2:] - squares.at_points(tf.minimum(-raised, lowest[:, None])), len(strides), axis=1)


def _shape(xyz: tf.Tensor) -> list[tf.Tensor]:
    """How upright, how broad and how thick each voxel's neighbourhood is, and how far it rises above the voxel.

    They come from the invariants of the covariance, which say what its eigenvalues would without solving for them.
    """
    axes = tf.transpose(xyz)
    neighbors = tf.transpose(tf_ops.knn(xyz[None], xyz[None], _SHAPE_NEIGHBORS)[0])

    def add(sums: list[tf.Tensor], neighbor: tf.Tensor) -> list[tf.Tensor]:
        offsets = tf.transpose(tf.gather(xyz, neighbor)) - axes
        return [sums[0] + offsets, sums[1] + offsets * offsets, sums[2] + offsets * tf.roll(offsets, -1, 0)]

    sums = tf.foldl(add, neighbors, [tf.zeros_like(axes)] * 3, parallel_iterations=1)
    mean, squares, products = (total / _SHAPE_NEIGHBORS for total in sums)
    spread = tf.reduce_sum(squares - mean * mean, axis=0) + 1e-12
    xx, yy, zz = tf.unstack((squares - mean * mean) / spread, 3)
    xy, yz, zx = tf.unstack((products - mean * tf.roll(mean, -1, 0)) / spread, 3)
    area = xx * yy + yy * zz + zz * xx - xy * xy - yz * yz - zx * zx
    volume = xx * yy * zz + 2 * xy * yz * zx - xx * yz * yz - yy * zx * zx - zz * xy * xy
    upright, broad, thick = (
        tf.sqrt(tf.maximum(share, 0) + 1e-4) for share in (zz, 3 * area, 9 * volume / (area + 1e-2))
    )
    return [upright, broad, thick, tf.tanh(mean[2] * tf.math.rsqrt(spread))]
