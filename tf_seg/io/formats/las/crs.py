"""What a LAS file's WKT and GeoTIFF keys say of its coordinates."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from tf_seg.io.units import FOOT, LENGTHS, US_FOOT, Reference

if TYPE_CHECKING:
    import pyproj

# The user and the numbers of the records: WKT, and GeoTIFF's keys with their numbers and their text.
PROJECTION = b"LASF_Projection"
WKT, _GEO_KEYS = 2112, 34735
RECORDS = (WKT, _GEO_KEYS, 34736, 34737)

_MODEL_TYPE, _GEOGRAPHIC_CRS, _PROJECTED_CRS, _PLAN_UNIT, _VERTICAL_CRS, _HEIGHT_UNIT = (
    1024,
    2048,
    3072,
    3076,
    4096,
    4099,
)
_GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 2, 3
_EPSG_CODES = range(1024, 32767)
_EPSG_UNITS = {9001: 1.0, 9002: FOOT, 9003: US_FOOT, 9036: 1000.0, 1033: 0.01, 1025: 0.001}
# Some writers nest the vertical CRS within the projected one, where PROJ does not look.
_NESTED_HEIGHT_UNIT = re.compile(r'VERT_?CS\[.*?UNIT\["([^"]*)"', re.DOTALL)


def read_reference(records: Mapping[int, bytes]) -> Reference:
    """Reads both forms. The WKT comes first, and the keys fill in what it leaves out."""
    text = records.get(WKT, b"").split(b"\0")[0].decode(errors="replace").strip()
    first, second = _parse(text) if text else Reference(), _from_keys(_keys(records))
    nested = _NESTED_HEIGHT_UNIT.search(text)
    best, vertical = first if first.name else second, first if first.height else second
    return replace(
        best,
        plan=best.plan or second.plan,
        height=first.height or (_unit_by_name(nested[1]) if nested else None) or second.height,
        up=vertical.up,
        datum=vertical.datum,
        records=tuple(records.items()),
    )


def records_with_wkt(reference: Reference) -> dict[int, bytes]:
    """Its records, and the WKT that LAS 1.4 asks for if they lack it and their EPSG codes say all that they do."""
    import pyproj

    records = dict(reference.records)
    keys = _keys(records)
    codes = [keys[key] for key in (_PROJECTED_CRS, _VERTICAL_CRS) if _named(keys, key).name]
    definition = f"EPSG:{'+'.join(map(str, codes))}"
    coded = _parse(definition)
    if WKT in records or not coded.plan or coded.plan != reference.plan or coded.height not in (None, reference.height):
        return records
    crs = pyproj.CRS(definition)
    try:
        return {WKT: crs.to_wkt("WKT1_GDAL").encode() + b"\0"} | records
    except pyproj.exceptions.CRSError:  # The first version of WKT, which LAS names, lacks a few projections.
        return {WKT: crs.to_wkt().encode() + b"\0"} | records


def _unit_by_name(name: str) -> float | None:
    return US_FOOT if name.lower() in ("us survey foot", "foot_us") else LENGTHS.get(name.lower())


@lru_cache(maxsize=32)
def _parse(definition: str | int) -> Reference:
    import pyproj

    try:
        crs = pyproj.CRS.from_user_input(definition)
    except pyproj.exceptions.CRSError:
        return Reference()
    lengths = {axis.direction in ("up", "down"): _snap(axis.unit_conversion_factor) for axis in crs.axis_info}
    identity = crs.to_json_dict().get("id")
    parts = _parts(crs)
    datums = (part.datum.name.lower() for part in parts if part.is_vertical and part.datum)
    return Reference(
        name=f"{crs.name} ({identity['authority']}:{identity['code']})" if identity else crs.name,
        plan=None if crs.is_geographic else lengths.get(False),
        height=lengths.get(True),
        up="z-down" if any(axis.direction == "down" for axis in crs.axis_info) else "z-up",
        is_geographic=crs.is_geographic,
        is_geocentric=crs.is_geocentric,
        projection=_projection(parts[0]),
        datum=next((re.sub(r"[\W_]", "", name) for name in datums if "unknown" not in name), None),
    )


def _parts(crs: pyproj.CRS) -> list[pyproj.CRS]:
    """The horizontal CRS and the vertical, without the transformations that may be bound to them."""
    if crs.is_bound and crs.source_crs:
        return _parts(crs.source_crs)
    return [part for inner in crs.sub_crs_list for part in _parts(inner)] or [crs]


def _projection(crs: pyproj.CRS) -> str | None:
    """The numbers that define a projection. Writers differ in their names and order, and in the name of the datum."""
    if not (crs.is_projected and crs.coordinate_operation and crs.ellipsoid):
        return None
    values = {float(item.value) * item.unit_conversion_factor for item in crs.coordinate_operation.params} - {0, 1}
    return " ".join(sorted({f"{value:.6g}" for value in (*values, crs.ellipsoid.semi_major_metre)}))


def _snap(length: float) -> float:
    """WKT rounds the US survey foot in various ways."""
    return next((known for known in _EPSG_UNITS.values() if math.isclose(known, length, rel_tol=1e-7)), length)


def _keys(records: Mapping[int, bytes]) -> dict[int, int]:
    directory = records.get(_GEO_KEYS, b"")
    entries = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:]
    return {key: value for key, location, _, value in entries.tolist() if location == 0}


def _named(keys: Mapping[int, int], key: int) -> Reference:
    return _parse(keys[key]) if keys.get(key, 0) in _EPSG_CODES else Reference()


def _from_keys(keys: Mapping[int, int]) -> Reference:
    model = keys.get(_MODEL_TYPE, _GEOGRAPHIC_MODEL if _GEOGRAPHIC_CRS in keys else 0)
    is_geographic = model == _GEOGRAPHIC_MODEL and not keys.get(_PROJECTED_CRS)
    plan, vertical = _named(keys, _GEOGRAPHIC_CRS if is_geographic else _PROJECTED_CRS), _named(keys, _VERTICAL_CRS)
    return Reference(
        name=plan.name or ("user-defined" if _PROJECTED_CRS in keys else None),
        plan=_EPSG_UNITS.get(keys.get(_PLAN_UNIT, 0)) or plan.plan,
        height=_EPSG_UNITS.get(keys.get(_HEIGHT_UNIT, 0)) or vertical.height,
        up=vertical.up,
        is_geographic=is_geographic or plan.is_geographic,
        is_geocentric=model == _GEOCENTRIC_MODEL or plan.is_geocentric,
        projection=plan.projection,
        datum=vertical.datum,
    )
