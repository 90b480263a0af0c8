"""PLY, in text or binary of either byte order. The vertices are the cloud; other elements are located, not parsed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.reader import Reader, check_room, damaged, integer_range, read_records
from tf_seg.io.table import Rows

TYPE_NAMES = {
    **{"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort"},
    **{"i4": "int", "u4": "uint", "f4": "float", "f8": "double"},
}
_TYPES = {name: code for code, old in TYPE_NAMES.items() for name in (old, np.dtype(code).name)}
_TYPES |= {"int64": "i8", "uint64": "u8"}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER_BYTES = 1 << 20
_BATCH = 1 << 16


@dataclass(frozen=True)
class Property:
    """A value of each item, or with `length_type` a list of values."""

    name: str
    dtype: np.dtype
    length_type: np.dtype | None = None


@dataclass
class Element:
    """A run of items, such as the vertices or the faces. `last_line` is where the header ends its description."""

    name: str
    count: int
    last_line: int
    properties: list[Property] = field(default_factory=list)


@dataclass(frozen=True)
class Header:
    """A PLY header, with its lines as they are in the file."""

    lines: list[bytes]
    encoding: str
    elements: list[Element]

    @property
    def size(self) -> int:
        return sum(map(len, self.lines))

    @property
    def byte_order(self) -> str:
        return _BYTE_ORDERS[self.encoding]


def _read_header(path: Path) -> Header:
    with path.open("rb") as file:
        data = file.read(_HEADER_BYTES)
    end = data.find(b"\n", data.find(b"\nend_header") + 1) + 1 or len(data)
    if b"ply" not in data[:6].lower() or b"\nend_header" not in data:
        raise damaged(path, "it has no whole PLY header")
    lines = data[:end].splitlines(keepends=True)
    encoding = ""
    elements: list[Element] = []
    for index, line in enumerate(lines):
        try:
            match line.decode(errors="replace").split():
                case ["format", encoding, *_]:
                    pass
                case ["element", name, count]:
                    elements.append(Element(name, int(np.uint64(count)), index))
                case ["property", *words]:
                    elements[-1].properties.append(_property(words, _BYTE_ORDERS[encoding]))
                    elements[-1].last_line = index
        except (LookupError, ValueError, OverflowError) as error:
            raise damaged(
                path, f"line {index + 1} of its header is {line.strip().decode(errors='replace')!r}"
            ) from error
    return Header(lines, encoding, elements)


def _property(words: list[str], order: str) -> Property:
    if words[0] == "list":
        return Property(words[3], np.dtype(order + _TYPES[words[2]]), np.dtype(order + _TYPES[words[1]]))
    return Property(" ".join(words[1:]), np.dtype(order + _TYPES[words[0]]))


def _skip_lines(file: BinaryIO, element: Element) -> bool:
    """Moves past a text element, and says whether all of it was there."""
    return sum(1 for _ in islice(filter(bytes.strip, file), element.count)) == element.count


def _skip_records(file: BinaryIO, element: Element, end: int) -> bool:
    """Moves past a binary element, in strides over runs of items whose lists are equally long."""
    left, batch = element.count if element.properties else 0, _BATCH
    while left:
        start, size, length_bytes = file.tell(), 0, list[int]()
        for item in element.properties:
            length = 1
            if item.length_type is not None:
                width = item.length_type.itemsize
                if start + size + width > end:
                    return False
                file.seek(start + size)
                length = abs(int(np.frombuffer(file.read(width), item.length_type)[0]))
                length_bytes += range(size, size + width)
                size += width
            size += length * item.dtype.itemsize
        run = min(left, (end - start) // size)
        if run == 0:
            return False
        if length_bytes:
            file.seek(start)
            lengths = np.frombuffer(file.read(min(run, batch) * size), np.uint8).reshape(-1, size)[:, length_bytes]
            run = int((lengths != lengths[0]).any(axis=1).argmax()) or len(lengths)
            batch = min(4 * run, _BATCH)
        file.seek(start + run * size)
        left -= run
    return True


class PlyReader(Reader):
    """Reads the vertices of a PLY file, which lie between the byte offsets `start` and `stop`."""

    def _open(self) -> list[tuple[str, np.dtype]]:
        self.header = _read_header(self.path)
        vertex = next((element for element in self.header.elements if element.name.lower() == "vertex"), None)
        if vertex is None or not vertex.properties:
            raise TfSegError(f"{self.path} has no vertex element. Export it as a point cloud or a mesh.")
        if lists := [item.name for item in vertex.properties if item.length_type is not None]:
            raise TfSegError(f"{self.path} has a list, {lists[0]}, on each vertex. Export it without that property.")
        self.vertex, self.count = vertex, vertex.count
        self.record = np.dtype([(f"f{index}", item.dtype) for index, item in enumerate(vertex.properties)])
        self.is_text = self.header.encoding == "ascii"
        least = 2 * len(vertex.properties) - 1 if self.is_text else self.record.itemsize
        check_room(self.path, vertex.count, least, self.path.stat().st_size - self.header.size)
        self._locate()
        if not self.is_text:
            return [(item.name, item.dtype) for item in vertex.properties]
        # Text may hold more digits than its declared type, and map coordinates need them.
        dtypes = (np.dtype(np.float64),) * len(vertex.properties)
        self.rows = Rows(self.path, dtypes, start=self.start, stop=self.stop)
        self.rows.check_end()
        return [(item.name, dtypes[0]) for item in vertex.properties]

    @property
    def other_elements(self) -> list[Element]:
        """What the file holds besides its vertices."""
        return [element for element in self.header.elements if element.count and element is not self.vertex]

    def _locate(self) -> None:
        end = self.path.stat().st_size
        self.start, self.stop = self.header.size, end
        if self.is_text and not self.other_elements:
            return
        with self.path.open("rb") as file:
            file.seek(self.header.size)
            for element in self.header.elements:
                start = file.tell()
                if not (_skip_lines(file, element) if self.is_text else _skip_records(file, element, end)):
                    raise damaged(self.path, f"it ends within its {element.count:,} {element.name} items")
                if element is self.vertex:
                    self.start, self.stop = start, file.tell()

    def code_range(self, name: str) -> tuple[int, int]:
        return integer_range(self.record[list(self.dtypes).index(name)])

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        if self.is_text:
            yield from self.rows.columns()
            return
        for records in read_records(self.path, self.start, self.record, self.vertex.count, size):
            yield [records[name] for name in self.record.names or ()]
