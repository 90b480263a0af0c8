"""Delimited text to columns and back, a block of lines at a time.

Arrow parses a clean block directly. Any other is split by the `csv` module, joined again in regular form, and parsed.
"""

import csv
import io
import json
import logging
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

import numpy as np
import numpy.typing as npt

from tf_seg.errors import TfSegError
from tf_seg.io.reader import damaged

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 20
TEXT = np.dtype(object)
_SPREADSHEET_ERRORS = ("#N/A", "#VALUE!", "#DIV/0!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING = ("", "NA", "N/A", "n/a", "null", "NULL", "None", *_SPREADSHEET_ERRORS)
NUMBER = re.compile(
    r"(?ai:[-+]?(?:(?:\d+(?:\.\d*|,\d+)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf|infinity))|"
    + "|".join(map(re.escape, MISSING[1:]))
)
_ERROR = re.compile(r"#+|#[A-Z/]+|#\S+[!?]")  # A spreadsheet's, in any language.
_NO_CONTROL = dict.fromkeys({*range(32), 127} - set(b"\t\n"))
_MOST_STRAY_BYTES = 2
_TAIL_BYTES = 1 << 12


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens text in the encoding that its BOM states, or as UTF-8 with any other bytes carried along as they are."""
    try:
        with path.open("rb") as file:
            yield io.TextIOWrapper(file, json.detect_encoding(file.peek()[:3]), "surrogateescape")
    except UnicodeDecodeError as error:
        raise damaged(path, f"it is not whole {error.encoding} text") from error


def encoded(text: str) -> bytes:
    """The bytes of text from `open_text`."""
    return text.encode(errors="surrogateescape")


def count_numbers(cells: Sequence[str]) -> int:
    """How many cells are numbers, with either decimal mark, or say that they are missing."""
    return len(list(filter(NUMBER.fullmatch, cells)))


def is_count(cells: Sequence[str]) -> bool:
    """Whether a line is a lone whole number."""
    return cells[0].isdecimal() and not any(cells[1:])


@dataclass(frozen=True)
class Dialect:
    """How the rows of a table are written. A space as the delimiter stands for any run of spaces and tabs."""

    delimiter: str = " "
    decimal: str = "."

    def lines(self, text: str, width: int = 3) -> list[str]:
        """Cuts text into lines. A quoted cell may go on over several, which then leave blank lines after it."""
        if '"' not in text:
            return text.split("\n")
        # Between two lone quotes in different rows lie at least `width - 1` delimiters.
        mark = re.escape(self.delimiter)
        cell = rf'(?<![^{mark}\n])"(?:[^"{mark}]|"")*+(?:{mark}(?:[^"{mark}]|"")*+){{,{max(width - 2, 0)}}}"'
        found = re.findall(rf'((?:[^"\n]++|"[^"\n]*+"(?![^{mark}\n])|{cell}|")*+)\n', text + "\n")
        return [part for line in found for part in (line, *[""] * line.count("\n"))]

    def split(self, line: str) -> list[str]:
        """The cells of a line. Where its quotes do not pair up, they are ordinary characters."""
        if '"' in line:
            regular = line.strip().replace("\t", " ") if self.delimiter == " " else line.strip(" ")
            with suppress(csv.Error):
                (cells,) = csv.reader([regular], delimiter=self.delimiter, skipinitialspace=True, strict=True)
                return list(map(str.strip, cells))
        return line.split() if self.delimiter == " " else list(map(str.strip, line.split(self.delimiter)))

    def is_comment(self, cells: Sequence[str], has_point_names: bool = True) -> bool:
        """Whether a line is a comment, and not a row that begins with a name such as `#15` or a spreadsheet's error."""
        if not cells[0].startswith(("#", "//")):
            return False
        is_name = has_point_names and (self.delimiter != " " or cells[0].strip("#/"))
        is_error = self.delimiter != " " and _ERROR.fullmatch(cells[0])
        return not (is_name or is_error or cells[0] in MISSING) or count_numbers(cells[1:]) < 2

    def names(self, line: str) -> list[str]:
        """The cells of a line of names, which may be written as a comment, and with a space before a unit."""
        line = line.lstrip("#/% ")
        return self.split(re.sub(r"\s+(?=[(\[])", "", line) if self.delimiter == " " else line)


@dataclass(frozen=True)
class Rows:
    """The rows of delimited text. Every line is a row, is known to hold no point, or is refused by its number.

    Attributes:
        start, stop: the range of lines, counted from 0.
        header: the names, which recur where files were joined.
        count: the point count above the first row. A lone number among the rows is then the next scan's, as in PTS.
        has_point_names: whether the first column is other than a coordinate.
    """

    path: Path
    dtypes: tuple[np.dtype, ...]
    dialect: Dialect = Dialect()
    start: int = 0
    stop: int | None = None
    header: Sequence[str] = ()
    count: int | None = None
    has_point_names: bool = False

    def columns(self) -> Iterator[list[np.ndarray]]:
        """Yields the values of each block."""
        for _, table in self._parsed(keeps_spelling=False):
            yield [_to_numpy(column, dtype) for column, dtype in zip(table.columns, self.dtypes, strict=True)]

    def cells(self) -> Iterator[list[pa.ChunkedArray]]:
        """Yields the cells of each block as the bytes that the file has."""
        for block, _ in self._parsed(keeps_spelling=True):
            yield self._parse(block, (TEXT,) * len(self.dtypes)).columns

    def check_end(self) -> None:
        """Refuses a file that was cut off within its last row, before any work is done on the rest."""
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - _TAIL_BYTES, 0))
            cells = self.dialect.split(re.split("[\r\n]", file.read().decode(errors="replace"))[-1])
        if count_numbers(cells) and len(cells) < len(self.dtypes):
            deque(self.columns(), maxlen=0)

    def _parsed(self, keeps_spelling: bool) -> Iterator[tuple[bytes, pa.Table]]:
        counts, total = [self.count or 0], 0
        stray = re.compile(rb'"(?<![^%b\n]")[^"]*+(?:""[^"]*+)*+(?!"[%b\n])' % ((self.dialect.delimiter.encode(),) * 2))
        for first, length, block in self._blocks():
            table = self._parse(block, self.dtypes)
            if table is None and self.dialect.delimiter == " " and b'"' not in block:  # Aligned columns are common.
                block = b"\n".join(map(b" ".join, map(bytes.split, block.split(b"\n"))))
                table = self._parse(block, self.dtypes)
            # Arrow lets a lone quote swallow the lines after it, and drops the quotes of a cell such as `"A" north`.
            is_misquoted = b'"' in block and (len(table or ()) != length or (keeps_spelling and stray.search(block)))
            if table is None or is_misquoted or self._has_gaps(table):
                lines = self._tidy(block.decode(errors="surrogateescape"), first, counts)
                block = encoded("\n".join(lines))
                if (table := self._parse(block, self.dtypes)) is None:
                    raise self._refusal(lines, first)
            total += len(table)
            yield block, table
        if self.count is not None and total != sum(counts):
            raise TfSegError(
                f"{self.path} has count lines that promise {sum(counts):,} points, and it holds {total:,}. "
                "Copy or export it again, or correct the count."
            )

    def _blocks(self) -> Iterator[tuple[int, int, bytes]]:
        """Yields runs of whole lines, each after the number of its first line and its length in lines."""
        with open_text(self.path) as file:
            done = sum(1 for _ in islice(file, self.start))
            while done != self.stop and (block := encoded(file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES))):
                length = 1 + int(np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n")))
                if self.stop is not None and done + length > self.stop:
                    length = self.stop - done
                    block = b"\n".join(block.split(b"\n")[:length])
                yield done + 1, length, block
                done += length

    def _parse(self, block: bytes, dtypes: Sequence[np.dtype]) -> pa.Table:
        """None where a line does not parse."""
        import pyarrow as pa
        from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

        types = {str(i): pa.binary() if dtype == TEXT else pa.from_numpy_dtype(dtype) for i, dtype in enumerate(dtypes)}
        # Between spaces, an empty cell is only a second space.
        missing = MISSING[self.dialect.delimiter == " " :] if all(dtype.kind in "fO" for dtype in dtypes) else ()
        with suppress(pa.ArrowInvalid):
            return read_csv(
                pa.BufferReader(block or b"\n"),
                ReadOptions(column_names=list(types), use_threads=False, block_size=len(block) + 1),
                ParseOptions(delimiter=self.dialect.delimiter),
                ConvertOptions(column_types=types, null_values=missing, decimal_point=self.dialect.decimal),
            )

    def _has_gaps(self, table: pa.Table) -> bool:
        """Whether a spreadsheet's empty row may have parsed, as missing values."""
        return all(column.null_count for column, dtype in zip(table.columns, self.dtypes, strict=True) if dtype != TEXT)

    def _tidy(self, block: str, first: int, counts: list[int]) -> list[str]:
        """The lines in regular form. Those with no point become empty, and the counts among them go to `counts`."""
        width, split, join = len(self.dtypes), self.dialect.split, self.dialect.delimiter.join
        lines = self.dialect.lines(block.replace("\ufeff", ""), width)
        if block.translate(_NO_CONTROL) != block:
            lines = [self._mend(line, first + index) for index, line in enumerate(lines)]
        for index, line in enumerate(lines):
            cells = split(line)
            if not any(cells) or cells == self.header or self.dialect.is_comment(cells, self.has_point_names):
                cells = []
            elif self.count is not None and is_count(cells):
                counts.append(int(cells[0]))
                cells = []
            while len(cells) > width and not cells[-1]:
                cells.pop()
            lines[index] = join(['"' + cell.replace('"', '""') + '"' for cell in cells] if '"' in line else cells)
        return lines

    def _mend(self, line: str, number: int) -> str:
        """Drops a stray control byte, or takes it for a delimiter, where that gives a better row."""
        dropped = line.translate(_NO_CONTROL)
        if not 0 < len(line) - len(dropped) <= _MOST_STRAY_BYTES:
            return line

        def merit(option: str) -> tuple[bool, int]:
            cells = self.dialect.split(option)
            return len(cells) == len(self.dtypes) or not any(cells), count_numbers(cells)

        mended = max(line, dropped, line.translate(dict.fromkeys(_NO_CONTROL, self.dialect.delimiter)), key=merit)
        if mended != line and mended.strip():
            logger.warning("%s, line %d, has a stray control byte; read as %r", self.path, number, mended[:120])
        return mended

    def _refusal(self, lines: list[str], first: int) -> TfSegError:
        def fails(last: int) -> bool:
            return self._parse(encoded("\n".join(lines[: last + 1])), self.dtypes) is None

        index = bisect_left(range(len(lines)), True, key=fails)
        found, width = len(self.dialect.split(lines[index])), len(self.dtypes)
        fault = (
            f"has {found} value{'s' * (found != 1)} where {width} are expected"
            if found != width
            else f"has a value that is not a plain number with {self.dialect.decimal!r} as its decimal mark"
        )
        return TfSegError(
            f"{self.path}, line {first + index}, {fault}: {repr(lines[index])[:120]}. "
            "Correct or remove the line, or copy the file again if it is damaged."
        )


def _to_numpy(column: pa.ChunkedArray, dtype: np.dtype) -> np.ndarray:
    # Arrow's own conversion imports pandas, which takes longer than reading a small file.
    is_plain = dtype != TEXT and column.num_chunks == 1 and not column.null_count
    return np.from_dlpack(column.chunk(0)) if is_plain else column.to_numpy()


def read_table(path: str | Path, columns: int, dtype: npt.DTypeLike = np.float64) -> Iterator[np.ndarray]:
    """Reads headerless numbers that are separated by white space, as benchmarks store them, a block at a time.

    Blank lines are skipped. A stray control byte is mended, with a warning that names the line. Parsing releases the
    GIL, so threads can read several files at once.

    Args:
        path: The file.
        columns: The values on each line.
        dtype: Their type.

    Yields:
        `[rows, columns]` arrays.

    Raises:
        TfSegError: At the first line that is not such a row.

    Example:
        >>> from tf_seg.io import read_table
        >>> np.savetxt("scan.txt", np.ones((5, 7)))
        >>> [block.shape for block in read_table("scan.txt", 7)]
        [(5, 7)]
    """
    try:
        for block in Rows(Path(path), (np.dtype(dtype),) * columns).columns():
            if len(block[0]):
                yield np.stack(block, axis=1)
    except OSError as error:
        raise TfSegError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def write_rows(
    file: BinaryIO, columns: Sequence[np.ndarray | pa.ChunkedArray], dialect: Dialect, quotes: bool = True
) -> None:
    """Appends rows. Cells that were read as bytes go back as they came, and numbers take their shortest exact form."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def joined(*parts: object, by: str = "") -> pa.Array:
        return pc.binary_join_element_wise(*parts, by.encode())

    def cells(column: np.ndarray | pa.ChunkedArray) -> pa.Array:
        if isinstance(column, np.ndarray) and column.dtype != TEXT:
            text = pa.array(column.view(np.uint8) if column.dtype == bool else column).cast(pa.string())
            text = text if dialect.decimal == "." else pc.replace_substring(text, ".", dialect.decimal)
            if dialect.decimal != dialect.delimiter:
                return text.cast(pa.binary())
            column = text.cast(pa.binary())
        text = pa.array(column, pa.binary()) if isinstance(column, np.ndarray) else column
        special = r'["\s]|^$' if dialect.delimiter == " " else rf'["\n{dialect.delimiter}]'
        if not quotes or not pc.any(needs_quotes := pc.match_substring_regex(text, special)).as_py():
            return text
        return pc.if_else(needs_quotes, joined(b'"', pc.replace_substring(text, '"', '""'), b'"'), text)

    if len(columns[0]):
        lines = joined(joined(*map(cells, columns), by=dialect.delimiter), b"\n")
        for chunk in lines.chunks if isinstance(lines, pa.ChunkedArray) else [lines]:
            file.write(chunk.buffers()[2][: pc.sum(pc.binary_length(chunk), min_count=0).as_py()])
