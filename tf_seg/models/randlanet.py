"""RandLA-Net (Hu et al., CVPR 2020)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

import tf_ops
from tf_seg.layers import RandLATrunk, SegmentationHead
from tf_seg.layers.shapes import dimensions
from tf_seg.models.base import SegmentationModel, Tensors, cycle
from tf_seg.settings.specs.built_in import RANDLANET, RATIOS, WIDTHS


class RandLANet(SegmentationModel):
    """An encoder-decoder over a pyramid of randomly sampled points.

    Level i has `2 * widths[i]` channels and keeps one point in `ratios[i]` for the next. Each point sees its
    `neighbors` nearest. The points must arrive shuffled, because sampling keeps the first of them. The
    features are first mapped to `stem_width` channels. With `relative`, no position is seen, but only offsets.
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
