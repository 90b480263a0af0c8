"""The network's answer for each point of a cloud, in the order of its file: in memory, or on disk for any size."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

WINDOW = 2**20
UNSEEN = -1
"""The class index of a point that the network does not see."""


class PointLabels:
    """Columns of `count` values for `Segmenter.label` to fill. They lie in `folder` if there is one.

    Attributes:
        indices: Each point's class index, or `UNSEEN`.
        confidence: Its highest class probability, or 0 for an unseen point. It is empty unless it is asked for.
        probabilities: A column for each class, with 0 for an unseen point. There are none unless their number is given.
    """

    def __init__(
        self, count: int, folder: Path | None = None, confidence: bool = False, probabilities: int = 0
    ) -> None:
        def column(name: str, dtype: str, fill: int = 0) -> DiskColumn | np.ndarray:
            return DiskColumn(folder / name, dtype, count, fill) if folder else np.full(count, fill, dtype)

        self.indices = column("indices", "i4", UNSEEN)
        self.confidence = column("confidence", "f4") if confidence else np.empty(0)
        self.probabilities: list[DiskColumn | np.ndarray] | np.ndarray = (
            [column(f"probability-{index}", "f4") for index in range(probabilities)]
            if folder
            else np.zeros((probabilities, count), "f4")
        )

    def windows(self) -> Iterator[np.ndarray]:
        """The `indices`, cut as `DiskColumn.windows` cuts."""
        return (self.indices[start : start + WINDOW] for start in range(0, len(self.indices), WINDOW))


class DiskColumn:
    """A 1-D array in a file. Unlike one memory map, it leaves no pages resident once they have been used.

    It is read by a slice or by ascending rows, and written by ascending rows.
    """

    def __init__(self, path: Path, dtype: DTypeLike, length: int = 0, fill: int = 0) -> None:
        self.path, self.dtype, self.length = path, np.dtype(dtype), 0
        path.write_bytes(b"")
        for start in range(0, length, WINDOW):
            self.append(np.full(min(WINDOW, length - start), fill, dtype))

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.length)
            return np.fromfile(self.path, self.dtype, stop - start, offset=start * self.dtype.itemsize)
        values = np.empty(len(rows), self.dtype)
        for part, first, window in self._windows_of(rows):
            values[part] = window[rows[part] - first]
        return values

    def __setitem__(self, rows: np.ndarray, values: np.ndarray) -> None:
        with self.path.open("r+b") as file:
            for part, first, window in self._windows_of(rows):
                window[rows[part] - first] = values[part]
                file.seek(first * self.dtype.itemsize)
                file.write(window.data)

    def append(self, values: np.ndarray) -> None:
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(values, self.dtype).data)
        self.length += len(values)

    def windows(self) -> Iterator[np.ndarray]:
        """All the values, `WINDOW` at a time."""
        return (self[start : start + WINDOW] for start in range(0, self.length, WINDOW))

    def mapped(self) -> np.ndarray:
        return np.memmap(self.path, self.dtype, "r") if self.length else np.empty(0, self.dtype)

    def _windows_of(self, rows: np.ndarray) -> Iterator[tuple[slice, int, np.ndarray]]:
        """For each run of `rows` within a window: where it lies among them, its first row, and the values it spans."""
        for start, stop in pairwise(np.searchsorted(rows, range(0, self.length + WINDOW, WINDOW))):
            if start < stop:
                yield slice(start, stop), rows[start], self[rows[start] : rows[stop - 1] + 1]
