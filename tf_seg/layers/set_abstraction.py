"""PointNet++'s encoder block."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.gather import as_rows, gather_points
from tf_seg.layers.shapes import Shape, dimensions
from tf_seg.layers.unit import Unit


def unit_chain(widths: Sequence[int], name: str, **options: Any) -> list[Unit]:
    """Units to be applied in turn. They are PointNet++'s unless `options` differ: ReLU, and an epsilon of 0.001."""
    options = {"activation": "relu", "epsilon": 1e-3, **options}
    return [Unit(width, name=f"{name}_{index}", **options) for index, width in enumerate(widths)]


def build_chain(units: Sequence[Unit], channels: int) -> None:
    for unit in units:
        unit.build((None, channels))
        channels = unit.width


@keras.saving.register_keras_serializable("tf_seg")
class SetAbstraction(keras.layers.Layer):
    """Describes each centre by a PointNet over the points in its ball (PointNet++, sections 3.2 and 3.3).

    Units of `widths` see `[(neighbour - centre) / offset_unit, neighbour's features]`, and the maximum is taken over
    the ball. There is one such PointNet for each of `offset_units`, which is multi-scale grouping if there are several.

    `xyz` is `[batch, points, 3]` and `centers` `[batch, centres, 3]`, in metres and float32 under any precision.
    `groups` holds `[batch, centres, neighbours]` indices for each scale, and `features` is `[batch, points, channels]`
    or None. The output is `[batch, centres, scales * widths[-1]]`.
    """

    def __init__(
        self,
        widths: Sequence[int],
        offset_units: Sequence[float] = (1.0,),
        normalize: bool = True,
        activation: str = "relu",
        momentum: float = 0.99,
        kernel_initializer: str = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.offset_units = tuple(offset_units)
        self.scales = [
            unit_chain(
                widths,
                f"scale_{scale}_unit",
                normalize=normalize,
                activation=activation,
                momentum=momentum,
                kernel_initializer=kernel_initializer,
                dtype=self.dtype_policy,
            )
            for scale in range(len(offset_units))
        ]

    def build(self, xyz_shape: Shape, features_shape: Shape | None = None) -> None:
        for units in self.scales:
            build_chain(units, 3 + (features_shape[-1] if features_shape else 0))

    def call(
        self,
        xyz: tf.Tensor,
        centers: tf.Tensor,
        groups: Sequence[tf.Tensor],
        features: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        pooled = []
        for units, offset_unit, group in zip(self.scales, self.offset_units, groups, strict=True):
            offsets = (gather_points(xyz, group) - centers[:, :, None]) / offset_unit
            projected = self._project_group(units[0], offsets, group, features, training)
            for unit, following in pairwise(units):
                projected = following.project(unit.finish(projected, training), training)
            pooled.append(_finish_and_pool(units[-1], projected, training))
        return tf.concat(pooled, axis=-1)

    def _project_group(
        self, unit: Unit, offsets: tf.Tensor, group: tf.Tensor, features: tf.Tensor | None, training: bool
    ) -> tf.Tensor:
        if features is None:
            return unit.project(offsets, training)
        if features.shape[-1] < unit.width:
            neighbors = gather_points(tf.cast(features, offsets.dtype), group)
            return unit.project(tf.concat([offsets, neighbors], axis=-1), training)
        # A linear map commutes with a gather, so wide features are multiplied once a point, not once a neighbour.
        per_point = unit.project(tf.cast(features, self.compute_dtype), training, start=3)
        return unit.project(offsets, training) + tf.cast(gather_points(per_point, group), offsets.dtype)


def _finish_and_pool(unit: Unit, projected: tf.Tensor, training: bool) -> tf.Tensor:
    """The maximum of `unit.finish(projected)` over axis 2. All of `finish` is monotonic, so the pooling comes first."""
    norm = unit.norm
    if not (norm and norm.uses_batch(training)):
        return unit.finish(tf.reduce_max(projected, axis=2), training)
    values = tf.cast(projected, tf.float32)
    rows = as_rows(values)
    mean = tf.reduce_mean(rows, axis=0)
    variance = tf.reduce_mean(tf.square(rows - tf.stop_gradient(mean)), axis=0)
    norm.update(mean + unit.bias, variance, dimensions(rows)[0])
    sign = tf.where(norm.gamma < 0, -1.0, 1.0)
    extreme = sign * tf.reduce_max(sign * values, axis=2)
    outputs = (extreme - mean) * (norm.gamma * tf.math.rsqrt(variance + norm.epsilon)) + norm.beta
    # Subtracting the mean cancels the bias, whose gradient is therefore zero.
    return unit.activate(tf.cast(outputs + 0 * unit.bias, unit.compute_dtype))
