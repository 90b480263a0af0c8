"""From raw points to voxels, in an order that makes crops cheap to find. Training and inference share this graph."""

from typing import NamedTuple

import tensorflow as tf

import tf_ops
from tf_seg.pipeline.descriptors import describe
from tf_seg.pipeline.squares import cells
from tf_seg.settings.schema import ColumnSettings

LEAF = 512
"""Consecutive voxels that share one bounding box."""


class Voxels(NamedTuple):
    """`xyz` `[V, 3]` in metres from the origin; `columns` `[V, C]`, raw means then descriptors; `labels` `[V]`.

    `measured` `[V, 3]` is where the voxels' points lie, which is `xyz` for all but strays.
    """

    xyz: tf.Tensor
    columns: tf.Tensor
    labels: tf.Tensor
    measured: tf.Tensor


def voxelize(xyz: tf.Tensor, columns: tf.Tensor, labels: tf.Tensor | None, settings: ColumnSettings) -> Voxels:
    """Averages localized points over the grid and sorts the voxels along a Z-order curve."""
    grid = tf_ops.grid_subsample(xyz, settings.grid_size, columns, labels)
    order = _z_order(grid.points, 4 * settings.grid_size)
    measured, columns = tf.gather(grid.points, order), tf.gather(grid.features, order)
    xyz, descriptors = describe(measured, settings)
    columns = tf.concat([columns, *(column[:, None] for column in descriptors)], axis=1)
    return Voxels(xyz, columns, tf.zeros_like(order) if labels is None else tf.gather(grid.labels, order), measured)


def leaf_boxes(xyz: tf.Tensor) -> tf.Tensor:
    """The lower and upper corner, `[leaves, 2, 3]`, of each run of `LEAF` voxels."""
    leaves = tf.reshape(tf.concat([xyz, tf.tile(xyz[-1:], [-tf.shape(xyz)[0] % LEAF, 1])], axis=0), [-1, LEAF, 3])
    leaves = tf.transpose(leaves, [0, 2, 1])
    return tf.stack([tf.reduce_min(leaves, axis=2), tf.reduce_max(leaves, axis=2)], axis=1)


def leaf_rows(leaves: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The rows of ascending `leaves`, in a cloud of `count` voxels."""
    rows = tf.reshape(leaves[:, None] * LEAF + tf.range(LEAF), [-1])
    return rows[: tf.size(rows) - tf.maximum(tf.reduce_max(leaves * LEAF + LEAF), count) + count]


def _z_order(xyz: tf.Tensor, size: float) -> tf.Tensor:
    x, y, z = tf.unstack(cells(xyz, size), 3, axis=1)
    keys, members = tf.unique(x + 2**20 * y + 2**40 * z)
    # Only the occupied cells are sorted; there are far fewer of them than voxels.
    bits = tf.stack([keys % 2**20, keys // 2**20 % 2**20, keys // 2**40], axis=1)
    for shift, mask in (
        (32, 0x1F00000000FFFF),
        (16, 0x1F0000FF0000FF),
        (8, 0x100F00F00F00F00F),
        (4, 0x10C30C30C30C30C3),
        (2, 0x1249249249249249),
    ):
        bits = (bits | tf.bitwise.left_shift(bits, shift)) & mask
    ranks = tf.math.invert_permutation(tf.argsort(bits[:, 0] + 2 * bits[:, 1] + 4 * bits[:, 2]))
    return tf.argsort(tf.gather(ranks, members), stable=True)
