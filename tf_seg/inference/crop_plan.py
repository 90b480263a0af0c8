"""The cover: a plan, made before the network runs, whose few crops cover every voxel that wants a label."""

from typing import NamedTuple

import tensorflow as tf

import tf_ops
from tf_seg.pipeline.crops import Ball, Block, crop_shape
from tf_seg.pipeline.voxels import leaf_rows
from tf_seg.settings.schema import VotingSettings

_SAMPLE = 64
"""Voxels that stand for each crop while the centres are placed."""
_SEEN = 0.05
"""The summed weight below which a voxel has been seen only at the rims of crops, and gets another."""


class CropPlan(NamedTuple):
    """For each crop its centre, the seed of its shuffle, and which part of the shuffled members it takes."""

    centers: tf.Tensor
    seeds: tf.Tensor
    parts: tf.Tensor


def find_members(xyz: tf.Tensor, boxes: tf.Tensor, center: tf.Tensor, settings: VotingSettings) -> tf.Tensor:
    """The rows of the crop about `center`."""
    shape = crop_shape(settings)
    rows = leaf_rows(shape.leaves(boxes, center, settings.num_points), tf.shape(xyz)[0])
    return tf.gather(rows, shape.members(tf.gather(xyz, rows), center, settings.num_points))


def plan_cover(
    xyz: tf.Tensor, boxes: tf.Tensor, wanted: tf.Tensor, votes: tf.Tensor, settings: VotingSettings
) -> CropPlan:
    """Crops that see each `wanted` voxel about `votes` times as often as one pass would."""
    shape = crop_shape(settings)
    if isinstance(shape, Ball):
        return _cover_with_balls(xyz, boxes, wanted, votes, settings)
    return _cover_with_blocks(xyz, boxes, wanted, votes, settings, shape)


def _cover_with_balls(
    xyz: tf.Tensor, boxes: tf.Tensor, wanted: tf.Tensor, votes: tf.Tensor, settings: VotingSettings
) -> CropPlan:
    targets = tf.boolean_mask(xyz, wanted)
    # A cloud smaller than a crop is seen as often as any other, each time with another shuffle.
    share = tf.shape(targets)[0] / tf.minimum(tf.shape(xyz)[0], settings.num_points)
    planned = even_centers(targets, tf.cast(tf.math.ceil(share * settings.overlap), tf.int32) * votes)

    def see(center: tf.Tensor, seen: tf.Tensor) -> tf.Tensor:
        rows = find_members(xyz, boxes, center, settings)
        weights = Ball().weights(tf.gather(xyz, rows) - center, settings.num_points)
        return tf.tensor_scatter_nd_add(seen, rows[:, None], weights)

    def patch(centers: tf.Tensor, seen: tf.Tensor, worst: tf.Tensor) -> tuple[tf.Tensor, ...]:
        center = _patch_center(xyz, boxes, seen, xyz[worst], settings)
        seen = see(center, seen)
        return tf.concat([centers, center[None]], axis=0), seen, tf.argmin(seen)

    _, seen = tf.while_loop(
        lambda index, _: index < tf.shape(planned)[0],
        lambda index, seen: (index + 1, see(planned[index], seen)),
        (0, tf.where(wanted, 0.0, 1.0)),
    )
    centers, _, _ = tf.while_loop(
        lambda _, seen, worst: seen[worst] < _SEEN,
        patch,
        (planned, seen, tf.argmin(seen)),
        shape_invariants=(tf.TensorShape([None, 3]), tf.TensorShape([None]), tf.TensorShape([])),
    )
    seeds = tf.range(tf.shape(centers)[0])
    return CropPlan(centers, seeds, tf.zeros_like(seeds))


def _patch_center(
    xyz: tf.Tensor, boxes: tf.Tensor, seen: tf.Tensor, start: tf.Tensor, settings: VotingSettings
) -> tf.Tensor:
    """The unseen voxel in the middle of those about `start`, so that one crop closes the whole gap."""
    rows = find_members(xyz, boxes, start, settings)
    unseen = tf.gather(xyz, tf.boolean_mask(rows, tf.gather(seen, rows) < _SEEN))
    return _nearest(unseen, tf.reduce_mean(unseen, axis=0, keepdims=True))[0]


def even_centers(xyz: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """`count` of the points, each in the middle of a cell of a k-d tree whose cells hold equally many."""
    positions = tf.range(count * _SAMPLE)
    picks = tf.cast(positions, tf.int64) * tf.shape(xyz, tf.int64)[0] // tf.size(positions, tf.int64)

    def halve(sample: tf.Tensor, first: tf.Tensor, end: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Each point is in the node that will hold the cells from `first` to `end`. Splits every node in two."""
        offsets = sample - tf.gather(tf.math.unsorted_segment_mean(sample, first, count), first)
        axes = tf.argmax(tf.math.unsorted_segment_sum(tf.square(offsets), first, count), axis=1)
        order = tf.argsort(tf.gather(sample, tf.gather(axes, first), batch_dims=1), stable=True)
        order = tf.gather(order, tf.argsort(tf.gather(first, order), stable=True))
        middle = (first + end) // 2
        lower = positions // _SAMPLE < middle
        return tf.gather(sample, order), tf.where(lower, first, middle), tf.where(lower, middle, end)

    sample, _, _ = tf.while_loop(
        lambda _, first, end: tf.reduce_max(end - first) > 1,
        halve,
        (tf.gather(xyz, picks), 0 * positions, 0 * positions + count),
        shape_invariants=(tf.TensorShape([None, 3]), tf.TensorShape([None]), tf.TensorShape([None])),
    )
    # Training crops are centred on surfaces, so these are too.
    return _nearest(sample, tf.reduce_mean(tf.reshape(sample, [count, _SAMPLE, 3]), axis=1))


def _nearest(points: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
    return tf.gather(points, tf_ops.knn(points[None], queries[None], 1)[0, :, 0])


def _cover_with_blocks(
    xyz: tf.Tensor, boxes: tf.Tensor, wanted: tf.Tensor, votes: tf.Tensor, settings: VotingSettings, shape: Block
) -> CropPlan:
    """A lattice from corner to corner, its blocks overlapping evenly. A full block is labelled in several parts."""
    plan = tf.boolean_mask(xyz, wanted)[:, :2]
    low, high = tf.reduce_min(plan, axis=0), tf.reduce_max(plan, axis=0)
    spare = tf.maximum(high - low - shape.width, 0)
    steps = tf.math.ceil(spare / shape.width * tf.sqrt(tf.cast(votes, tf.float32)))
    stride, first = tf.math.divide_no_nan(spare, steps), (low + high - spare) / 2
    cells = tf.cast(tf.clip_by_value(tf.round(tf.math.divide_no_nan(plan - first, stride)), 0, steps), tf.int64)
    keys = tf.unique(cells[:, 0] + 2**31 * cells[:, 1]).y
    centers = tf.pad(first + stride * tf.cast(tf.stack([keys % 2**31, keys // 2**31], 1), tf.float32), [[0, 0], [0, 1]])

    def count(center: tf.Tensor) -> tf.Tensor:
        return tf.size(find_members(xyz, boxes, center, settings))

    parts = -(-tf.map_fn(count, centers, fn_output_signature=tf.int32) // settings.num_points)
    blocks = tf.repeat(tf.range(tf.size(parts)), parts)
    turns = tf.range(tf.size(blocks)) - tf.gather(tf.cumsum(parts, exclusive=True), blocks)
    return CropPlan(tf.gather(centers, blocks), blocks, turns)
