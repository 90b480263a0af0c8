"""PointNet++ for semantic segmentation (Qi et al., NeurIPS 2017)."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

import tf_ops
from tf_seg.layers import AdditiveAttention, FeaturePropagation, SetAbstraction
from tf_seg.layers.dropout import PointDropout
from tf_seg.layers.set_abstraction import unit_chain
from tf_seg.models.balls import BallPyramid
from tf_seg.models.base import SegmentationModel, Tensors
from tf_seg.models.padding import cycle
from tf_seg.settings.specs.built_in import CENTERS, POINTNET2, RADII


class PointNet2(SegmentationModel):
    """PointNet++: set abstraction down a pyramid of centres, and feature propagation back up.

    The network sees the coordinates only as offsets. The defaults are the original's.

    Args:
        num_classes: How many classes it tells apart.
        num_features: The width of the input, with the three coordinates that lead the features.
        centers: How many centres each level keeps.
        radii: The radius of each level's balls, in metres.
        group_points: How many points of a ball are used.
        scales: Multiples of each radius. More than one is multi-scale grouping.
        skip_attention: Put AttAN's attention block on every skip connection.
        normalize_offsets: Divide the offsets in a ball by its radius.
        dropout: The rate before the last layer.
        width: The width of the first unit. All other widths are multiples of it.
        momentum: That of batch norm's moving statistics.
        **kwargs: Those of `keras.Model`, such as `name` and `dtype`.

    Example:
        >>> from tf_seg.models import PointNet2
        >>> model = PointNet2(num_classes=13, num_features=6, centers=[16], radii=[0.4], width=4)
        >>> features = np.random.rand(2, 64, 6).astype("float32")
        >>> inputs = {"features": features, **model.geometry(features[..., :3])}
        >>> model(inputs).shape
        TensorShape([2, 64, 13])
    """

    spec = POINTNET2
    balls: BallPyramid

    def __init__(
        self,
        num_classes: int,
        num_features: int,
        centers: Sequence[int] = CENTERS,
        radii: Sequence[float] = RADII,
        group_points: int = 32,
        scales: Sequence[float] = (1.0,),
        skip_attention: bool = False,
        normalize_offsets: bool = False,
        dropout: float = 0.5,
        width: int = 32,
        momentum: float = 0.99,
        **kwargs: Any,
    ) -> None:
        self.spec.check(
            centers=centers,
            radii=radii,
            group_points=group_points,
            scales=scales,
            dropout=dropout,
            width=width,
            momentum=momentum,
        )
        super().__init__(num_classes, num_features, **kwargs)
        self.balls = BallPyramid(centers, radii, group_points, scales)
        levels = range(len(centers))
        shared = {"momentum": momentum, "dtype": self.dtype_policy}
        self.encoders = [
            SetAbstraction(
                [width * 2**level * factor for factor in (1, 1, 2)],
                self.balls.level_radii(level) if normalize_offsets else [1.0] * len(scales),
                name=f"encoder_{level}",
                **shared,
            )
            for level in levels
        ]
        self.decoders = [
            FeaturePropagation(_decoder_widths(level, width), name=f"decoder_{level}", **shared) for level in levels
        ]
        # With no point features, level 0 has no skip connection.
        skips = levels if num_features > 3 else levels[1:]
        self.gates = {
            str(level): AdditiveAttention(name=f"attention_{level}", dtype=self.dtype_policy)
            for level in (skips if skip_attention else ())
        }
        (self.head,) = unit_chain([4 * width], "head", **shared)
        self.dropout = PointDropout(dropout, dtype=self.dtype_policy, name="dropout")
        self.logits = keras.layers.Dense(num_classes, dtype="float32", name="logits")
        self.built_in_layers = len(self.layers)

    def geometry(self, xyz: tf.Tensor, size: int | None = None) -> Tensors:
        xyz = tf.convert_to_tensor(xyz, tf.float32)
        return {"xyz": cycle(xyz, size), **self.balls.geometry(xyz, size, upsample=True)}

    def call(self, inputs: Tensors, training: bool = False) -> tf.Tensor:
        features, _ = self._features_and_masks(inputs, training)
        return self.logits(self.dropout(self.head(features, training=training), training=training))

    def attention(self, inputs: Tensors) -> Tensors:
        """Each attention block's mask, averaged over its channels and interpolated to the points."""
        maps = {}
        for level, mask in self._features_and_masks(inputs, training=False)[1].items():
            mean = tf.reduce_mean(tf.cast(mask, tf.float32), axis=-1, keepdims=True)
            for finer in reversed(range(level)):
                mean = tf_ops.three_interpolate(mean, *self.balls.interpolation(inputs, finer))
            maps[f"skip_{level}"] = mean[..., 0]
        return maps

    def _features_and_masks(self, inputs: Tensors, training: bool) -> tuple[tf.Tensor, dict[int, tf.Tensor]]:
        skips = [inputs["features"][..., 3:] if self.num_features > 3 else None]
        for level, encoder in enumerate(self.encoders):
            skips.append(encoder(*self.balls.grouping(inputs, level), skips[-1], training=training))
        features, masks = skips.pop(), {}
        for level, skip in reversed(list(enumerate(skips))):
            interpolation = self.balls.interpolation(inputs, level)
            if str(level) in self.gates:
                skip, masks[level] = self.gates[str(level)](features, *interpolation, skip)
            features = self.decoders[level](features, *interpolation, skip, training=training)
        return features, masks


def _decoder_widths(level: int, width: int) -> list[int]:
    return [width * factor for factor in {0: (4, 4, 4), 1: (8, 4)}.get(level, (8, 8))]
