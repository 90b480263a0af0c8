"""What coordinates mean: their unit of length, the direction of up, and their reference system."""

import math
from dataclasses import dataclass, field

from tf_seg.errors import TfSegError

Units = tuple[float, float, float]
METRES: Units = (1.0, 1.0, 1.0)
FOOT = 0.3048
US_FOOT = 1200 / 3937

# The first name of each is the one that is printed.
_NAMES = {
    1.0: ("metres", "m", "metre", "meter", "meters"),
    FOOT: ("feet", "ft", "foot"),
    US_FOOT: ("US survey feet", "us-ft", "ftus", "usft", "us-feet"),
    0.01: ("centimetres", "cm"),
    0.001: ("millimetres", "mm"),
    0.0254: ("inches", "in"),
}
LENGTHS = {name.lower(): length for length, names in _NAMES.items() for name in names}

# For each meaning of up: the stored axes that become x, y and z, and their signs. A depth is mirrored; y is turned.
UPRIGHT = {
    "z-up": ([0, 1, 2], (1, 1, 1)),
    "z-down": ([0, 1, 2], (1, 1, -1)),
    "y-up": ([0, 2, 1], (1, -1, 1)),
    "y-down": ([0, 2, 1], (1, 1, -1)),
}


@dataclass(frozen=True)
class Reference:
    """A coordinate reference system.

    Attributes:
        plan, height: metres per unit, where it states them.
        up: `z-down` where its vertical axis is a depth.
        projection, datum: the map projection and the vertical datum, in forms that do not depend on their spelling.
        records: the number and payload of each LAS record that states it.
    """

    name: str | None = None
    plan: float | None = None
    height: float | None = None
    up: str = "z-up"
    is_geographic: bool = False
    is_geocentric: bool = False
    projection: str | None = None
    datum: str | None = None
    records: tuple[tuple[int, bytes], ...] = field(default=(), repr=False, compare=False)

    @property
    def units(self) -> Units:
        """Metres where none is stated, and for height the plan's."""
        plan = self.plan or 1.0
        return plan, plan, self.height or plan


def parse_units(text: str) -> Units:
    """Reads one unit for all axes, or `plan,height`. What is up may follow."""
    names = _words(text)[:-1] if parse_up(text) else _words(text)
    if len(names) not in (1, 2) or any(name not in LENGTHS for name in names):
        choices = ", ".join(names[1] for names in _NAMES.values())
        raise TfSegError(
            f"`units={text!r}` is not known. Give one of {choices}, or two for plan and height, as in ft,m. "
            f"One of {', '.join(UPRIGHT)} may follow, as in m,y-up."
        )
    return LENGTHS[names[0]], LENGTHS[names[0]], LENGTHS[names[-1]]


def parse_up(text: str) -> str | None:
    """The key of `UPRIGHT` with which a statement of units ends, if any."""
    last = _words(text)[-1]
    return last if last in UPRIGHT else None


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.lower().split(",")]


def describe_units(units: Units) -> str:
    """Such as `feet`, or `metres in plan and feet in height`."""
    plan, height = _name(units[0]), _name(units[2])
    return plan if plan == height else f"{plan} in plan and {height} in height"


def _name(length: float) -> str:
    known = (names[0] for value, names in _NAMES.items() if math.isclose(value, length, rel_tol=1e-7))
    return next(known, f"units of {length:g} m")


def in_degrees(source: object) -> TfSegError:
    """The refusal of longitudes and latitudes."""
    return TfSegError(
        f"{source} has its coordinates in degrees. Reproject it to a CRS in metres or feet, such as its UTM zone, "
        "with `pdal translate` or `las2las`."
    )
