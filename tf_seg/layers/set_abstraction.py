"""PointNet++'s encoder block."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.block import Block
from tf_seg.layers.fast_forms import Gathered, max_of_units
from tf_seg.layers.gather import gather_points
from tf_seg.layers.shapes import Shape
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
class SetAbstraction(Block):
    """Describes each centre by a PointNet over the points in its ball (PointNet++, sections 3.2 and 3.3).

    That is the maximum over the ball of MLP([(neighbour - centre) / offset unit, neighbour's features]).

    Args:
        widths: The channels of each unit of the MLP.
        offset_units: The length that the offsets are divided by, in metres, for each scale. Each has an MLP of its own,
            so more than one is multi-scale grouping.
        normalize: As for `Unit`.
        activation: As for `Unit`.
        momentum: As for `Unit`.
        kernel_initializer: As for `Unit`.

    Call arguments:
        xyz: `[batch, points, 3]`, in metres, and float32 under any precision.
        centers: `[batch, centres, 3]`, likewise.
        groups: For each scale, the indices of the points in each ball, `[batch, centres, k]`.
        features: `[batch, points, channels]`, or None.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        `[batch, centres, scales * widths[-1]]`.

    Example:
        >>> xyz, ball = np.float32([[[0, 0, 0], [1, 0, 0], [0, 2, 1]]]), np.int32([[[0, 1, 2]]])
        >>> layer = SetAbstraction([1], normalize=False, kernel_initializer="ones")
        >>> layer(xyz, xyz[:, :1], [ball]).numpy().tolist()
        [[[3.0]]]
    """

    def __init__(
        self,
        widths: Sequence[int],
        offset_units: Sequence[float] = (1.0,),
        normalize: bool = True,
        activation: str = "relu",
        momentum: float = 0.99,
        kernel_initializer: str | keras.Initializer = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.offset_units = tuple(offset_units)
        options = {"normalize": normalize, "activation": activation, "momentum": momentum}
        self.scales = [
            unit_chain(
                widths, kernel_initializer=kernel_initializer, **self.inherited(f"scale_{scale}_unit", **options)
            )
            for scale in range(len(offset_units))
        ]

    def build(self, xyz_shape: Shape, centers_shape: Shape, features_shape: Shape | None = None) -> None:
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
            neighbors = None if features is None else Gathered(features, group)
            pooled.append(max_of_units(units, offsets, neighbors, training))
        return tf.concat(pooled, axis=-1)

    def compute_output_shape(
        self, xyz_shape: Shape, centers_shape: Shape, features_shape: Shape | None = None
    ) -> Shape:
        return (*centers_shape[:2], sum(units[-1].width for units in self.scales))
