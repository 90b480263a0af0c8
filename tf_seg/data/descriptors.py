"""Columns that describe a voxel's surroundings. None changes when the cloud is moved, and all are lengths or shares."""

import math

import tensorflow as tf

import tf_ops
from tf_seg.data.squares import Squares
from tf_seg.data.strays import depth_under_floor
from tf_seg.settings import Settings
from tf_seg.settings.features import HEIGHT_CELLS, RELIEF_REACHES

_SHAPE_NEIGHBORS = 16


def describe(xyz: tf.Tensor, settings: Settings) -> list[tf.Tensor]:
    """One `[voxels]` column for each of `settings.descriptors`."""
    heights = _heights(xyz, settings) if settings.height or settings.relief else []
    return heights + (_shape(xyz) if settings.shape else [])


def context_needed(settings: Settings) -> float:
    """The metres around a voxel of a dense cloud that it and its descriptors depend on."""
    in_cells = (8, 2 * HEIGHT_CELLS[-1] * settings.height, 4 * RELIEF_REACHES[-1] * settings.relief)
    return max(in_cells) * settings.grid_size


def _heights(xyz: tf.Tensor, settings: Settings) -> list[tf.Tensor]:
    """Each voxel's height above several estimates of the ground, in which strays have no part.

    A stray gets its depth instead, so that it is no more like the ground than a point that far above it.
    """
    squares = Squares.of(xyz, 2 * settings.grid_size, 8)
    depth = depth_under_floor(xyz, squares, settings.grid_size)
    z = tf.where(depth > 0, math.inf, xyz[:, 2])
    grounds = []
    if settings.height:
        grounds += [_lowest_nearby(Squares.of(xyz, size * settings.grid_size, 2), z) for size in HEIGHT_CELLS]
    if settings.relief:
        grounds += _openings(squares, z)
    return [tf.where(depth > 0, depth, z - ground) for ground in grounds]


def _lowest_nearby(squares: Squares, z: tf.Tensor) -> tf.Tensor:
    """The lowest `z` in the nine occupied squares that are nearest to each voxel."""
    return squares.at_points(squares.spread(squares.least(z), 1))


def _openings(squares: Squares, z: tf.Tensor) -> list[tf.Tensor]:
    """What is left of the lowest surface, under each voxel, when all that is narrower than a window is cut off.

    That is a morphological opening (Zhang et al., IEEE TGRS 2003). It removes a house, but keeps a slope or a cliff.
    """
    openings, lowest = [], squares.least(z)
    eroded = lowest
    for before, reach in zip((0, *RELIEF_REACHES), RELIEF_REACHES, strict=False):
        eroded = squares.spread(eroded, reach - before)
        openings.append(squares.at_points(tf.minimum(-squares.spread(-eroded, reach), lowest)))
    return openings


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
