"""The shared MLP layer that every network here is made of."""

from typing import Any

import keras
import tensorflow as tf

from tf_seg.errors import TfSegError
from tf_seg.layers.batch_norm import FUSED_EPSILON, BatchNorm
from tf_seg.layers.block import Block
from tf_seg.layers.shapes import Shape, dimensions

# Each must rise with its input, since `fast_forms.max_of_units` takes its maximum first.
ACTIVATIONS = {"leaky_relu": tf.nn.leaky_relu, "relu": tf.nn.relu, None: tf.identity}


@keras.saving.register_keras_serializable("tf_seg")
class Unit(Block):
    """One layer of a shared MLP: activation(norm(x W + b)), on the last axis.

    Args:
        width: The channels of the output.
        activation: `"leaky_relu"`, whose slope is 0.2, `"relu"` or None.
        normalize: Whether there is a batch norm.
        epsilon: As for `BatchNorm`.
        momentum: As for `BatchNorm`.
        unbiased: As for `BatchNorm`.
        gain: As for `BatchNorm`.
        offset: As for `BatchNorm`.
        kernel_initializer: A Keras initialiser of W, or its name.

    Call arguments:
        inputs: `[..., channels]`.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        `[..., width]`.

    Example:
        >>> unit = Unit(1, normalize=False, kernel_initializer="ones")
        >>> unit(np.float32([[1, 2], [-2, -3]])).numpy().tolist()
        [[3.0], [-1.0]]
    """

    def __init__(
        self,
        width: int,
        activation: str | None = "leaky_relu",
        normalize: bool = True,
        epsilon: float = FUSED_EPSILON,
        momentum: float = 0.99,
        unbiased: bool = True,
        gain: float = 1.0,
        offset: float = 0.0,
        kernel_initializer: str | keras.Initializer = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if activation not in ACTIVATIONS:
            raise TfSegError(f"activation is {activation!r}. Choose 'leaky_relu', 'relu' or None.")
        self.width = width
        self.activate = ACTIVATIONS[activation]
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        options = self.inherited("norm", epsilon=epsilon, momentum=momentum, unbiased=unbiased)
        self.norm = BatchNorm(gain=gain, offset=offset, **options) if normalize else None

    def build(self, input_shape: Shape) -> None:
        shape = (input_shape[-1], self.width)
        self.kernel = self.add_weight(shape, self.kernel_initializer, autocast=False, name="kernel")
        self.bias = self.add_weight((self.width,), "zeros", autocast=False, name="bias")
        if self.norm:
            self.norm.build((*input_shape[:-1], self.width))

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.finish(linear(inputs, self.matrix(training)), training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.width)

    def matrix(self, training: bool | None) -> tf.Tensor:
        """W, `[channels, width]`. At inference, batch norm's scale is folded into it."""
        if self.norm and not self.batch_norm(training):
            return self.kernel * self.norm.scale()
        return tf.convert_to_tensor(self.kernel)

    def finish(self, product: tf.Tensor, training: bool | None) -> tf.Tensor:
        """Bias, batch norm and activation, for a product with the `matrix` of the same `training`."""
        if norm := self.batch_norm(training):
            outputs = norm.normalize_batch(product, self.bias.value)
        else:
            shift = self.norm.shift(self.bias.value) if self.norm else self.bias
            outputs = product + tf.cast(shift, product.dtype)
        return self.activate(tf.cast(outputs, self.compute_dtype))

    def batch_norm(self, training: bool | None) -> BatchNorm | None:
        """The norm, if this call has one that uses the batch's statistics."""
        return self.norm if self.norm and self.norm.uses_batch(training) else None


def linear(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """`inputs @ matrix` on the last axis, as one matrix product in the precision of `inputs`."""
    product = tf.reshape(inputs, [-1, inputs.shape[-1]]) @ tf.cast(matrix, inputs.dtype)
    return tf.reshape(product, [*dimensions(inputs)[:-1], matrix.shape[-1]])


def randla_unit(width: int, fan: int | None = None, **options: Any) -> Unit:
    """A unit that starts as RandLA-Net's do: truncated normal weights of variance 2 / `fan`, by default 2 / `width`."""
    initializer = keras.initializers.TruncatedNormal(stddev=(2 / (fan or width)) ** 0.5)
    return Unit(width, kernel_initializer=initializer, **options)
