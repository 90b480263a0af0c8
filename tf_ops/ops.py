"""The public ops. Coordinates are float32, indices are int32, and every tie goes to the lower index."""

import operator
from typing import Any, NamedTuple

import tensorflow as tf

from tf_ops import stock_neighbors, stock_sampling
from tf_ops.backend import implementation

TensorLike = Any


class Voxels(NamedTuple):
    """A subsampled cloud, with one row for each occupied cell, in ascending cell key (x fastest, z slowest)."""

    points: tf.Tensor
    """`[cells, 3]`: the mean of each cell's points."""
    features: tf.Tensor | None
    """`[cells, features]`: the mean of their features, or None if none were given."""
    labels: tf.Tensor | None
    """`[cells]`: their most frequent label, or None if none were given."""
    cells: tf.Tensor
    """`[points]`: the row of each input point."""


def knn(points: TensorLike, queries: TensorLike, k: int) -> tf.Tensor:
    """The `k` nearest of `points` `[B, N, 3]` to each of `queries` `[B, M, 3]`, nearest first: `[B, M, k]`.

    With fewer than `k` points, the N neighbours repeat in order.
    """
    return implementation(stock_neighbors.knn)(_cloud(points, "points"), _cloud(queries, "queries"), _positive(k))


def knn_level(points: TensorLike, k: int, coarse: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """One level of RandLA-Net's pyramid, from `points` `[B, N, 3]`.

    Returns `knn(points, points, k)`, and each point's nearest among the first `coarse` points, `[B, N]`.
    """
    search = implementation(stock_neighbors.knn_level)
    neighbors, parents = search(_cloud(points, "points"), _tensor(coarse, tf.int32, [], "coarse"), _positive(k))
    return neighbors, parents


def ball_query(points: TensorLike, centers: TensorLike, radius: TensorLike, k: int) -> tf.Tensor:
    """The first `k` of `points` `[B, N, 3]` strictly within `radius` of each of `centers` `[B, M, 3]`: `[B, M, k]`.

    Spare slots repeat the first hit. An empty ball holds the point nearest to its centre.
    """
    radius = _tensor(radius, tf.float32, [], "radius")
    search = implementation(stock_neighbors.ball_query)
    return search(_cloud(points, "points"), _cloud(centers, "centers"), radius, _positive(k))


def farthest_point_sample(points: TensorLike, count: TensorLike) -> tf.Tensor:
    """Picks point 0 of `points` `[B, N, 3]`, then always the farthest from those picked: `[B, count]`.

    Once the distinct points run out, the rest of the row is 0.
    """
    sample = implementation(stock_sampling.farthest_point_sample)
    return sample(_cloud(points, "points"), _tensor(count, tf.int32, [], "count"))


def three_nn(points: TensorLike, queries: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """The three nearest of `points` `[B, N, 3]` to each of `queries` `[B, M, 3]`, and their weights: both `[B, M, 3]`.

    Weights are PointNet++'s: proportional to 1 / max(squared distance, 1e-10), and summing to 1. With fewer than
    three points, the repeats weigh nothing.
    """
    points, queries = _cloud(points, "points"), _cloud(queries, "queries")
    indices = knn(points, queries, 3)
    offsets = tf.gather(points, indices, batch_dims=1) - queries[:, :, None]
    squared = tf.maximum(tf.reduce_sum(tf.square(offsets), axis=-1), 1e-10)
    weights = tf.where(tf.range(3) < tf.shape(points)[1], squared[..., :1] / squared, 0.0)
    return indices, weights / tf.reduce_sum(weights, axis=-1, keepdims=True)


def three_interpolate(features: TensorLike, indices: TensorLike, weights: TensorLike) -> tf.Tensor:
    """Blends rows of `features` `[B, N, C]` by `three_nn`'s result: `[B, M, C]`, in the features' dtype.

    Networks call this, so it is made of stock ops, which have gradients and compile with XLA on any device.
    """
    features = _tensor(features, None, [None, None, None], "features")
    indices = _tensor(indices, None, [None, None, 3], "indices")
    weights = tf.cast(_tensor(weights, None, indices.shape, "weights"), features.dtype)
    first, second, third = (
        tf.gather(features, indices[..., i], batch_dims=1) * weights[..., i, None] for i in range(3)
    )
    return first + second + third


def grid_subsample(
    points: TensorLike, grid_size: TensorLike, features: TensorLike = None, labels: TensorLike = None
) -> Voxels:
    """Merges the `points` `[N, 3]` in each cell of a grid, with their `features` `[N, F]` and int32 `labels` `[N]`.

    The arithmetic is RandLA-Net's, bit for bit. Of tied labels, the one that first appears latest in the cell wins.
    """
    points = _tensor(points, tf.float32, [None, 3], "points")
    absent = points[:, :0]
    cell_points, cell_features, cell_labels, cells = implementation(stock_sampling.grid_subsample)(
        points,
        _tensor(grid_size, tf.float32, [], "grid_size"),
        absent if features is None else _tensor(features, tf.float32, [None, None], "features"),
        tf.cast(absent, tf.int32) if labels is None else _tensor(labels, tf.int32, [None], "labels")[:, None],
    )
    return Voxels(
        cell_points, None if features is None else cell_features, None if labels is None else cell_labels[:, 0], cells
    )


def _tensor(value: TensorLike, dtype: tf.DType | None, shape: Any, name: str) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value, dtype)
    if not tensor.shape.is_compatible_with(shape):
        raise ValueError(f"{name} must have shape {list(shape)}, but has shape {tensor.shape}")
    return tensor if tensor.shape.is_subtype_of(tf.TensorShape(shape)) else tf.ensure_shape(tensor, shape)


def _cloud(value: TensorLike, name: str) -> tf.Tensor:
    return _tensor(value, tf.float32, [None, None, 3], name)


def _positive(k: int) -> int:
    k = operator.index(k)
    if k < 1:
        raise ValueError(f"k must be at least 1, but is {k}")
    return k
