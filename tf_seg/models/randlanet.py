"""RandLA-Net (Hu et al., CVPR 2020)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

import tf_ops
from tf_seg.layers import RandLATrunk, SegmentationHead
from tf_seg.layers.shapes import dimensions
from tf_seg.models.base import SegmentationModel, Tensors
from tf_seg.models.padding import cycle
from tf_seg.settings.specs.built_in import RANDLANET, RATIOS, WIDTHS


class RandLANet(SegmentationModel):
    """RandLA-Net: an encoder-decoder over a pyramid of randomly sampled points. The defaults are the original's.

    The points must arrive shuffled, because sampling keeps the first of them. A subclass can use `trunk` and `head`.

    Args:
        num_classes: How many classes it tells apart.
        num_features: The width of the input, with the three coordinates that lead the features.
        widths: One even number for each level, which has twice as many channels.
        ratios: Each level keeps one point in so many for the next.
        neighbors: How many of its nearest points each point sees.
        dropout: The rate before the last layer.
        stem_width: The channels that the features are first mapped to.
        relative: Show the network only offsets between points, and no positions.
        **kwargs: Those of `keras.Model`, such as `name` and `dtype`.

    Example:
        >>> from tf_seg.models import RandLANet
        >>> model = RandLANet(num_classes=13, num_features=6, widths=[8], ratios=[4])
        >>> features = np.random.rand(2, 64, 6).astype("float32")
        >>> inputs = {"features": features, **model.geometry(features[..., :3])}
        >>> model(inputs).shape
        TensorShape([2, 64, 13])
    """

    spec = RANDLANET

    def __init__(
        self,
        num_classes: int,
        num_features: int,
        widths: Sequence[int] = WIDTHS,
        ratios: Sequence[int] = RATIOS,
        neighbors: int = 16,
        dropout: float = 0.5,
        stem_width: int = 8,
        relative: bool = False,
        **kwargs: Any,
    ) -> None:
        self.spec.check(widths=widths, ratios=ratios, neighbors=neighbors, dropout=dropout, stem_width=stem_width)
        super().__init__(num_classes, num_features, **kwargs)
        self.ratios = tuple(ratios)
        self.neighbors = neighbors
        self.trunk = RandLATrunk(widths, stem_width, relative, dtype=self.dtype_policy, name="trunk")
        self.head = SegmentationHead(num_classes, dropout, dtype=self.dtype_policy, name="head")

    def geometry(self, xyz: tf.Tensor, size: int | None = None) -> Tensors:
        """For each level i: `xyz_i` (level 0's is `xyz`), `neighbors_i`, `pool_i` and `parents_i`.

        `pool_i` holds the neighbours of the points that level i + 1 keeps, and `parents_i` the nearest of those.
        """
        xyz = tf.cast(xyz, tf.float32)
        tensors = {}
        for level, ratio in enumerate(self.ratios):
            coarse, coarse_size = _sampled(dimensions(xyz)[1], ratio), size and _sampled(size, ratio)
            neighbors, parents = tf_ops.knn_level(xyz, self.neighbors, coarse)
            tensors[f"xyz_{level}" if level else "xyz"] = cycle(xyz, size)
            tensors[f"neighbors_{level}"] = cycle(neighbors, size)
            tensors[f"pool_{level}"] = cycle(neighbors[:, :coarse], coarse_size)
            tensors[f"parents_{level}"] = cycle(parents, size)
            xyz, size = xyz[:, :coarse], coarse_size
        return tensors

    def build(self, input_shape: Any = None) -> None:
        self.trunk.build({"features": (None, None, self.num_features)})
        self._build_after_trunk((None, None, 2 * self.trunk.widths[0]))
        # Building by shapes saves a trace of the network, which only a subclass's own layers need.
        if not all(layer.built for layer in self.layers):
            super().build()

    def _build_after_trunk(self, shape: tuple[None, None, int]) -> None:
        self.head.build(shape)

    def call(self, inputs: Tensors, training: bool = False) -> tf.Tensor:
        return self.head(self.trunk(inputs, training=training), training=training)


def _sampled(count: Any, ratio: int) -> Any:
    """How many of `count` points, an int or a tensor, the next level keeps."""
    return max(count // ratio, 1) if isinstance(count, int) else tf.maximum(count // ratio, 1)
