"""Fast forms of the papers' equations. Each has the values and the gradients of the formula in its docstring.

Two ideas recur. A linear map splits over a concatenation and commutes with a lookup, so a concatenation is passed as
the list of its parts, and a part that is looked up is multiplied first, while it has few rows. And a sum or a maximum
over neighbours is written out term by term, which XLA turns into one loop that stores only its result.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import tf_ops
from tf_seg.layers.gather import as_rows, gather_points, stacked_indices
from tf_seg.layers.moments import product_moments, row_moments
from tf_seg.layers.shapes import dimensions
from tf_seg.layers.unit import Unit, linear


class Gathered(NamedTuple):
    """Stands for `gather_points(values, indices)`."""

    values: tf.Tensor
    indices: tf.Tensor

    def look_up(self, values: tf.Tensor) -> tf.Tensor:
        return gather_points(values, self.indices)


class Interpolated(NamedTuple):
    """Stands for `tf_ops.three_interpolate(values, indices, weights)`."""

    values: tf.Tensor
    indices: tf.Tensor
    weights: tf.Tensor

    def look_up(self, values: tf.Tensor) -> tf.Tensor:
        return tf_ops.three_interpolate(values, self.indices, self.weights)


type Part = tf.Tensor | Gathered | Interpolated


def unit_over(unit: Unit, parts: Sequence[Part], training: bool) -> tf.Tensor:
    """`unit(concat(parts))`."""
    return unit.finish(_product(parts, unit.matrix(training)), training)


def _product(parts: Sequence[Part], matrix: tf.Tensor) -> tf.Tensor:
    """`concat(parts) @ matrix`, in the precision of the first part."""
    values = [part.values if isinstance(part, Gathered | Interpolated) else part for part in parts]
    terms = []
    for part, each, rows in zip(parts, values, _split(matrix, values, axis=0), strict=True):
        term = linear(each, rows)
        terms.append(tf.cast(term if part is each else part.look_up(term), values[0].dtype))
    return reduce(tf.add, terms)


def _split(matrix: tf.Tensor, parts: Sequence[tf.Tensor], axis: int) -> list[tf.Tensor]:
    """The rows or the columns of `matrix` that belong to the channels of each part."""
    return tf.split(matrix, [part.shape[-1] for part in parts], axis) if len(parts) > 1 else [matrix]


def lengths(offsets: tf.Tensor) -> tf.Tensor:
    """The Euclidean norm `[..., 1]` of `offsets` `[..., 3]`."""
    return tf.sqrt(tf.add_n([tf.square(axis) for axis in tf.split(offsets, 3, -1)]))


# As q = p - (p - q), the ten numbers are (|p - q|, p - q, p, 1) @ _TO_TEN_NUMBERS, and eight fill a vector register.
_TO_TEN_NUMBERS = np.eye(8, 10, dtype=np.float32)
_TO_TEN_NUMBERS[1:, 7:] = [*-np.eye(3), *np.eye(3), np.zeros(3)]


def unit_over_positions(
    unit: Unit, distances: tf.Tensor, offsets: tf.Tensor, centers: tf.Tensor, training: bool
) -> tf.Tensor:
    """`unit(concat([distances, offsets, centers, centers - offsets]))`, or of as many of those ten as the unit takes.

    `distances` is `[batch, points, k, 1]`, `offsets` `[batch, points, k, 3]` and `centers` `[batch, points, 1, 3]`.
    It is made for positions that need no gradient.
    """

    def eight_numbers(centers: tf.Tensor) -> tf.Tensor:
        centers = tf.broadcast_to(centers, dimensions(offsets))
        return as_rows(tf.concat([distances, offsets, centers, tf.ones_like(distances)], -1))

    matrix = tf.constant(_TO_TEN_NUMBERS[:, : unit.kernel.shape[0]]) @ unit.matrix(training)
    if norm := unit.batch_norm(training):
        # About the batch's centre, the covariance of the positions loses no digits.
        origin = tf.reduce_mean(centers, [0, 1, 2])
        rows = eight_numbers(centers - origin)
        bias = unit.bias + tf.reduce_sum(origin[:, None] * tf.stop_gradient(matrix[4:7]), 0)
        scale, shift = norm.observe(product_moments(rows, matrix), bias)
        # The last of the eight is 1, so the matrix can hold the shift too.
        matrix = matrix * scale + tf.one_hot([7], 8, axis=0) * shift
        outputs = tf.cast(unit.activate(rows @ matrix), unit.compute_dtype)
    else:
        outputs = unit.finish(eight_numbers(centers) @ matrix, training)
    return tf.reshape(outputs, [*dimensions(offsets)[:-1], unit.width])


class Scores(NamedTuple):
    """Stands for `gather(of_points, neighbors) + of_edges`: `[points, channels]` and `[points, k, channels]`."""

    of_points: tf.Tensor
    of_edges: tf.Tensor


def neighbor_scores(parts: tuple[Gathered, tf.Tensor], kernel: tf.Tensor) -> list[Scores]:
    """`concat(parts) @ kernel` for a square `kernel`, cut into the same parts, with the batch's clouds stacked."""
    features, encoding = as_rows(parts[0].values), _stacked(parts[1])
    halves = (_split(columns, (features, encoding), axis=0) for columns in _split(kernel, (features, encoding), axis=1))
    return [Scores(features @ of_features, linear(encoding, of_encoding)) for of_features, of_encoding in halves]


def softmax_sum(scores: Sequence[Scores], parts: tuple[Gathered, tf.Tensor], training: bool) -> list[tf.Tensor]:
    """The sum over the k neighbours of `softmax(scores) * concat(parts)`, cut into the same parts.

    Each channel has a softmax of its own, so the parts are summed apart. The results are `[batch * points, channels]`.
    `training` keeps the softmax's weights, which makes the gradient cheap.
    """
    (features, neighbors), encoding = parts
    neighbors, pool = as_rows(stacked_indices(neighbors, features)), _pool_at_once if training else _pool_by_terms
    return [pool(scores[0], as_rows(features), neighbors), pool(scores[1], _stacked(encoding), neighbors)]


def _stacked(edges: tf.Tensor) -> tf.Tensor:
    """`[batch, points, k, channels]` as `[batch * points, k, channels]`."""
    return tf.reshape(edges, [-1, *edges.shape[2:]])


def _pool_by_terms(scores: Scores, values: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    logits = list(map(tf.add, _gather_each(scores.of_points, neighbors), tf.unstack(scores.of_edges, axis=1)))
    terms = tf.unstack(values, axis=1) if len(values.shape) == 3 else _gather_each(values, neighbors)
    highest = reduce(tf.maximum, logits)
    weights = [tf.exp(logit - highest) for logit in logits]
    return _weighted_sum(weights, terms) / tf.add_n(weights)


def _pool_at_once(scores: Scores, values: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    values = values if len(values.shape) == 3 else tf.gather(values, neighbors)
    return _pool_keeping_weights(tf.gather(scores.of_points, neighbors) + scores.of_edges, values)


@tf.custom_gradient
def _pool_keeping_weights(scores: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    weights = tf.exp(scores - reduce(tf.maximum, tf.unstack(scores, axis=1))[:, None])
    columns = tf.unstack(weights, axis=1)
    total = tf.add_n(columns)
    pooled = _weighted_sum(columns, tf.unstack(values, axis=1)) / total

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # XLA repeats a product for each of its readers, but not a quotient, so the division comes last.
        of_scores = (
            weights * tf.expand_dims(upstream, 1) * (values - tf.expand_dims(pooled, 1)) / tf.expand_dims(total, 1)
        )
        return of_scores, weights * tf.expand_dims(upstream / total, 1)

    return pooled, gradients


def _weighted_sum(weights: list[tf.Tensor], values: list[tf.Tensor]) -> tf.Tensor:
    return tf.add_n(list(map(tf.multiply, weights, values)))


def _gather_each(rows: tf.Tensor, neighbors: tf.Tensor) -> list[tf.Tensor]:
    """For each k, the `rows` of every point's k-th neighbour. XLA would store the result of a single gather."""
    return [tf.gather(rows, column) for column in tf.unstack(neighbors, axis=-1)]


def max_over_neighbors(neighborhood: Gathered, training: bool) -> tf.Tensor:
    """The maximum of `neighborhood` `[batch, points, k, channels]` over k."""
    features, neighbors = neighborhood
    if training:
        # This form's gradient is shared equally among ties, as the original's is.
        return tf.reduce_max(gather_points(features, neighbors), 2)
    return reduce(tf.maximum, _gather_each(as_rows(features), stacked_indices(neighbors, features)))


def max_of_units(units: Sequence[Unit], offsets: tf.Tensor, features: Gathered | None, training: bool) -> tf.Tensor:
    """The maximum over k of `units`, applied in turn to `concat([offsets, features])` `[batch, points, k, channels]`.

    The first unit multiplies the offsets in their own precision.
    """
    first, last = units[0], units[-1]
    parts: list[Part] = [offsets]
    if features is not None and features.values.shape[-1] < first.width:
        # Narrow features are quicker to look up than their product.
        parts = [tf.concat([offsets, features.look_up(tf.cast(features.values, offsets.dtype))], -1)]
    elif features is not None:
        parts.append(Gathered(tf.cast(features.values, first.compute_dtype), features.indices))
    product = _product(parts, first.matrix(training))
    for unit, following in pairwise(units):
        product = linear(unit.finish(product, training), following.matrix(training))
    # The rest of the last unit is monotonic, so it can follow the maximum, or the minimum where its scale is negative.
    if not (norm := last.batch_norm(training)):
        return last.finish(tf.reduce_max(product, 2), training)
    product = tf.cast(product, norm.variable_dtype)
    scale, shift = norm.observe(row_moments(as_rows(product)), last.bias.value)
    sign = tf.cast(tf.where(norm.gamma < 0, -1.0, 1.0), product.dtype)
    return last.activate(tf.cast(tf.reduce_max(sign * product, 2) * (sign * scale) + shift, last.compute_dtype))
