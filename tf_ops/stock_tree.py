"""An exact search of a k-d tree in stock ops, on dense tensors of bounded size.

Each query walks down the tree keeping only its few most promising nodes, and remembers the best that a dropped node
could have held. If the points that it finds beat that, they are the answer. If not, it goes again with a wider beam.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_ops.stock_graph import loop, squared_distance

MAX_LEAF_SIZE = 16
CANDIDATES_PER_CHUNK = 1 << 17
MISSING = np.iinfo(np.int32).max

# Maps squared distances and indices to integer keys, highest best. Neither a longer distance nor a higher index may
# raise a key, and casting its negative to int32 gives back the index, or MISSING.
Rank = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class Tree(NamedTuple):
    """A complete binary tree. The root is node 1, and row i of each box table holds nodes 4i to 4i + 3."""

    depth: tf.Tensor
    points: list[tf.Tensor]  # x, y and z, each [leaves, leaf size]. Padding lies at infinity.
    indices: tf.Tensor
    low: list[tf.Tensor]
    high: list[tf.Tensor]
    first: tf.Tensor  # The lowest index in each box.


def nearest(distances: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Ranks by distance, then index. A complex number is the cheapest way to set two 32-bit words side by side."""
    return -tf.bitcast(tf.complex(tf.bitcast(indices, tf.float32), distances), tf.int64)


def in_ball(radius: tf.Tensor) -> Rank:
    """Ranks the points strictly inside a ball by index."""
    return lambda distances, indices: -tf.where(distances < radius * radius, indices, MISSING)


def build_tree(points: tf.Tensor) -> Tree:
    """Halves `points` `[N, 3]` along the widest axis of each node, until the leaves are small."""
    size = tf.shape(points)[0]
    depth = _log2((size - 1) // MAX_LEAF_SIZE) + tf.cast(size > MAX_LEAF_SIZE, tf.int32)
    padding = [[0, 0], [0, -size % 2**depth]]
    # With padding at +inf in one copy and -inf in the other, plain minima and maxima bound the real points.
    above, below = (tf.pad(tf.transpose(points), padding, constant_values=far) for far in (np.inf, -np.inf))

    def split(order: tf.Tensor) -> tuple[tf.Tensor]:
        columns = tf.gather(above, order, axis=1)
        extent = tf.reduce_max(tf.gather(below, order, axis=1), axis=2) - tf.reduce_min(columns, axis=2)
        nodes = tf.shape(order)[0]
        widest = tf.gather_nd(columns, tf.stack([tf.argmax(extent, output_type=tf.int32), tf.range(nodes)], axis=1))
        # top_k is stable, so duplicates stay in index order.
        ascending = tf.math.top_k(-widest, tf.shape(order)[1]).indices
        return (tf.reshape(tf.gather(order, ascending, batch_dims=1), [2 * nodes, -1]),)

    (order,) = loop(lambda order: tf.shape(order)[0] < 2**depth, split, tf.range(tf.shape(above)[1])[None])
    columns = tf.gather(above, order, axis=1)
    low = _box_table(tf.reduce_min(columns, axis=2), tf.minimum)
    high = _box_table(tf.reduce_max(tf.gather(below, order, axis=1), axis=2), tf.maximum)
    first = _box_table(tf.reduce_min(order, axis=1)[None], tf.minimum)[0]
    return Tree(depth, tf.unstack(columns, 3), order, tf.unstack(low, 3), tf.unstack(high, 3), first)


def search(tree: Tree, queries: tf.Tensor, k: tf.Tensor, rank: Rank) -> tf.Tensor:
    """The indices `[M, k]` of the best points for `queries` `[M, 3]`. The tree must hold at least `k` points."""

    def attempt(pending: tf.Tensor, width: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, ...]:
        indices, certain = _search_in_chunks(tree, tf.gather(queries, pending), k, rank, width)
        unsure = tf.gather(pending, tf.where(~certain)[:, 0])
        return unsure, 3 * width, tf.tensor_scatter_nd_update(found, pending[:, None], indices)

    count = tf.shape(queries)[0]
    start = tf.range(count), 2 + tf.minimum(k // 2, 4 + k // 4), tf.zeros([count, k], tf.int32)
    return loop(lambda pending, *_: tf.size(pending) > 0, attempt, *start)[2]


def _log2(number: tf.Tensor) -> tf.Tensor:
    """Rounded down, and 0 for 0."""
    return tf.reduce_sum(tf.cast(number >= 2 ** np.arange(1, 31, dtype=np.int32), tf.int32))


def _box_table(leaves: tf.Tensor, merge: Callable[..., tf.Tensor]) -> tf.Tensor:
    """Extends `[columns, leaves]` to every node: `[columns, nodes / 4, 4]`."""

    def add_parents(level: tf.Tensor, table: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parents = merge(level[:, ::2], level[:, 1::2])
        return parents, tf.concat([parents, table], axis=1)

    _, table = loop(lambda level, _: tf.shape(level)[1] > 1, add_parents, leaves, leaves)
    table = tf.pad(table, [[0, 0], [1, -(tf.shape(table)[1] + 1) % 4]])
    return tf.reshape(table, [tf.shape(leaves)[0], -1, 4])


def _search_in_chunks(
    tree: Tree, queries: tf.Tensor, k: tf.Tensor, rank: Rank, width: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    count = tf.shape(queries)[0]
    chunk = tf.clip_by_value(CANDIDATES_PER_CHUNK // MAX_LEAF_SIZE // width, 1, count)
    chunks = (count - 1) // chunk + 1
    chunk = (count - 1) // chunks + 1
    padded = tf.gather(queries, tf.reshape(tf.range(chunks * chunk) % count, [chunks, chunk]))
    indices, certain = tf.map_fn(
        lambda some: _beam_search(tree, some, k, rank, width),
        padded,
        fn_output_signature=(tf.int32, tf.bool),
        parallel_iterations=8,
    )
    return tf.reshape(indices, [-1, k])[:count], tf.reshape(certain, [-1])[:count]


def _beam_search(
    tree: Tree, queries: tf.Tensor, k: tf.Tensor, rank: Rank, width: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The best `k` indices in each query's best `width` leaves, and whether no other leaf could improve on them."""
    count = tf.shape(queries)[0]
    columns = tf.split(queries, 3, axis=1)

    def rows(table: tf.Tensor, nodes: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.gather(table, nodes), [count, -1])

    def descend(level: tf.Tensor, nodes: tf.Tensor, dropped: tf.Tensor) -> tuple[tf.Tensor, ...]:
        closest = [
            tf.maximum(tf.minimum(column, rows(high, nodes)), rows(low, nodes))
            for column, low, high in zip(columns, tree.low, tree.high, strict=True)
        ]
        bounds = rank(squared_distance(columns, closest), rows(tree.first, nodes))
        bounds, places = tf.math.top_k(bounds, width + 1)
        parents = tf.gather(nodes, tf.bitwise.right_shift(places[:, :-1], 2), batch_dims=1)
        children = 4 * parents + tf.bitwise.bitwise_and(places[:, :-1], 3)
        return level + 2, children, tf.maximum(dropped, tf.cast(bounds[:, -1], tf.int64))

    # Steps are two levels deep. Starting from the last level that the beam holds whole, each drops at least one node.
    level = tf.minimum(_log2(width), tree.depth)
    level -= (tree.depth - level) % 2
    nodes = tf.tile(tf.range(2**level, 2 ** (level + 1))[None], [count, 1])
    nothing = tf.fill([count], tf.constant(tf.int64.min, tf.int64))
    _, nodes, dropped = loop(lambda level, *_: level < tree.depth, descend, level, nodes, nothing)

    leaves = nodes - 2**tree.depth
    distances = squared_distance(columns, [rows(column, leaves) for column in tree.points])
    best = tf.math.top_k(rank(distances, rows(tree.indices, leaves)), k).values
    return tf.cast(-best, tf.int32), tf.cast(best[:, -1], tf.int64) >= dropped
