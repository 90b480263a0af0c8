"""Batch normalisation with the original programs' rules, and statistics that do not lag on a short run."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.gather import as_rows
from tf_seg.layers.nesting import all_layers
from tf_seg.layers.shapes import Shape, dimensions

# RandLA-Net asks for 1e-6, which the fused kernel of TensorFlow 1 raises to this.
FUSED_EPSILON = 1.001e-5


@keras.saving.register_keras_serializable("tf_seg")
class BatchNorm(keras.layers.Layer):
    """Normalises the last axis over all the others. Statistics are float32, and each replica keeps its own.

    Update t (from 0) uses the momentum `min(momentum, t / (t + 1))`, so that the moving statistics start as the plain
    mean of the batches seen. With `unbiased`, the moving variance is fed the batch's variance times n / (n - 1).
    `gain` and `offset` are the initial values of gamma and beta.
    """

    def __init__(
        self,
        epsilon: float = FUSED_EPSILON,
        momentum: float = 0.99,
        unbiased: bool = True,
        gain: float = 1.0,
        offset: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.momentum = momentum
        self.unbiased = unbiased
        self.gain = gain
        self.offset = offset

    def build(self, input_shape: Shape) -> None:
        shape = input_shape[-1:]
        self.gamma = self.add_weight(shape, keras.initializers.Constant(self.gain), autocast=False, name="gamma")
        self.beta = self.add_weight(shape, keras.initializers.Constant(self.offset), autocast=False, name="beta")
        self.moving_mean = self._add_statistic(shape, "zeros", "moving_mean")
        self.moving_variance = self._add_statistic(shape, "ones", "moving_variance")
        self.updates = self._add_statistic((), "zeros", "updates")

    def _add_statistic(self, shape: Shape, initializer: str, name: str) -> keras.Variable:
        # Averaged over replicas when read, not when written: a write inside XLA cannot reach the other replicas.
        return keras.Variable(
            keras.initializers.get(initializer),
            shape,
            self.variable_dtype,
            trainable=False,
            autocast=False,
            aggregation="mean",
            synchronization="on_read",
            name=name,
        )

    def reset(self) -> None:
        """Makes the next training batch replace the moving statistics, and later ones average into them."""
        self.updates.assign(0.0)

    def uses_batch(self, training: bool | None) -> bool:
        """Whether a call normalises by the batch's own statistics; a frozen layer never does."""
        return bool(training) and self.trainable

    def scale(self) -> tf.Tensor:
        """The factor of each channel at inference."""
        return self.gamma * tf.math.rsqrt(self.moving_variance + self.epsilon)

    def shift(self, bias: tf.Tensor | float = 0.0) -> tf.Tensor:
        """The offset of each channel at inference, for inputs that still lack `bias`."""
        return self.beta + (bias - self.moving_mean.value) * self.scale()

    def call(self, inputs: tf.Tensor, bias: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """Normalises `inputs + bias`."""
        offset = 0.0 if bias is None else tf.cast(bias, self.variable_dtype)
        values = tf.cast(inputs, self.variable_dtype)
        if not self.uses_batch(training):
            return tf.cast(values * self.scale() + self.shift(offset), inputs.dtype)
        # Subtracting the batch's mean cancels the bias: its gradient is zero, and only the moving mean sees it.
        rows = as_rows(values)
        constant = tf.stop_gradient(rows)
        mean = tf.reduce_mean(constant, 0)
        variance = tf.reduce_mean(tf.square(constant - mean), 0)
        self.update(mean + offset, variance, dimensions(rows)[0])
        outputs = _normalize(rows, self.gamma.value, self.beta.value, offset, mean, variance + self.epsilon)
        return tf.reshape(tf.cast(outputs, inputs.dtype), dimensions(inputs))

    def normalize_product(self, rows: tf.Tensor, matrix: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        """Normalises `rows @ matrix + bias` by the batch's statistics, found from the second moments of the rows.

        That saves every pass over the product but one, and pays where the rows are narrow and need no gradient.
        Their last column must be 1, and the mean of the others not far larger than their spread.
        """
        count, width = dimensions(rows)
        moments = tf.matmul(rows, rows, transpose_a=True) / tf.cast(count, rows.dtype)
        center = moments[:, -1:]
        mean = tf.reduce_sum(center * matrix, 0)
        variance = tf.abs(tf.reduce_sum(matrix * ((moments - center * tf.transpose(center)) @ matrix), 0))
        self.update(mean + bias, variance, count)
        scale = self.gamma * tf.math.rsqrt(variance + self.epsilon)
        return rows @ (matrix * scale + tf.one_hot([width - 1], width, axis=0) * (self.beta - mean * scale + 0 * bias))

    def update(self, mean: tf.Tensor, variance: tf.Tensor, count: tf.Tensor) -> None:
        """Feeds the mean and the biased variance of a batch of `count` rows to the moving statistics."""
        if self.unbiased:
            count = tf.cast(count, variance.dtype)
            variance *= count / tf.maximum(count - 1, 1)
        updates = self.updates + 1
        rate = tf.maximum(1 / updates, 1 - self.momentum)
        self.moving_mean.assign((1 - rate) * self.moving_mean + rate * mean)
        self.moving_variance.assign((1 - rate) * self.moving_variance + rate * variance)
        self.updates.assign(updates)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def reset_statistics(model: keras.Layer) -> None:
    """Makes each batch norm that is not frozen measure its statistics anew, from the next batch on."""
    for layer in all_layers(model):
        # One that a plug-in has replaced is never built.
        if isinstance(layer, BatchNorm) and layer.trainable and layer.built:
            layer.reset()


def _normalize(
    rows: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, bias: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor
) -> tf.Tensor:
    """Batch norm, given the `mean` and the `variance` of `rows`. The gradient allows for their dependence on `rows`."""
    inverse = tf.math.rsqrt(variance)

    @tf.custom_gradient
    def normalize(rows: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        # XLA would store rows - mean if it were used again, so here and in of_gamma it is multiplied out.
        standardized = rows * inverse - mean * inverse

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            upstream = tf.convert_to_tensor(upstream)
            share = 1 / tf.cast(dimensions(rows)[0], rows.dtype)
            of_beta = tf.reduce_sum(upstream, 0)
            of_gamma = (tf.reduce_sum(upstream * rows, 0) - mean * of_beta) * inverse
            of_rows = (upstream - of_beta * share - standardized * (of_gamma * share)) * (gamma * inverse)
            return of_rows, of_gamma, of_beta, tf.zeros_like(bias)

        return standardized * gamma + beta, gradients

    return normalize(rows, *map(tf.convert_to_tensor, (gamma, beta, bias)))
