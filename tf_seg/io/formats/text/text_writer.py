"""Writes delimited text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tf_seg.io.fields import AXES
from tf_seg.io.formats.text.rows import TEXT, Dialect, Rows, encoded, open_text, write_rows
from tf_seg.io.formats.text.text_reader import TextReader
from tf_seg.io.writer import Output

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
# How a cell begins that a spreadsheet would run as a formula.
_FORMULA = r"^[=+\-@]"


def edited_cells(output: Output, rows: Rows, lists: Iterable[int] = ()) -> Iterator[list]:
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


class TextWriter:
    """Text under a line of names. From text of the same suffix, the title, the dialect and every cell are kept."""

    def __init__(self, output: Output) -> None:
        output.check_conversion(lambda _: True)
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
            yield from edited_cells(self.output, self.rows)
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
