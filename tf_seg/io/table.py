"""Delimited text to columns and back, a block of lines at a time.

Arrow parses a clean block directly. A block that it rejects is tidied line by line and parsed again.
"""

import codecs
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import numpy.typing as npt

from tf_seg.errors import TfSegError
from tf_seg.io.reader import damaged

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 23
_SPREADSHEET_ERRORS = ("#N/A", "#VALUE!", "#DIV/0!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING = ("", "NA", "N/A", "n/a", "null", "NULL", "None", *_SPREADSHEET_ERRORS)
# A spreadsheet's error in the first column, in any language, must not turn its row into a comment.
COMMENT = re.compile(rb'[ \t"]*(//|#(?!N/A|NV\b|#+[,;\t]|[A-Z/0]+[!?]))')
TEXT = np.dtype(object)
CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_MOST_STRAY_BYTES = 2
_TAIL_BYTES = 1 << 12


@dataclass(frozen=True)
class Dialect:
    """How the rows of a table are written.

    Attributes:
        delimiter: a space stands for any run of spaces and tabs.
        header: the line of names, which recurs where files were joined.
        has_counts: whether a lone number is the point count of the next scan, as in PTS.
    """

    delimiter: str = " "
    decimal: str = "."
    header: bytes | None = None
    has_counts: bool = False


@dataclass(frozen=True)
class Rows:
    """The rows of delimited text between two byte offsets of a file."""

    path: Path
    dtypes: tuple[np.dtype, ...]
    dialect: Dialect = Dialect()
    start: int = 0
    stop: int | None = None

    def columns(self) -> Iterator[list[np.ndarray]]:
        """Yields the values of each block."""
        for _, table in self._parsed():
            yield [_to_numpy(column, dtype) for column, dtype in zip(table.columns, self.dtypes, strict=True)]

    def cells(self) -> Iterator[list["pa.ChunkedArray"]]:
        """Yields the cells of each block as the bytes that the file has."""
        for block, _ in self._parsed():
            yield self._parse(block, (TEXT,) * len(self.dtypes)).columns

    def check_end(self) -> None:
        """Refuses at once a file that was cut off within its last row."""
        with self.path.open("rb") as file:
            stop = self.path.stat().st_size if self.stop is None else self.stop
            file.seek(max(self.start, stop - _TAIL_BYTES))
            _, newline, last = file.read(stop - file.tell()).rpartition(b"\n")
        if newline and last.strip():
            list(replace(self, start=stop - len(last)).columns())

    def _parsed(self) -> Iterator[tuple[bytes, "pa.Table"]]:
        for offset, block in self._blocks():
            table = self._try(block)
            # A spreadsheet's empty row parses, as missing values, and a comment may parse as text.
            if table is None or table.column(0).null_count or self.dtypes[0] == TEXT:
                lines = self._tidy(block, offset)
                block = b"\n".join([*lines, b""])
                table = self._try(block)
                if table is None:
                    raise self._refusal(lines, offset)
            yield block, table

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        with self.path.open("rb") as file:
            stop = self.path.stat().st_size if self.stop is None else self.stop
            offset = self.start
            while offset < stop:
                file.seek(offset)
                block = file.read(min(BLOCK_BYTES, stop - offset))
                if offset + len(block) < stop:
                    block = block[: (block.rfind(b"\n") + 1) or (block.rfind(b"\r") + 1)]
                if not block:
                    raise damaged(self.path, f"line {self._line_at(offset):,} has no end")
                yield offset, block
                offset += len(block)

    def _parse(self, block: bytes, dtypes: Sequence[np.dtype]) -> "pa.Table":
        import pyarrow as pa
        from pyarrow import csv

        types = {str(i): pa.binary() if dtype == TEXT else pa.from_numpy_dtype(dtype) for i, dtype in enumerate(dtypes)}
        may_be_missing = self.dialect.delimiter != " " and all(dtype.kind in "fO" for dtype in dtypes)
        return csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=list(types), use_threads=False),
            csv.ParseOptions(delimiter=self.dialect.delimiter),
            csv.ConvertOptions(
                column_types=types,
                null_values=MISSING if may_be_missing else MISSING[1:] if dtypes[0].kind in "fO" else (),
                decimal_point=self.dialect.decimal,
            ),
        )

    def _try(self, block: bytes) -> "pa.Table | None":
        import pyarrow as pa

        try:
            return self._parse(block, self.dtypes)
        except pa.ArrowInvalid:
            return None

    def _tidy(self, block: bytes, offset: int) -> list[bytes]:
        """The block's lines with regular spacing. Lines that hold no point become empty, and keep their place."""
        lines = block.splitlines()
        if CONTROL.search(block):
            first = self._line_at(offset)
            lines = [self._mend(line, first + i) if CONTROL.search(line) else line for i, line in enumerate(lines)]
        delimiter, width = self.dialect.delimiter.encode(), len(self.dtypes)
        padding = b' \t"' + delimiter

        def tidy(line: bytes) -> bytes:
            line = line.removeprefix(codecs.BOM_UTF8)
            content = line.strip(padding)
            is_count = self.dialect.has_counts and content.isdigit()
            if not content or is_count or COMMENT.match(line) or line == self.dialect.header:
                return b""
            if delimiter == b" ":
                return b" ".join(line.split())
            line = line.strip(b" ").replace(delimiter + b' "', delimiter + b'"')
            while line.endswith(delimiter) and _width(line, delimiter) > width:
                line = line[:-1].rstrip(b" ")
            return line

        return [tidy(line) for line in lines]

    def _mend(self, line: bytes, number: int) -> bytes:
        """Takes a control byte for a delimiter where the line lacks one, and drops it otherwise."""
        if len(CONTROL.findall(line)) > _MOST_STRAY_BYTES:
            raise damaged(self.path, f"line {number:,} holds binary data")
        delimiter = self.dialect.delimiter.encode()
        mended = CONTROL.sub(b"", line)
        if mended.strip() and _width(mended, delimiter) < len(self.dtypes):
            mended = CONTROL.sub(delimiter, line)
        if mended.strip():
            logger.warning("%s, line %d, has a stray control byte; read as %s", self.path, number, _shown(mended))
        return mended

    def _refusal(self, lines: list[bytes], offset: int) -> TfSegError:
        """Names the first line that does not parse, found by bisection."""
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            is_sound = self._try(b"\n".join([*lines[low:middle], b""])) is not None
            low, high = (middle, high) if is_sound else (low, middle)
        found, width = _width(lines[low], self.dialect.delimiter.encode()), len(self.dtypes)
        fault = (
            f"has {found} value{'s' * (found != 1)} where {width} are expected, so the file may be truncated"
            if found != width
            else f"has a value that is not a plain number with {self.dialect.decimal!r} as its decimal mark"
        )
        number = self._line_at(offset) + low
        return TfSegError(f"{self.path}, line {number}, {fault}: {_shown(lines[low])}. Correct or remove the line.")

    def _line_at(self, offset: int) -> int:
        with self.path.open("rb") as file:
            sizes = (min(BLOCK_BYTES, offset - start) for start in range(0, offset, BLOCK_BYTES))
            return 1 + sum(block.count(b"\n") or block.count(b"\r") for block in map(file.read, sizes))


def _width(line: bytes, delimiter: bytes) -> int:
    line = re.sub(rb'"[^"]*"', b"_", line) if b'"' in line else line
    return len(line.split()) if delimiter == b" " else line.count(delimiter) + 1


def _shown(line: bytes) -> str:
    return repr(line[:120].decode(errors="replace"))


def _to_numpy(column: "pa.ChunkedArray", dtype: np.dtype) -> np.ndarray:
    if dtype == TEXT or column.null_count or not len(column):
        return column.to_numpy()
    # Arrow's own conversion imports pandas, which takes longer than reading a small file.
    return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks])


def read_table(path: str | Path, columns: int | None = None, dtype: npt.DTypeLike = np.float64) -> Iterator[np.ndarray]:
    """Yields `[rows, columns]` arrays from headerless numbers, separated by white space or commas.

    Blank lines are skipped. A stray control byte is mended, with a warning that names the line. Parsing releases the
    GIL, so threads can read several files at once. `columns` is the width to insist on; by default, the first line's.
    """
    path = Path(path)
    try:
        with path.open("rb") as file:
            lines = file.read(1 << 12).removeprefix(codecs.BOM_UTF8).splitlines()
    except OSError as error:
        raise TfSegError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    rows = (line for line in lines if line.strip() and not COMMENT.match(line))
    first = next((line for line in rows if not CONTROL.search(line)), b"0")
    delimiter = "," if b"," in first else " "
    dtypes = (np.dtype(dtype),) * (columns or _width(first, delimiter.encode()))
    for block in Rows(path, dtypes, Dialect(delimiter)).columns():
        if len(block[0]):
            yield np.stack(block, axis=1)


def write_rows(file: BinaryIO, columns: Sequence["np.ndarray | pa.ChunkedArray"], dialect: Dialect) -> None:
    """Appends rows. Cells that were read as bytes go back as they came, and numbers take their shortest exact form."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def joined(*parts: object, by: str = "") -> "pa.Array":
        return pc.binary_join_element_wise(*parts, by.encode())

    def cells(column: "np.ndarray | pa.ChunkedArray") -> "pa.Array":
        if isinstance(column, np.ndarray) and column.dtype != TEXT:
            text = pa.array(column.view(np.uint8) if column.dtype == bool else column).cast(pa.string())
            text = text if dialect.decimal == "." else pc.replace_substring(text, ".", dialect.decimal)
            if dialect.decimal != dialect.delimiter:
                return text.cast(pa.binary())
            column = text.cast(pa.binary())
        text = pa.array(column, pa.binary()) if isinstance(column, np.ndarray) else column
        needs_quotes = pc.match_substring_regex(text, f'["{dialect.delimiter}]' + "|^$" * (dialect.delimiter == " "))
        if not pc.any(needs_quotes).as_py():
            return text
        return pc.if_else(needs_quotes, joined(b'"', pc.replace_substring(text, '"', '""'), b'"'), text)

    if len(columns[0]):
        lines = joined(joined(*map(cells, columns), by=dialect.delimiter), b"\n")
        for chunk in lines.chunks if isinstance(lines, pa.ChunkedArray) else [lines]:
            file.write(chunk.buffers()[2][: pc.sum(pc.binary_length(chunk), min_count=0).as_py()])
