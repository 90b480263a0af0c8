"""What a LAS file's WKT and GeoTIFF keys say of its coordinates."""

import math
import re
from dataclasses import dataclass

import numpy as np

from tf_seg.io.units import FOOT, LENGTHS, US_FOOT

_MODEL_TYPE, _GEOGRAPHIC_CRS, _PROJECTED_CRS, _PLAN_UNIT, _VERTICAL_CRS, _HEIGHT_UNIT = (
    1024,
    2048,
    3072,
    3076,
    4096,
    4099,
)
_GEOGRAPHIC_MODEL = 2
_EPSG_CODES = range(1024, 32767)
_EPSG_UNITS = {9001: 1.0, 9002: FOOT, 9003: US_FOOT, 9036: 1000.0, 1033: 0.01, 1025: 0.001}
# Some writers nest the vertical CRS within the projected one, where PROJ does not look.
_NESTED_HEIGHT_UNIT = re.compile(r'VERT_?CS\[.*?UNIT\["([^"]*)"', re.DOTALL)


@dataclass(frozen=True)
class Reference:
    """A coordinate reference system. `plan` and `height` are metres per unit, where it states them."""

    name: str | None = None
    plan: float | None = None
    height: float | None = None
    is_geographic: bool = False


def read_reference(wkt: bytes, geo_keys: bytes) -> Reference:
    """Reads both forms. The WKT comes first, and the keys fill in what it leaves out."""
    text = wkt.split(b"\0")[0].decode(errors="replace").strip()
    first, second = _parse(text) if text else Reference(), _from_keys(geo_keys)
    nested = _NESTED_HEIGHT_UNIT.search(text)
    height = first.height or (_unit_by_name(nested[1]) if nested else None) or second.height
    best = first if first.name else second
    return Reference(best.name, best.plan or second.plan, height, best.is_geographic)


def _unit_by_name(name: str) -> float | None:
    return US_FOOT if name.lower() in ("us survey foot", "foot_us") else LENGTHS.get(name.lower())


def _parse(definition: str | int) -> Reference:
    import pyproj

    try:
        crs = pyproj.CRS.from_user_input(definition)
    except pyproj.exceptions.CRSError:
        return Reference()
    lengths = {axis.direction == "up": _snap(axis.unit_conversion_factor) for axis in crs.axis_info}
    identity = crs.to_json_dict().get("id")
    name = f"{crs.name} ({identity['authority']}:{identity['code']})" if identity else crs.name
    return Reference(name, None if crs.is_geographic else lengths.get(False), lengths.get(True), crs.is_geographic)


def _snap(length: float) -> float:
    """WKT rounds the US survey foot in various ways."""
    return next((known for known in _EPSG_UNITS.values() if math.isclose(known, length, rel_tol=1e-7)), length)


def _from_keys(directory: bytes) -> Reference:
    entries = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:]
    keys = {key: value for key, location, _, value in entries.tolist() if location == 0}

    def named(key: int) -> Reference:
        return _parse(keys[key]) if keys.get(key, 0) in _EPSG_CODES else Reference()

    model = keys.get(_MODEL_TYPE, _GEOGRAPHIC_MODEL if _GEOGRAPHIC_CRS in keys else 0)
    is_geographic = model == _GEOGRAPHIC_MODEL and not keys.get(_PROJECTED_CRS)
    plan = named(_GEOGRAPHIC_CRS if is_geographic else _PROJECTED_CRS)
    return Reference(
        plan.name or ("user-defined" if _PROJECTED_CRS in keys else None),
        _EPSG_UNITS.get(keys.get(_PLAN_UNIT, 0)) or plan.plan,
        _EPSG_UNITS.get(keys.get(_HEIGHT_UNIT, 0)) or named(_VERTICAL_CRS).height,
        is_geographic or plan.is_geographic,
    )
