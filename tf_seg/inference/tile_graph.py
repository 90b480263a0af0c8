"""Labelling one tile, as one TensorFlow graph: subsampling, cropping, geometry, the network and voting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import tf_ops
from tf_seg.inference.crop_plan import CropPlan, find_members, plan_cover
from tf_seg.pipeline.crops import crop_shape, draw
from tf_seg.pipeline.inputs import Geometry, encode, frame, network_inputs, pad_first
from tf_seg.pipeline.origin import localize, tile_origin
from tf_seg.pipeline.voxels import Voxels, leaf_boxes, voxelize
from tf_seg.settings import Run

WHOLE = np.empty((0, 3))
"""The outline that says that a tile is the whole cloud."""


class Votes(NamedTuple):
    """`values` `[voxels, width]`; the voxel `nearest` to each core point; the `crops` run."""

    values: tf.Tensor
    nearest: tf.Tensor
    crops: tf.Tensor


@dataclass(frozen=True)
class TileGraph:
    """`network` maps a batch of one crop to `[1, points, width]` values, which are averaged over the crops.

    `activation` follows the mean. Averaging logits takes fewer crops than averaging probabilities, for the same score.
    """

    run: Run
    geometry: Geometry
    network: Callable[[dict[str, tf.Tensor]], tf.Tensor]
    width: int
    activation: Callable[[tf.Tensor], tf.Tensor]

    def __call__(
        self, xyz: tf.Tensor, columns: tf.Tensor, outline: tf.Tensor, core: tf.Tensor, votes: tf.Tensor, seed: tf.Tensor
    ) -> Votes:
        """Labels the first `core` of the finite float64 points `xyz`; the rest are context. `core` is at least 1.

        `outline` is that of the cloud which the tile was cut from, or `WHOLE`.
        """
        voxels, nearest, room = self.reduce(xyz, columns, outline, core)
        wanted = tf.math.bincount(nearest, minlength=tf.shape(voxels.xyz)[0]) > 0
        plan = plan_cover(voxels.xyz, leaf_boxes(voxels.xyz), wanted, votes, self.run.settings)
        values = self.vote(voxels, room, plan._replace(seeds=tf.bitwise.bitwise_xor(plan.seeds * 7919, seed)))
        return Votes(values, nearest, tf.size(plan.seeds))

    def reduce(
        self, xyz: tf.Tensor, columns: tf.Tensor, outline: tf.Tensor, core: tf.Tensor
    ) -> tuple[Voxels, tf.Tensor, tf.Tensor]:
        """The voxels, the one nearest to each core point, and boxes that together span the whole cloud."""
        settings = self.run.settings
        origin = tile_origin(xyz, outline, settings)
        xyz = localize(xyz, origin, settings)
        voxels = voxelize(xyz, columns, None, settings)
        room = leaf_boxes(tf.concat([localize(outline, origin, settings), voxels.xyz], axis=0))
        return voxels, tf_ops.knn(voxels.measured[None], xyz[None, :core], 1)[0, :, 0], room

    def vote(self, voxels: Voxels, room: tf.Tensor, plan: CropPlan, smoothing: float | None = None) -> tf.Tensor:
        """Each voxel's mean over its crops, weighted towards their centres, or the original's running average."""
        settings = self.run.settings
        size, boxes = settings.num_points, leaf_boxes(voxels.xyz)

        def add_crop(index: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            center = plan.centers[index]
            rows = draw(find_members(voxels.xyz, boxes, center, settings), size, plan.seeds[index], plan.parts[index])
            xyz, columns = (tf.gather(tensor, pad_first(rows, settings)) for tensor in (voxels.xyz, voxels.columns))
            framed = frame(xyz, center, settings)
            features = tf.concat([framed, encode(xyz, columns, room, settings, self.run.scaling)], axis=1)
            values = self.network(network_inputs(self.geometry, framed, features, size))[0, : tf.size(rows)]
            values = values if smoothing is None else self.activation(values)
            values = tf.pad(values, [[0, 0], [0, 1]], constant_values=1)  # The last column sums the weights.
            if smoothing is None:
                values *= crop_shape(settings).weights(xyz[: tf.size(rows)] - center, size)[:, None]
            else:
                values = (1 - smoothing) * (values - tf.gather(totals, rows))
            return index + 1, tf.tensor_scatter_nd_add(totals, rows[:, None], values)

        # Only the sums are in sequence, so the next crops' geometry is computed while the network runs.
        start = (0, tf.zeros([tf.shape(voxels.xyz)[0], self.width + 1]))
        _, totals = tf.while_loop(lambda index, _: index < tf.size(plan.seeds), add_crop, start, parallel_iterations=3)
        means = tf.math.divide_no_nan(totals[:, :-1], totals[:, -1:])
        return self.activation(means) if smoothing is None else means
