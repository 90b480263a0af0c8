"""Reads the Point Cloud Library's PCD."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.fields import COLORS
from tf_seg.io.formats.records import check_end, check_room, read_records
from tf_seg.io.formats.text.rows import Rows
from tf_seg.io.reader import Reader, damaged, missing_extra

COMPRESSED_LIMIT = 50_000_000
_HEADER_BYTES = 1 << 16
_PACKED = {"rgb": COLORS, "rgba": (*COLORS, "alpha")}
_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
_PADDING = "_"


class PcdReader(Reader):
    """Streams text and binary bodies. A compressed body is one block, which pypcd4 reads whole."""

    def _open(self) -> list[tuple[str, np.dtype]]:
        try:
            self._parse_header(self._read_header())
        except (LookupError, ValueError, TypeError, OverflowError) as error:
            raise damaged(self.path, "it has no whole PCD header") from error
        self._check_body()
        columns: list[tuple[str, np.dtype]] = []
        for name, dtype in self.stored:
            if name.lower() in _PACKED and dtype.itemsize == 4:
                columns += [(channel, np.dtype(np.uint8)) for channel in _PACKED[name.lower()]]
            elif name != _PADDING:
                # Text may hold more digits than its declared type, and map coordinates need them.
                columns.append((name, np.dtype(np.float64) if self.encoding == "ascii" else dtype))
        self._read_units([name for name, _ in columns])
        return columns

    def _read_header(self) -> dict[str, list[str]]:
        header: dict[str, list[str]] = {}
        self.header_lines = 0
        with self.path.open("rb") as file:
            while "DATA" not in header and file.tell() < _HEADER_BYTES and (line := file.readline(_HEADER_BYTES)):
                key, *values = line.decode(errors="replace").split() or [""]
                header[key.upper()] = values
                self.header_lines += 1
            self.start = file.tell()
        return header

    def _parse_header(self, header: dict[str, list[str]]) -> None:
        self.encoding = header["DATA"][0].lower()
        size = header["POINTS"][0] if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
        self.count = int(np.uint64(size))
        lengths = [int(np.uint16(length)) for length in header.get("COUNT", "1" * len(header["FIELDS"]))]
        self.stored = [
            (name if length == 1 or name == _PADDING else f"{name}_{index}", np.dtype(f"<{kind.lower()}{width}"))
            for name, kind, width, length in zip(header["FIELDS"], header["TYPE"], header["SIZE"], lengths, strict=True)
            for index in range(length)
        ]
        self.record = np.dtype([(f"f{index}", dtype) for index, (_, dtype) in enumerate(self.stored)])

    def _check_body(self) -> None:
        count, available = self.count or 0, self.path.stat().st_size - self.start
        if self.encoding == "ascii":
            check_room(self.path, count, 2 * len(self.stored) - 1, available)
        elif self.encoding == "binary" or not count:
            check_room(self.path, count, self.record.itemsize, available)
            check_end(self.path, count, self.start + count * self.record.itemsize, self.record.itemsize)
        elif count > COMPRESSED_LIMIT:
            raise TfSegError(
                f"{self.path} claims {count:,} points, and the limit for compressed PCD is {COMPRESSED_LIMIT:,}. "
                "Save it as binary PCD, PLY or LAZ, which have no limit."
            )
        else:
            with self.path.open("rb") as file:
                file.seek(self.start)
                packed, unpacked = struct.unpack("<II", file.read(8).ljust(8, b"\xff"))
            if packed + 8 > available or unpacked != count * self.record.itemsize:
                raise damaged(self.path, f"its compressed block does not hold the {count:,} points of its header")

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        if self.encoding == "ascii":
            dtypes = (np.dtype(np.float64),) * len(self.stored)
            yield from map(self._unpack, Rows(self.path, dtypes, start=self.header_lines).columns())
            return
        is_plain = self.encoding == "binary"
        for records in (
            read_records(self.path, self.start, self.record, self.count or 0, size)
            if is_plain
            else [self._decompress()]
        ):
            yield self._unpack([records[name] for name in records.dtype.names or ()])

    def _decompress(self) -> np.ndarray:
        try:
            import pypcd4
        except ImportError as error:
            raise missing_extra(self.path, "pcd") from error
        try:
            return pypcd4.PointCloud.from_path(self.path).pc_data
        except (ValueError, TypeError, RuntimeError) as error:
            raise damaged(self.path, "its points do not decompress") from error

    def _unpack(self, stored: Sequence[np.ndarray]) -> list[np.ndarray]:
        columns = []
        for (name, dtype), values in zip(self.stored, stored, strict=True):
            if name.lower() in _PACKED and dtype.itemsize == 4:
                bits = values.astype(dtype).view("<u4")
                columns += [(bits >> _SHIFTS[channel]).astype(np.uint8) for channel in _PACKED[name.lower()]]
            elif name != _PADDING:
                columns.append(values)
        return columns
