"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.fields import AXES, COLORS, LABEL_NAMES, NORMALS, guess_columns
from tf_seg.io.formats.records import check_room, write_records
from tf_seg.io.reader import Reader, damaged
from tf_seg.io.writer import Output

_SAMPLE_ROWS = 10_000
_WIDEST = 256
_TRIPLES = {
    **dict.fromkeys(("xyz", "points", "point", "coord", "coords", "coordinates", "pos", "positions", "vertices"), AXES),
    **dict.fromkeys(("rgb", "colors", "color", "colours", "colour"), COLORS),
    **dict.fromkeys(("normals", "normal"), NORMALS),
}


@contextmanager
def _stream(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    try:
        with ExitStack() as stack:
            if member is None:
                yield stack.enter_context(path.open("rb"))
            else:
                yield stack.enter_context(stack.enter_context(zipfile.ZipFile(path)).open(member))
    except (ValueError, EOFError, TokenError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(path, "NumPy cannot read it") from error


@dataclass(frozen=True)
class StoredArray:
    """An array in a .npy file or in a member of a .npz file, read a run of rows at a time.

    `np.load` reads a member whole, and cannot map one.
    """

    path: Path
    member: str | None
    shape: tuple[int, ...]
    is_column_major: bool
    dtype: np.dtype
    start: int

    @staticmethod
    def open(path: Path, member: str | None, size: int) -> StoredArray:
        with _stream(path, member) as file:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            )
            array = StoredArray(path, member, *read_header(file), file.tell())
        if array.dtype.hasobject:
            raise TfSegError(f"{path} holds pickled Python objects, which are never loaded. Save numeric arrays.")
        check_room(path, math.prod(array.shape[:1]), array.row_size, size - array.start)
        if size - array.start >= (math.prod(array.shape[:1]) + 1) * array.row_size > 0:
            raise TfSegError(
                f"{path} holds more than the {math.prod(array.shape[:1]):,} rows that its header counts. "
                "Save all its points again, as one array."
            )
        return array

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def row_size(self) -> int:
        return self.width * self.dtype.itemsize

    def rows(self, size: int) -> Iterator[np.ndarray]:
        """Yields `[size, width]` arrays."""
        if not self.is_column_major:
            return self._run(self.start, self.width, size)
        starts = (self.start + index * self.shape[0] * self.dtype.itemsize for index in range(self.width))
        return map(np.hstack, zip(*(self._run(start, 1, size) for start in starts), strict=True))

    def _run(self, start: int, width: int, size: int) -> Iterator[np.ndarray]:
        with _stream(self.path, self.member) as file:
            file.seek(start)
            for first in range(0, self.shape[0], size):
                count = min(size, self.shape[0] - first)
                yield np.frombuffer(file.read(count * width * self.dtype.itemsize), self.dtype).reshape(count, width)


def _split(rows: np.ndarray) -> list[np.ndarray]:
    """The columns of `[rows, width]` numbers or records."""
    if rows.dtype.names is None:
        return list(rows.T)
    fields = (rows[name] for name in rows.dtype.names)
    return [column for values in fields for column in values.reshape(len(rows), math.prod(values.shape[1:])).T]


def _spread(name: str, width: int) -> tuple[str, ...]:
    """The names of the columns of an attribute that is `width` numbers wide."""
    if width == 3 and name.lower() in _TRIPLES:
        return _TRIPLES[name.lower()]
    return (name,) if width == 1 else tuple(f"{name}_{index}" for index in range(width))


class NumpyReader(Reader):
    """Reads an `[N, columns]` array, an array of records, or an archive of arrays with one row for each point."""

    def _open(self) -> list[tuple[str, np.dtype]]:
        arrays = [StoredArray.open(self.path, member, size) for member, size in self._members()]
        candidates = [array for array in arrays if self._could_be_points(array)]
        if not candidates:
            shapes = ", ".join(str(list(array.shape)) for array in arrays)
            raise TfSegError(f"{self.path} holds the shape {shapes}. Save an [N, 3 or more] array, or one of records.")
        points = next((array for array in candidates if _TRIPLES.get(self._key(array).lower()) == AXES), candidates[0])
        self.count = points.shape[0]
        # Scalars and small matrices beside the points, such as a pose, are not attributes.
        self.arrays = [array for array in arrays if array.shape[:1] == (self.count,) and len(array.shape) <= 2]
        for array in arrays:
            if array not in self.arrays and self._key(array).lower() in (*_TRIPLES, *AXES, *LABEL_NAMES):
                raise TfSegError(
                    f"{self.path} has {math.prod(array.shape[:1]):,} rows in {self._key(array)} "
                    f"for {self.count:,} points. Save one for each point."
                )
        names = [name for array in self.arrays for name in self._names(array, array is points)]
        dtypes = [column.dtype for array in self.arrays for column in _split(np.empty((0, array.width), array.dtype))]
        self._read_units(names)
        return list(zip(names, dtypes, strict=True))

    def _members(self) -> list[tuple[str | None, int]]:
        if self.path.suffix.lower() == ".npy":
            return [(None, self.path.stat().st_size)]
        with _stream(self.path, None) as file, zipfile.ZipFile(file) as archive:
            return [(item.filename, item.file_size) for item in archive.infolist() if item.filename.endswith(".npy")]

    @staticmethod
    def _key(array: StoredArray) -> str:
        return (array.member or "").removesuffix(".npy")

    def _could_be_points(self, array: StoredArray) -> bool:
        if array.dtype.names or self._key(array).lower() == "x":
            return len(array.shape) == 1
        is_table = len(array.shape) == 2 and array.dtype.kind in "iuf"
        return is_table and 3 <= array.width <= _WIDEST

    def _names(self, array: StoredArray, is_points: bool) -> Sequence[str]:
        if array.dtype.names:
            widths = {name: math.prod(array.dtype[name].shape) for name in array.dtype.names}
            return tuple(column for name, width in widths.items() for column in _spread(name, width))
        if not is_points or array.width == 1:
            return _spread(self._key(array), array.width)
        sample = next(array.rows(_SAMPLE_ROWS), np.empty((0, array.width))).astype(np.float64)
        return self._given_columns(array.width) or guess_columns(self.path, sample)

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        for parts in zip(*(array.rows(size) for array in self.arrays), strict=True):
            yield [column for rows in parts for column in _split(rows)]


class NumpyWriter:
    """A .npy array of records, so that every column keeps its name and type."""

    def __init__(self, output: Output) -> None:
        output.check_conversion(lambda dtype: not dtype.hasobject)
        self.output = output

    def write(self, path: Path) -> None:
        description = np.lib.format.dtype_to_descr(np.dtype(list(self.output.dtypes.items())))
        # NumPy's public header writers take only Latin-1 names; escapes in the header's literal take any.
        header = ascii({"descr": description, "fortran_order": False, "shape": (self.output.count,)}).encode()
        header += b" " * (-(len(header) + 13) % 64) + b"\n"
        with path.open("wb") as file:
            file.write(np.lib.format.magic(2, 0) + len(header).to_bytes(4, "little") + header)
            write_records(file, self.output.tables(), self.output.dtypes)
