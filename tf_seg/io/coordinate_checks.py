"""Refuses coordinates that are not lengths on a level plan with heights above it, whatever their file says of them.

Each test asks for what no site on Earth looks like. A cloud that is merely odd passes.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.cloud import Cloud
from tf_seg.io.spacing import point_spacing
from tf_seg.io.units import Reference, in_degrees

_SAMPLE_POINTS = 20_000
_FEWEST_POINTS = 100
# In metres: WGS 84's radii, and the furthest that land or sea floor lies from them.
_RADII = np.array([6_378_137.0, 6_378_137.0, 6_356_752.3])
_HIGHEST = 11_000
_SPARSEST_GUESSED, _SPARSEST = 250, 2000
_PROBES, _NEIGHBORS = 300, 10


class Vouched(NamedTuple):
    """What the user has stated, and so what the look of the coordinates cannot overrule."""

    units: bool
    up: bool


def check_coordinates(path: Path, cloud: Cloud, vouched: Vouched) -> None:
    """Judges a file by a run of its points."""
    xyz = cloud[:: len(cloud) // _SAMPLE_POINTS + 1].metres
    # Scanners put the pulses that never came back at the origin.
    xyz = xyz[np.isfinite(xyz).all(axis=1) & xyz.any(axis=1)]
    if not len(xyz):
        return
    low, middle, high = np.quantile(xyz, [0.05, 0.5, 0.95], axis=0, method="nearest")
    extent, reference = high - low, cloud.crs or Reference()
    if not vouched.units and _is_in_degrees(middle, extent, reference):
        raise TfSegError(f"{in_degrees(path)} If they are lengths after all, give `units`.")
    if _is_earth_centred(xyz, middle, reference):
        raise _earth_centred(path, middle)
    if len(xyz) < _FEWEST_POINTS:
        return
    if not vouched.up and _has_y_up(xyz, middle, extent, reference):
        raise TfSegError(
            f"{path} seems to have its heights in y, not z. Give its unit and what is up, as in `units='m,y-up'` or "
            "m,y-down; or m,z-up if it does show a wall."
        )
    if extent.max() > _SPARSEST or abs(middle[2]) > _HIGHEST:
        _check_scale(path, cloud, middle, extent, vouched)


def _is_in_degrees(middle: np.ndarray, extent: np.ndarray, reference: Reference) -> bool:
    """Heights in metres over a plan in degrees make a needle, which stands far from the origin for its width."""
    place, width = np.abs(middle[:2]), extent[:2].max()
    if place.max() > 360 or place.min() > 90:
        return False
    is_needle = extent[:2].all() and extent[2] > (50 if width < 0.1 else 500) * width
    return reference.is_geographic or bool(is_needle and place.max() > 10 * width)


def _is_earth_centred(xyz: np.ndarray, middle: np.ndarray, reference: Reference) -> bool:
    """Map coordinates can lie an Earth's radius from their origin too, but their ground does not face away from it."""
    if np.abs(middle).max() > 2 * _RADII[0] or abs(np.linalg.norm(middle / _RADII) - 1) * _RADII[0] > _HIGHEST:
        return False
    # A coordinate that could be a height, even in feet, leaves the matter to the lie of the ground.
    axis = int(np.abs(middle[1:]).argmin()) + 1
    if abs(middle[axis]) > 3 * _HIGHEST:
        return True
    if len(xyz) < _FEWEST_POINTS:
        return reference.is_geocentric
    outward, level = _facing(xyz, np.stack([middle / np.linalg.norm(middle), np.eye(3)[axis]]))
    return bool(outward > (1 if reference.is_geocentric else 5) * level and outward > 0.1)


def _earth_centred(path: Path, middle: np.ndarray) -> TfSegError:
    zone = int((np.degrees(np.arctan2(middle[1], middle[0])) + 180) // 6 % 60) + 1
    return TfSegError(
        f"{path} has earth-centred coordinates, in which z is not up. Reproject it to a map, as with `pdal translate "
        "IN OUT.laz reprojection --filters.reprojection.in_srs=EPSG:4978 "
        f"--filters.reprojection.out_srs=EPSG:{(32600 if middle[2] >= 0 else 32700) + zone}`."
    )


def _has_y_up(xyz: np.ndarray, middle: np.ndarray, extent: np.ndarray, reference: Reference) -> bool:
    """Whether z is a northing, or the cloud a landscape on its side: too big for a facade, and floorless."""
    width, relief, height = extent
    if abs(middle[1]) > _HIGHEST or relief > height:
        return False
    is_northing = max(3 * _HIGHEST, 2 * height) < abs(middle[2]) < 2 * np.pi * _RADII[0]
    is_large = height > (30 if relief > 3 else 150) and width > max(30, relief, height / 20)
    if not is_northing and (reference.name or not is_large):
        return False
    along_x, along_y, along_z = _facing(xyz, np.eye(3))
    return bool(along_y > along_z if is_northing else along_y > max(2 * along_x, 2 * along_z, 0.2) and along_z < 0.12)


def _facing(xyz: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The share of the surface whose normal lies within 25 degrees of each direction, either way."""
    from scipy.spatial import KDTree  # It is slow to import.

    probes = np.random.default_rng(0).choice(xyz, _PROBES)
    patches = xyz[KDTree(xyz, balanced_tree=False).query(probes, _NEIGHBORS, p=1)[1]]
    normals = np.linalg.svd(patches - patches.mean(axis=1, keepdims=True), full_matrices=False).Vh[:, 2]
    return (np.abs(normals @ directions.T) > 0.9).mean(axis=0)


def _check_scale(path: Path, cloud: Cloud, middle: np.ndarray, extent: np.ndarray, vouched: Vouched) -> None:
    spacing = point_spacing(cloud.metres)
    is_too_high = spacing > 2 and max(abs(middle[2]), 2 * extent[2]) > _HIGHEST
    if spacing > _SPARSEST or (not vouched.units and (is_too_high or spacing > _SPARSEST_GUESSED)):
        other = "" if spacing > _SPARSEST else ", or m if it is metres after all"
        raise TfSegError(
            f"{path} would have a point every {spacing:.3g} m, at heights around {middle[2]:.3g} m, so its unit or its "
            f"scale is wrong. Give the true unit, as in `units='mm'`{other}; if none fits, export it again."
        )
