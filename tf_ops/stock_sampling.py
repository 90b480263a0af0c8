"""Farthest points and grid subsampling in stock TensorFlow ops, with the arguments and results of the C++ ops."""

import numpy as np
import tensorflow as tf

from tf_ops.stock_graph import CLOUDS, COUNT, LENGTH, in_range, is_length, requiring, squared_distance, traced

MAX_CELLS_PER_AXIS = 1 << 21


def farthest_point_sample(points: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    known = tf.get_static_value(count)
    shape = [points.shape[0], None if known is None or known < 0 else known]
    return tf.ensure_shape(_farthest_point_sample(points, count), shape)


def grid_subsample(
    points: tf.Tensor, grid_size: tf.Tensor, features: tf.Tensor, labels: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    shapes = [None, 3], [None, features.shape[1]], [None, labels.shape[1]], points.shape[:1]
    return tuple(map(tf.ensure_shape, _grid_subsample(points, grid_size, features, labels), shapes))


@traced(CLOUDS, COUNT)
def _farthest_point_sample(points: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    batch, size = tf.shape(points)[0], tf.shape(points)[1]
    columns, rows, starts = tf.unstack(points, axis=2), tf.reshape(points, [-1, 3]), tf.range(batch) * size

    def choose(i: tf.Tensor, latest: tf.Tensor, distances: tf.Tensor, chosen: tf.TensorArray) -> tuple:
        sample = tf.split(tf.gather(rows, starts + latest), 3, axis=1)
        distances = tf.minimum(distances, squared_distance(columns, sample))
        return i + 1, tf.argmax(distances, axis=1, output_type=tf.int32), distances, chosen.write(i, latest)

    def choose_all() -> tf.Tensor:
        start = 0, tf.zeros([batch], tf.int32), tf.fill([batch, size], np.inf), tf.TensorArray(tf.int32, count)
        return tf.transpose(tf.while_loop(lambda i, *_: i < count, choose, start)[3].stack())

    with requiring(
        in_range(points, "points"),
        (count >= 0, "count must not be negative"),
        ((size > 0) | (count == 0), "points must not be empty"),
    ):
        return tf.cond(count > 0, choose_all, lambda: tf.zeros([batch, 0], tf.int32))


@traced(tf.TensorSpec([None, 3]), LENGTH, tf.TensorSpec([None, None]), tf.TensorSpec([None, None], tf.int32))
def _grid_subsample(
    points: tf.Tensor, grid_size: tf.Tensor, features: tf.Tensor, labels: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    size = tf.shape(points)[0]
    with requiring(
        in_range(points, "points"),
        is_length(grid_size, "grid_size"),
        (tf.shape(features)[0] == size, "features must have one row for each point"),
        (tf.shape(labels)[0] == size, "labels must have one row for each point"),
    ):
        keys, places, counts = tf.unique_with_counts(_cell_keys(points, grid_size))
    count = tf.size(keys)
    ascending = tf.math.top_k(-keys, count).indices
    cells = tf.gather(tf.math.invert_permutation(ascending), places)
    counts = tf.cast(tf.gather(counts, ascending), tf.float32)[:, None]
    return (
        tf.math.unsorted_segment_sum(points, cells, count) * _divide(1.0, counts),
        _divide(tf.math.unsorted_segment_sum(features, cells, count), counts),
        tf.cond(
            tf.size(labels) > 0,
            lambda: _majority(labels[:, 0], cells, count)[:, None],
            lambda: tf.zeros([count, tf.shape(labels)[1]], tf.int32),
        ),
        cells,
    )


def _cell_keys(points: tf.Tensor, grid_size: tf.Tensor) -> tf.Tensor:
    origin = tf.floor(tf.reduce_min(points, axis=0) * _divide(1.0, grid_size)) * grid_size
    cells = tf.floor(_divide(points - origin, grid_size))
    cells -= tf.reduce_min(cells, axis=0)  # Rounding can move the origin past a face.
    too_wide = "points span more than 2^21 cells on an axis: use a larger grid_size, or drop strays"
    with requiring((tf.reduce_all(cells < MAX_CELLS_PER_AXIS), too_wide)):
        x, y, z = tf.unstack(tf.cast(cells, tf.int64), axis=1)
    return x + MAX_CELLS_PER_AXIS * (y + MAX_CELLS_PER_AXIS * z)


def _majority(labels: tf.Tensor, cells: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Each cell's most frequent label. Pairs are numbered as they first appear, so the latest wins a tie."""
    pairs, _, votes = tf.unique_with_counts(tf.bitcast(tf.stack([labels, cells], axis=1), tf.int64))
    pair_labels, pair_cells = tf.unstack(tf.bitcast(pairs, tf.int32), axis=1)
    scores = tf.bitcast(tf.stack([tf.range(tf.size(pairs)), votes], axis=1), tf.int64)
    return tf.gather(pair_labels, tf.cast(tf.math.unsorted_segment_max(scores, pair_cells, count), tf.int32))


def _divide(numerator: tf.Tensor, denominator: tf.Tensor) -> tf.Tensor:
    """The correctly rounded float32 quotient, even where the graph optimiser multiplies by a reciprocal instead."""
    return tf.cast(tf.cast(numerator, tf.float64) / tf.cast(denominator, tf.float64), tf.float32)
