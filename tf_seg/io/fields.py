"""What the columns of a file mean: by their names where they have any, and by their values otherwise."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.units import LENGTHS

AXES = ("x", "y", "z")
COLORS = ("red", "green", "blue")
NORMALS = ("nx", "ny", "nz")
LABEL_NAMES = (
    *("classification", "label", "class", "labels", "classes", "class_id", "classid", "label_id"),
    *("semantic", "semantics", "semantic_label", "sem_class", "segment"),
)

# Other spellings, without underscores and in order of preference. One counts only where the name itself is absent.
_SPELLINGS = {
    "x": ("easting", "east", "posx", "positionx", "coordx", "xcoord"),
    "y": ("northing", "north", "posy", "positiony", "coordy", "ycoord"),
    "z": ("elevation", "elev", "height", "altitude", "posz", "positionz", "coordz", "zcoord"),
    "red": ("r", "diffusered", "colorred", "rf"),
    "green": ("g", "diffusegreen", "colorgreen", "gf"),
    "blue": ("b", "diffuseblue", "colorblue", "bf"),
    "intensity": ("i", "remission", "intensities"),
    "return_number": ("returnnumber", "returnnum"),
    "number_of_returns": ("numberofreturns", "numreturns"),
    "gps_time": ("gpstime",),
    "point_source_id": ("pointsourceid",),
    "user_data": ("userdata",),
    "scan_angle_rank": ("scananglerank",),
    "scan_direction_flag": ("scandirectionflag",),
    "edge_of_flight_line": ("edgeofflightline",),
}
_BRACKETS = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")
DEGREES = -1.0
_UNITS = {re.sub(r"\W", "_", name): length for name, length in LENGTHS.items()}
_UNITS |= {"km": 1000.0, "dm": 0.1, "yd": 0.9144, "millimeters": 0.001, "centimeters": 0.01, "inch": 0.0254}
_UNITS |= dict.fromkeys(("deg", "degree", "degrees", "dd"), DEGREES)
# `in` is a unit only as the last word: `Z in ft` is in feet.
_UNIT = re.compile(rf"(?:^|_)(?:in_)?(?!in_)({'|'.join(_UNITS)})(?:_.*)?$")


def split_names(names: Any) -> Any:
    """`x,y,z` or `x y z` as a tuple of names. Anything but text stays as it is."""
    return tuple(names.replace(",", " ").split()) if isinstance(names, str) else names


def plain_name(name: str) -> str:
    """A name in lower case with underscores, without a bracketed unit or CloudCompare's `scalar_`."""
    return re.sub(r"\W+", "_", _BRACKETS.sub("", name.strip()).lower()).strip("_").removeprefix("scalar_")


def squeezed(name: str) -> str:
    """The form in which `UserData`, `user data` and `user_data` are the same."""
    return plain_name(name).replace("_", "")


def named_unit(name: str) -> float | None:
    """Metres per unit, or `DEGREES`, where a name such as `Z (ft NAVD88)` or `z_ft` states it."""
    found = _UNIT.search(re.sub(r"\W+", "_", name.lower().replace("°", " deg")).strip("_"))
    return _UNITS[found[1]] if found else None


def canonical_names(stored: Sequence[str]) -> list[str]:
    """A distinct name for each column, under which all formats agree."""
    names = [plain_name(name) or f"column_{index + 1}" for index, name in enumerate(stored)]
    given = [squeezed(name) for name in stored]
    unitless = [squeezed(_UNIT.sub("", name)) for name in names]
    for canonical, spellings in _SPELLINGS.items():
        known = unitless if canonical in AXES else given
        found = [known.index(spelling) for spelling in (canonical, *spellings) if spelling in known]
        if found and canonical not in names:
            names[found[0]] = canonical
    distinct: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in distinct:
            number += 1
            candidate = f"{name}_{number}"
        distinct[candidate] = None
    return list(distinct)


def guess_columns(path: Path, sample: np.ndarray) -> tuple[str, ...]:
    """Names the columns of a headerless table from some of its rows, or asks where there is more than one reading."""
    rest = _guess_attributes(sample[np.isfinite(sample).all(axis=1), 3:], path.suffix.lower() == ".pts")
    if rest is None or (rest and len(sample) and _are_point_names(sample[:, 0])):
        width = sample.shape[1]
        usual = {4: ("label",), 5: ("intensity", "label"), 6: COLORS, 7: (*COLORS, "label")}
        example = ",".join((*AXES, *usual.get(width, ("_",) * (width - 3))))
        raise TfSegError(
            f"{path} has {width} columns with no names, which can be read in more than one way. "
            f"Name them in order, with _ for any that do not matter, as in `columns={example!r}`."
        )
    return (*AXES, *rest)


def _are_point_names(values: np.ndarray) -> bool:
    """Whether a column is words, which are NaN here, or counts the points, perhaps with gaps."""
    steps = np.diff(values[np.isfinite(values)])
    return bool(np.isnan(values).all() or (len(steps) > 1 and steps.min() >= 1 and np.median(steps) == 1))


def _guess_attributes(values: np.ndarray, is_pts: bool) -> tuple[str, ...] | None:
    width = values.shape[1]
    if width == 0:
        return ()
    if width == 1 and (is_pts or not _are_whole(values, -1, np.inf)):
        return ("intensity",)
    if width == 4 and (is_pts or (not _are_colors(values[:, :1], 255) and _are_colors(values[:, 1:], 255))):
        return ("intensity", *COLORS)
    if width in (3, 6):
        triples = [_guess_triple(triple) for triple in np.hsplit(values, width // 3)]
        names = tuple(name for triple in triples for name in triple)
        return names if len(set(names)) == width else None
    return None


def _guess_triple(values: np.ndarray) -> tuple[str, ...]:
    if len(values) and np.allclose(np.linalg.norm(values, axis=1), 1, atol=0.01):
        return NORMALS
    return COLORS if _are_colors(values, 65535) else ()


def _are_colors(values: np.ndarray, limit: int) -> bool:
    peaks = values.max(axis=0, initial=0)
    if peaks.max() <= 1:
        return bool((values >= 0).all())
    # A column of small numbers beside one of large numbers is a class or a return number beside an intensity.
    is_lopsided = peaks.max() > 127 and ((peaks > 0) & (peaks < 20)).any()
    return _are_whole(values, 0, limit) and not is_lopsided


def _are_whole(values: np.ndarray, low: float, high: float) -> bool:
    return bool(((values == np.rint(values)) & (values >= low) & (values <= high)).all())
