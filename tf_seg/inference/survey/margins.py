"""The margins that the adjoining tiles of a survey lend each other."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_seg.data.tiling import Points, TiledCloud, usable
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, Reader, point_spacing
from tf_seg.io.fields import AXES
from tf_seg.io.units import Reference
from tf_seg.settings import Settings
from tf_seg.settings.features import column_names
from tf_seg.settings.run import read_arrays, write_arrays

_MOST_LENT = 1_000_000
_FIRST_POINTS = 50_000
_NARROWEST_GAP = 10.0
_FEWEST_MARKS = 20


class Footprint(NamedTuple):
    """Where a file lies.

    Attributes:
        box: the `[2, 2]` lower and upper corner in plan, in metres and without strays; NaN if the file is empty.
        projection, datum: as in `Reference`; None where the file does not say.
        size: the number of points.
    """

    box: np.ndarray
    projection: str | None
    size: int
    datum: str | None = None


def footprint(reader: Reader) -> Footprint:
    """From the header if the first points bear it out, and otherwise from one pass."""
    reference, box, size = reader.reference or Reference(), _stated_box(reader), reader.count or 0
    if box is None:
        marks, size = [np.empty(0), np.empty(0)], 0
        for cloud in reader.chunks():
            plan = cloud.metres[np.isfinite(cloud.xyz).all(axis=1), :2]
            marks = [_ends_of_metres(np.append(*pair)) for pair in zip(marks, plan.T, strict=True)]
            size += len(cloud)
        box = np.array([_without_strays(values) for values in marks]).T
    return Footprint(box, reference.projection, size, reference.datum)


def _stated_box(reader: Reader) -> np.ndarray | None:
    """The header's box, unless points lie outside it, or at their density would leave most of it empty."""
    if reader.bounds is None or not reader.count or not np.isfinite(reader.bounds).all():
        return None
    first = next(reader.tables(_FIRST_POINTS))
    xyz = np.vstack([reader.bounds, np.stack([first[axis] for axis in AXES], axis=1)])
    corners, plan = np.split(Cloud(xyz, units=reader.units, up=reader.up).metres[:, :2], [2])
    box = np.sort(corners, axis=0)
    area = reader.count * point_spacing(np.pad(plan, [(0, 0), (0, 1)])) ** 2
    holds = _within(plan, box + np.array([[-1], [1]])).all()
    return box if holds and np.prod(box[1] - box[0]) <= 2 * area else None


def _ends_of_metres(values: np.ndarray) -> np.ndarray:
    """The first and the last value within each metre, in order: few numbers that keep both the ends and the gaps."""
    values = np.sort(values)
    steps = np.diff(np.floor(values), prepend=-np.inf, append=np.inf) > 0
    return values[steps[:-1] | steps[1:]]


def _without_strays(values: np.ndarray) -> tuple[float, float]:
    """The ends of sorted values, short of any few that lie beyond a gap wider than their middle half."""
    if not len(values):
        return np.nan, np.nan
    widest = max(values[3 * len(values) // 4] - values[len(values) // 4], _NARROWEST_GAP)
    groups = np.cumsum(np.diff(values, prepend=values[0]) > widest)
    sizes = np.bincount(groups)
    body = values[sizes[groups] >= min(int(sizes.max()), _FEWEST_MARKS)]
    return body[0], body[-1]


def find_neighbors(footprints: Sequence[Footprint], margin: float) -> list[list[int]]:
    """For each file, those that lie beside it, within `margin` metres, and state no other projection or datum.

    Files that lie on top of each other are repeated scans, or have each their own frame. They lend nothing to each
    other, nor to a third file that both adjoin, since there is no telling which of them belongs with it.
    """
    boxes = np.array([file.box for file in footprints])
    frames = np.array([(file.projection or "", file.datum or "") for file in footprints])
    found = []
    for box, frame in zip(boxes, frames, strict=True):
        agrees = (frames == frame) | (frames == "") | (frame == "")
        near = np.flatnonzero(((_shared(box, boxes) >= -margin) & agrees).all(axis=1))
        beside = near[~_on_top(box, boxes[near])]
        found.append([int(index) for index in beside if _on_top(boxes[index], boxes[beside]).sum() == 1])
    return found


def _shared(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The length that is common along each axis; a gap is negative."""
    return np.minimum(box[1], boxes[:, 1]) - np.maximum(box[0], boxes[:, 0])


def _on_top(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return (_shared(box, boxes) >= np.minimum(box[1] - box[0], boxes[:, 1] - boxes[:, 0]) / 2).all(axis=1)


def lend(name: str, chunks: Iterable[Cloud], settings: Settings, boxes: Mapping[Path, np.ndarray]) -> None:
    """Reads a cloud once, and saves its points within each box under that box's path."""
    try:
        tiled = TiledCloud(name, (_rim(cloud, boxes.values(), settings) for cloud in chunks), settings)
    except TfSegError:  # A broken file lends nothing, and is reported when its own turn comes.
        tiled = TiledCloud(name, [], settings)
    with tiled:
        for path, box in boxes.items():
            stride = sum(int(_within(part.xyz, box).sum()) for part in tiled.parts()) // _MOST_LENT + 1
            parts = [part.take(np.flatnonzero(_within(part.xyz, box))[::stride]) for part in tiled.parts()]
            write_arrays(path, Points.join([_no_points(settings), *parts])._asdict())


def borrow(paths: Sequence[Path]) -> Points | None:
    return Points.join(Points(**read_arrays(path)) for path in paths) if paths else None


def _rim(cloud: Cloud, boxes: Iterable[np.ndarray], settings: Settings) -> Cloud:
    xyz, seen = cloud.metres, usable(cloud, settings)
    keep = np.logical_or.reduce([_within(xyz, box) for box in boxes])
    if cloud.colors is not None:  # The brightest point comes along, since it decides the scale of the file's colours.
        keep[(np.nan_to_num(cloud.colors, posinf=0).max(axis=1) * seen).argmax()] = True
    return cloud[keep & seen]


def _within(xyz: np.ndarray, box: np.ndarray) -> np.ndarray:
    x, y = xyz[:, 0], xyz[:, 1]
    return (x >= box[0, 0]) & (x <= box[1, 0]) & (y >= box[0, 1]) & (y <= box[1, 1])


def _no_points(settings: Settings) -> Points:
    columns = np.empty((0, len(column_names(settings.features))), np.float32)
    return Points(np.empty((0, 3)), columns, np.empty(0, np.int64), np.empty(0, np.int64))
