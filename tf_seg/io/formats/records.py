"""Packed binary records: reading them, writing them, and checking that a file holds as many as it claims."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tf_seg.io.reader import Table, damaged

_TAIL_BYTES = 1 << 16


def read_records(path: Path, offset: int, dtype: np.dtype, count: int, size: int) -> Iterator[np.ndarray]:
    """Yields `count` packed records from `offset`, `size` at a time."""
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, count, size):
            yield np.fromfile(file, dtype, min(size, count - start))


def check_room(path: Path, count: int, record_size: int, available: int) -> None:
    """Refuses a file that is too short for the points that its header promises."""
    if count * record_size > available:
        room = max(available, 0) // record_size
        raise damaged(path, f"its header promises {count:,} points, and it has room for {room:,}")


def copy_bytes(path: Path, start: int, stop: int, destination: BinaryIO) -> None:
    """Appends a range of a file's bytes to an open file."""
    for block in read_records(path, start, np.dtype(np.uint8), stop - start, 1 << 24):
        destination.write(block.data)


def check_end(path: Path, count: int, stop: int, record_size: int) -> None:
    """Refuses a file in which more points follow the last that its header counts. Padding may follow, as PCL's does."""
    with path.open("rb") as file:
        file.seek(stop)
        tail = file.read(_TAIL_BYTES)
    if len(tail) >= record_size and tail.strip(b"\0\r\n\t \x1a"):
        raise damaged(path, f"its header counts {count:,} points, and more follow them")


def pack_records(table: Table, dtypes: Mapping[str, np.dtype]) -> np.ndarray:
    """The columns that `dtypes` names, as one array of records."""
    return np.rec.fromarrays([table[name] for name in dtypes], np.dtype(list(dtypes.items())))


def write_records(file: BinaryIO, tables: Iterable[Table], dtypes: Mapping[str, np.dtype]) -> None:
    """Appends the rows of tables to an open file."""
    for table in tables:
        file.write(pack_records(table, dtypes).tobytes())
