"""Where everything lies in a LAS, LAZ or COPC file (ASPRS LAS 1.4 R15, COPC 1.0).

The header and the records are kept as bytes, since laspy rewrites some of them and reads only one extra-bytes record.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import lazrs
import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.formats.records import check_room, read_records
from tf_seg.io.reader import CHUNK_SIZE, damaged

# The header fields that are read or patched: type and byte offset.
_FIELDS = {
    "minor_version": ("u1", 25),
    "header_size": ("<u2", 94),
    "points_start": ("<u4", 96),
    "vlr_count": ("<u4", 100),
    "point_format": ("u1", 104),
    "point_size": ("<u2", 105),
    "legacy_count": ("<u4", 107),
    "scales": ("<3f8", 131),
    "offsets": ("<3f8", 155),
    "bounds": ("<(3,2)f8", 179),
    "waveform_start": ("<u8", 227),
    "evlr_start": ("<u8", 235),
    "evlr_count": ("<u4", 243),
    "count": ("<u8", 247),
}
HEADER = np.dtype(
    {"names": list(_FIELDS), "formats": [f for f, _ in _FIELDS.values()], "offsets": [o for _, o in _FIELDS.values()]}
)
VLR = struct.Struct("<2x16sHH32s")
EVLR = struct.Struct("<2x16sHQ32s")
COMPRESSED = 0x80

Key = tuple[bytes, int]
LASZIP: Key = (b"laszip encoded", 22204)
EXTRA_BYTES: Key = (b"LASF_Spec", 4)
COPC_INFO: Key = (b"copc", 1)
COPC_HIERARCHY: Key = (b"copc", 1000)

_POINT_SIZES = (20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67)
_POINTWISE, _LAYERED = b"\x01\x00", b"\x03\x00"


@dataclass(frozen=True)
class Record:
    """A variable-length record, plain or extended: its header, and where its payload lies."""

    key: Key
    header: bytes
    start: int
    stop: int


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turns the decompressor's failures, Rust's panics among them, into a refusal."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, lazrs.LazrsError) or type(error).__name__ == "PanicException":
            raise damaged(path, f"its points do not decompress ({error})") from error
        raise


class Layout:
    """The checked structure of a file.

    Attributes:
        header: the fields of `HEADER`; those that the file's version lacks are zero.
        padding: the bytes between the last VLR and the points.
        tail_start: where the points end and the EVLRs and waveforms begin.
        chunks: the point count and byte count of each compressed chunk.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size
        with path.open("rb") as file:
            self._read_header(file)
            self.vlrs = self._read_records(file, VLR, len(self.raw_header), int(self.header["vlr_count"]))
            if file.tell() > self.points_start:
                raise damaged(path, "its VLRs run into its points")
            self.padding = file.read(self.points_start - file.tell())
            self.evlrs = self._read_records(file, EVLR, int(self.header["evlr_start"]), int(self.header["evlr_count"]))
            self.laszip = self.payload(LASZIP) if self.is_compressed else b""
            self.tail_start = self._find_tail(file)
            self.chunks = self._read_chunk_table(file) if self.is_compressed and self.count else []
            if self.chunks and not self.has_variable_chunks:
                self._check_last_chunk(file)

    def _read_header(self, file: BinaryIO) -> None:
        start = file.read(HEADER.itemsize)
        if not start.startswith(b"LASF") or len(start) < 227:
            raise damaged(self.path, "it has no whole LAS header")
        # Some writers raise the version, and keep the shorter header of an older one.
        stated = max(int.from_bytes(start[94:96], "little"), 227)
        known = start[: min({3: 235}.get(start[25], 227 if start[25] < 3 else HEADER.itemsize), stated)]
        header = self.header = np.frombuffer(known.ljust(HEADER.itemsize, b"\0"), HEADER)[0]
        file.seek(0)
        self.raw_header = file.read(int(header["header_size"]))
        self.points_start, self.point_size = int(header["points_start"]), int(header["point_size"])
        self.point_format = int(header["point_format"]) & 0x3F
        self.is_compressed = bool(header["point_format"] & COMPRESSED)
        self.count = int(header["count"] or header["legacy_count"])
        if not len(known) <= len(self.raw_header) <= self.points_start <= self.size:
            raise damaged(self.path, "it ends before its points begin")
        if self.point_format >= len(_POINT_SIZES) or self.point_size < _POINT_SIZES[self.point_format]:
            raise damaged(self.path, f"it claims point format {self.point_format} in {self.point_size} bytes")
        if not ((np.abs([header["scales"], header["offsets"]]) < 1e100).all() and header["scales"].all()):
            raise damaged(self.path, "its scales or offsets are not usable numbers")

    def _read_records(self, file: BinaryIO, form: struct.Struct, start: int, count: int) -> list[Record]:
        records: list[Record] = []
        limit = self.points_start if form is VLR else self.size
        for _ in range(count):
            if start + form.size > limit or (form is EVLR and start < self.points_start):
                raise damaged(self.path, f"it holds only {len(records)} of {count:,} variable-length records")
            file.seek(start)
            header = file.read(form.size)
            user, number, length, _ = form.unpack(header)
            records.append(
                Record((user.split(b"\0")[0], number), header, start + form.size, start + form.size + length)
            )
            start = records[-1].stop
            if start > self.size:
                raise damaged(self.path, "it ends within a variable-length record")
        file.seek(start if count or form is VLR else 0)
        return records

    def find(self, key: Key) -> list[Record]:
        """The records of one kind, in order."""
        return [record for record in (*self.vlrs, *self.evlrs) if record.key == key]

    def read(self, record: Record) -> bytes:
        """The payload of a record."""
        with self.path.open("rb") as file:
            file.seek(record.start)
            return file.read(record.stop - record.start)

    def payload(self, key: Key) -> bytes:
        """The payload of the first record of a kind, or nothing."""
        return b"".join(map(self.read, self.find(key)[:1]))

    @property
    def is_copc(self) -> bool:
        """Whether the octree is there to keep. Some tools leave its records in a file that they have rechunked."""
        return bool(self.find(COPC_INFO) and self.find(COPC_HIERARCHY)) and self.has_variable_chunks

    @property
    def has_variable_chunks(self) -> bool:
        """Whether each chunk has a count of its own. The mark of that is the largest chunk size, or in some files 0."""
        return self.laszip[12:16] in (b"\xff" * 4, bytes(4))

    @property
    def has_small_chunks(self) -> bool:
        """Whether lazrs may work in parallel, for which it holds whole chunks in memory."""
        return 0 < max((count for count, _ in self.chunks), default=0) <= CHUNK_SIZE

    @property
    def index_start(self) -> int:
        """Where LASzip's own EVLRs begin, such as an appended spatial index; or 0."""
        count, start = struct.unpack_from("<qq", self.laszip.ljust(32, b"\0"), 16)
        return start if count > 0 else 0

    @property
    def _empty_chunk_size(self) -> int:
        """The most that no points take: the layer sizes of one chunk, and a chunk table."""
        return 128 + 4 * self.point_size

    def _find_tail(self, file: BinaryIO) -> int:
        starts = (
            self.evlrs[0].start - EVLR.size if self.evlrs else 0,
            int(self.header["waveform_start"]),
            self.index_start,
        )
        tail = min((start for start in starts if self.points_start <= start < self.size), default=self.size)
        if self.is_compressed:
            if not self.count and tail - self.points_start > self._empty_chunk_size:
                raise self._miscounted("some")
            return tail
        check_room(self.path, self.count, self.point_size, tail - self.points_start)
        room, rest = divmod(tail - self.points_start, self.point_size)
        end = self.points_start + self.count * self.point_size
        if room > self.count and (not rest or self._is_point(file, end)):
            raise self._miscounted(f"{room:,}")
        return end

    def _is_point(self, file: BinaryIO, offset: int) -> bool:
        """Whether the bytes at an offset, read as coordinates, lie in the header's box and are not mere padding."""
        file.seek(offset)
        stored, (high, low) = np.frombuffer(file.read(12), "<i4"), self.header["bounds"].T
        xyz = stored * self.header["scales"] + self.header["offsets"]
        return bool(stored.any() and ((low <= xyz) & (xyz <= high)).all())

    def _miscounted(self, held: str) -> TfSegError:
        return damaged(self.path, f"its header counts {self.count:,} points, and it holds {held}")

    def _read_chunk_table(self, file: BinaryIO) -> list[tuple[int, int]]:
        with decoding(self.path):
            vlr = lazrs.LazVlr(self.laszip)
            if vlr.item_size() != self.point_size:
                raise damaged(self.path, "its header and its compression record disagree on the size of a point")
            if self.laszip.startswith(_POINTWISE):
                return []
            self._check_chunk_count(file)
            file.seek(self.points_start)
            chunks = lazrs.read_chunk_table(file, vlr)
        room = sum(points for points, _ in chunks)
        least = room if self.has_variable_chunks else room - vlr.chunk_size()
        if not least <= self.count <= room or sum(size for _, size in chunks) > self.size - self.points_start:
            raise damaged(self.path, f"its header promises {self.count:,} points, which its chunk table does not match")
        return chunks

    def _check_last_chunk(self, file: BinaryIO) -> None:
        """The table of a file with chunks of one size does not say how full the last one is."""
        full, size = self.chunks[-1]
        before = full * (len(self.chunks) - 1)
        count = self.count - before
        if not count and size <= self._empty_chunk_size:
            return
        file.seek(self.points_start + 8 + sum(size for _, size in self.chunks[:-1]))
        if self.laszip.startswith(_LAYERED):  # Such a chunk states its count, after its first point.
            held = int.from_bytes(file.read(self.point_size + 4)[self.point_size :], "little")
            if held != count:
                raise self._miscounted(f"{before + held:,}")
        elif count <= CHUNK_SIZE:
            # The decoder needs a chunk's very last byte for its last point.
            with decoding(self.path), suppress(lazrs.LazrsError):
                points = np.empty(count * self.point_size, np.uint8)
                lazrs.decompress_points_with_chunk_table(file.read(size - 1), self.laszip, points, [(count, size - 1)])
                raise self._miscounted("more")

    def _check_chunk_count(self, file: BinaryIO) -> None:
        """lazrs allocates for as many chunks as the table claims, and aborts the process if that fails."""

        def integer(offset: int, size: int) -> int:
            file.seek(offset)
            return int.from_bytes(file.read(size), "little", signed=True)

        table = integer(self.points_start, 8)
        # A writer that could not seek puts the table's offset at the end of the file.
        table = integer(self.size - 8, 8) if table == -1 else table
        if not (self.points_start < table <= self.size - 8 and 0 <= integer(table + 4, 4) <= table - self.points_start):
            raise damaged(self.path, "it ends before its table of compressed chunks")

    def points(self, sizes: Iterator[int] | int) -> Iterator[np.ndarray]:
        """Yields the point records as `[points, point_size]` bytes, in runs of one length or of the given lengths."""
        row = np.dtype((np.uint8, (self.point_size,)))
        if isinstance(sizes, int):
            if not self.is_compressed:
                yield from read_records(self.path, self.points_start, row, self.count, sizes)
                return
            sizes = iter([min(sizes, self.count - start) for start in range(0, self.count, sizes)])
        if not self.count:
            return
        with self.path.open("rb") as file, decoding(self.path):
            file.seek(self.points_start)
            kind = lazrs.ParLasZipDecompressor if self.has_small_chunks else lazrs.LasZipDecompressor
            decompressor = kind(file, self.laszip)
            for size in sizes:
                rows = np.empty(size, row)
                decompressor.decompress_many(rows.reshape(-1))
                yield rows
