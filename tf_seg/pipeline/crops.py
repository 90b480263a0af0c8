"""The two shapes of crop, and how each is found among the voxels. Training and inference share these graphs."""

from dataclasses import dataclass

import tensorflow as tf

from tf_seg.pipeline.voxels import LEAF
from tf_seg.settings.schema import CropSettings


def squared_norm(offsets: tf.Tensor) -> tf.Tensor:
    """The squared length of each row. A product with ones is several times faster than a sum over so short an axis."""
    return tf.linalg.matvec(tf.square(offsets), tf.ones(offsets.shape[-1]))


def _indices(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


def _nth(values: tf.Tensor, n: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.NthElement(input=values, n=tf.minimum(n, tf.size(values) - 1))


@dataclass(frozen=True)
class Ball:
    """The `count` voxels nearest to a centre: RandLA-Net's crop."""

    def leaves(self, boxes: tf.Tensor, center: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """The leaves that can hold a member: those that begin nearer than enough others end."""
        below, above = boxes[:, 0] - center, center - boxes[:, 1]
        begins = squared_norm(tf.maximum(tf.maximum(below, above), 0))
        ends = squared_norm(tf.minimum(below, above))
        return _indices(begins <= _nth(ends, count // LEAF + 1))

    def members(self, xyz: tf.Tensor, center: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        distances = squared_norm(xyz - center)
        limit = _nth(distances, count - 1)
        members = tf.concat([_indices(distances < limit), _indices(distances == limit)], axis=0)[:count]
        # A stray, four times as far as nine tenths of the crop, would swamp the coarse levels. It gets its own crop.
        distances = tf.gather(distances, members)
        sample = distances[:: tf.size(members) // 256 + 1]
        return tf.gather(members, _indices(distances <= 16 * _nth(sample, tf.size(sample) * 9 // 10)))

    def weights(self, offsets: tf.Tensor, size: int) -> tf.Tensor:
        """How well the crop sees each member, from 1 at its centre to nearly 0 where it cuts through the cloud."""
        distances = squared_norm(offsets)
        cut = tf.reduce_max(distances) * tf.where(tf.size(distances) < size, 2.0, 1.001)
        return 1 - tf.math.divide_no_nan(distances, cut)

    def scored(self, offsets: tf.Tensor) -> tf.Tensor:
        """Which members count in the loss."""
        return tf.ones(tf.shape(offsets)[0], tf.bool)


@dataclass(frozen=True)
class Block:
    """A full-height column, `width` metres square, with `margin` metres of context around it: PointNet's crop."""

    width: float
    margin: float

    @property
    def _reach(self) -> float:
        return self.width * 0.501 + self.margin

    def leaves(self, boxes: tf.Tensor, center: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        gaps = tf.reduce_max(tf.maximum(boxes[:, 0] - center, center - boxes[:, 1])[:, :2], axis=1)
        return _indices(gaps <= tf.maximum(self._reach, tf.reduce_min(gaps)))

    def members(self, xyz: tf.Tensor, center: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """Every voxel in the column, however many; the nearest one where it is empty."""
        distances = _plan_distance(xyz - center)
        return _indices(distances <= tf.maximum(self._reach, tf.reduce_min(distances)))

    def weights(self, offsets: tf.Tensor, size: int) -> tf.Tensor:
        return tf.maximum(1 - tf.square(_plan_distance(offsets) / self._reach), 0.01)

    def scored(self, offsets: tf.Tensor) -> tf.Tensor:
        return _plan_distance(offsets) <= self.width * 0.507


def _plan_distance(offsets: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.abs(offsets[:, 0]), tf.abs(offsets[:, 1]))


def crop_shape(settings: CropSettings) -> Ball | Block:
    if settings.crop == "ball":
        return Ball()
    return Block(settings.block_size * settings.unit, settings.block_margin * settings.unit)


def draw(members: tf.Tensor, size: int | tf.Tensor, seed: tf.Tensor, part: int | tf.Tensor = 0) -> tf.Tensor:
    """Up to `size` of the members, shuffled. Successive parts of one seed go through all of them."""
    shuffled = tf.random.experimental.stateless_shuffle(members, tf.stack([seed, 0]))
    count = tf.size(members)
    return tf.gather(shuffled, (tf.range(tf.minimum(size, count)) + part * size) % count)
