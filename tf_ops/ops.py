"""The public ops. Coordinates are float32, indices are int32, and every tie goes to the lower index.

A wrong shape raises `ValueError` where it is known at the call. Other bad input raises
`tf.errors.InvalidArgumentError`.
"""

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
    """Finds the nearest points to each query, exactly.

    Args:
        points: `[batch, points, 3]`.
        queries: `[batch, queries, 3]`.
        k: How many to find. With fewer than `k` points, the neighbours repeat in order.

    Returns:
        Indices into `points`, nearest first: `[batch, queries, k]`.

    Example:
        >>> points = np.float32([[[0, 0, 0], [3, 0, 0], [1, 0, 0]]])
        >>> knn(points, [[[2.5, 0, 0]]], k=2).numpy().tolist()
        [[[1, 2]]]
    """
    return implementation(stock_neighbors.knn)(_cloud(points, "points"), _cloud(queries, "queries"), _positive(k))


def knn_level(points: TensorLike, k: int, coarse: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """Makes both searches of one level of RandLA-Net's pyramid.

    Args:
        points: `[batch, points, 3]`.
        k: How many neighbours each point gets, itself among them.
        coarse: How many of the first points the next level keeps.

    Returns:
        `knn(points, points, k)`, and each point's nearest among the first `coarse`, `[batch, points]`.

    Example:
        >>> points = np.float32([[[0, 0, 0], [3, 0, 0], [1, 0, 0]]])
        >>> neighbors, parents = knn_level(points, k=2, coarse=2)
        >>> neighbors.numpy().tolist(), parents.numpy().tolist()
        ([[[0, 2], [1, 2], [2, 0]]], [[0, 1, 0]])
    """
    search = implementation(stock_neighbors.knn_level)
    neighbors, parents = search(_cloud(points, "points"), _tensor(coarse, tf.int32, [], "coarse"), _positive(k))
    return neighbors, parents


def ball_query(points: TensorLike, centers: TensorLike, radius: TensorLike, k: int) -> tf.Tensor:
    """Finds the first points, in index order, that lie strictly within a radius of each centre.

    Args:
        points: `[batch, points, 3]`.
        centers: `[batch, centres, 3]`.
        radius: In the unit of the coordinates.
        k: How many to find. Spare slots repeat the first hit, and an empty ball holds the point nearest its centre.

    Returns:
        Indices into `points`: `[batch, centres, k]`.

    Example:
        >>> points = np.float32([[[0, 0, 0], [3, 0, 0], [1, 0, 0]]])
        >>> ball_query(points, points[:, :1], radius=2.0, k=3).numpy().tolist()
        [[[0, 2, 0]]]
    """
    radius = _tensor(radius, tf.float32, [], "radius")
    search = implementation(stock_neighbors.ball_query)
    return search(_cloud(points, "points"), _cloud(centers, "centers"), radius, _positive(k))


def farthest_point_sample(points: TensorLike, count: TensorLike) -> tf.Tensor:
    """Picks point 0, then always the point farthest from those picked.

    Args:
        points: `[batch, points, 3]`.
        count: How many to pick. Once the distinct points run out, the rest are point 0.

    Returns:
        Indices into `points`: `[batch, count]`.

    Example:
        >>> points = np.float32([[[0, 0, 0], [3, 0, 0], [1, 0, 0]]])
        >>> farthest_point_sample(points, 4).numpy().tolist()
        [[0, 1, 2, 0]]
    """
    sample = implementation(stock_sampling.farthest_point_sample)
    return sample(_cloud(points, "points"), _tensor(count, tf.int32, [], "count"))


def three_nn(points: TensorLike, queries: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds the three nearest points to each query, and PointNet++'s weights for interpolating between them.

    Args:
        points: `[batch, points, 3]`.
        queries: `[batch, queries, 3]`.

    Returns:
        Indices into `points`, and weights, both `[batch, queries, 3]`. The weights are proportional to
        1 / max(squared distance, 1e-10), and sum to 1. With fewer than three points, the repeats weigh nothing.

    Example:
        >>> indices, weights = three_nn([[[0, 0, 0], [2, 0, 0]]], [[[1, 0, 0]]])
        >>> indices.numpy().tolist(), weights.numpy().tolist()
        ([[[0, 1, 0]]], [[[0.5, 0.5, 0.0]]])
    """
    points, queries = _cloud(points, "points"), _cloud(queries, "queries")
    indices = knn(points, queries, 3)
    offsets = tf.gather(points, indices, batch_dims=1) - queries[:, :, None]
    squared = tf.maximum(tf.reduce_sum(tf.square(offsets), axis=-1), 1e-10)
    weights = tf.where(tf.range(3) < tf.shape(points)[1], squared[..., :1] / squared, 0.0)
    return indices, weights / tf.reduce_sum(weights, axis=-1, keepdims=True)


def three_interpolate(features: TensorLike, indices: TensorLike, weights: TensorLike) -> tf.Tensor:
    """Carries features from points to queries, by the result of `three_nn`.

    Networks call this, so it is made of stock ops, which have gradients and compile with XLA on any device.

    Args:
        features: `[batch, points, channels]`.
        indices: `[batch, queries, 3]`.
        weights: `[batch, queries, 3]`.

    Returns:
        The weighted sums, `[batch, queries, channels]`, in the features' dtype.

    Example:
        >>> indices, weights = three_nn([[[0, 0, 0], [2, 0, 0]]], [[[1, 0, 0]]])
        >>> three_interpolate([[[10.0], [20.0]]], indices, weights).numpy().tolist()
        [[[15.0]]]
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
    """Merges the points in each cell of a grid, with RandLA-Net's arithmetic, bit for bit.

    Args:
        points: One cloud, `[points, 3]`.
        grid_size: The side of a cell, in the unit of the coordinates.
        features: Float32 `[points, features]`, to be averaged.
        labels: Int32 `[points]`. The most frequent wins, and in a tie the one that first appears latest in the cell.

    Returns:
        One row for each occupied cell, and the row of each point.

    Example:
        >>> voxels = grid_subsample([[0, 0, 0], [3, 0, 0], [1, 0, 0]], grid_size=2.0, labels=[7, 8, 7])
        >>> voxels.points.numpy().tolist(), voxels.labels.numpy().tolist(), voxels.cells.numpy().tolist()
        ([[0.5, 0.0, 0.0], [3.0, 0.0, 0.0]], [7, 8], [0, 1, 0])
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
