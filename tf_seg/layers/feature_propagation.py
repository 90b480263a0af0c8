"""PointNet++'s decoder block, and the attention that AttAN puts on its skip connection."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.block import Block
from tf_seg.layers.fast_forms import Interpolated, unit_over
from tf_seg.layers.gather import interpolate_points
from tf_seg.layers.set_abstraction import build_chain, unit_chain
from tf_seg.layers.shapes import Shape
from tf_seg.layers.unit import linear


@keras.saving.register_keras_serializable("tf_seg")
class FeaturePropagation(Block):
    """Carries features from a coarse level to the next finer one (PointNet++, section 3.4).

    The output is MLP([the coarse features interpolated to the points, skip]).

    Args:
        widths: The channels of each unit of the MLP.
        momentum: As for `BatchNorm`.

    Call arguments:
        coarse: `[batch, centres, any channels]`.
        indices: Each point's three nearest centres, `[batch, points, 3]`, from `tf_ops.three_nn`.
        weights: Their weights, `[batch, points, 3]`.
        skip: The points' own features, `[batch, points, any channels]`, or None.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        `[batch, points, widths[-1]]`.

    Example:
        >>> indices, weights = np.zeros((1, 5, 3), np.int32), np.full((1, 5, 3), 1 / 3)
        >>> FeaturePropagation([16, 8])(np.ones((1, 2, 32)), indices, weights, np.ones((1, 5, 4))).shape
        TensorShape([1, 5, 8])
    """

    def __init__(self, widths: Sequence[int], momentum: float = 0.99, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = unit_chain(widths, momentum=momentum, **self.inherited("unit"))

    def build(self, coarse_shape: Shape, indices_shape: Shape, skip_shape: Shape | None = None) -> None:
        build_chain(self.units, coarse_shape[-1] + (skip_shape[-1] if skip_shape else 0))

    def call(
        self,
        coarse: tf.Tensor,
        indices: tf.Tensor,
        weights: tf.Tensor,
        skip: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        interpolated = Interpolated(coarse, indices, weights)
        features = unit_over(self.units[0], [interpolated] if skip is None else [interpolated, skip], training)
        for unit in self.units[1:]:
            features = unit(features, training=training)
        return features

    def compute_output_shape(self, coarse_shape: Shape, indices_shape: Shape, skip_shape: Shape | None = None) -> Shape:
        return (*indices_shape[:2], self.units[-1].width)


@keras.saving.register_keras_serializable("tf_seg")
class AdditiveAttention(Block):
    """Weighs a skip connection by its agreement with the coarser level (AttAN, Eq. 1 and 2).

    The mask is alpha = sigmoid(ReLU(X W_x + F W_f W_g) W_s), and the attended features are alpha X + X.

    Call arguments:
        coarse: `[batch, centres, any channels]`. Interpolated to the points, it is F.
        indices: Each point's three nearest centres, `[batch, points, 3]`, from `tf_ops.three_nn`.
        weights: Their weights, `[batch, points, 3]`.
        skip: X, `[batch, points, channels]`.

    Returns:
        The attended features and the mask, both `[batch, points, channels]`.

    Example:
        >>> indices, weights = np.zeros((1, 5, 3), np.int32), np.full((1, 5, 3), 1 / 3)
        >>> attended, mask = AdditiveAttention()(np.ones((1, 2, 32)), indices, weights, np.ones((1, 5, 4)))
        >>> np.allclose(attended, mask + 1)
        True
    """

    def build(self, coarse_shape: Shape, skip_shape: Shape) -> None:
        channels = skip_shape[-1]
        self.w_f = self.add_weight((coarse_shape[-1], channels), "glorot_uniform", name="w_f")
        self.w_g = self.add_weight((channels, channels), "glorot_uniform", name="w_g")
        self.w_x = self.add_weight((channels, channels), "glorot_uniform", name="w_x")
        self.w_s = self.add_weight((channels, channels), "glorot_uniform", name="w_s")

    def call(
        self, coarse: tf.Tensor, indices: tf.Tensor, weights: tf.Tensor, skip: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        # W_f and W_g commute with interpolation, so they are applied to the few coarse points.
        gate = interpolate_points(linear(linear(coarse, self.w_f), self.w_g), indices, weights)
        mask = tf.sigmoid(linear(tf.nn.relu(linear(skip, self.w_x) + gate), self.w_s))
        return mask * skip + skip, mask

    def compute_output_shape(self, coarse_shape: Shape, skip_shape: Shape) -> tuple[Shape, Shape]:
        return skip_shape, skip_shape
