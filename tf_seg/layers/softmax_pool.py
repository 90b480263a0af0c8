"""The softmax-weighted sum over each point's neighbours, where RandLA-Net spends most of its time.

Sums over the neighbours are written out term by term, which XLA turns into one loop that stores only its result.
"""

from collections.abc import Callable
from functools import reduce

import tensorflow as tf

from tf_seg.layers.gather import gather_by_neighbor


def softmax_pool(
    values: tf.Tensor, point_scores: tf.Tensor, edge_scores: tf.Tensor, neighbors: tf.Tensor, training: bool
) -> tf.Tensor:
    """The sum over k of softmax(point_scores[neighbors] + edge_scores) * values, channel by channel.

    `neighbors` is `[points, k]`, `edge_scores` `[points, k, channels]`, and `point_scores` and the result
    `[points, channels]`. `values` has either shape, and like the scores is looked up at `neighbors` if it lacks k.
    `training` keeps the weights, which makes the gradient cheap; the result is the same.
    """
    if training:
        values = values if len(values.shape) == 3 else tf.gather(values, neighbors)
        return _pool_keeping_weights(tf.gather(point_scores, neighbors) + edge_scores, values)
    scores = list(map(tf.add, gather_by_neighbor(point_scores, neighbors), tf.unstack(edge_scores, axis=1)))
    terms = tf.unstack(values, axis=1) if len(values.shape) == 3 else gather_by_neighbor(values, neighbors)
    highest = reduce(tf.maximum, scores)
    weights = [tf.exp(score - highest) for score in scores]
    return _weighted_sum(weights, terms) / tf.add_n(weights)


def _weighted_sum(weights: list[tf.Tensor], values: list[tf.Tensor]) -> tf.Tensor:
    return tf.add_n(list(map(tf.multiply, weights, values)))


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
