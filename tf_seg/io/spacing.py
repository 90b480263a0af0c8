"""The typical distance between neighbouring points.

A disc that reaches the k-th neighbour on a surface with one point every s by s has the area k s², so s is that
neighbour's distance times sqrt(pi / k). This is the pitch of a square grid and one over the root of a survey's
density. The distance to the nearest point alone would measure the step along a scan line instead.
"""

import numpy as np

_NEIGHBORS = 12
_PROBES = 400
_WINDOW = 128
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

    Space is cut into cells some tens of spacings wide. Each has a fixed random rank, and the sample is every point in
    the cells of the lowest ranks.
    """

    def __init__(self, capacity: int = _SAMPLE_POINTS) -> None:
        self.capacity = capacity
        self.xyz = np.empty((0, 3))
        self.first_estimate = 0.0
        self.cutoff = np.uint64(2**64 - 1)

    def add(self, xyz: np.ndarray) -> None:
        """Takes `[N, 3]` more points."""
        if not np.isfinite(xyz).all():
            xyz = xyz[np.isfinite(xyz).all(axis=1)]
        if self.first_estimate:
            xyz = xyz[self._rank(xyz) < self.cutoff]
        self.xyz = np.concatenate([self.xyz, xyz])
        if len(self.xyz) > self.capacity:
            self._thin()

    def _thin(self) -> None:
        self.xyz, _ = _distinct(self.xyz)
        self.first_estimate = self.first_estimate or _measure(self.xyz)
        if len(self.xyz) > self.capacity // 2:
            ranks = self._rank(self.xyz)
            self.cutoff = np.partition(ranks, self.capacity // 2)[self.capacity // 2]
            self.xyz = self.xyz[ranks < self.cutoff]

    def _rank(self, xyz: np.ndarray) -> np.ndarray:
        # The odd offset keeps a floor at zero from lying between two layers of cells.
        cells = np.floor(xyz / (_CELL_SPACINGS * self.first_estimate) + 0.382).view(np.uint64)
        ranks = np.zeros(len(xyz), np.uint64)
        for axis in cells.T:
            ranks = (ranks ^ axis ^ (axis >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            ranks ^= ranks >> np.uint64(29)
        return ranks

    def spacing(self) -> float:
        """The spacing of all the points so far."""
        return _measure(self.xyz) or self.first_estimate


def _distinct(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points without repeats, sorted along `_DIRECTION`, and their positions along it."""
    along = xyz[:, 0] * _DIRECTION[0] + xyz[:, 1] * _DIRECTION[1] + xyz[:, 2] * _DIRECTION[2]
    order = np.argsort(along)
    order = order[np.diff(along[order], prepend=-np.inf) > 0]
    return xyz.take(order, axis=0), along[order]


def _measure(xyz: np.ndarray) -> float:
    xyz, along = _distinct(xyz)
    k = min(_NEIGHBORS, len(xyz) - 1)
    if k < 1:
        return 0.0
    probes = np.random.default_rng(0).choice(len(xyz), min(_PROBES, len(xyz)), replace=False)
    return float(np.median([_reach(xyz, along, probe, k) for probe in probes.tolist()]) * np.sqrt(np.pi / k))


def _reach(xyz: np.ndarray, along: np.ndarray, probe: int, k: int) -> float:
    """The exact distance to the k-th neighbour. The search widens until nothing outside it can be nearer."""
    window = _WINDOW
    while True:
        low, high = max(probe - window, 0), min(probe + window, len(xyz) - 1)
        offsets = xyz[low : high + 1] - xyz[probe]
        reach = np.sqrt(np.partition(np.einsum("ij,ij->i", offsets, offsets), k)[k])
        if (low == 0 or along[probe] - along[low] >= reach) and (
            high == len(xyz) - 1 or along[high] - along[probe] >= reach
        ):
            return reach
        window *= 3
