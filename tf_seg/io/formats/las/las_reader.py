"""Reads LAS, LAZ and COPC."""

from collections.abc import Iterator

import laspy
import numpy as np

from tf_seg.io.cloud import NO_LABEL
from tf_seg.io.fields import AXES
from tf_seg.io.formats.las.crs import PROJECTION, RECORDS, read_reference
from tf_seg.io.formats.las.extras import Extra, read_extras
from tf_seg.io.formats.las.layout import EXTRA_BYTES, Layout
from tf_seg.io.reader import Reader, integer_range
from tf_seg.io.units import Reference, describe_units, in_degrees


def _units_note(reference: Reference) -> str | None:
    """What a user should know of the units: all but that the CRS puts each axis in metres, with z up."""
    plan, _, height = reference.units
    if reference.is_geographic:
        note = "the CRS is in degrees but the coordinates are not, so metres are assumed"
    elif reference.plan is None:
        note = f"no readable CRS states the unit, so {describe_units(reference.units)} are assumed"
    elif reference.height is None:
        unit = describe_units(reference.units)
        note = f"the CRS says {unit} in plan and nothing of height, so {unit} are assumed there too"
    elif (plan, height, reference.up) == (1, 1, "z-up"):
        return None
    else:
        note = f"the CRS says {describe_units(reference.units)}"
    return f"{note}{', and z is a depth' * (reference.up == 'z-down')}; `units` sets another"


class LasReader(Reader):
    """Reads every dimension, the extra ones of all extra-bytes records included."""

    is_las = True

    def _open(self) -> list[tuple[str, np.dtype]]:
        layout = self.layout = Layout(self.path)
        self.count = layout.count
        # Some writers leave the box at zero.
        has_box = layout.count and layout.header["bounds"].any()
        self.bounds = layout.header["bounds"].T[::-1].copy() if has_box else None
        point_format = laspy.PointFormat(layout.point_format)
        self.standard_names = list(point_format.dimension_names)[3:]
        descriptors = b"".join(map(layout.read, layout.find(EXTRA_BYTES)))
        self.extras, self.descriptors = read_extras(descriptors, point_format.size, layout.point_size)
        records = {number: payload for number in RECORDS if (payload := layout.payload((PROJECTION, number)))}
        reference = read_reference(records)
        if self._is_in_degrees(reference):
            raise in_degrees(self.path)
        self.reference = reference if records else None
        self.units, self.up, self.units_note = reference.units, reference.up, _units_note(reference)
        names = [*AXES, *self.standard_names, *(extra.name for extra in self.extras)]
        columns = self._columns(np.zeros((1, layout.point_size), np.uint8))
        return [(name, column.dtype) for name, column in zip(names, columns, strict=True)]

    def _is_in_degrees(self, reference: Reference) -> bool:
        """A CRS can be wrong or absent, so the coordinates have a say, and `units` overrules one witness alone."""
        if self.bounds is None or (np.abs(self.bounds[:, :2]) > (360, 90)).any():
            return False
        extent = self.bounds[1] - self.bounds[0]
        looks_so = self.layout.header["scales"][0] < 2e-6 and extent[2] > 50 * extent[:2].max() > 0
        witnesses = int(reference.is_geographic) + int(looks_so)
        return witnesses > (1 if self.options.units else 0)

    def standard(self, rows: np.ndarray) -> laspy.PackedPointRecord:
        """A view of the standard dimensions in `[points, point_size]` bytes."""
        point_format = laspy.PointFormat(self.layout.point_format)
        return laspy.PackedPointRecord(rows[:, : point_format.size].view(point_format.dtype())[:, 0], point_format)

    def extra(self, name: str) -> Extra | None:
        """The extra dimension that has a canonical name."""
        index = list(self.dtypes).index(name) - len(AXES) - len(self.standard_names)
        return self.extras[index] if index >= 0 else None

    def holds_scores(self, name: str) -> bool:
        extra = self.extra(name)
        return extra is not None and extra.is_ours and extra.dtype.kind == "f"

    def code_range(self, name: str) -> tuple[int, int]:
        if extra := self.extra(name):
            low, high = integer_range(extra.dtype)
            return (0, -1) if extra.is_scaled else (low if extra.no_data is None else min(low, NO_LABEL), high)
        dimension = laspy.PointFormat(self.layout.point_format).dimension_by_name(self.stored_names[name])
        return (0, int(dimension.max)) if dimension.kind == laspy.DimensionKind.BitField else super().code_range(name)

    def _columns(self, rows: np.ndarray) -> list[np.ndarray]:
        points, header = self.standard(rows), self.layout.header
        return [
            *(
                points[axis] * scale + offset
                for axis, scale, offset in zip("XYZ", header["scales"], header["offsets"], strict=True)
            ),
            *(np.asarray(points[name]) for name in self.standard_names),
            *(extra.values(rows) for extra in self.extras),
        ]

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        return map(self._columns, self.layout.points(size))
