"""The nested centres and ball groups that PointNet++ and the adversary work on."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

import tf_ops
from tf_seg.models.keras_training import Tensors
from tf_seg.models.padding import cycle


@dataclass(frozen=True)
class BallPyramid:
    """Level 0 is the points. Level l + 1 is `centers[l]` of them, each with a ball of level l's points for each scale.

    A ball's radius, in metres, is `radii[l]` times the scale. A level has no more centres than the one below has
    points. `prefix` keeps the names of the tensors apart from those of another geometry.
    """

    centers: Sequence[int]
    radii: Sequence[float]
    group_points: int
    scales: Sequence[float] = (1.0,)
    prefix: str = ""

    def geometry(self, xyz: tf.Tensor, size: int | None, upsample: bool) -> Tensors:
        """Centres and groups of `[batch, n, 3]` points; with `upsample`, the weights that interpolate back as well."""
        # Farthest point sampling of its own result returns a prefix of it, so one search serves every level.
        chosen = tf_ops.farthest_point_sample(xyz, self.centers[0])[:, : xyz.shape[1] or tf.shape(xyz)[1]]
        points, centers = xyz, tf.gather(xyz, chosen, batch_dims=1)
        geometry = {}
        for level, count in enumerate(self.centers):
            centers, coarse_size = centers[:, :count], size and min(size, count)
            geometry[f"{self.prefix}centers_{level}"] = cycle(centers, coarse_size)
            for scale, radius in enumerate(self.level_radii(level)):
                group = tf_ops.ball_query(points, centers, radius, self.group_points)
                geometry[f"{self.prefix}group_{level}_{scale}"] = cycle(group, coarse_size)
            if upsample:
                indices, weights = tf_ops.three_nn(centers, points)
                geometry[f"{self.prefix}three_indices_{level}"] = cycle(indices, size)
                geometry[f"{self.prefix}three_weights_{level}"] = cycle(weights, size)
            points, size = centers, coarse_size
        return geometry

    def level_radii(self, level: int) -> list[float]:
        return [self.radii[level] * scale for scale in self.scales]

    def grouping(self, inputs: Tensors, level: int) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """The points, centres and groups that `SetAbstraction` takes at `level`."""
        points = inputs[f"{self.prefix}centers_{level - 1}" if level else "xyz"]
        groups = [inputs[f"{self.prefix}group_{level}_{scale}"] for scale in range(len(self.scales))]
        return points, inputs[f"{self.prefix}centers_{level}"], groups

    def interpolation(self, inputs: Tensors, level: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The indices and weights that carry level `level + 1` to `level`."""
        return inputs[f"{self.prefix}three_indices_{level}"], inputs[f"{self.prefix}three_weights_{level}"]
