"""A random sample, in bounded memory, of a stream whose length is not known."""

from typing import Any

import numpy as np

from tf_seg.io.cloud import Cloud


class RandomSample:
    """Keeps `size` of the rows that are added, in their order: each row has a random rank, and the lowest stay.

    Attributes:
        count: the number of rows that have been added.
    """

    def __init__(self, size: int) -> None:
        self.size, self.count = size, 0
        self._parts: list[list[Any]] = []
        self._cutoff = np.inf

    def add(self, ranks: np.ndarray, *columns: np.ndarray | Cloud) -> None:
        """Offers rows with their `ranks`. Rows of equal rank are kept or dropped together."""
        self.count += len(ranks)
        self._parts.append(self._below_cutoff(ranks, *columns))
        if sum(len(part[0]) for part in self._parts) > 2 * self.size:
            self._thin()

    @property
    def columns(self) -> list[Any]:
        """The kept rows of each column. `add` must have been called."""
        self._thin()
        return self._parts[0][1:]

    def _below_cutoff(self, ranks: np.ndarray, *columns: np.ndarray | Cloud) -> list[Any]:
        rows = np.flatnonzero(ranks < self._cutoff)
        return [column[rows] for column in (ranks, *columns)]

    def _thin(self) -> None:
        ranks, *columns = map(_joined, zip(*self._parts, strict=True))
        if len(ranks) > self.size:
            self._cutoff = np.partition(ranks, self.size)[self.size]
        self._parts = [self._below_cutoff(ranks, *columns)]


def _joined(parts: tuple[Any, ...]) -> Any:
    return Cloud.concatenate(parts) if isinstance(parts[0], Cloud) else np.concatenate(parts)
