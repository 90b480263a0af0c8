"""Columns that describe a voxel's surroundings. None changes when the cloud is moved, and all are lengths or shares."""

import tensorflow as tf

import tf_ops
from tf_seg.settings import Settings
from tf_seg.settings.features import HEIGHT_CELLS, RELIEF_REACHES

_SHAPE_NEIGHBORS = 16


def describe(xyz: tf.Tensor, settings: Settings) -> list[tf.Tensor]:
    """One `[voxels]` column for each of `settings.descriptors`."""
    columns = []
    if settings.height:
        columns += [_height(xyz, size * settings.grid_size) for size in HEIGHT_CELLS]
    if settings.relief:
        columns += _relief(xyz, 2 * settings.grid_size)
    if settings.shape:
        columns += _shape(xyz)
    return columns


def cells(xyz: tf.Tensor, size: float) -> tf.Tensor:
    """Each point's cell, counted from the lowest on each axis."""
    found = tf.cast(tf.floor(xyz / size), tf.int64)
    return found - tf.reduce_min(found, axis=0)


def _squares(xyz: tf.Tensor, size: float, reach: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each voxel's square of `size` metres, each square's lowest z, and the nine nearest squares, `[9, squares]`.

    A square stands in for those of the nine that are more than `reach` squares away, so a far stray has no effect.
    """
    plan = cells(xyz[:, :2], size)
    keys, members = tf.unique(plan[:, 0] + 2**20 * plan[:, 1])
    squares = tf.cast(tf.stack([keys % 2**20, keys // 2**20, 0 * keys], axis=1), tf.float32)
    around = tf_ops.knn(squares[None], squares[None], 9)[0]
    near = tf.reduce_max(tf.abs(tf.gather(squares, around) - squares[:, None]), axis=2) <= reach
    lowest = tf.math.unsorted_segment_min(xyz[:, 2], members, tf.size(keys))
    return members, lowest, tf.transpose(tf.where(near, around, around[:, :1]))


def _height(xyz: tf.Tensor, size: float) -> tf.Tensor:
    """Each voxel's height above the lowest one in the nine occupied squares of `size` metres nearest to it."""
    members, lowest, around = _squares(xyz, size, 2)
    return xyz[:, 2] - tf.gather(_spread_lowest(lowest, around, 1), members)


def _relief(xyz: tf.Tensor, size: float) -> list[tf.Tensor]:
    """Each voxel's height above what is left of the lowest surface when all that is narrower than a window is cut off.

    That is a morphological opening (Zhang et al., IEEE TGRS 2003). It removes a house, but keeps a slope or a cliff.
    """
    members, lowest, around = _squares(xyz, size, 8)
    columns, eroded = [], lowest
    for before, reach in zip((0, *RELIEF_REACHES), RELIEF_REACHES, strict=False):
        eroded = _spread_lowest(eroded, around, reach - before)
        opened = tf.minimum(-_spread_lowest(-eroded, around, reach), lowest)
        columns.append(xyz[:, 2] - tf.gather(opened, members))
    return columns


def _spread_lowest(values: tf.Tensor, around: tf.Tensor, steps: int) -> tf.Tensor:
    """The least of the `values` within `steps` steps of each square."""

    def step(values: tf.Tensor) -> list[tf.Tensor]:
        return [tf.ensure_shape(tf.reduce_min(tf.gather(values, around), axis=0), values.shape)]

    return tf.while_loop(lambda _: True, step, [values], maximum_iterations=steps)[0]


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
