"""Works out the dialect, the names and the first row of a text file from its first lines."""

import re
from dataclasses import dataclass
from itertools import chain, islice, takewhile, zip_longest
from pathlib import Path
from statistics import mode

from tf_seg.errors import TfSegError
from tf_seg.io.fields import AXES, canonical_names, named_unit
from tf_seg.io.formats.text.rows import (
    MISSING,
    NUMBER,
    Dialect,
    count_numbers,
    is_count,
    open_text,
)

_HEAD_SIZE = 1 << 16
_TRIAL_LINES = 100
_DELIMITERS = ",;\t| "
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
