"""What every format's writer is given: a source, with some of its columns replaced or added."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.fields import AXES, COLORS, plain_name
from tf_seg.io.reader import Reader, Table, integer_range

MOST_DECIMALS = 9


def storable(dtype: np.dtype) -> np.dtype:
    """The type in which LAS and PLY hold a column: they have no booleans or half floats."""
    return np.dtype({"b1": "u1", "f2": "f4"}.get(dtype.str[1:], dtype.str))


@dataclass(frozen=True)
class Span:
    """The values of a column: the least and greatest, and the decimal places that they need, up to `MOST_DECIMALS`.

    Decimals are counted for coordinates; for other columns they are 0 or the most. One NaN makes both ends NaN.
    """

    low: float = 0
    high: float = 0
    decimals: int = 0

    def fits(self, low: int, high: int) -> bool:
        """Whether all the values are whole numbers within the limits."""
        return self.decimals == 0 and low <= self.low and self.high <= high

    def narrowest(self, *types: str) -> np.dtype | None:
        """The first of the types that holds all the values as whole numbers."""
        return next((dtype for dtype in map(np.dtype, types) if self.fits(*integer_range(dtype))), None)


@lru_cache(maxsize=1)
def _measure(reader: Reader) -> dict[str, Span]:
    """One pass over the source, which the check and the writing of a conversion share."""
    spans: dict[str, Span] = {}
    for table in reader.tables():
        for name, values in table.items():
            if values.dtype.kind in "biuf":
                known = spans.get(name, Span(values[0].item(), values[0].item()))
                ends = np.array([known.low, known.high, values.min(), values.max()], values.dtype)
                places = range(known.decimals, MOST_DECIMALS if name in AXES else 1)
                spans[name] = Span(ends.min().item(), ends.max().item(), _decimals(values, places))
    return spans


def _decimals(values: np.ndarray, places: range) -> int:
    if values.dtype.kind != "f":
        return 0
    wide = values.astype(np.float64, copy=False)
    return next((count for count in places if (wide.round(count).astype(values.dtype) == values).all()), MOST_DECIMALS)


@dataclass(frozen=True)
class Output:
    """What is to be written.

    Attributes:
        label: the column that takes the labels: one of the reader's canonical names, or a new name.
        codes: the span of the labels.
        added: the type of each new column, under its name as it will be written.
        values: the whole of each replaced or added column. It is empty while an output is only being checked.
        scores: the columns, replaced or added, that take the extra values, in their order.
    """

    reader: Reader
    destination: Path
    label: str | None
    codes: Span
    added: Mapping[str, np.dtype]
    values: Mapping[str, np.ndarray]
    scores: Sequence[str] = ()

    @property
    def dtypes(self) -> dict[str, np.dtype]:
        """The type of every column. The label column widens where the codes need it."""
        dtypes = {**self.reader.dtypes, **self.added}
        if self.label and not self.codes.fits(*integer_range(dtypes[self.label])):
            dtypes[self.label] = np.dtype(np.int64)
        return dtypes

    def span(self, name: str) -> Span:
        """The span of a column of the source, or of the labels."""
        return self.codes if name == self.label else self.source_span(name)

    def source_span(self, name: str) -> Span:
        """The span of a column before anything is replaced."""
        return _measure(self.reader).get(name, Span())

    def changes(self, start: int, count: int) -> Table:
        """The replaced and added columns of `count` points from `start`."""
        if any(len(values) < start + count for values in self.values.values()):
            self.check_count(sum(len(table["x"]) for table in self.reader.tables()))
        return {name: np.asarray(values[start : start + count]) for name, values in self.values.items()}

    def check_count(self, count: int) -> None:
        """Refuses values that are not one for each of the source's `count` points."""
        for name, values in self.values.items():
            if len(values) != count:
                raise TfSegError(
                    f"{self.reader.path} has {count:,} points, but {len(values):,} values were given for {name}. "
                    "Give one for each point."
                )

    def tables(self) -> Iterator[Table]:
        """Yields every column, a run of points at a time."""
        start = 0
        for table in self.reader.tables():
            yield table | self.changes(start, len(table["x"]))
            start += len(table["x"])
        self.check_count(start)

    @property
    def count(self) -> int:
        """The number of points. Writing fails if the source turns out to hold another."""
        return next(map(len, self.values.values()), self.reader.count or 0)

    def refuse(self, finding: str, way_out: str) -> TfSegError:
        """The refusal of this output."""
        return TfSegError(f"{self.destination} cannot be written from {self.reader.path}: {finding}. {way_out}.")

    def check_codes(self, low: int, high: int) -> None:
        """Refuses labels outside the range of the field that is to store them."""
        if not self.codes.fits(low, high):
            code = self.codes.high if self.codes.high > high else self.codes.low
            holds = f"holds {low} to {high}" if low <= high else "is scaled"
            raise self.refuse(
                f"the class code {code} does not fit the field {self.label}, which {holds}",
                "Write the labels to a new field with `field`",
            )

    def check_conversion(self, holds: Callable[[np.dtype], bool] = lambda dtype: dtype.kind in "biuf") -> None:
        """Refuses a source that is more than columns, or has one of a type that the format does not hold."""
        if self.reader.structure:
            raise self.refuse(f"its {self.reader.structure} elements would be lost", "Write .ply or .labels")
        if words := [name for name, dtype in self.dtypes.items() if not holds(dtype)]:
            raise self.refuse(f"its column of text, {words[0]}, would be lost", "Write text or .labels")


class Writer(Protocol):
    """A format's writer. It is made from an `Output`, and then refuses what it cannot hold, before any work."""

    def write(self, path: Path) -> None:
        """Writes the whole output to `path`, which afterwards takes the destination's place."""


def plan_output(reader: Reader, destination: Path, codes: Span, field: str | None, extra: list[str]) -> Output:
    """Chooses the columns that take the labels and the `extra` values, and refuses names that clash."""
    existing = reader.find(field) if field else reader.label_field
    label = existing or field or "classification"
    added = {} if existing else {label: codes.narrowest("u1", "u2", "i4") or np.dtype(np.float64)}
    # A list of labels carries no field of the source, so it has none to replace.
    is_list = destination.suffix.lower() == ".labels"
    places = [(name, True) if is_list else _place(reader, name, label) for name in extra]
    new = [name for name, is_new in places if is_new]
    scores = [name for name, _ in places]
    output = Output(reader, destination, label, codes, added | dict.fromkeys(new, np.dtype(np.float32)), {}, scores)
    if existing and (existing in (*AXES, *COLORS) or reader.dtypes[existing].kind not in "biuf"):
        raise output.refuse(f"the labels would overwrite {existing}", "Name a new field with `field`")
    names = [*added, *new]
    for index, name in enumerate(names):
        if not plain_name(name) or not name.isprintable():
            raise output.refuse(f"{name!r} is no name for a field", "Use letters or digits")
        if (reader.find(name) and not is_list) or plain_name(name) in map(plain_name, [*names[:index], existing or ""]):
            raise output.refuse(f"there is already a field named {name}", "Name a new field with `field`")
    return output


def _place(reader: Reader, name: str, label: str) -> tuple[str, bool]:
    """The column for extra values that go with the labels in `label`, and whether it is a new one."""
    qualified = f"{label}_{name}"
    found = reader.find(qualified) or reader.find(name)
    if found is None:
        return name, True
    is_outdated = label in reader.dtypes and found in reader.fields and found != label and reader.holds_scores(found)
    return (found, False) if is_outdated else (qualified, True)
