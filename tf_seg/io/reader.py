"""What every format's reader offers. A format supplies named columns, and the rest happens here."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.cloud import Cloud, class_codes
from tf_seg.io.coordinate_checks import Vouched, check_coordinates
from tf_seg.io.fields import (
    AXES,
    COLORS,
    DEGREES,
    LABEL_NAMES,
    canonical_names,
    named_unit,
    plain_name,
    split_names,
    squeezed,
)
from tf_seg.io.units import METRES, Reference, Units, describe_units, in_degrees, parse_units, parse_up

logger = logging.getLogger(__name__)

CHUNK_SIZE = 1_000_000
_FIRST_POINTS = 50_000

Table = dict[str, np.ndarray]


@dataclass(frozen=True)
class ReadOptions:
    """What a file may not say about itself.

    Args:
        columns: The names of the columns of a text file or a plain array, as a list or as in `"x,y,z,_,label"`.
        units: The unit of the coordinates, such as `"ft"`, or `"ft,m"` for plan and height; then what is up, if it is
            not z, as in `"m,y-up"`.
        label_field: The field that holds the classes, where it has none of the usual names.

    Example:
        >>> from tf_seg.io import ReadOptions
        >>> ReadOptions(columns="x,y,z,label").columns
        ('x', 'y', 'z', 'label')
    """

    columns: Sequence[str] | None = None
    units: str | None = None
    label_field: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(split_names(self.columns or ())) or None)


def damaged(path: Path, finding: str) -> TfSegError:
    """The refusal of a file that is not what it claims to be."""
    return TfSegError(f"{path} is truncated or corrupt: {finding}. Copy or export it again.")


def missing_extra(path: Path, extra: str) -> TfSegError:
    """The refusal of a format whose library is not installed."""
    return TfSegError(f"{path} needs an optional package. Install it with: pip install 'tf-seg[{extra}]'")


def integer_range(dtype: np.dtype) -> tuple[int, int]:
    """The span within which a type holds every whole number."""
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if dtype.kind == "f":
        limit = 2 ** (np.finfo(dtype).nmant + 1)
        return -limit, limit
    return 0, int(dtype.kind == "b")


class Reader(ABC):
    """A cloud on disk, as `open_cloud` returns it. It holds no open file, so it can be pickled, and read many times.

    Each format subclasses it, and defines `_open` and `_read`.

    Attributes:
        path: The file.
        count: The number of points, where a header gives it.
        bounds: `[2, 3]`, the lowest and highest coordinates in the file's units, where a header gives them.
        reference: The coordinate reference system, where the file has a record of one.
        units: As in `Cloud`.
        up: As in `Cloud`.
        units_note: What was assumed about the units, if anything.
        label_field: The column that holds the classes, if any.
        dtypes: The type of every column, under its canonical name, which is the same in all formats. Text has the
            type `object`.
        stored_names: Each column's name as the file spells it.
        structure: The name of what the file holds beside its columns, such as a mesh's `face`, if anything.

    Example:
        >>> from tf_seg.io import open_cloud
        >>> np.savetxt("scan.csv", np.eye(5), delimiter=",", header="Easting,Northing,Z,Class,Deviation")
        >>> reader = open_cloud("scan.csv")
        >>> reader.label_field, reader.fields
        ('class', ('deviation',))
        >>> [len(chunk) for chunk in reader.chunks(2)]
        [2, 2, 1]
    """

    is_las = False
    count: int | None = None
    bounds: np.ndarray | None = None
    reference: Reference | None = None
    units: Units = METRES
    up = "z-up"
    structure: str | None = None
    units_note: str | None = "no unit is stated, so metres are assumed; `units` sets another"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.options = options
        columns = self._open()
        names = canonical_names([name for name, _ in columns])
        self.stored_names = {name: stored for name, (stored, _) in zip(names, columns, strict=True)}
        self.dtypes = {name: dtype.newbyteorder("=") for name, (_, dtype) in zip(names, columns, strict=True)}
        self._check_axes()
        self.label_field = self._find_label_field()
        if options.units:
            self.units, self.units_note = parse_units(options.units), None
            self.up = parse_up(options.units) or self.up

    @abstractmethod
    def _open(self) -> Sequence[tuple[str, np.dtype]]:
        """Checks the header, sets the attributes that it gives, and returns each column's name and type."""

    @abstractmethod
    def _read(self, size: int) -> Iterator[Sequence[np.ndarray]]:
        """Yields the columns in pieces of any length, best `size`."""

    def _check_axes(self) -> None:
        if all(axis in self._numeric for axis in AXES):
            return
        if {"lat", "latitude"} & set(self.dtypes):
            raise in_degrees(self.path)
        raise TfSegError(
            f"{self.path} has no numeric x, y and z among its fields ({', '.join(self.stored_names.values())}). "
            "Rename them, or name the columns of a text file with `columns`."
        )

    def _find_label_field(self) -> str | None:
        wanted = self.options.label_field
        if wanted is None:
            return next((name for name in LABEL_NAMES if name in self._numeric), None)
        found = self.find(wanted)
        if found is None or found in AXES:
            raise TfSegError(
                f"{self.path} has no field {wanted!r} to take labels from. "
                f"Its fields are {', '.join(self.dtypes)}; name one with `label_field`."
            )
        return found

    def find(self, name: str) -> str | None:
        """The canonical name of the column that a user calls `name`."""
        exact = [canonical for canonical, stored in self.stored_names.items() if stored == name]
        loose = [canonical for canonical, stored in self.stored_names.items() if squeezed(stored) == squeezed(name)]
        return next((found for found in (*exact, plain_name(name), *loose) if found in self.dtypes), None)

    @property
    def files(self) -> list[Path]:
        """Every file that is read."""
        return [self.path]

    @property
    def crs(self) -> str | None:
        """The name of the coordinate reference system."""
        return self.reference.name if self.reference else None

    @property
    def _numeric(self) -> list[str]:
        return [name for name, dtype in self.dtypes.items() if dtype.kind in "biuf"]

    @property
    def has_colors(self) -> bool:
        """Whether the colour fields are present. They may still be all zero."""
        return all(name in self._numeric and name != self.label_field for name in COLORS)

    @property
    def fields(self) -> tuple[str, ...]:
        """The keys of each chunk's `fields`."""
        taken = {*AXES, *(COLORS if self.has_colors else ()), self.label_field}
        return tuple(name for name in self._numeric if name not in taken)

    def code_range(self, name: str) -> tuple[int, int]:
        """The lowest and highest class code that a column can store."""
        return integer_range(self.dtypes[name])

    def holds_scores(self, name: str) -> bool:
        """Whether a column is a model's confidence in the file's labels, and so is outdated when they are replaced.

        A format that does not record who wrote a column is judged by its first values.
        """
        if self.dtypes[name].kind != "f":
            return False
        first = next(self.tables(_FIRST_POINTS), {name: np.empty(0)})[name]
        return not ((first < 0) | (first > 1)).any()

    def tables(self, size: int = CHUNK_SIZE) -> Iterator[Table]:
        """Yields every column under its canonical name, `size` rows at a time."""
        total = 0
        for columns in _regroup(self._read(size), size):
            total += len(columns[0])
            pairs = zip(self.dtypes.items(), columns, strict=True)
            yield {name: np.require(values, dtype, ["C", "W"]) for (name, dtype), values in pairs}
        if self.count is not None and total != self.count:
            raise damaged(self.path, f"its header promises {self.count:,} points, and it holds {total:,}")

    def chunks(self, size: int = CHUNK_SIZE) -> Iterator[Cloud]:
        """Reads the points in order. An empty file yields nothing.

        Args:
            size: The points in each chunk but the last.

        Yields:
            A `Cloud` for each chunk.

        Raises:
            TfSegError: If the file is corrupt, or its first chunk shows degrees, a wrong unit or a wrong up.
        """
        stated = self.options.units or ""
        for index, cloud in enumerate(map(self._cloud, self.tables(size))):
            if index == 0:
                check_coordinates(self.path, cloud, Vouched(units=bool(stated), up=bool(parse_up(stated))))
            yield cloud

    def empty(self) -> Cloud:
        """A cloud of no points with this file's attributes."""
        return self._cloud({name: np.empty(0, dtype) for name, dtype in self.dtypes.items()})

    def _cloud(self, table: Table) -> Cloud:
        label = self.label_field
        return Cloud(
            np.stack([table[axis] for axis in AXES], axis=1, dtype=np.float64),
            np.stack([table[name] for name in COLORS], axis=1) if self.has_colors else None,
            class_codes(table[label], f"The field {label} of {self.path}") if label else None,
            {name: table[name] > 0 if name == "withheld" else table[name] for name in self.fields},
            self.units,
            self.up,
            self.reference,
        )

    def _read_units(self, names: Sequence[str], header: Sequence[str] = ()) -> None:
        """Takes the units from names such as `Z_ft`, or from the `header` that the user's own names have replaced."""
        units = dict(zip(canonical_names(names), map(named_unit, names), strict=True))
        units |= {name: units[name] or named_unit(own) for name, own in zip(units, header, strict=False)}
        x, y, z = map(units.get, AXES)
        if DEGREES in (x, y):
            raise in_degrees(self.path)
        if self.options.units or not (x or y or z):
            return
        plan = x or y or 1.0
        # `X,Y,Z (ft)` is written both for a survey in feet and for heights in feet over a grid in metres.
        if z == DEGREES or plan != (y or plan) or (not (x or y) and z != plan):
            raise TfSegError(
                f"{self.path} has column names that do not give one unit for x and y. "
                "Give one for all three, as in `units='ft'`, or two for plan and height, as in `units='m,ft'`."
            )
        self.units = (plan, plan, z or plan)
        self.units_note = f"the column names say {describe_units(self.units)}; `units` sets another"

    def _given_columns(self, width: int) -> Sequence[str] | None:
        """The user's names for a table of this width."""
        names = self.options.columns
        if names and len(names) != width:
            raise TfSegError(
                f"{self.path} has {width} columns, but `columns` names {len(names)}. "
                "Name each one, with _ for any that do not matter."
            )
        return names


class MemoryReader(Reader):
    """A cloud in memory, as a source for the writers."""

    def __init__(self, cloud: Cloud) -> None:
        self.count, self.units, self.up = len(cloud), cloud.units, cloud.up
        if cloud.crs and (cloud.crs.units, cloud.crs.up) == (tuple(cloud.units), cloud.up):
            self.reference = cloud.crs
        elif cloud.crs:
            logger.warning("The CRS %s is left out, since the cloud is not in its units", cloud.crs.name)
        self.columns = list(zip(AXES, cloud.xyz.T, strict=True))
        if cloud.colors is not None:
            self.columns += zip(COLORS, cloud.colors.T, strict=True)
        label = "label" if "classification" in cloud.fields else "classification"
        if cloud.labels is not None:
            self.columns.append((label, cloud.labels))
        self.columns += cloud.fields.items()
        super().__init__(Path("the cloud"), ReadOptions(label_field=None if cloud.labels is None else label))

    def _open(self) -> list[tuple[str, np.dtype]]:
        return [(name, values.dtype) for name, values in self.columns]

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        yield [values for _, values in self.columns]


def _regroup(pieces: Iterable[Sequence[np.ndarray]], size: int) -> Iterator[list[np.ndarray]]:
    """Cuts and joins pieces of columns so that all but the last have `size` rows."""
    held: list[list[np.ndarray]] = []
    room = size

    def release() -> list[np.ndarray]:
        joined = held[0] if len(held) == 1 else [np.concatenate(parts) for parts in zip(*held, strict=True)]
        held.clear()
        return joined

    for piece in pieces:
        while len(piece[0]):
            held.append([column[:room] for column in piece])
            piece = [column[room:] for column in piece]
            room -= len(held[-1][0])
            if room == 0:
                yield release()
                room = size
    if held:
        yield release()
