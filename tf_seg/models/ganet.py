"""GA-Net (Deng and Dong, IEEE Signal Processing Letters 2021)."""

from collections.abc import Sequence
from typing import Any, Literal

import tensorflow as tf

from tf_seg.layers import PointAdaptiveAggregation, PointIndependentAttention, RandomCrossAttention
from tf_seg.models.base import Tensors
from tf_seg.models.randlanet import RandLANet
from tf_seg.settings.specs.built_in import GANET, RATIOS, WIDTHS


class GANet(RandLANet):
    """GA-Net: RandLA-Net with global attention between its trunk and its head. The defaults are the paper's.

    Args:
        num_classes: How many classes it tells apart.
        num_features: The width of the input, with the three coordinates that lead the features.
        widths: One even number for each level, which has twice as many channels.
        ratios: Each level keeps one point in so many for the next.
        neighbors: How many of its nearest points each point sees.
        dropout: The rate before the last layer.
        global_attention: Use the point-independent attention module.
        cross_blocks: How many random cross attention blocks then give each point a context.
        aggregation: How the context joins the features: by weights that are learned for each point, or by their sum.
        group_size: The points in a row of the cross attention's grid.
        authors_code: Reproduce where the authors' program departs from the paper. Their checkpoints need it.
        stem_width: The channels that the features are first mapped to.
        relative: Show the network only offsets between points, and no positions.
        **kwargs: Those of `keras.Model`, such as `name` and `dtype`.

    Example:
        >>> from tf_seg.models import GANet
        >>> model = GANet(num_classes=13, num_features=6, widths=[8], ratios=[4], group_size=8)
        >>> features = np.random.rand(2, 64, 6).astype("float32")
        >>> inputs = {"features": features, **model.geometry(features[..., :3])}
        >>> model(inputs).shape, sorted(model.attention(inputs))
        (TensorShape([2, 64, 13]), ['aggregation_weight', 'global_attention'])
    """

    spec = GANET

    def __init__(
        self,
        num_classes: int,
        num_features: int,
        widths: Sequence[int] = WIDTHS,
        ratios: Sequence[int] = RATIOS,
        neighbors: int = 16,
        dropout: float = 0.5,
        global_attention: bool = True,
        cross_blocks: int = 2,
        aggregation: Literal["adaptive", "sum"] = "adaptive",
        group_size: int = 256,
        authors_code: bool = False,
        stem_width: int = 8,
        relative: bool = False,
        **kwargs: Any,
    ) -> None:
        self.spec.check(cross_blocks=cross_blocks, aggregation=aggregation, group_size=group_size)
        super().__init__(num_classes, num_features, widths, ratios, neighbors, dropout, stem_width, relative, **kwargs)
        # At the authors' initial weights, sharp random attention drowns the trunk's gradient for many epochs.
        shared: dict[str, Any] = {"gain": 1.0 if authors_code else 0.05, "dtype": self.dtype_policy}
        self.global_attention = (
            PointIndependentAttention(**shared, name="global_attention") if global_attention else None
        )
        self.cross_blocks = [
            RandomCrossAttention(group_size, not authors_code or i < cross_blocks - 1, **shared, name=f"cross_{i}")
            for i in range(cross_blocks)
        ]
        adaptive = cross_blocks and aggregation == "adaptive"
        self.aggregation = PointAdaptiveAggregation(authors_code, **shared, name="aggregation") if adaptive else None
        self.built_in_layers = len(self.layers)

    def _build_after_trunk(self, shape: tuple[None, None, int]) -> None:
        for layer in filter(None, (self.global_attention, *self.cross_blocks, self.head)):
            layer.build(shape)
        if self.aggregation:
            self.aggregation.build(shape, shape)

    def call(self, inputs: Tensors, training: bool = False) -> tf.Tensor:
        features, context = self._attend(self.trunk(inputs, training=training), training)
        if self.aggregation:
            features = self.aggregation(context, features, training=training)
        elif self.cross_blocks:
            features += context
        return self.head(features, training=training)

    def _attend(self, features: tf.Tensor, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """The paper's G and H'', from its F."""
        if self.global_attention:
            features = self.global_attention(features, training=training)
        context = features
        for block in self.cross_blocks:
            context = block(context, training=training)
        return features, context

    def attention(self, inputs: Tensors) -> Tensors:
        """`global_attention`, the map of Eq. 1, and `aggregation_weight`, the context's weight in Eq. 5."""
        features, maps = self.trunk(inputs), {}
        if self.global_attention:
            maps["global_attention"] = self.global_attention.attention_map(features)
        if self.aggregation:
            features, context = self._attend(features, training=False)
            maps["aggregation_weight"] = tf.cast(self.aggregation.shares(context, features)[0][..., 0], tf.float32)
        return maps
