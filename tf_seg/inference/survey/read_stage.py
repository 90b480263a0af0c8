"""Stage 2: reading a file in flat memory, and cutting the buffers that it needs out of its neighbours."""

from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import numpy as np

from tf_seg.data.tiling import Points, TiledCloud, usable
from tf_seg.errors import TfSegError
from tf_seg.inference.point_labels import DiskColumn
from tf_seg.inference.survey.file_jobs import BufferCut, FileJob
from tf_seg.inference.survey.request import Request
from tf_seg.io import Cloud, Reader, open_cloud
from tf_seg.scratch import scratch_folder
from tf_seg.settings.features import column_names
from tf_seg.settings.run import write_arrays
from tf_seg.settings.schema import VoxelSettings

_MOST_PIECE_POINTS = 1_000_000


@dataclass(frozen=True)
class ReadFile:
    """A file that is ready for the network.

    Attributes:
        job: Where it comes from and goes to.
        reader: The source, which is read again to be copied.
        tiled: The points that the network sees.
        codes: Each point's present code, or the run's code for unclassified.
        finite: Whether each point has finite coordinates.
        scratch: A temporary folder for the later stages.
    """

    job: FileJob
    reader: Reader
    tiled: TiledCloud
    codes: DiskColumn
    finite: DiskColumn
    scratch: Path


def read_file(job: FileJob, request: Request, resources: ExitStack, stop: Event | None = None) -> ReadFile:
    """Its temporary files last until `resources` is closed. Setting `stop` ends the reading."""
    settings = request.run.settings
    for cut in job.buffer.cuts:
        cut_buffers(cut, settings, stop)
    reader, scratch = open_cloud(job.source, request.reading), resources.enter_context(scratch_folder())
    codes, finite = DiskColumn(scratch / "old", np.int64), DiskColumn(scratch / "finite", bool)

    def remember(cloud: Cloud) -> Cloud:
        codes.append(np.full(len(cloud), settings.class_table.unclassified) if cloud.labels is None else cloud.labels)
        finite.append(cloud.finite)
        return cloud

    tiled = resources.enter_context(TiledCloud(str(job.source), map(remember, _chunks(reader, stop)), settings))
    return ReadFile(job, reader, tiled, codes, finite, scratch)


def cut_buffers(cut: BufferCut, settings: VoxelSettings, stop: Event | None = None) -> None:
    """Reads a file once, and saves the piece that each of its neighbours needs."""
    try:
        chunks = _chunks(open_cloud(cut.source, cut.reading), stop)
        tiled = TiledCloud(str(cut.source), (_rim(cloud, cut.boxes.values(), settings) for cloud in chunks), settings)
    except TfSegError:  # A broken file gives no context, and is reported when its own turn comes.
        tiled = TiledCloud(str(cut.source), [], settings)
    columns = np.empty((0, len(column_names(settings.features))), np.float32)
    nothing = Points(np.empty((0, 3)), columns, np.empty(0, np.int64), np.empty(0, np.int64))
    with tiled:
        for path, box in cut.boxes.items():
            stride = sum(int(_within(part.xyz, box).sum()) for part in tiled.parts()) // _MOST_PIECE_POINTS + 1
            parts = [part.take(np.flatnonzero(_within(part.xyz, box))[::stride]) for part in tiled.parts()]
            write_arrays(path, Points.join([nothing, *parts])._asdict())


def _chunks(reader: Reader, stop: Event | None) -> Iterator[Cloud]:
    """A thread cannot be interrupted, so one that reads looks at `stop` between chunks."""
    for cloud in reader.chunks():
        if stop and stop.is_set():
            raise CancelledError
        yield cloud


def _rim(cloud: Cloud, boxes: Iterable[np.ndarray], settings: VoxelSettings) -> Cloud:
    xyz, seen = cloud.metres, usable(cloud, settings)
    keep = np.logical_or.reduce([_within(xyz, box) for box in boxes])
    if cloud.colors is not None:  # The brightest point comes along, since it decides the scale of the file's colours.
        keep[(np.nan_to_num(cloud.colors, posinf=0).max(axis=1) * seen).argmax()] = True
    return cloud[keep & seen]


def _within(xyz: np.ndarray, box: np.ndarray) -> np.ndarray:
    x, y = xyz[:, 0], xyz[:, 1]
    return (x >= box[0, 0]) & (x <= box[1, 0]) & (y >= box[0, 1]) & (y <= box[1, 1])
