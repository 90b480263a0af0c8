"""The typical distance between neighbouring points.

A disc that reaches the k-th neighbour on a surface with one point every s by s has the area k s², so s is that
neighbour's distance times sqrt(pi / k). This is the pitch of a square grid and one over the root of a survey's
density. The distance to the nearest point alone would measure the step along a scan line instead.
"""

import numpy as np

from tf_seg.io.random_sample import RandomSample

_NEIGHBORS = 12
_PROBES = 400
_SAMPLE_POINTS = 1_000_000
_CELL_SPACINGS = 32
# A unit vector along which no wall, floor or grid has two points at the same place.
_DIRECTION = np.array([np.pi, np.sqrt(3), np.log(2)]) / np.linalg.norm([np.pi, np.sqrt(3), np.log(2)])


def point_spacing(xyz: np.ndarray) -> float:
    """The median spacing of `[N, 3]` points, in their unit; 0 with fewer than two distinct, finite points."""
    sample = SpacingSample()
    for start in range(0, len(xyz), _SAMPLE_POINTS):
        sample.add(np.asarray(xyz[start : start + _SAMPLE_POINTS], np.float64))
    return sample.spacing()


class SpacingSample:
    """Keeps a bounded sample of a stream of points, at full density whatever their order.

    Past `capacity` points, space is cut into cells some tens of spacings wide, and whole cells are sampled.
    """

    def __init__(self, capacity: int = _SAMPLE_POINTS) -> None:
        self.capacity = capacity
        self._first, self._first_estimate = np.empty((0, 3)), 0.0
        self._cells = RandomSample(capacity // 2)

    def add(self, xyz: np.ndarray) -> None:
        """Takes `[N, 3]` more points."""
        if not np.isfinite(xyz).all():
            xyz = xyz[np.isfinite(xyz).all(axis=1)]
        if not self._first_estimate:
            self._first = np.concatenate([self._first, xyz])
            if len(self._first) > self.capacity:
                xyz = self._first = _distinct(self._first)
                self._first_estimate = _measure(xyz)
        if self._first_estimate:
            self._first = np.empty((0, 3))
            self._cells.add(self._rank(xyz), xyz)

    @property
    def xyz(self) -> np.ndarray:
        """The points that are kept."""
        return self._cells.columns[0] if self._first_estimate else self._first

    def spacing(self) -> float:
        """The spacing of all the points so far."""
        return _measure(_distinct(self.xyz)) or self._first_estimate

    def _rank(self, xyz: np.ndarray) -> np.ndarray:
        """A hash of the cell that each point lies in."""
        # The odd offset keeps a floor at zero from lying between two layers of cells.
        cells = np.floor(xyz / (_CELL_SPACINGS * self._first_estimate) + 0.382).view(np.uint64)
        ranks = np.zeros(len(xyz), np.uint64)
        for axis in cells.T:
            ranks = (ranks ^ axis ^ (axis >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            ranks ^= ranks >> np.uint64(29)
        return ranks


def _distinct(xyz: np.ndarray) -> np.ndarray:
    """The points without repeats. One sort along `_DIRECTION` is several times quicker than `np.unique` over rows."""
    along = xyz[:, 0] * _DIRECTION[0] + xyz[:, 1] * _DIRECTION[1] + xyz[:, 2] * _DIRECTION[2]
    order = np.argsort(along)
    return xyz.take(order[np.diff(along[order], prepend=-np.inf) > 0], axis=0)


def _measure(xyz: np.ndarray) -> float:
    """The spacing of distinct points."""
    from scipy.spatial import KDTree  # It is slow to import.

    k = min(_NEIGHBORS, len(xyz) - 1)
    if k < 1:
        return 0.0
    probes = np.random.default_rng(0).choice(xyz, min(_PROBES, len(xyz)), replace=False)
    # With so few queries, a coarse tree that is quick to build is best.
    distances, _ = KDTree(xyz, leafsize=512, balanced_tree=False, compact_nodes=False).query(probes, [k + 1])
    return float(np.median(distances) * np.sqrt(np.pi / k))
