"""Text clouds as people and programs save them: xyz, txt, csv, pts and the like."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile, zip_longest
from pathlib import Path
from statistics import mode

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.columns import AXES, COLORS, LABEL_NAMES, canonical_names, guess_columns, named_unit
from tf_seg.io.named import NamedReader
from tf_seg.io.reader import check_room
from tf_seg.io.text.table import MISSING, NUMBER, TEXT, Dialect, Rows, count_numbers, encoded, is_count, open_text

_HEAD_SIZE = 1 << 16
_TRIAL_LINES = 100
_DELIMITERS = ",;\t| "
_FLOAT = np.dtype(np.float64)
# The first word of an ESRI, GRASS or Surfer grid.
_RASTER = re.compile(r"\s*((ncols|nrows|[xy]llc\w+|north:)\s*[-\d.]+|dsaa)\s*\n", re.IGNORECASE)


@dataclass(frozen=True)
class Head:
    """What the first lines of a text file show.

    Attributes:
        start: how many lines lie above the first row of points.
        title: those of them that are neither the names nor the count.
        sample: the cells of the first rows.
    """

    dialect: Dialect
    start: int
    title: list[str]
    names: list[str]
    count: int | None
    sample: list[list[str]]


def read_head(path: Path) -> Head | None:
    """Finds the dialect, the names and the first row; or None where the file does not begin as a table of points."""
    with open_text(path) as file:
        text = file.read(_HEAD_SIZE) + file.readline(_HEAD_SIZE)
    if _RASTER.match(text):
        raise TfSegError(f"{path} is a raster, not a point cloud. Make points of it with `gdal_translate -of XYZ`.")
    dialect = Dialect(_find_delimiter(text))
    lines = dialect.lines(text)
    table = {index: cells for index, line in enumerate(lines) if any(cells := dialect.split(line))}
    rows = [cells for cells in table.values() if count_numbers(cells) >= 3 and not dialect.is_comment(cells)]
    width = mode(map(len, rows[::-1])) if rows else 0
    sample = [cells for cells in rows if len(cells) == width]
    model = next(iter(sample), [])
    numbers = "".join(filter(NUMBER.fullmatch, chain(*sample)))
    dialect = Dialect(dialect.delimiter, max(".,", key=numbers.count))

    above = list(takewhile(lambda index: table[index] != model, table))
    header = max((index for index in above if _has_axes(dialect.names(lines[index]), width, dialect)), default=-1)

    def is_remark(index: int) -> bool:
        return index <= header or is_count(table[index]) or dialect.is_comment(table[index])

    if not sample and not all(map(is_remark, table)):
        return None
    above = list(
        takewhile(lambda index: is_remark(index) or not _is_faulty_row(table[index], model, header >= 0), above)
    )
    start = next(islice(table, len(above), None), len(lines))
    counts = [index for index in above[-2:] if is_count(table[index])][-1:]
    above = [index for index in above if index not in counts]
    if header < 0 and above and _are_names(dialect.names(lines[above[-1]]), width, dialect):
        header = above[-1]
    names = dialect.names(lines[header]) if header >= 0 else []
    if names and header != above[-1] and _are_units(table[above[-1]]):
        units = [cell.strip("()[]") for cell in table[above.pop()]]
        names = [f"{name} ({unit})" if unit else name for name, unit in zip_longest(names, units, fillvalue="")]
    title = [lines[index] for index in above if index != header]
    return Head(dialect, start, title, names, int(table[counts[0]][0]) if counts else None, sample)


def _find_delimiter(text: str) -> str:
    """The mark that gives the most numbers. `csv.Sniffer` will not do: it takes a decimal comma for the delimiter."""

    def merit(cells: list[str]) -> int:
        numbers = count_numbers(cells)
        if not numbers:
            return len(cells) >= 3
        # Numbers within a note, as in `oak 12`, do not speak for spaces.
        return numbers if numbers == sum(map(bool, cells)) else min(numbers, 3)

    lines = text.strip().split("\n")[::-1]
    rows = (line for line in lines if len(re.findall(r"\d+", line)) >= 3 and not line.startswith(("# ", "// ")))
    trial = list(islice(rows, _TRIAL_LINES)) or lines[:_TRIAL_LINES]
    return max(_DELIMITERS, key=lambda mark: sum(map(merit, map(Dialect(mark).split, trial))))


def _has_axes(names: list[str], width: int, dialect: Dialect) -> bool:
    return set(AXES) <= set(canonical_names(names)) and (dialect.delimiter != " " or width in (0, len(names)))


def _are_names(names: list[str], width: int, dialect: Dialect) -> bool:
    """Names that lack x, y and z are still names, unless they may be a sentence in a file of spaces."""
    is_known = dialect.delimiter != " " or bool({*AXES, "lat", "latitude"} & set(canonical_names(names)))
    return is_known and len(names) == width and all(names[1:3])


def _are_units(cells: list[str]) -> bool:
    return any(map(named_unit, cells)) and not count_numbers(cells) and not cells[0].startswith(("#", "//"))


def _is_faulty_row(cells: list[str], model: list[str], is_under_names: bool) -> bool:
    """Whether a line is a row with a missing or miswritten value, and not a title such as `Site 4 12 2021`."""
    values = [re.match(r"\W*\d", cell) is not None or cell in MISSING for cell in cells if cell]
    if is_under_names:
        return any(values)
    if len(model) == len(cells):
        return 2 * sum(values) >= len(values)
    return values[0] == bool(count_numbers(model[:1])) and sum(values) >= min(len(values), 3) > 1


class TextReader(NamedReader):
    """Reads delimited text. Every number is parsed as float64."""

    def _open(self) -> list[tuple[str, np.dtype]]:
        head = read_head(self.path)
        if head is None:
            raise TfSegError(
                f"{self.path} does not begin with rows of three or more plain numbers. "
                "Save one point a line, as x y z, with no thousands separators."
            )
        self.head = head
        # A letter of an unknown encoding cannot be shown, or stored in another format.
        stored = [encoded(name).decode(errors="replace") for name in self._name_columns()]
        names = canonical_names(stored)
        dtypes = tuple(self._column_type(index, name) for index, name in enumerate(names))
        has_point_names = names[0] not in AXES
        self.rows = Rows(self.path, dtypes, head.dialect, head.start, None, head.names, head.count, has_point_names)
        check_room(self.path, head.count or 0, len(names), self.path.stat().st_size)
        self.rows.check_end()
        self._read_units(stored, head.names)
        return list(zip(stored, dtypes, strict=True))

    def _name_columns(self) -> Sequence[str]:
        head = self.head
        if not head.sample:
            return self.options.columns or head.names or AXES
        width = max(index + 1 for cells in [*head.sample, head.names] for index, cell in enumerate(cells) if cell)
        if given := self._given_columns(width):
            return given
        if not head.names:
            return guess_columns(self.path, np.array([list(map(_value, cells[:width])) for cells in head.sample]))
        if len(head.names) < width:
            raise TfSegError(
                f"{self.path} has {width} columns under {len(head.names)} names. Name each one with --columns, "
                "or save it with no delimiter inside a number."
            )
        return head.names[:width]

    def _column_type(self, index: int, name: str) -> np.dtype:
        """Text for a column such as a point's name. A word among coordinates or codes is a fault, to be named later."""
        cells = [row[index] for row in self.head.sample if index < len(row) and row[index] not in MISSING]
        numbers = count_numbers(cells)
        if name in (*AXES, *COLORS, "intensity") or (numbers and name in LABEL_NAMES):
            return _FLOAT
        is_foreign = ("," if self.head.dialect.decimal == "." else ".") in "".join(cells)
        return _FLOAT if numbers == len(cells) and not is_foreign else TEXT

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        return self.rows.columns()


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
