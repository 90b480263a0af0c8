"""Nearest neighbours and ball query in stock TensorFlow ops, with the arguments and results of the C++ ops."""

from collections.abc import Callable

import tensorflow as tf

from tf_ops.stock_graph import CLOUDS, COUNT, LENGTH, in_range, is_length, requiring, traced
from tf_ops.stock_tree import MISSING, build_tree, in_ball, nearest, search

CLOUD = tf.TensorSpec([None, 3])


def knn(points: tf.Tensor, queries: tf.Tensor, k: int) -> tf.Tensor:
    return tf.ensure_shape(_knn(points, queries, k), [*queries.shape[:2], k])


def knn_level(points: tf.Tensor, coarse: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    neighbors = knn(points, points, k)
    return neighbors, tf.ensure_shape(_parents(points, coarse, neighbors), points.shape[:2])


def ball_query(points: tf.Tensor, centers: tf.Tensor, radius: tf.Tensor, k: int) -> tf.Tensor:
    return tf.ensure_shape(_ball_query(points, centers, radius, k), [*centers.shape[:2], k])


@traced(CLOUDS, CLOUDS, COUNT)
def _knn(points: tf.Tensor, queries: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    with requiring(*_search_rules(points, queries)):
        return _each_cloud(lambda i: _nearest(points[i], queries[i], k), queries, k)


@traced(CLOUDS, COUNT, tf.TensorSpec([None, None, None], tf.int32))
def _parents(points: tf.Tensor, coarse: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    def parents(i: tf.Tensor) -> tf.Tensor:
        # The first coarse point among the neighbours is the nearest of all. The few points without one search again.
        slots = tf.range(tf.shape(neighbors)[2])
        slot = tf.reduce_min(tf.where(neighbors[i] < coarse, slots, slots[-1]), axis=1, keepdims=True)
        candidates = tf.gather(neighbors[i], slot, batch_dims=1)
        return _or_nearest(candidates, points[i, :coarse], points[i])

    size = tf.shape(points)[1]
    with requiring(
        ((coarse >= tf.minimum(size, 1)) & (coarse <= size), "coarse must be from 1 to the number of points")
    ):
        return _each_cloud(parents, points, 1)[..., 0]


@traced(CLOUDS, CLOUDS, LENGTH, COUNT)
def _ball_query(points: tf.Tensor, centers: tf.Tensor, radius: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    def members(i: tf.Tensor) -> tf.Tensor:
        found = tf.minimum(k, tf.shape(points)[1])
        hits = search(build_tree(points[i]), centers[i], found, in_ball(radius))
        hits = tf.pad(hits, [[0, 0], [0, k - found]], constant_values=MISSING)
        return tf.where(hits == MISSING, _or_nearest(hits[:, :1], points[i], centers[i]), hits)

    with requiring(*_search_rules(points, centers), is_length(radius, "radius")):
        return _each_cloud(members, centers, k)


@traced(CLOUD, CLOUD, COUNT)
def _nearest(points: tf.Tensor, queries: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    found = tf.minimum(k, tf.shape(points)[0])
    return tf.gather(search(build_tree(points), queries, found, nearest), tf.range(k) % found, axis=1)


def _or_nearest(candidates: tf.Tensor, points: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
    """Replaces each of `candidates` `[M, 1]` that is not an index into `points` by its query's nearest point."""
    rows = tf.where(candidates[:, 0] >= tf.shape(points)[0])
    return tf.cond(
        tf.size(rows) > 0,
        lambda: tf.tensor_scatter_nd_update(candidates, rows, _nearest(points, tf.gather_nd(queries, rows), 1)),
        lambda: candidates,
    )


def _each_cloud(function: Callable[[tf.Tensor], tf.Tensor], queries: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    """Stacks `function(i)`, which is `[M, k]`, over the batch."""
    batch, rows = tf.shape(queries)[0], tf.shape(queries)[1]
    return tf.cond(
        batch * rows > 0,
        lambda: tf.map_fn(function, tf.range(batch), parallel_iterations=4),
        lambda: tf.zeros([batch, rows, k], tf.int32),
    )


def _search_rules(points: tf.Tensor, queries: tf.Tensor) -> list[tuple[tf.Tensor, str]]:
    return [
        in_range(points, "points"),
        in_range(queries, "queries"),
        (tf.shape(points)[0] == tf.shape(queries)[0], "queries must have the batch size of points"),
        ((tf.shape(points)[1] > 0) | (tf.shape(queries)[1] == 0), "points must not be empty"),
    ]
