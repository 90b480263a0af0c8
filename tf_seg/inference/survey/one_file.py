"""Labelling one file in flat memory, in three stages that can overlap with those of other files."""

import filecmp
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tf_seg.atomic import replacing
from tf_seg.data.feature_columns import require_features
from tf_seg.data.tiling import TiledCloud
from tf_seg.errors import TfSegError
from tf_seg.inference.disk_column import DiskColumn
from tf_seg.inference.survey import margins as borders
from tf_seg.inference.survey.output_paths import is_in_place
from tf_seg.inference.survey.relabelling import Method
from tf_seg.io import Cloud, Reader, asprs, check_writable, open_cloud, write_labelled
from tf_seg.scratch import scratch_folder

if TYPE_CHECKING:
    from tf_seg.inference.segmenter import Segmenter

Changes = Counter[tuple[int | None, int]]
"""The points for each pair of an old code, None in a file without labels, and a new one."""


class OtherFileError(TfSegError):
    """The file at a destination has turned out not to be its result."""


@dataclass(frozen=True)
class Loan:
    """The margins that `source` lends: the box that is saved under each path."""

    source: Path
    boxes: dict[Path, np.ndarray] = field(default_factory=dict)

    def save(self, method: Method, stop: Event | None = None) -> None:
        def chunks() -> Iterator[Cloud]:
            yield from _chunks(open_cloud(self.source, method.options.reading), stop)

        if self.boxes:
            borders.lend(str(self.source), chunks(), method.run.settings, self.boxes)


@dataclass(frozen=True)
class Task:
    """One file to label. Its context lies in the files `borrowed`, once the `loans` have been saved.

    With `only_compares`, the destination exists and may be the result already. It is checked, and never replaced.
    """

    source: Path
    destination: Path
    borrowed: tuple[Path, ...] = ()
    loans: tuple[Loan, ...] = ()
    only_compares: bool = False


def check_file(reader: Reader, destination: Path, method: Method) -> None:
    """Refuses, from its header, a file that the model cannot take or whose labels could not be written."""
    settings, options = method.run.settings, method.options
    if reader.count != 0:
        require_features(str(reader.path), settings, reader.fields, reader.has_colors)
    if method.only and not reader.label_field:
        raise TfSegError(f"{reader.path} has no classes for --only-classes to choose from. Leave that option out.")
    if is_in_place(reader.path, destination):
        destination = destination.with_name(f"labelled-{destination.name}")
    check_writable(reader, destination, settings.class_table.codes, options.field, method.extra_names)


def holds_classes(reader: Reader, method: Method) -> bool:
    """Whether the field that is to take the labels has classes that they would replace by default."""
    name = reader.find(method.options.field) if method.options.field else reader.label_field
    if name is None:
        return False
    known, found = set(method.run.settings.class_table.known), set()
    for table in reader.tables():
        codes = set(np.unique(table[name]).tolist())
        found |= codes & known if name == reader.label_field else codes
        # 0 and 1 stand for no class, unless the run tells them apart and the file does too.
        if any(code > asprs.UNCLASSIFIED for code in found) or {0, 1} <= found & known:
            return True
    return False


class Labelling:
    """Reads a file when it is made; then `predict` and `write` follow. Leaving it removes its temporary files."""

    def __init__(self, task: Task, method: Method, stop: Event | None = None) -> None:
        self.task, self.method, self.classes = task, method, method.run.settings.class_table
        self.reader = open_cloud(task.source, method.options.reading)
        with ExitStack() as stack:
            self._folder = stack.enter_context(scratch_folder())
            self._old = DiskColumn(self._folder / "old", np.int64)
            self._invalid = DiskColumn(self._folder / "invalid", bool)
            self._span = [int(self.classes.codes.min()), int(self.classes.codes.max()), self.classes.unclassified]
            chunks = map(self._remember, _chunks(self.reader, stop))
            self.tiled = stack.enter_context(TiledCloud(str(task.source), chunks, method.run.settings))
            self._new = self._unchanged_codes()
            self._extra = {name: DiskColumn(self._folder / name, "f4", len(self._old)) for name in method.extra_names}
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    def predict(self, load: Callable[[], Segmenter], advance: Callable[[int], None] = lambda points: None) -> None:
        """Runs the network, which `load` is asked for only if there is a point to label."""
        advance(self.tiled.count - self.tiled.size)
        if not self.tiled.size:
            return
        options = self.method.options
        for tile in load().label(self.tiled, borders.borrow(self.task.borrowed), options.votes, options.seed):
            rows, codes = tile.points.rows, tile.points.codes
            new = self.method.relabel(codes, tile.indices) if self.tiled.labelled else self.classes.codes[tile.indices]
            self._new.put(rows, new)
            for column, values in zip(self._extra.values(), self.method.extra_values(tile.values), strict=True):
                column.put(rows, values[tile.nearest])
            advance(len(rows))

    def write(self) -> Changes:
        source, destination = self.task.source, self.task.destination
        if self.task.only_compares:
            destination = self._folder / f"result-{destination.name}"
        with replacing(destination.resolve()) if is_in_place(source, destination) else nullcontext(destination) as path:
            # The writers only slice the extra columns.
            write_labelled(self.reader, path, self._new.mapped(), self.method.options.field, self._extra)  # type: ignore[arg-type]
        if self.task.only_compares and not filecmp.cmp(destination, self.task.destination, shallow=False):
            raise OtherFileError(f"{self.task.destination} is not the result of {source}.")
        return sum(map(self._count_changes, self._old.windows(), self._new.windows(), strict=True), Changes())

    def _remember(self, cloud: Cloud) -> Cloud:
        codes = np.full(len(cloud), self.classes.unclassified) if cloud.labels is None else cloud.labels
        self._old.append(codes)
        self._invalid.append(~np.isfinite(cloud.xyz).all(axis=1))
        self._span += [int(codes.min()), int(codes.max())]
        return cloud

    def _unchanged_codes(self) -> DiskColumn:
        """What each point is written with unless the network says otherwise."""
        limits = [np.iinfo(name) for name in ("u1", "i1", "i2", "i4", "i8")]
        dtype = next(kind.dtype for kind in limits if kind.min <= min(self._span) and max(self._span) <= kind.max)
        blank = self.classes.unclassified
        field = self.reader.find(self.method.options.field) if self.method.options.field else self.reader.label_field
        can_blank = field is None or self.reader.code_range(field)[0] <= blank
        column = DiskColumn(self._folder / "new", dtype)
        for codes, invalid in zip(self._old.windows(), self._invalid.windows(), strict=True):
            if can_blank and invalid.any():
                codes[invalid & self.method.may_change(codes)] = blank
            column.append(codes)
        return column

    def _count_changes(self, old: np.ndarray, new: np.ndarray) -> Changes:
        before, after = np.unique(old), np.unique(new)
        pairs, counts = np.unique(before.searchsorted(old) * len(after) + after.searchsorted(new), return_counts=True)
        olds = before[pairs // len(after)].tolist() if self.tiled.labelled else [None] * len(pairs)
        news = after[pairs % len(after)].tolist()
        return Changes({(old, new): count for old, new, count in zip(olds, news, counts.tolist(), strict=True)})


def _chunks(reader: Reader, stop: Event | None) -> Iterator[Cloud]:
    """A thread cannot be interrupted, so one that reads looks at `stop` between chunks."""
    for cloud in reader.chunks():
        if stop and stop.is_set():
            raise CancelledError
        yield cloud
