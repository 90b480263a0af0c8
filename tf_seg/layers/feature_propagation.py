"""PointNet++'s decoder block, and the attention that AttAN puts on its skip connection."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

import tf_ops
from tf_seg.layers.set_abstraction import build_chain, unit_chain
from tf_seg.layers.shapes import Shape
from tf_seg.layers.unit import linear


@keras.saving.register_keras_serializable("tf_seg")
class FeaturePropagation(keras.layers.Layer):
    """Carries features from a coarse level to the next finer one (PointNet++, section 3.4).

    Units of `widths` see `[coarse interpolated to the points, skip]`. `coarse` is `[batch, centres, channels]`,
    `indices` and `weights` are `[batch, points, 3]` from `tf_ops.three_nn`, and `skip` is `[batch, points, channels]`
    or None. The output is `[batch, points, widths[-1]]`.
    """

    def __init__(self, widths: Sequence[int], momentum: float = 0.99, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = unit_chain(widths, "unit", momentum=momentum, dtype=self.dtype_policy)

    def build(self, coarse_shape: Shape, skip_shape: Shape | None = None) -> None:
        build_chain(self.units, coarse_shape[-1] + (skip_shape[-1] if skip_shape else 0))

    def call(
        self,
        coarse: tf.Tensor,
        indices: tf.Tensor,
        weights: tf.Tensor,
        skip: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        first, *others = self.units
        # A linear map commutes with interpolation, so it is applied to the few coarse points.
        projected = tf_ops.three_interpolate(first.project(coarse, training), indices, weights)
        if skip is not None:
            projected += first.project(skip, training, start=coarse.shape[-1])
        features = first.finish(projected, training)
        for unit in others:
            features = unit(features, training=training)
        return features


@keras.saving.register_keras_serializable("tf_seg")
class AdditiveAttention(keras.layers.Layer):
    """Weighs a skip connection by its agreement with the coarser level (AttAN, Eq. 1 and 2).

    The inputs are those of `FeaturePropagation`: `skip` is the paper's X, and `coarse`, once interpolated, its F.
    The outputs are the attended features and the mask alpha, both shaped like `skip`.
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
        gate = tf_ops.three_interpolate(linear(linear(coarse, self.w_f), self.w_g), indices, weights)
        mask = tf.sigmoid(linear(tf.nn.relu(linear(skip, self.w_x) + gate), self.w_s))
        return mask * skip + skip, mask
