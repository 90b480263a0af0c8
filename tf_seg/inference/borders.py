"""The margins that the adjoining tiles of a survey lend each other."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_seg.data.spool import Points, Spool, usable
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, Reader
from tf_seg.settings import Settings
from tf_seg.settings.features import column_names
from tf_seg.settings.run import read_arrays, write_arrays

_MOST_LENT = 1_000_000


class Footprint(NamedTuple):
    """A file's `[2, 2]` lower and upper corner in plan, in metres (NaN if it is empty), its CRS and its points."""

    box: np.ndarray
    crs: str | None
    size: int


def footprint(reader: Reader) -> Footprint:
    """From the header, or from one pass where that has no bounds."""
    if reader.bounds is not None and reader.count is not None:
        return Footprint((reader.bounds * reader.units)[:, :2], reader.crs, reader.count)
    box, size = np.full((2, 2), np.nan), 0
    for cloud in reader.chunks():
        plan = np.concatenate([cloud.metres[np.isfinite(cloud.xyz).all(axis=1), :2], box])
        box, size = np.stack([np.fmin.reduce(plan), np.fmax.reduce(plan)]), size + len(cloud)
    return Footprint(box, reader.crs, size)


def find_neighbors(footprints: Sequence[Footprint], margin: float) -> list[list[int]]:
    """For each file, those in its CRS that lie beside it, within `margin` metres.

    Files that lie on top of each other are repeated scans, or have each their own frame. They lend nothing to each
    other, nor to a third file that both adjoin, since there is no telling which of them belongs with it.
    """
    boxes, frames = np.array([file.box for file in footprints]), np.array([str(file.crs) for file in footprints])
    found = []
    for box, frame in zip(boxes, frames, strict=True):
        near = np.flatnonzero((_shared(box, boxes) >= -margin).all(axis=1) & (frames == frame))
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
        spool = Spool(name, (_rim(cloud, boxes.values(), settings) for cloud in chunks), settings)
    except TfSegError:  # A broken file lends nothing, and is reported when its own turn comes.
        spool = Spool(name, [], settings)
    with spool:
        for path, box in boxes.items():
            stride = sum(int(_within(part.xyz, box).sum()) for part in spool.parts()) // _MOST_LENT + 1
            parts = [part.take(np.flatnonzero(_within(part.xyz, box))[::stride]) for part in spool.parts()]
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
