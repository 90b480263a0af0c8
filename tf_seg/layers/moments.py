"""Two fast ways to the mean and the variance of a batch."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf


class Moments(NamedTuple):
    """The mean and the biased variance, each `[channels]`, of a number of `rows`."""

    mean: tf.Tensor
    variance: tf.Tensor
    rows: tf.Tensor | int


def row_moments(rows: tf.Tensor) -> Moments:
    """The moments of `rows` `[count, channels]`, with a gradient that takes one pass over them."""
    count = _count(rows)

    @tf.custom_gradient
    def measure(rows: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable]:
        mean = tf.reduce_mean(rows, 0)

        def gradient(of_mean: tf.Tensor, of_variance: tf.Tensor) -> tf.Tensor:
            slope = of_variance * (2 / count)
            # XLA would store rows - mean if it were used again, so slope * (rows - mean) is multiplied out.
            return rows * slope + (of_mean / count - mean * slope)

        return (mean, tf.reduce_mean(tf.square(rows - mean), 0)), gradient

    mean, variance = measure(rows)
    return Moments(mean, variance, count)


def product_moments(rows: tf.Tensor, matrix: tf.Tensor) -> Moments:
    """The moments of `rows @ matrix`, from the covariance of the rows and with no pass over the product.

    That pays where the rows are narrow and need no gradient. Their last column must be 1, and the mean of the others
    not far larger than their spread.
    """
    count = _count(rows)
    products = tf.matmul(rows, rows, transpose_a=True) / count
    center = products[:, -1:]
    covariance = products - center * tf.transpose(center)
    return Moments(tf.reduce_sum(center * matrix, 0), tf.abs(tf.reduce_sum(matrix * (covariance @ matrix), 0)), count)


def _count(rows: tf.Tensor) -> tf.Tensor | int:
    """An int where it is known, which adds nothing to the graph, and elsewhere a tensor of the rows' dtype."""
    return rows.shape[0] or tf.cast(tf.shape(rows)[0], rows.dtype)
