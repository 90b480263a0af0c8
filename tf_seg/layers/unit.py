"""The shared MLP layer that every network here is made of."""

from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.batch_norm import FUSED_EPSILON, BatchNorm
from tf_seg.layers.shapes import Shape, dimensions

ACTIVATIONS = {"leaky_relu": tf.nn.leaky_relu, "relu": tf.nn.relu, None: tf.identity}


@keras.saving.register_keras_serializable("tf_seg")
class Unit(keras.layers.Layer):
    """A linear map, batch norm and an activation on the last axis: `[..., channels]` to `[..., width]`.

    `unit(x)` is `unit.finish(unit.project(x))`. A linear map commutes with a gather and splits over a concatenation,
    so a caller can `build` the unit, `project` each part once per point, gather and add the results, and `finish` them.
    The leaky ReLU's slope is 0.2. `epsilon`, `momentum`, `unbiased`, `gain` and `offset` are those of `BatchNorm`.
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
        self.width = width
        self.activate = ACTIVATIONS[activation]
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self._options = (activation, normalize, epsilon, momentum, unbiased)
        statistics = (epsilon, momentum, unbiased)
        self.norm = BatchNorm(*statistics, gain, offset, dtype=self.dtype_policy, name="norm") if normalize else None

    def build(self, input_shape: Shape) -> None:
        shape = (input_shape[-1], self.width)
        self.kernel = self.add_weight(shape, self.kernel_initializer, autocast=False, name="kernel")
        self.bias = self.add_weight((self.width,), "zeros", autocast=False, name="bias")
        if self.norm:
            self.norm.build((*input_shape[:-1], self.width))

    def matrix(self, training: bool | None) -> tf.Tensor:
        """The float32 `[channels, width]` matrix of `project`: at inference, batch norm's scale is folded into it."""
        if self.norm and not self.norm.uses_batch(training):
            return self.kernel * self.norm.scale()
        return tf.convert_to_tensor(self.kernel)

    def project(self, inputs: tf.Tensor, training: bool | None, start: int = 0) -> tf.Tensor:
        """The linear half, without the bias, for the part of the input that begins at channel `start`."""
        return linear(inputs, self.matrix(training)[start : start + inputs.shape[-1]])

    def finish(self, projected: tf.Tensor, training: bool | None) -> tf.Tensor:
        """Bias, batch norm and activation, for a sum of projections made with the same `training`."""
        if self.norm and self.norm.uses_batch(training):
            outputs = self.norm.call(projected, self.bias.value, training=True)
        else:
            shift = self.norm.shift(self.bias.value) if self.norm else self.bias
            outputs = projected + tf.cast(shift, projected.dtype)
        return self.activate(tf.cast(outputs, self.compute_dtype))

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.finish(linear(inputs, self.matrix(training)), training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.width)

    def get_config(self) -> dict[str, Any]:
        options = zip(("activation", "normalize", "epsilon", "momentum", "unbiased"), self._options, strict=True)
        initializer = keras.initializers.serialize(self.kernel_initializer)
        return {**super().get_config(), "width": self.width, **dict(options), "kernel_initializer": initializer}


def linear(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """`inputs @ matrix` on the last axis, as one matrix product in the precision of `inputs`."""
    product = tf.reshape(inputs, [-1, inputs.shape[-1]]) @ tf.cast(matrix, inputs.dtype)
    return tf.reshape(product, [*dimensions(inputs)[:-1], matrix.shape[-1]])


def randla_unit(width: int, dtype: keras.DTypePolicy | str, name: str, fan: int | None = None, **options: Any) -> Unit:
    """A unit that starts as RandLA-Net's do: truncated normal weights of variance 2 / `fan`, by default 2 / `width`."""
    initializer = keras.initializers.TruncatedNormal(stddev=(2 / (fan or width)) ** 0.5)
    return Unit(width, kernel_initializer=initializer, dtype=dtype, name=name, **options)
