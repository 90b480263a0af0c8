"""Batch normalisation with the original programs' rules, and statistics that do not lag on a short run."""

from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.block import Block
from tf_seg.layers.gather import as_rows
from tf_seg.layers.moments import Moments, row_moments
from tf_seg.layers.nesting import all_layers
from tf_seg.layers.shapes import Shape, dimensions

# RandLA-Net asks for 1e-6, which the fused kernel of TensorFlow 1 raises to this.
FUSED_EPSILON = 1.001e-5


@keras.saving.register_keras_serializable("tf_seg")
class BatchNorm(Block):
    """Normalises the last axis over all the others: gamma (x - mean) / sqrt(variance + epsilon) + beta.

    Statistics are float32 under mixed precision, and each replica keeps its own. Update t (from 0) uses the momentum
    `min(momentum, t / (t + 1))`, so that the moving statistics start as the plain mean of the batches seen.

    Args:
        epsilon: What is added to the variance.
        momentum: That of the moving statistics.
        unbiased: Feed the moving variance the batch's variance times n / (n - 1).
        gain: The initial value of gamma.
        offset: The initial value of beta.

    Call arguments:
        inputs: `[..., channels]`.
        training: Use the batch's statistics, and update the moving ones. A frozen layer does neither.

    Returns:
        `[..., channels]`.

    Example:
        >>> norm = BatchNorm()
        >>> norm(np.float32([[1], [5]]), training=True).numpy().round(3).tolist()
        [[-1.0], [1.0]]
        >>> norm.moving_mean.numpy().tolist()
        [3.0]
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

    def observe(self, moments: Moments, bias: tf.Tensor | float = 0.0) -> tuple[tf.Tensor, tf.Tensor]:
        """The scale and the shift that normalise a batch with these moments, which also update the moving statistics.

        The batch still lacks `bias`. Subtracting the mean cancels it, so only the moving mean sees it.
        """
        mean, variance, rows = moments
        fewer = max(rows - 1, 1) if isinstance(rows, int) else tf.maximum(rows - 1, 1)
        estimate = variance * (rows / fewer) if self.unbiased else variance
        updates = self.updates + 1
        rate = tf.maximum(1 / updates, 1 - self.momentum)
        self.moving_mean.assign((1 - rate) * self.moving_mean + rate * (mean + bias))
        self.moving_variance.assign((1 - rate) * self.moving_variance + rate * estimate)
        self.updates.assign(updates)
        scale = self.gamma * tf.math.rsqrt(variance + self.epsilon)
        # An optimiser wants a gradient for the bias, though it is zero.
        return scale, self.beta - mean * scale + 0 * bias

    def normalize_batch(self, inputs: tf.Tensor, bias: tf.Tensor | float = 0.0) -> tf.Tensor:
        """Normalises `inputs + bias` by their own statistics."""
        rows = as_rows(tf.cast(inputs, self.variable_dtype))
        scale, shift = self.observe(row_moments(rows), bias)
        return tf.reshape(tf.cast(rows * scale + shift, inputs.dtype), dimensions(inputs))

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.uses_batch(training):
            return self.normalize_batch(inputs)
        return tf.cast(tf.cast(inputs, self.variable_dtype) * self.scale() + self.shift(), inputs.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def reset_statistics(model: keras.Layer) -> None:
    """Makes each batch norm that is not frozen measure its statistics anew, from the next batch on."""
    for layer in all_layers(model):
        # One that a plug-in has replaced is never built.
        if isinstance(layer, BatchNorm) and layer.trainable and layer.built:
            layer.reset()
