"""Writes LAS, LAZ or COPC from the same, changing only the bytes that must change."""

import struct
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import lazrs
import numpy as np

from tf_seg.io.cloud import NO_LABEL
from tf_seg.io.formats.las.extras import DESCRIPTOR, NAME_BYTES, describe, without_limits
from tf_seg.io.formats.las.las_reader import LasReader
from tf_seg.io.formats.las.layout import (
    COMPRESSED,
    COPC_HIERARCHY,
    COPC_INFO,
    EXTRA_BYTES,
    HEADER,
    LASZIP,
    VLR,
    Key,
    Layout,
    Record,
)
from tf_seg.io.formats.records import copy_bytes
from tf_seg.io.reader import CHUNK_SIZE, damaged
from tf_seg.io.writer import Output

_NODE = np.dtype([("key", "<4i4"), ("offset", "<u8"), ("size", "<i4"), ("count", "<i4")])
_ROOT_PAGE = 40
_VARIABLE_CHUNKS = b"\xff" * 4
_INDEX_START = 24
_WAVE_PACKET_ITEM, _WAVE_PACKET_BYTES = 9, 29
_MOST_EXTRAS = 0xFFFF // DESCRIPTOR.size


def check_extras(output: Output, names: list[str], existing: int = 0) -> None:
    """Refuses extra dimensions that LAS cannot describe."""
    if too_long := [name for name in names if len(name.encode()) > NAME_BYTES]:
        raise output.refuse(f"the name {too_long[0]} is longer than LAS's {NAME_BYTES} bytes", "Shorten it")
    if names and existing + len(names) > _MOST_EXTRAS:
        raise output.refuse(f"LAS holds at most {_MOST_EXTRAS} extra dimensions", "Add fewer, or write PLY")


def check_plain_name(output: Output) -> None:
    """Refuses to call a file without an octree COPC, unless it only keeps the name of its source."""
    if [path.name.lower().endswith(".copc.laz") for path in (output.reader.path, output.destination)] == [False, True]:
        raise output.refuse("the source has no COPC octree", "Write plain .laz")


def _vlr(key: Key, payload: bytes, like: Record | None = None) -> bytes:
    """A VLR, which keeps the header of the one that it replaces but for the length."""
    header = like.header if like else VLR.pack(*key, 0, b"")
    return header[:20] + struct.pack("<H", len(payload)) + header[22:] + payload


class LasCopy:
    """One copy of a LAS file, with new labels and dimensions."""

    def __init__(self, output: Output, reader: LasReader) -> None:
        self.output, self.reader, self.layout = output, reader, reader.layout
        self.compresses = output.destination.suffix.lower() == ".laz"
        self.keeps_octree = self.compresses and self.layout.is_copc
        self.point_size = self.layout.point_size + sum(dtype.itemsize for dtype in output.added.values())
        check_extras(output, list(output.added), len(reader.descriptors) // DESCRIPTOR.size)
        if output.label in reader.dtypes:
            output.check_codes(*reader.code_range(output.label))
        if not self.keeps_octree:
            check_plain_name(output)
        if self.compresses and self.layout.point_format >= 9 and self._has_waveforms_on_several_channels():
            raise output.refuse("the LAZ compressor would alter the wave packets of its scanner channels", "Write .las")
        # Records that are rewritten, or that would describe the new file wrongly.
        self.dropped = {LASZIP} | ({EXTRA_BYTES} if output.added else set())
        if not self.keeps_octree:
            self.dropped |= {COPC_INFO, COPC_HIERARCHY}

    def _has_waveforms_on_several_channels(self) -> bool:
        """lazrs 0.8 garbles a wave packet where the channel changes, as LASzip confirms. Empty ones are safe."""
        channels, has_waveforms = set(), False
        for rows in self.layout.points(CHUNK_SIZE):
            points = self.reader.standard(rows)
            channels.update(np.unique(points["scanner_channel"]).tolist())
            end = points.point_format.size
            has_waveforms |= bool(rows[:, end - _WAVE_PACKET_BYTES : end].any())
        return has_waveforms and len(channels) > 1

    def write(self, path: Path) -> None:
        layout, laszip = self.layout, self._laszip()
        vlrs = self._vlrs(laszip)
        with path.open("wb") as file:
            file.write(layout.raw_header + b"".join(vlrs) + layout.padding)
            points_start = file.tell()
            self._write_points(file, laszip)
            self.tail_start = file.seek(0, 2)
            self._copy_tail(file)
            file.seek(0)
            file.write(self._header(points_start, len(vlrs)))
        if self.keeps_octree or (self.compresses and layout.index_start):
            self._patch_offsets(Layout(path))

    def _laszip(self) -> bytes:
        """The compression record: the source's, where that still describes the points."""
        layout = self.layout
        if not self.compresses:
            return b""
        has_fixed_chunks = layout.has_small_chunks and not layout.has_variable_chunks
        if not self.output.added and (has_fixed_chunks or self.keeps_octree):
            return layout.laszip[:12] + _VARIABLE_CHUNKS + layout.laszip[16:] if self.keeps_octree else layout.laszip
        extra_size = self.point_size - layout.point_size + sum(extra.dtype.itemsize for extra in self.reader.extras)
        fresh = bytes(
            lazrs.LazVlr.new_for_compression(layout.point_format, extra_size, self.keeps_octree).record_data()
        )
        # lazrs gives the wave packets of formats 4 and 5 a version 2, which LASzip rejects. The coding is version 1's.
        item = struct.pack("<2H", _WAVE_PACKET_ITEM, _WAVE_PACKET_BYTES)
        fresh = fresh.replace(item + b"\x02", item + b"\x01")
        return fresh[:16] + layout.laszip[16:32] + fresh[32:] if layout.index_start else fresh

    def _vlrs(self, laszip: bytes) -> list[bytes]:
        fresh = {LASZIP: laszip} if laszip else {}
        replaced = [stored for name, stored in self.reader.stored_names.items() if name in self.output.values]
        if self.output.added:
            # Readers look at one extra-bytes record only, so all the descriptors go into the first.
            added = (describe(name, dtype, is_ours=True) for name, dtype in self.output.added.items())
            fresh = {EXTRA_BYTES: without_limits(self.reader.descriptors, replaced) + b"".join(added)} | fresh
        vlrs = []
        for record in self.layout.vlrs:
            if record.key in fresh:
                vlrs.append(_vlr(record.key, fresh.pop(record.key), record))
            elif record.key not in self.dropped:
                payload = self.layout.read(record)
                is_extras = record.key == EXTRA_BYTES
                vlrs.append(record.header + (without_limits(payload, replaced) if is_extras else payload))
        return vlrs + [_vlr(key, payload) for key, payload in fresh.items()]

    def _write_points(self, file: BinaryIO, laszip: bytes) -> None:
        if not self.compresses:
            for rows in self._points(CHUNK_SIZE):
                file.write(rows.data)
            return
        compressor = lazrs.ParLasZipCompressor(file, lazrs.LazVlr(laszip))
        compressor.reserve_offset_to_chunk_table()
        if self.keeps_octree:
            for rows in self._points(count for count, _ in self.layout.chunks if count):
                compressor.compress_chunks([rows.reshape(-1)])
        else:
            for rows in self._points(CHUNK_SIZE):
                compressor.compress_many(rows.reshape(-1))
        compressor.done()

    def _points(self, sizes: Iterator[int] | int) -> Iterator[np.ndarray]:
        start = 0
        for rows in self.layout.points(sizes):
            changes = self.output.changes(start, len(rows))
            start += len(rows)
            for name in changes.keys() - self.output.added.keys():
                self._store(rows, name, changes[name])
            added = [
                changes[name].astype(dtype.newbyteorder("<"))[:, None].view(np.uint8)
                for name, dtype in self.output.added.items()
            ]
            yield np.hstack([rows, *added]) if added else rows

    def _store(self, rows: np.ndarray, name: str, values: np.ndarray) -> None:
        if extra := self.reader.extra(name):
            extra.stored(rows)[:] = values
            if extra.no_data is not None:
                extra.stored(rows)[values == NO_LABEL] = extra.no_data
        else:
            self.reader.standard(rows)[self.reader.stored_names[name]] = values.astype(self.reader.dtypes[name])

    @property
    def _gaps(self) -> list[tuple[int, int]]:
        """The byte ranges of the EVLRs that are left out."""
        return [(item.start - len(item.header), item.stop) for item in self.layout.evlrs if item.key in self.dropped]

    def _copy_tail(self, file: BinaryIO) -> None:
        edges = [self.layout.tail_start, *(edge for gap in self._gaps for edge in gap), self.layout.size]
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            copy_bytes(self.layout.path, start, stop, file)

    def _moved(self, offset: int) -> int:
        """Where a byte that followed the points now lies. Any other offset points at nothing, and stays."""
        if not self.layout.tail_start <= offset <= self.layout.size:
            return offset
        skipped = sum(stop - start for start, stop in self._gaps if stop <= offset)
        return offset - self.layout.tail_start + self.tail_start - skipped

    def _header(self, points_start: int, vlr_count: int) -> bytes:
        old, raw = self.layout.header, bytearray(self.layout.raw_header.ljust(HEADER.itemsize))
        header = np.frombuffer(raw, HEADER, 1)[0]
        header["points_start"], header["vlr_count"], header["point_size"] = points_start, vlr_count, self.point_size
        header["point_format"] = self.layout.point_format | (COMPRESSED if self.compresses else 0)
        for name in ("waveform_start", "evlr_start"):
            if old[name]:
                header[name] = self._moved(int(old[name]))
        if self._gaps:
            header["evlr_count"] = old["evlr_count"] - len(self._gaps)
        return bytes(raw[: len(self.layout.raw_header)])

    def _patch_offsets(self, new: Layout) -> None:
        """Points the records that hold file offsets at where recompression has moved their targets."""
        patches = {}
        if self.layout.index_start:
            patches[new.find(LASZIP)[0].start + _INDEX_START] = struct.pack("<q", self._moved(self.layout.index_start))
        if self.keeps_octree:
            hierarchy = new.find(COPC_HIERARCHY)[0].start
            shift = hierarchy - self.layout.find(COPC_HIERARCHY)[0].start
            (root,) = struct.unpack_from("<Q", self.layout.payload(COPC_INFO), _ROOT_PAGE)
            patches[new.find(COPC_INFO)[0].start + _ROOT_PAGE] = struct.pack("<Q", root + shift)
            patches[hierarchy] = self._moved_nodes(new, shift).tobytes()
        with new.path.open("r+b") as file:
            for offset, data in patches.items():
                file.seek(offset)
                file.write(data)

    def _moved_nodes(self, new: Layout, shift: int) -> np.ndarray:
        payload = self.layout.payload(COPC_HIERARCHY)
        nodes = np.frombuffer(payload, _NODE, len(payload) // _NODE.itemsize).copy()
        places = dict(zip((start for start, _ in _chunk_places(self.layout)), _chunk_places(new), strict=True))
        for node in nodes:
            if node["count"] < 0:  # A further page of the hierarchy.
                node["offset"] = int(node["offset"]) + shift
            elif node["count"] == 0:
                node["offset"], node["size"] = 0, 0
            elif int(node["offset"]) in places:
                node["offset"], node["size"] = places[int(node["offset"])]
            else:
                raise damaged(self.layout.path, "its COPC hierarchy does not match its chunks")
        return nodes


def _chunk_places(layout: Layout) -> list[tuple[int, int]]:
    """The offset and size of each chunk that holds points. The first follows the offset of the chunk table."""
    starts = accumulate((size for _, size in layout.chunks), initial=layout.points_start + 8)
    return [(start, size) for start, (count, size) in zip(starts, layout.chunks, strict=False) if count]
