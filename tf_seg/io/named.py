"""What the formats share whose header is little more than a count and the names of the columns."""

from collections.abc import Sequence
from pathlib import Path

from tf_seg.errors import TfSegError
from tf_seg.io.columns import AXES, DEGREES, canonical_names, named_unit
from tf_seg.io.reader import Reader, damaged
from tf_seg.io.units import describe_units, in_degrees

_TAIL_BYTES = 1 << 16


def check_end(path: Path, count: int, stop: int, record_size: int) -> None:
    """Refuses a file in which more points follow the last that its header counts. Padding may follow, as PCL's does."""
    with path.open("rb") as file:
        file.seek(stop)
        tail = file.read(_TAIL_BYTES)
    if len(tail) >= record_size and tail.strip(b"\0\r\n\t \x1a"):
        raise damaged(path, f"its header counts {count:,} points, and more follow them")


class NamedReader(Reader):
    """A cloud whose coordinates may have names such as `Easting [m]` or `Z_ft`."""

    def _read_units(self, names: Sequence[str], header: Sequence[str] = ()) -> None:
        """Takes the units from the names, or from the `header` that the user's own names have replaced."""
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
                "Give one for all three, as in --units ft, or two for plan and height, as in --units m,ft."
            )
        self.units = (plan, plan, z or plan)
        self.units_note = f"the column names say {describe_units(self.units)}; --units sets another"
