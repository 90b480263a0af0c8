"""PLY, in text or binary of either byte order. The vertices are the cloud; other elements are located, not parsed."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.fields import AXES, COLORS
from tf_seg.io.formats.records import check_end, check_room, copy_bytes, pack_records, read_records, write_records
from tf_seg.io.formats.text.rows import TEXT, Dialect, Rows, write_rows
from tf_seg.io.formats.text.text_writer import edited_cells
from tf_seg.io.reader import Reader, damaged, integer_range
from tf_seg.io.writer import Output, Writer, storable

_TYPE_NAMES = {
    **{"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort"},
    **{"i4": "int", "u4": "uint", "f4": "float", "f8": "double"},
}
_TYPES = {name: code for code, old in _TYPE_NAMES.items() for name in (old, np.dtype(code).name)}
_TYPES |= {"int64": "i8", "uint64": "u8"}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER_BYTES = 1 << 20
_BATCH = 1 << 16
_BLOCK_BYTES = 1 << 22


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


def _skip_lines(file: BinaryIO, element: Element) -> int | None:
    """Moves past a text element, and counts its lines, the blank ones too; None if not all of it is there."""
    left, total = element.count, 0
    while lines := list(islice(file, min(left, _BATCH))):
        left -= len(lines) - sum(map(bytes.isspace, lines))
        total += len(lines)
    return None if left else total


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


@dataclass(frozen=True)
class _WithLists(Dialect):
    """Text vertices, in which each list, with its length, is one cell. `lists` gives their places."""

    lists: tuple[int, ...] = ()

    def split(self, line: str) -> list[str]:
        cells = super().split(line)
        for index in self.lists:
            if index < len(cells) and cells[index].isdecimal():
                stop = index + 1 + int(cells[index])
                cells[index:stop] = ['"' + " ".join(cells[index:stop]) + '"'] if stop <= len(cells) else []
        return cells


class PlyReader(Reader):
    """Reads the vertices of a PLY file, which lie between the byte offsets `start` and `stop`.

    Attributes:
        lists: the name of each list on a vertex, by its place among the properties. Lists are kept, but not read.
        record: the type of a vertex without its lists.
    """

    def _open(self) -> list[tuple[str, np.dtype]]:
        self.header = _read_header(self.path)
        vertex = next((element for element in self.header.elements if element.name.lower() == "vertex"), None)
        values = [item for item in vertex.properties if item.length_type is None] if vertex else []
        if vertex is None or not values:
            raise TfSegError(f"{self.path} has no vertex element. Export it as a point cloud or a mesh.")
        self.vertex, self.count = vertex, vertex.count
        self.lists = {index: item.name for index, item in enumerate(vertex.properties) if item.length_type is not None}
        self.record = np.dtype([(f"f{index}", item.dtype) for index, item in enumerate(values)])
        self.is_text = self.header.encoding == "ascii"
        least = 2 * len(vertex.properties) - 1 if self.is_text else self.record.itemsize
        check_room(self.path, vertex.count, least, self.path.stat().st_size - self.header.size)
        self.structure = next((element.name for element in self.other_elements), None)
        lines = self._locate()
        self._read_units([item.name for item in values])
        if not self.is_text:
            return [(item.name, item.dtype) for item in values]
        # Text may hold more digits than its declared type, and map coordinates need them.
        number = np.dtype(np.float64)
        dtypes = tuple(number if item.length_type is None else TEXT for item in vertex.properties)
        self.rows = Rows(self.path, dtypes, _WithLists(lists=tuple(self.lists)) if self.lists else Dialect(), *lines)
        return [(item.name, number) for item in values]

    @property
    def other_elements(self) -> list[Element]:
        """What the file holds besides the values of its vertices."""
        others = [element for element in self.header.elements if element.count and element is not self.vertex]
        return [*others, *(Element(name, self.vertex.count, self.vertex.last_line) for name in self.lists.values())]

    def _locate(self) -> tuple[int, int | None]:
        """Finds the vertices and checks that the elements fill the file. Returns the range of lines of text ones."""
        end, line = self.path.stat().st_size, len(self.header.lines)
        self.start, self.stop = self.header.size, end
        if self.is_text and not self.other_elements:
            return line, None
        with self.path.open("rb") as file:
            file.seek(self.header.size)
            for element in self.header.elements:
                start = file.tell()
                length = _skip_lines(file, element) if self.is_text else 0 if self._skip(file, element, end) else None
                if length is None:
                    raise damaged(self.path, f"it ends within its {element.count:,} {element.name} items")
                if element is self.vertex:
                    self.start, self.stop, lines = start, file.tell(), (line, line + length)
                line += length
            check_end(self.path, self.vertex.count, file.tell(), 1 if self.other_elements else self.record.itemsize)
        return lines

    def _skip(self, file: BinaryIO, element: Element, end: int) -> bool:
        if element is not self.vertex or not self.lists:
            return _skip_records(file, element, end)
        return sum(len(sizes) for _, sizes in self._measure(file)) == element.count

    def _measure(self, file: BinaryIO) -> Iterator[tuple[bytes, np.ndarray]]:
        """Yields runs of binary vertices, with the `[vertices, properties]` sizes of their parts, as far as they go."""
        fixed = np.array([(item.length_type or item.dtype).itemsize for item in self.vertex.properties])
        steps, after = [], 0
        for index in self.lists:
            item = self.vertex.properties[index]
            length = struct.Struct(self.header.byte_order + {1: "B", 2: "H", 4: "I", 8: "Q"}[fixed[index]])
            steps.append((int(fixed[after:index].sum()), length.unpack_from, length.size, item.dtype.itemsize))
            after = index + 1
        left, rest = self.vertex.count, int(fixed[after:].sum())
        while left:
            data, position, lengths = file.read(_BLOCK_BYTES), 0, list[int]()
            with suppress(struct.error, OverflowError):  # The end of the block.
                for _ in range(left):
                    for gap, unpack, width, size in steps:
                        lengths.append(min(unpack(data, position + gap)[0] * size, _BLOCK_BYTES))
                        position += gap + width + lengths[-1]
                    position += rest
            sizes = np.tile(fixed, (len(lengths) // len(steps), 1))
            sizes[:, list(self.lists)] += np.array(lengths[: len(sizes) * len(steps)], int).reshape(-1, len(steps))
            sizes = sizes[sizes.sum(axis=1).cumsum() <= len(data)]
            if not len(sizes):
                return
            file.seek(int(sizes.sum()) - len(data), 1)
            left -= len(sizes)
            yield data[: sizes.sum()], sizes

    def listed_vertices(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yields runs of binary vertices with lists: their bytes, which are outside the lists, and where each ends."""
        is_value = [item.length_type is None for item in self.vertex.properties]
        with self.path.open("rb") as file:
            file.seek(self.start)
            for data, sizes in self._measure(file):
                mask = np.tile(is_value, len(sizes)).repeat(sizes.ravel())
                yield np.frombuffer(data, np.uint8).copy(), mask, sizes.sum(axis=1).cumsum()

    def code_range(self, name: str) -> tuple[int, int]:
        return integer_range(self.record[list(self.dtypes).index(name)])

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        if self.is_text:
            for columns in self.rows.columns():
                yield [column for index, column in enumerate(columns) if index not in self.lists]
            return
        for records in (
            (data[is_value].view(self.record) for data, is_value, _ in self.listed_vertices())
            if self.lists
            else read_records(self.path, self.start, self.record, self.vertex.count, size)
        ):
            yield [records[name] for name in self.record.names or ()]


def ply_writer(output: Output) -> Writer:
    """A copy of a PLY source, or else a new file."""
    return PlyCopy(output, output.reader) if isinstance(output.reader, PlyReader) else NewPly(output)


def _properties(dtypes: Mapping[str, np.dtype], newline: str = "\n") -> bytes:
    lines = (
        f"property {_TYPE_NAMES[dtype.str[1:]]} {'_'.join(name.split())}{newline}" for name, dtype in dtypes.items()
    )
    return "".join(lines).encode()


class PlyCopy:
    """PLY from PLY, in the same encoding, with the same header and the other elements byte for byte."""

    def __init__(self, output: Output, reader: PlyReader) -> None:
        self.output, self.reader = output, reader
        if output.label in reader.dtypes:
            output.check_codes(*reader.code_range(output.label))

    def write(self, path: Path) -> None:
        output, reader, header = self.output, self.reader, self.reader.header
        split = reader.vertex.last_line + 1
        added = _properties(output.added, "\r\n" if header.lines[0].endswith(b"\r\n") else "\n")
        with path.open("wb") as file:
            file.writelines([*header.lines[:split], added, *header.lines[split:]])
            copy_bytes(reader.path, header.size, reader.start, file)
            if reader.is_text:
                for columns in edited_cells(output, reader.rows, reader.lists):
                    write_rows(file, columns, Dialect(), quotes=False)
            else:
                dtypes = {name: dtype.newbyteorder(header.byte_order) for name, dtype in output.dtypes.items()}  # type: ignore[arg-type]
                if reader.lists:
                    self._write_with_lists(file, dtypes)
                else:
                    write_records(file, output.tables(), dtypes)
            copy_bytes(reader.path, reader.stop, reader.path.stat().st_size, file)

    def _write_with_lists(self, file: BinaryIO, dtypes: Mapping[str, np.dtype]) -> None:
        start, own = 0, self.reader.record.itemsize
        for data, is_value, ends in self.reader.listed_vertices():
            records = data[is_value].view(self.reader.record)
            table = dict(zip(self.reader.dtypes, (records[name] for name in records.dtype.names or ()), strict=True))
            edited = (
                pack_records(table | self.output.changes(start, len(ends)), dtypes)
                .view(np.uint8)
                .reshape(len(ends), -1)
            )
            data[is_value] = edited[:, :own].ravel()
            file.write(np.insert(data, ends.repeat(edited.shape[1] - own), edited[:, own:].ravel()).data)
            start += len(ends)


class NewPly:
    """Little-endian binary PLY from another format."""

    def __init__(self, output: Output) -> None:
        output.check_conversion()
        self.output = output
        self.dtypes = {name: self._type(name, dtype).newbyteorder("<") for name, dtype in output.dtypes.items()}

    def _type(self, name: str, dtype: np.dtype) -> np.dtype:
        if name in COLORS and dtype.itemsize > 1:  # Viewers expect bytes.
            return self.output.span(name).narrowest("u1", "u2") or np.dtype("f8")
        if storable(dtype).str[1:] in _TYPE_NAMES:
            return storable(dtype)
        narrower = self.output.span(name).narrowest(*(() if name in AXES else ("i4", "u4")), "f8")
        if narrower is None:
            raise self.output.refuse(f"PLY has no type that holds the values of {name}", "Write text or NumPy")
        return narrower

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(f"ply\nformat binary_little_endian 1.0\nelement vertex {self.output.count}\n".encode())
            file.write(_properties(self.dtypes) + b"end_header\n")
            write_records(file, self.output.tables(), self.dtypes)
