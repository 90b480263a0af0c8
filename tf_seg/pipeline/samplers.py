"""Samplers decide where the crops of an epoch lie. Each returns a plan, over which tf.data maps with no state."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tf_seg.pipeline.crops import Ball, Block, crop_shape
from tf_seg.pipeline.voxels import LEAF
from tf_seg.settings.schema import SamplerSettings


class VoxelCloud(Protocol):
    """What a sampler reads of a cloud; see `PreparedCloud`."""

    @property
    def size(self) -> int: ...
    @property
    def class_counts(self) -> Sequence[int]: ...
    @property
    def rows(self) -> np.ndarray: ...
    @property
    def boxes(self) -> np.ndarray: ...
    @property
    def leaf_counts(self) -> np.ndarray: ...


class Entry(NamedTuple):
    cloud: int
    center: np.ndarray
    seed: int


class Sampler(ABC):
    """The same seed and state give the same plan on every worker."""

    def __init__(self, clouds: Sequence[VoxelCloud], settings: SamplerSettings) -> None:
        self.clouds, self.settings = clouds, settings
        self.counts = np.array([cloud.class_counts for cloud in clouds], np.float64)

    def plan(self, count: int, random: np.random.Generator) -> Iterator[Entry]:
        """`count` crops, worked out as they are taken, so that planning overlaps with training."""
        for turn in range(count):
            noise = random.normal(0, self.settings.center_noise * self.settings.unit, 3)
            cloud, center = self.choose(turn, noise, random)
            yield Entry(cloud, center.astype(np.float32), int(random.integers(2**31)))

    @abstractmethod
    def choose(self, turn: int, noise: np.ndarray, random: np.random.Generator) -> tuple[int, np.ndarray]:
        """The next cloud and centre."""

    @property
    def state(self) -> list[np.ndarray]:
        """The arrays that a checkpoint must keep."""
        return []

    def restore(self, state: Sequence[np.ndarray]) -> None:
        for array, saved in zip(self.state, state, strict=True):
            array[:] = saved

    def members(self, index: int, center: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row numbers and the rows of a crop."""
        cloud, center = self.clouds[index], np.asarray(center, np.float32)
        find_leaves, find_members = _finders(crop_shape(self.settings), self.settings.num_points)
        numbers = (find_leaves(cloud.boxes, center).numpy()[:, None] * LEAF + np.arange(LEAF)).ravel()
        numbers = numbers[numbers < cloud.size]
        rows = cloud.rows.take(numbers, axis=0)
        members = find_members(rows, center).numpy()
        return numbers[members], rows.take(members, axis=0)


@functools.cache
def _finders(shape: Ball | Block, count: int) -> tuple[Callable, Callable]:
    leaves = tf.function(lambda boxes, center: shape.leaves(boxes, center, count), autograph=False)
    members = tf.function(lambda rows, center: shape.members(rows[:, :3], center, count), autograph=False)
    return (
        leaves.get_concrete_function(tf.TensorSpec([None, 2, 3]), tf.TensorSpec([3])),
        members.get_concrete_function(tf.TensorSpec([None, None]), tf.TensorSpec([3])),
    )


class RegularSampler(Sampler):
    """RandLA-Net's spatially regular sampler: each crop is centred near the voxel that has been seen least."""

    def __init__(self, clouds: Sequence[VoxelCloud], settings: SamplerSettings) -> None:
        super().__init__(clouds, settings)
        random = np.random.default_rng(settings.seed)
        self.scores = [np.full((-(-cloud.size // LEAF), LEAF), np.inf) for cloud in clouds]
        for cloud, scores in zip(clouds, self.scores, strict=True):
            scores.ravel()[: cloud.size] = random.random(cloud.size) * 1e-3
        # Common classes are marked as seen faster, so that rare ones are visited more often.
        self.increments = (self.counts.sum(axis=0) / max(self.counts.sum(), 1)) ** settings.class_balance
        self._find_lowest()

    @property
    def state(self) -> list[np.ndarray]:
        return self.scores

    def restore(self, state: Sequence[np.ndarray]) -> None:
        super().restore(state)
        self._find_lowest()

    def _find_lowest(self) -> None:
        self.leaf_lowest = [scores.min(axis=1) for scores in self.scores]
        self.lowest = np.array([scores.min() for scores in self.leaf_lowest])

    def choose(self, turn: int, noise: np.ndarray, random: np.random.Generator) -> tuple[int, np.ndarray]:
        index = int(self.lowest.argmin())
        scores, leaf_lowest = self.scores[index], self.leaf_lowest[index]
        leaf = leaf_lowest.argmin()
        center = self.clouds[index].rows[leaf * LEAF + scores[leaf].argmin(), :3] + noise.astype(np.float32)
        numbers, rows = self.members(index, center)
        x, y, z = (np.square(rows[:, axis] - center[axis]) for axis in range(3))
        distances = x + y + z
        seen = np.square(1 - distances / distances.max()) if len(rows) > 1 else 1.0
        scores.ravel()[numbers] += seen * self.increments[rows[:, -1].astype(np.intp)]
        touched = np.flatnonzero(np.bincount(numbers // LEAF))
        leaf_lowest[touched] = scores[touched].min(axis=1)
        self.lowest[index] = leaf_lowest.min()
        return index, center


class RandomSampler(Sampler):
    """Centres crops on random labelled voxels. `class_balance` goes from every voxel alike to every class alike."""

    def choose(self, turn: int, noise: np.ndarray, random: np.random.Generator) -> tuple[int, np.ndarray]:
        totals = self.counts[:, :-1].sum(axis=0)
        label = _pick(np.where(totals > 0, totals ** (1 - self.settings.class_balance), 0), random)
        index = _pick(self.counts[:, label], random)
        leaf = _pick(self.clouds[index].leaf_counts[:, label], random)
        rows = self.clouds[index].rows[leaf * LEAF : (leaf + 1) * LEAF]
        return index, rows[_pick(rows[:, -1] == label, random), :3] + noise


class ScanSampler(Sampler):
    """One crop of each cloud in turn, about a random voxel. Up to ten tries are made to meet `min_labelled`."""

    def choose(self, turn: int, noise: np.ndarray, random: np.random.Generator) -> tuple[int, np.ndarray]:
        if turn % len(self.clouds) == 0:
            self.order = random.permutation(len(self.clouds))
        index = int(self.order[turn % len(self.clouds)])
        cloud, wanted = self.clouds[index], self.settings.min_labelled
        for _ in range(10):
            center = cloud.rows[random.integers(cloud.size), :3] + noise
            if not wanted or np.mean(self.members(index, center)[1][:, -1] >= 0) >= wanted:
                break
        return index, center


class LatticeSampler(Sampler):
    """PointNet's training blocks: a lattice of half a block's stride from each cloud's corner, every block alike."""

    FEWEST = 100
    """A block with fewer voxels is passed over, unless a hundred in a row are."""

    def __init__(self, clouds: Sequence[VoxelCloud], settings: SamplerSettings) -> None:
        super().__init__(clouds, settings)
        self.stride = settings.block_size * settings.unit / 2
        self.corners = np.array([cloud.boxes[:, 0].min(axis=0) for cloud in clouds])
        extents = np.array([cloud.boxes[:, 1].max(axis=0) for cloud in clouds]) - self.corners
        self.shapes = np.maximum(np.ceil(extents[:, :2] / self.stride).astype(np.int64) - 1, 1)

    def choose(self, turn: int, noise: np.ndarray, random: np.random.Generator) -> tuple[int, np.ndarray]:
        for _ in range(100):
            index = _pick(self.shapes.prod(axis=1), random)
            center = self.corners[index] + [*(random.integers(self.shapes[index]) + 1) * self.stride, 0] + noise
            if len(self.members(index, center)[0]) >= self.FEWEST:
                break
        return index, center


def _pick(weights: np.ndarray, random: np.random.Generator) -> int:
    totals = np.cumsum(weights, dtype=np.float64)
    return int(np.searchsorted(totals, random.random() * totals[-1], side="right"))


SAMPLERS: dict[str, type[Sampler]] = {
    "regular": RegularSampler,
    "random": RandomSampler,
    "scans": ScanSampler,
    "lattice": LatticeSampler,
}
