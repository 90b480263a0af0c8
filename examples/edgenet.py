"""A plug-in model: RandLA-Net's trunk and head, with a layer of one's own between them."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers import Unit, gather_points
from tf_seg.models import RandLANet


class EdgeSharpening(keras.layers.Layer):
    """Adds to each point's features what most sets its neighbours apart from it.

    Takes `features` `[batch, points, width]` and `neighbors` `[batch, points, k]`; gives `[batch, points, width]`.
    """

    def __init__(self, width: int, strength: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strength = strength
        self.unit = Unit(width)

    def build(self, features_shape: tuple[int | None, ...]) -> None:
        self.unit.build(features_shape)

    def call(self, features: tf.Tensor, neighbors: tf.Tensor, training: bool = False) -> tf.Tensor:
        edges = tf.reduce_max(gather_points(features, neighbors), axis=2) - features
        return features + self.strength * self.unit(edges, training=training)


class EdgeNet(RandLANet):
    """It inherits `trunk`, `head`, `geometry` and the recipes. Its options, and RandLA-Net's others, are settings."""

    def __init__(
        self,
        num_classes: int,
        num_features: int,
        widths: Sequence[int] = (16, 64, 128, 256),
        ratios: Sequence[int] = (4, 4, 4, 4),
        neighbors: int = 16,
        strength: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, num_features, widths, ratios, neighbors, **kwargs)
        self.sharpening = EdgeSharpening(2 * widths[0], strength, name="sharpening")

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        features = self.trunk(inputs, training=training)
        features = self.sharpening(features, inputs["neighbors_0"], training=training)
        return self.head(features, training=training)
