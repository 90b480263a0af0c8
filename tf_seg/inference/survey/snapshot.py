"""What a file held at one time: enough to tell later whether it is the same, was cut short, or was edited."""

import os
import re
import zlib
from itertools import pairwise
from pathlib import Path
from typing import Self

from tf_seg.io.formats import TEXT_SUFFIXES
from tf_seg.settings.schema import Schema

_BLOCK = 1 << 22
_LAST_LINES = 1 << 16


def status(path: Path) -> str:
    """Changes whenever the file does: a copy can bring its time of modification along, but not its time of change."""
    stat = path.stat()
    return f"{os.path.realpath(path)} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


class Snapshot(Schema):
    """`crcs` joins the CRC-32s of ever longer beginnings of the file, of which the last is all of it."""

    status: str
    size: int
    crcs: str

    @classmethod
    def take(cls, path: Path) -> Self:
        size = path.stat().st_size
        return cls(status=status(path), size=size, crcs=_crcs(path, _marks(size)))

    @property
    def checksum(self) -> str:
        """The same for files with the same bytes, wherever they lie."""
        return f"{self.size}-{self.crcs[-8:]}"

    def was_cut_to(self, path: Path) -> bool:
        """Whether `path` holds only a beginning of the file. Text that ends with a whole line may have been edited."""
        size = path.stat().st_size
        if size >= self.size:
            return False
        if path.suffix.lower() in (*TEXT_SUFFIXES, ".labels") and _may_end_with_a_whole_line(path):
            return False
        return self.crcs.startswith(_crcs(path, [mark for mark in _marks(self.size) if mark <= size]))


def _may_end_with_a_whole_line(path: Path) -> bool:
    """Many editors write no newline at the end, so a last line with as many values as the one before counts too."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _LAST_LINES, 0))
        *before, last = (len(re.findall(rb"[^,;|\s]+", line)) for line in file.read().split(b"\n")[-2:])
    return bool(before) and (not last or last >= before[0])


def _marks(size: int) -> list[int]:
    """Lengths that crowd towards both ends, so that a cut leaves less unchecked than it keeps, or than it removes."""
    steps = [2**power for power in range(size.bit_length())]
    return sorted({size, *steps, *(size - step for step in steps)})


def _crcs(path: Path, marks: list[int]) -> str:
    crc, found = 0, ""
    with path.open("rb") as file:
        for start, stop in pairwise([0, *marks]):
            for offset in range(start, stop, _BLOCK):
                crc = zlib.crc32(file.read(min(_BLOCK, stop - offset)), crc)
            found += f"{crc:08x}"
    return found
