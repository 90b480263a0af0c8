"""The work on one file, and its possible outcomes, as they pass between the stages."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io import ReadOptions


@dataclass(frozen=True)
class BufferCut:
    """The points that `source` adds to its neighbours' buffers: those within each box go to a file of their own."""

    source: Path
    reading: ReadOptions
    boxes: dict[Path, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Buffer:
    """The points around a file, which the network sees as context only.

    Attributes:
        pieces: For each neighbour, the temporary file with its points.
        cuts: Those that this file is the first to need. They are made before it is read.
    """

    pieces: dict[Path, Path] = field(default_factory=dict)
    cuts: tuple[BufferCut, ...] = ()


@dataclass(frozen=True)
class FileJob:
    """One file to label. `in_place` means that the destination is the source.

    With `only_compares`, the destination exists and may be the result already. It is checked, and never replaced.
    """

    source: Path
    destination: Path
    in_place: bool
    only_compares: bool = False
    buffer: Buffer = field(default_factory=Buffer)


Changes = Counter[tuple[int | None, int]]
"""The points for each pair of an old code, None in a file without labels, and a new one."""


class EditedError(TfSegError):
    """The file at a destination may hold someone's edits, and is kept."""

    @classmethod
    def at(cls, path: Path, in_place: bool = False) -> EditedError:
        way = "give it alone as the input and as `out`" if in_place else "move it away"
        return cls(f"{path} may have been changed since it was labelled, and is kept. To redo it, {way}.")


class ModelError(TfSegError):
    """The model cannot be loaded, which is no fault of one file and ends the survey."""


@dataclass
class Report:
    """What `tf_seg.predict_files` has done. Each dictionary has the input files as its keys.

    Attributes:
        written: The outputs that were written.
        skipped: The outputs that an earlier call had finished.
        failed: The reason why each of the others has no output.
        changes: The points of the written and the skipped files for each pair of an old code and a new one. The old
            code is None in a file without classes.
        edited: The outputs that someone has changed since they were written, and that are therefore kept.

    Example:
        >>> tf_seg.write_cloud(tf_seg.Cloud(np.empty((0, 3))), "tiles/lake.laz")
        >>> _ = open("tiles/broken.laz", "w").close()
        >>> report = tf_seg.predict_files("aerial", "tiles/", "classified/")
        >>> [path.as_posix() for path in (*report.written.values(), *report.failed)]
        ['classified/lake.laz', 'tiles/broken.laz']
    """

    written: dict[Path, Path] = field(default_factory=dict)
    skipped: dict[Path, Path] = field(default_factory=dict)
    failed: dict[Path, TfSegError] = field(default_factory=dict)
    changes: Changes = field(default_factory=Changes)
    edited: dict[Path, Path] = field(default_factory=dict)
