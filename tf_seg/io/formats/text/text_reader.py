"""Text clouds as people and programs save them: xyz, txt, csv, pts and the like."""

from collections.abc import Iterator, Sequence

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.fields import AXES, COLORS, LABEL_NAMES, canonical_names, guess_columns
from tf_seg.io.formats.records import check_room
from tf_seg.io.formats.text.head import read_head
from tf_seg.io.formats.text.rows import MISSING, TEXT, Rows, count_numbers, encoded
from tf_seg.io.reader import Reader

_FLOAT = np.dtype(np.float64)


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
                f"{self.path} has {width} columns under {len(head.names)} names. Name each one with `columns`, "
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
