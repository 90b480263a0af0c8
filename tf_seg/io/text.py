"""Text clouds as people and programs save them: xyz, txt, csv, pts and the like."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, dropwhile
from pathlib import Path

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.columns import AXES, COLORS, LABEL_NAMES, UNIT_SUFFIX, canonical_names, guess_columns
from tf_seg.io.reader import Reader, check_room, damaged
from tf_seg.io.table import COMMENT, CONTROL, MISSING, TEXT, Dialect, Rows
from tf_seg.io.units import LENGTHS, describe_units, in_degrees

_HEAD_BYTES = 1 << 16
_TRIAL_LINES = 200
_FLOAT = np.dtype(np.float64)
# Where two dialects find equally many numbers, the earlier wins.
_DIALECTS = [Dialect(delimiter, decimal) for decimal in ".," for delimiter in ",;\t| "]
_NUMBER = {
    mark: re.compile(rf"[-+]?((\d+[{mark}]?\d*|[{mark}]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
    for mark in ".,"
}


@dataclass(frozen=True)
class Head:
    """What the first lines of a text file show.

    Attributes:
        start: the byte offset of the first row of points.
        title: the lines above it that are neither the names nor the count.
        sample: the cells of the first rows.
    """

    dialect: Dialect
    start: int
    title: list[bytes]
    names: list[str] | None
    count: int | None
    sample: list[list[str]]


def _split(line: bytes, dialect: Dialect) -> list[str]:
    text = CONTROL.sub(b"", line).decode(errors="replace").rstrip("\r\n")
    if dialect.delimiter == " ":
        text = " ".join(text.split())
    return [cell.strip() for cell in next(csv.reader([text], delimiter=dialect.delimiter, skipinitialspace=True), [])]


def _count_numbers(cells: Sequence[str], dialect: Dialect) -> int:
    return sum(_NUMBER[dialect.decimal].fullmatch(cell) is not None for cell in cells)


def _filled_width(cells: Sequence[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _is_row(line: bytes, dialect: Dialect) -> bool:
    return not COMMENT.match(line) and _count_numbers(_split(line, dialect), dialect) >= 3


def _names(line: bytes, dialect: Dialect) -> list[str]:
    return _split(line.lstrip(b"#/% "), dialect)


def _has_axes(names: Sequence[str]) -> bool:
    return set(AXES) <= set(canonical_names(names))


def read_head(path: Path) -> Head | None:
    """Finds the dialect, the names and the first row; or None where the file does not begin as a table of points."""
    with path.open("rb") as file:
        data = file.read(_HEAD_BYTES)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise TfSegError(f"{path} is UTF-16 text. Save it as UTF-8.")
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    offsets = list(accumulate(map(len, lines), initial=len(data) - sum(map(len, lines))))
    lines = lines[:-1] if len(data) == _HEAD_BYTES else lines
    trial = [line for line in lines if line.strip() and not COMMENT.match(line)][:_TRIAL_LINES]
    dialect = max(_DIALECTS, key=lambda option: sum(_count_numbers(_split(line, option), option) for line in trial))
    rows = [index for index, line in enumerate(lines) if _is_row(line, dialect)]
    if not rows:
        return _empty_head(lines, len(data)) if len(data) < _HEAD_BYTES else None
    model = _split(lines[rows[len(rows) // 2]], dialect)
    rows = list(dropwhile(lambda index: _is_caption(_split(lines[index], dialect), model), rows))
    sample = [_split(lines[index], dialect) for index in rows if not CONTROL.search(lines[index])]
    sample = sample or [_split(CONTROL.sub(b" ", lines[rows[0]]), dialect)]
    # A row with a missing or miswritten value is still a row, and must not pass for a title.
    first = rows[0]
    for index in reversed(range(first)):
        cells = _split(lines[index], dialect)
        if any(cells) and not COMMENT.match(lines[index]):
            if not _is_faulty_row(cells, model):
                break
            first = index
    return _describe(lines[:first], dialect, offsets[first], sample)


def _is_like_number(cell: str) -> bool:
    return re.match(r"[-+]?\.?\d|nan$", cell, re.IGNORECASE) is not None or cell in MISSING[1:]


def _is_caption(cells: list[str], model: list[str]) -> bool:
    """Whether a line with three numbers, such as `Site 4 12 2021`, is unlike the rows of points."""
    return (
        cells[0][:1].isalpha()
        and not _is_like_number(cells[0])
        and len(cells) != len(model)
        and _is_like_number(model[0])
    )


def _is_faulty_row(cells: list[str], model: list[str]) -> bool:
    numbers = sum(map(_is_like_number, cells))
    is_numeric = numbers == len(cells) or (len(cells) == len(model) and 2 * numbers >= sum(map(bool, cells)))
    return is_numeric and _filled_width(cells) > 1


def _empty_head(lines: list[bytes], size: int) -> Head | None:
    """The head of a file of no points: nothing but comments, names and a count."""
    content = [line for line in lines if line.strip()]
    for dialect in _DIALECTS:
        if any(_has_axes(_names(line, dialect)) for line in content[-1:]):
            return _describe(lines, dialect, size, [])
    if all(COMMENT.match(line) or line.strip().isdigit() for line in content) and len(content) < 3:
        return _describe(lines, Dialect(), size, [])
    return None


def _describe(lines: list[bytes], dialect: Dialect, start: int, sample: list[list[str]]) -> Head:
    """Sorts the lines above the first row into a title, names and a count."""
    title = [line.rstrip(b"\r\n") for line in lines if any(_split(line, dialect))]
    counts = [line for line in title[-2:] if line.strip(b' \t,;"').isdigit()]
    count = int(counts[-1].strip(b' \t,;"')) if counts else None
    title = [line for line in title if line not in counts]
    width = max(map(_filled_width, sample[:1]), default=0)
    headers = [line for line in title if _has_axes(_names(line, dialect)) and len(_names(line, dialect)) >= width]
    if not headers and title and width:
        # Names that lack x, y and z are still names, unless they are a sentence in a file of spaces.
        last = _names(title[-1], dialect)
        is_geographic = bool({"lat", "latitude"} & set(canonical_names(last)))
        if _filled_width(last) >= width and (dialect.delimiter != " " or is_geographic):
            headers = title[-1:]
    if sample:
        headers = [line for line in headers if dialect.delimiter != " " or len(_names(line, dialect)) == width]
    header = headers[-1] if headers else None
    return Head(
        Dialect(dialect.delimiter, dialect.decimal, header, count is not None),
        start,
        [line for line in title if line != header],
        None if header is None else _names(header, dialect),
        count,
        sample,
    )


class TextReader(Reader):
    """Reads delimited text. Every number is parsed as float64."""

    def _open(self) -> list[tuple[str, np.dtype]]:
        head = read_head(self.path)
        if head is None:
            raise TfSegError(
                f"{self.path} does not begin with rows of three or more plain numbers. "
                "Save one point a line, as x y z, with no thousands separators."
            )
        self.head = head
        names = self._name_columns()
        dtypes = tuple(self._column_type(index, name) for index, name in enumerate(canonical_names(names)))
        self.rows = Rows(self.path, dtypes, head.dialect, head.start)
        check_room(self.path, head.count or 0, 2 * len(names) - 1, self.path.stat().st_size - head.start)
        self.rows.check_end()
        self._read_units(names)
        return list(zip(names, dtypes, strict=True))

    def _name_columns(self) -> Sequence[str]:
        head = self.head
        if not head.sample:
            return self.options.columns or head.names or AXES
        widths = [_filled_width(cells) for cells in head.sample]
        width = max(widths[0] if head.dialect.delimiter == " " else max(widths), _filled_width(head.names or ()))
        if given := self._given_columns(width):
            return given
        if head.names:
            return [*head.names, *[""] * width][:width]
        values = [[self._number(cell) for cell in cells[:width]] for cells in head.sample if len(cells) >= width]
        return guess_columns(self.path, np.array(values))

    def _number(self, cell: str) -> float:
        decimal = self.head.dialect.decimal
        return float(cell.replace(decimal, ".")) if _NUMBER[decimal].fullmatch(cell) else np.nan

    def _column_type(self, index: int, name: str) -> np.dtype:
        """Text for a column such as a point's name. A word among coordinates or codes is a fault, to be named later."""
        cells = [row[index] for row in self.head.sample if index < len(row) and row[index] not in MISSING]
        numbers = _count_numbers(cells, self.head.dialect)
        if name in (*AXES, *COLORS, "intensity") or (numbers and name in LABEL_NAMES):
            return _FLOAT
        return _FLOAT if numbers == len(cells) else TEXT

    def _read_units(self, names: Sequence[str]) -> None:
        """Takes the units from names such as `X (ft)`."""
        suffixes = {
            name: UNIT_SUFFIX.search(stored) for name, stored in zip(canonical_names(names), names, strict=True)
        }
        plan, height = (found[1].lower() if (found := suffixes.get(axis)) else "" for axis in "xz")
        if plan.startswith(("deg", "°")):
            raise in_degrees(self.path)
        if plan in LENGTHS:
            self.units = (LENGTHS[plan], LENGTHS[plan], LENGTHS.get(height, LENGTHS[plan]))
            self.units_note = f"the column names say {describe_units(self.units)}; --units sets another"

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        total = 0
        for columns in self.rows.columns():
            total += len(columns[0])
            yield columns
        # More than the count is no fault: each scan of a PTS file has its own.
        if total < (self.head.count or 0):
            raise damaged(self.path, f"its first lines promise {self.head.count:,} points, and it holds {total:,}")
