"""Writes a new LAS 1.4 file from a cloud of another format."""

import logging
import math
from pathlib import Path

import laspy
import numpy as np

from tf_seg.io.asprs import NEVER_CLASSIFIED
from tf_seg.io.cloud import NO_LABEL, color_scale
from tf_seg.io.fields import AXES, COLORS
from tf_seg.io.formats.las.crs import PROJECTION, records_with_wkt
from tf_seg.io.formats.las.extras import describe
from tf_seg.io.formats.las.las_copy import check_extras, check_plain_name
from tf_seg.io.formats.las.layout import EXTRA_BYTES, Key
from tf_seg.io.reader import Table
from tf_seg.io.writer import MOST_DECIMALS, Output, storable

logger = logging.getLogger(__name__)

_MILLIMETRES = 3


def _record(key: Key, payload: bytes) -> laspy.VLR:
    return laspy.VLR(key[0].decode(), key[1], "", payload)


class NewLas:
    """Point format 6, or 7 with colour. A column takes the standard dimension of its name if it fits there."""

    def __init__(self, output: Output) -> None:
        self.output = output
        output.check_conversion()
        check_plain_name(output)
        self.color_gain = self._color_gain()
        self.header = laspy.LasHeader(version="1.4", point_format=7 if self.color_gain else 6)
        self.header.generating_software = "tf-seg"
        self.header.global_encoding.wkt = True
        if reference := output.reader.reference:
            records = records_with_wkt(reference).items()
            self.header.vlrs.extend(_record((PROJECTION, number), payload) for number, payload in records)
        self._choose_grid()
        placed = (*AXES, *(COLORS if self.color_gain else ()))
        self.targets = {name: self._target(name) for name in output.dtypes if name not in placed}
        standard = set(self.header.point_format.dimension_names)
        self.extras = {target: output.dtypes[name] for name, target in self.targets.items() if target not in standard}
        check_extras(output, list(self.extras))

    def _color_gain(self) -> float:
        """What takes the colours to LAS's 16 bits; 0 where there are none that it could hold."""
        spans = [self.output.span(name) for name in COLORS] if self.output.reader.has_colors else []
        if not spans or not all(span.low >= 0 and span.high <= 0xFFFF for span in spans):
            return 0
        return 0xFFFF / color_scale(max(span.high for span in spans))

    def _choose_grid(self) -> None:
        """The decimal places that the coordinates have, as far as 32 bits allow."""
        spans = [self.output.span(axis) for axis in AXES]
        if not all(math.isfinite(span.high - span.low) for span in spans):
            raise self.output.refuse("LAS cannot hold NaN or infinite coordinates", "Write PLY, text or NumPy")
        reach = max(span.high - span.low for span in spans) / 2 + 1
        needed, room = max(span.decimals for span in spans), math.floor(math.log10((2**31 - 1) / reach))
        if room < min(needed, _MILLIMETRES):
            raise self.output.refuse(f"its extent of {2 * reach:g} is too wide for LAS's 32 bits", "Write PLY")
        self.header.offsets = np.array([round((span.low + span.high) / 2) for span in spans], np.float64)
        self.header.scales = np.full(3, 10.0 ** -min(max(needed, _MILLIMETRES), room))
        self.rounds = needed > room or needed == MOST_DECIMALS

    def _target(self, name: str) -> str:
        output, point_format = self.output, self.header.point_format
        is_class = name == output.reader.label_field and "classification" not in output.dtypes
        target = "classification" if is_class else name
        if target not in point_format.dimension_names:
            return name
        dimension = point_format.dimension_by_name(target)
        if name == output.label:
            # The least value of a column with blanks is NaN or their code.
            has_blanks = target == "classification" and not output.source_span(name).low > NO_LABEL
            output.check_codes(NO_LABEL if has_blanks else int(dimension.min), int(min(dimension.max, 2**53)))
            return target
        if dimension.kind == laspy.DimensionKind.FloatingPoint:
            fits = output.dtypes[name].kind == "f" or output.span(name).fits(-(2**53), 2**53)
        else:
            fits = name not in output.added and output.span(name).fits(dimension.min, dimension.max)
        return target if fits else f"source_{name}"

    def write(self, path: Path) -> None:
        if self.rounds:
            step = self.header.scales[0]
            logger.warning(
                "%s: LAS rounds the coordinates to %g; PLY would keep them exact", self.output.destination, step
            )
        for name, dtype in self.extras.items():
            self.header.add_extra_dim(laspy.ExtraBytesParams(name, storable(dtype)))
        if self.extras:
            # laspy's own descriptors declare a minimum and a maximum, which it does not fill in.
            ours = {self.targets[name] for name in self.output.scores}
            descriptors = (describe(name, storable(dtype), name in ours) for name, dtype in self.extras.items())
            self.header.vlrs.extract("ExtraBytesVlr")
            self.header.vlrs.append(_record(EXTRA_BYTES, b"".join(descriptors)))
        with laspy.open(path, "w", header=self.header) as writer:
            for table in self.output.tables():
                writer.write_points(self._points(table))

    def _points(self, table: Table) -> laspy.PackedPointRecord:
        points = laspy.PackedPointRecord.zeros(len(table["x"]), self.header.point_format)
        for axis, scale, offset in zip(AXES, self.header.scales, self.header.offsets, strict=True):
            points[axis.upper()] = np.rint((table[axis].astype(np.float64) - offset) / scale)
        for name in COLORS if self.color_gain else ():
            points[name] = np.rint(table[name].astype(np.float64) * self.color_gain)
        for name in ("return_number", "number_of_returns"):
            points[name] = np.ones(len(points), np.uint8)
        for name, target in self.targets.items():
            values = np.maximum(table[name], NEVER_CLASSIFIED) if target == "classification" else table[name]
            points[target] = values.astype(np.asarray(points[target]).dtype)
        return points
