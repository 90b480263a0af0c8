"""One value for each point of a cloud, kept on disk."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

WINDOW = 2**20


class DiskColumn:
    """It starts as `length` zeros. Unlike one memory map, it leaves no pages resident once they have been used."""

    def __init__(self, path: Path, dtype: DTypeLike, length: int = 0) -> None:
        self.path, self.dtype, self.length = path, np.dtype(dtype), length
        with path.open("wb") as file:
            file.truncate(length * self.dtype.itemsize)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.length)
        return np.fromfile(self.path, self.dtype, stop - start, offset=start * self.dtype.itemsize)

    def windows(self) -> Iterator[np.ndarray]:
        return (self[start : start + WINDOW] for start in range(0, self.length, WINDOW))

    def mapped(self) -> np.ndarray:
        return np.memmap(self.path, self.dtype, "r") if self.length else np.empty(0, self.dtype)

    def append(self, values: np.ndarray) -> None:
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(values, self.dtype).data)
        self.length += len(values)

    def put(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Sets the values of ascending `rows`."""
        cuts = np.searchsorted(rows, np.arange(WINDOW, self.length, WINDOW))
        with self.path.open("r+b") as file:
            for some_rows, some_values in zip(np.split(rows, cuts), np.split(values, cuts), strict=True):
                if len(some_rows):
                    window = self[some_rows[0] : some_rows[-1] + 1]
                    window[some_rows - some_rows[0]] = some_values
                    file.seek(some_rows[0] * self.dtype.itemsize)
                    file.write(window.data)
