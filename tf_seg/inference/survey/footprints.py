"""Where the files of a survey lie, which of them adjoin, and so which points make up each one's buffer."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.inference.survey.file_jobs import Buffer, BufferCut
from tf_seg.io import Cloud, Reader, point_spacing
from tf_seg.io.fields import AXES
from tf_seg.io.units import Reference
from tf_seg.progress import progress_bar
from tf_seg.settings import Run

_FIRST_POINTS = 50_000
_NARROWEST_GAP = 10.0
_FEWEST_MARKS = 20


class Layout:
    """Places the files, unless the run's model sees where a point lies within its room, which is the file.

    Attributes:
        neighbors: The files that adjoin each.
        sizes: The points in each file that was placed.
        failed: The files that could not be read.
    """

    def __init__(self, readers: Sequence[Reader], run: Run) -> None:
        self.failed: dict[Path, TfSegError] = {}
        self._margin, self._reading = run.margin, {reader.path: reader.options for reader in readers}
        self._footprints: dict[Path, Footprint] = {}
        if len(readers) > 1 and not (run.settings.room_position or run.settings.origin == "corner"):
            with progress_bar("Placing", len(readers), "files") as advance:
                for reader in readers:
                    try:
                        self._footprints[reader.path] = footprint(reader)
                    except TfSegError as error:
                        self.failed[reader.path] = error
                    advance()
        paths, found = list(self._footprints), find_neighbors(list(self._footprints.values()), run.margin)
        self.neighbors: dict[Path, list[Path]] = defaultdict(list)
        for path, indices in zip(paths, found, strict=True):
            self.neighbors[path] = [paths[index] for index in indices]
        self.sizes = {path: placed.size for path, placed in self._footprints.items()}

    def plan_buffers(self, sources: Sequence[Path], folder: Path) -> list[Buffer]:
        """The buffer of each of `sources`, which are read in this order, with its pieces in `folder`.

        Finished neighbours give context as the others do, so that no result depends on what was finished before.
        """
        uncut = {path: BufferCut(path, reading) for path, reading in self._reading.items()}
        pieces: dict[Path, dict[Path, Path]] = defaultdict(dict)
        for number, source in enumerate(sources):
            for index, neighbor in enumerate(self.neighbors[source]):
                piece = pieces[source][neighbor] = folder / f"{number}-{index}.npz"
                uncut[neighbor].boxes[piece] = self._footprints[source].box + self._margin * np.array([[-1], [1]])
        buffers = []
        for source in sources:  # A file is cut before its own turn too, since it may be labelled in place.
            cuts = [uncut.pop(path) for path in (*pieces[source], source) if path in uncut]
            buffers.append(Buffer(pieces[source], tuple(cut for cut in cuts if cut.boxes)))
        return buffers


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
            plan = cloud.metres[cloud.finite, :2]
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
    holds = ((plan >= box[0] - 1) & (plan <= box[1] + 1)).all()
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

    Files that lie on top of each other are repeated scans, or have each their own frame. They give no context to each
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
