"""A bounded random sample of a cloud of any size, to look at."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from tf_seg.io import Cloud, color_peak


class Sample:
    """Keeps up to `size` of the points that pass through `watch`, in their order.

    `count` is the number that passed, `peak` their largest colour value, and `layers` what `paint` has added.
    """

    def __init__(self, size: int) -> None:
        self.size, self.count, self.peak = size, 0, 0.0
        self.layers: dict[str, np.ndarray] = {}
        self._random = np.random.default_rng(0)
        self._parts: list[tuple[Cloud, np.ndarray, np.ndarray]] = []
        self._limit = 1.0

    def watch(self, chunks: Iterable[Cloud]) -> Iterator[Cloud]:
        """Yields the chunks unchanged. Each point draws a lot, and the lowest lots are kept."""
        for chunk in chunks:
            lots = self._random.random(len(chunk))
            rows = np.flatnonzero(lots < self._limit)
            rows = rows[np.isfinite(chunk.xyz[rows]).all(axis=1)]
            self._parts.append((chunk[rows], self.count + rows, lots[rows]))
            self.count, self.peak = self.count + len(chunk), max(self.peak, color_peak(chunk.colors))
            if sum(len(part[0]) for part in self._parts) > 2 * self.size:
                self._parts = [self._lowest()]
            yield chunk

    @property
    def cloud(self) -> Cloud:
        return self._kept[0]

    def paint(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        """Records the values of some of the whole cloud's `rows`. A point that is never painted holds NaN."""
        _, ours, theirs = np.intersect1d(self._kept[1], rows, assume_unique=True, return_indices=True)
        self.layers.setdefault(name, np.full(len(self.cloud), np.nan))[ours] = values[theirs]

    @cached_property
    def _kept(self) -> tuple[Cloud, np.ndarray, np.ndarray]:
        self._parts = [self._lowest()]
        return self._parts[0]

    def _lowest(self) -> tuple[Cloud, np.ndarray, np.ndarray]:
        clouds, rows, lots = zip(*self._parts or [(Cloud(np.empty((0, 3))), np.empty(0), np.empty(0))], strict=True)
        all_lots = np.concatenate(lots)
        if len(all_lots) > self.size:
            self._limit = float(np.partition(all_lots, self.size)[self.size])
        kept = all_lots < self._limit
        return Cloud.concatenate(clouds)[kept], np.concatenate(rows)[kept], all_lots[kept]
