"""Writes PLY, text, NumPy and bare labels. Each writer refuses what it cannot hold when it is made."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tf_seg.io.columns import AXES, COLORS
from tf_seg.io.output import Output, storable
from tf_seg.io.ply import TYPE_NAMES, PlyReader
from tf_seg.io.reader import CHUNK_SIZE, Table, copy_bytes
from tf_seg.io.text.reader import TextReader
from tf_seg.io.text.table import TEXT, Dialect, Rows, encoded, open_text, write_rows

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
# How a cell begins that a spreadsheet would run as a formula.
_FORMULA = r"^[=+\-@]"


def _pack(table: Table, dtypes: Mapping[str, np.dtype]) -> np.ndarray:
    return np.rec.fromarrays([table[name] for name in dtypes], np.dtype(list(dtypes.items())))


def _write_records(file: BinaryIO, tables: Iterable[Table], dtypes: Mapping[str, np.dtype]) -> None:
    for table in tables:
        file.write(_pack(table, dtypes).tobytes())


def _edited_cells(output: Output, rows: Rows, lists: Iterable[int] = ()) -> Iterator[list]:
    """The columns of a text source as it spells them, with the changes made. `lists` places a PLY vertex's lists."""
    start = 0
    names: list[str | int] = list(output.reader.dtypes)
    for index in lists:
        names.insert(index, index)
    for cells in rows.cells():
        columns = dict(zip(names, cells, strict=True)) | output.changes(start, len(cells[0]))
        yield [columns[name] for name in (*names, *output.added)]
        start += len(cells[0])
    output.check_count(start)


def _properties(dtypes: Mapping[str, np.dtype], newline: str = "\n") -> bytes:
    lines = (
        f"property {TYPE_NAMES[dtype.str[1:]]} {'_'.join(name.split())}{newline}" for name, dtype in dtypes.items()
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
                for columns in _edited_cells(output, reader.rows, reader.lists):
                    write_rows(file, columns, Dialect(), quotes=False)
            else:
                dtypes = {name: dtype.newbyteorder(header.byte_order) for name, dtype in output.dtypes.items()}  # type: ignore[arg-type]
                if reader.lists:
                    self._write_with_lists(file, dtypes)
                else:
                    _write_records(file, output.tables(), dtypes)
            copy_bytes(reader.path, reader.stop, reader.path.stat().st_size, file)

    def _write_with_lists(self, file: BinaryIO, dtypes: Mapping[str, np.dtype]) -> None:
        start, own = 0, self.reader.record.itemsize
        for data, is_value, ends in self.reader.listed_vertices():
            records = data[is_value].view(self.reader.record)
            table = dict(zip(self.reader.dtypes, (records[name] for name in records.dtype.names or ()), strict=True))
            edited = _pack(table | self.output.changes(start, len(ends)), dtypes).view(np.uint8).reshape(len(ends), -1)
            data[is_value] = edited[:, :own].ravel()
            file.write(np.insert(data, ends.repeat(edited.shape[1] - own), edited[:, own:].ravel()).data)
            start += len(ends)


class NewPly:
    """Little-endian binary PLY from another format."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.dtypes = {name: self._type(name, dtype).newbyteorder("<") for name, dtype in output.dtypes.items()}

    def _type(self, name: str, dtype: np.dtype) -> np.dtype:
        if name in COLORS and dtype.itemsize > 1:  # Viewers expect bytes.
            return self.output.span(name).narrowest("u1", "u2") or np.dtype("f8")
        if storable(dtype).str[1:] in TYPE_NAMES:
            return storable(dtype)
        narrower = self.output.span(name).narrowest(*(() if name in AXES else ("i4", "u4")), "f8")
        if narrower is None:
            raise self.output.refuse(f"PLY has no type that holds the values of {name}", "Write text or NumPy")
        return narrower

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(f"ply\nformat binary_little_endian 1.0\nelement vertex {self.output.count}\n".encode())
            file.write(_properties(self.dtypes) + b"end_header\n")
            _write_records(file, self.output.tables(), self.dtypes)


class Text:
    """Text under a line of names. From text of the same suffix, the title, the dialect and every cell are kept."""

    def __init__(self, output: Output) -> None:
        self.output, reader = output, output.reader
        self.suffix = output.destination.suffix.lower()
        self.dialect = Dialect(_DELIMITERS.get(self.suffix, " "))
        self.title: list[str] = []
        self.bom = ""
        self.rows: Rows | None = None
        self.names = list(output.dtypes)
        if isinstance(reader, TextReader):
            with open_text(reader.path) as file:  # Without a BOM, a spreadsheet takes UTF-8 for a Windows encoding.
                self.bom = "\ufeff" * (file.encoding != "utf-8")
            if reader.path.suffix.lower() == self.suffix:
                self.dialect, self.title = reader.head.dialect, reader.head.title
            if reader.head.dialect.decimal == self.dialect.decimal:
                self.rows = reader.rows
            for index, own in enumerate(reader.head.names[: len(reader.dtypes)]):
                given = reader.options.columns[index] if reader.options.columns else "_"
                self.names[index] = own if given == "_" else given

    def _header(self) -> str:
        names = [re.sub(_FORMULA, r"'\g<0>", name) for name in self.names]
        line = io.StringIO()
        csv.writer(line, delimiter=self.dialect.delimiter, lineterminator="\n").writerow(names)
        # In PTS, as CloudCompare writes it, the names are a comment and the count follows.
        return f"//{line.getvalue()}{self.output.count}\n" if self.suffix == ".pts" else line.getvalue()

    def _columns(self) -> Iterator[list]:
        if self.rows:
            yield from _edited_cells(self.output, self.rows)
            return
        for table in self.output.tables():
            # Text is read as float64, so a float32 coordinate needs all the digits of its float64 value.
            yield [table[name].astype(np.float64) if name in AXES else table[name] for name in self.output.dtypes]

    def _without_formulas(self, columns: list) -> list:
        """Keeps words from becoming formulas where a conversion brings them before a spreadsheet."""
        import pyarrow.compute as pc

        return [
            pc.replace_substring_regex(column, _FORMULA, r"'\0") if dtype == TEXT else column
            for column, dtype in zip(columns, self.output.dtypes.values(), strict=True)
        ]

    def write(self, path: Path) -> None:
        is_new_sheet = self.suffix in _DELIMITERS and self.suffix != self.output.reader.path.suffix.lower()
        with path.open("wb") as file:
            file.write(encoded(self.bom + "\n".join([*self.title, self._header()])))
            for columns in map(self._without_formulas if is_new_sheet else list, self._columns()):
                write_rows(file, columns, self.dialect)


class Numpy:
    """A .npy array of records, so that every column keeps its name and type."""

    def __init__(self, output: Output) -> None:
        self.output = output

    def write(self, path: Path) -> None:
        description = np.lib.format.dtype_to_descr(np.dtype(list(self.output.dtypes.items())))
        # NumPy's public header writers take only Latin-1 names; escapes in the header's literal take any.
        header = ascii({"descr": description, "fortran_order": False, "shape": (self.output.count,)}).encode()
        header += b" " * (-(len(header) + 13) % 64) + b"\n"
        with path.open("wb") as file:
            file.write(np.lib.format.magic(2, 0) + len(header).to_bytes(4, "little") + header)
            _write_records(file, self.output.tables(), self.output.dtypes)


class LabelList:
    """One class code a line, and nothing else."""

    def __init__(self, output: Output) -> None:
        self.output = output
        if output.label is None:
            raise output.refuse("there are no labels", "Write another type")
        if extra := [name for name in output.added if name != output.label]:
            raise output.refuse(f"a list of labels has no room for {extra[0]}", "Write another type")

    def write(self, path: Path) -> None:
        output = self.output
        if output.reader.count is None:
            output.check_count(sum(len(table["x"]) for table in output.reader.tables()))
        with path.open("wb") as file:
            for start in range(0, output.count, CHUNK_SIZE):
                write_rows(file, list(output.changes(start, min(CHUNK_SIZE, output.count - start)).values()), Dialect())
