"""Labelling files and folders. A folder is one survey, whose tiles are each other's context."""

import logging
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from tf_seg.data.files import count_of
from tf_seg.errors import TfSegError
from tf_seg.inference import dask_cluster
from tf_seg.inference.borders import Footprint, find_neighbors, footprint
from tf_seg.inference.destinations import destinations, is_folder, parse_format
from tf_seg.inference.labelling import Changes, Loan, Task, check_file, is_in_place
from tf_seg.inference.local import label_here
from tf_seg.inference.manifest import Manifest
from tf_seg.inference.options import Method, PredictOptions
from tf_seg.io import Reader, default_suffix, find_clouds, open_cloud
from tf_seg.io.units import parse_units
from tf_seg.progress import console, progress_bar
from tf_seg.settings.parsing import require_known, validate

logger = logging.getLogger(__name__)


@dataclass
class Report:
    """The output of each source that was `written`, or `skipped` as finished before; the reason why each `failed`.

    `changes` counts the points of the first two for each pair of old and new code.
    """

    written: dict[Path, Path] = field(default_factory=dict)
    skipped: dict[Path, Path] = field(default_factory=dict)
    failed: dict[Path, TfSegError] = field(default_factory=dict)
    changes: Changes = field(default_factory=Changes)


def predict_files(
    run: str | Path,
    files: str | Path | Iterable[str | Path],
    out: str | Path,
    overwrite: bool = False,
    scheduler: str | None = None,
    **options: Any,
) -> Report:
    """Labels files, folders or patterns into the file or folder `out`. `options` are those of `PredictOptions`.

    A bad file among several is logged and listed in the report, and the others are still labelled.

    ```python
    report = tf_seg.predict_files("runs/town", "tiles/", "classified/", confidence=True)
    ```
    """
    for key in options:
        require_known(key, PredictOptions.model_fields, "an option of predict")
    method = Method.open(run, validate(PredictOptions, options))
    if method.options.units:
        parse_units(method.options.units)
    return _Survey(method, find_clouds(files), Path(out).expanduser(), overwrite).label(scheduler)


class _Survey:
    """Making one checks every header and destination, and loads no TensorFlow."""

    def __init__(self, method: Method, sources: Sequence[Path], out: Path, overwrite: bool) -> None:
        self.method, self.sources, self.out, self.overwrite = method, sources, out, overwrite
        self.report = Report()
        self.manifest: Manifest | None = None
        self.footprints: dict[Path, Footprint] = {}
        self.neighbors: dict[Path, list[Path]] = {source: [] for source in sources}
        suffix = parse_format(method.options.format)
        self.is_folder = is_folder(out, sources, suffix)
        self.readers: dict[Path, Reader] = {}
        suffixes = {source: suffix or source.suffix for source in sources}
        for source in sources:
            with self._alone(source):
                self.readers[source] = open_cloud(source, method.options.reading)
                suffixes[source] = suffix or default_suffix(self.readers[source])
        self.destinations = destinations(suffixes, out) if self.is_folder else dict.fromkeys(sources, out)
        self._protect_inputs()
        for source, reader in self.readers.items():
            with self._alone(source):
                check_file(reader, self.destinations[source], method)

    def label(self, scheduler: str | None) -> Report:
        if not self._sound():
            return self.report
        with ExitStack() as stack:
            if self.is_folder:
                stack.enter_context(_exclusive(self.out, self.destinations.values()))
                replaced = [self.destinations[source] for source in self._sound()] if self.overwrite else []
                self.manifest = Manifest(self.out, self.method, replaced)
            self._place_files()
            tasks = self._with_context(self._unfinished())
            execute = label_here
            if scheduler and tasks:
                client = stack.enter_context(dask_cluster.connect(scheduler, tasks))
                execute = partial(dask_cluster.label_on_cluster, client)
            if self.manifest:
                for source, error in self.report.failed.items():
                    self.manifest.refuse(source, self.destinations[source], error)
                self.manifest.begin([(task, self.neighbors[task.source]) for task in tasks])
                stack.callback(self.manifest.save)
            if tasks:
                self._announce(tasks)
                with progress_bar("Labelling", self._count_points(tasks), "points") as advance:
                    execute(tasks, self.method, self._finish, advance)
        return self.report

    @contextmanager
    def _alone(self, source: Path) -> Iterator[None]:
        """Keeps the refusal of one file from stopping the others."""
        try:
            yield
        except TfSegError as error:
            self._fail(source, error)

    def _fail(self, source: Path, error: TfSegError) -> None:
        if len(self.sources) == 1:
            raise error
        logger.error(str(error))
        self.report.failed[source] = error

    def _sound(self) -> list[Path]:
        return [source for source in self.sources if source not in self.report.failed]

    def _protect_inputs(self) -> None:
        inputs = {source.resolve() for source in self.sources}
        for source, destination in self.destinations.items():
            if is_in_place(source, destination):
                if not self.overwrite:
                    raise TfSegError(f"{destination} is the input. Choose another --out, or replace it by --overwrite.")
            elif destination.resolve() in inputs:
                raise TfSegError(f"{destination} is an input, and {source} would replace it. Choose another --out.")

    def _place_files(self) -> None:
        """Finds each file's neighbours, unless the model places points within their room, which is the file."""
        settings = self.method.run.settings
        takes_rooms = settings.room_position or settings.origin == "corner"
        if takes_rooms or not self.method.options.context or len(self._sound()) < 2:
            return
        with progress_bar("Placing", len(self._sound()), "files") as advance:
            for source in self._sound():
                with self._alone(source):
                    self.footprints[source] = footprint(self.readers[source])
                advance()
        sources, found = list(self.footprints), find_neighbors(list(self.footprints.values()), self.method.run.margin)
        for source, indices in zip(sources, found, strict=True):
            self.neighbors[source] = [sources[index] for index in indices]

    def _unfinished(self) -> list[Task]:
        tasks, manifest = [], self.manifest
        for task in (Task(source, self.destinations[source]) for source in self._sound()):
            if self.overwrite or not task.destination.exists():
                tasks.append(task)
            elif manifest and (changes := manifest.finished(task, self.neighbors[task.source])) is not None:
                self.report.skipped[task.source] = task.destination
                self.report.changes += changes
            elif manifest and manifest.owns(task):
                tasks.append(task)
            else:
                raise TfSegError(f"{task.destination} exists. Choose another --out, or replace it by --overwrite.")
        return tasks

    def _with_context(self, tasks: Sequence[Task]) -> list[Task]:
        """Finished tiles lend as the others do, so that no result depends on what was finished before."""
        loans = {source: Loan(source) for source in self.sources}
        widening = self.method.run.margin * np.array([[-1], [1]])
        planned = []
        for number, task in enumerate(tasks):
            lenders = self.neighbors[task.source]
            paths = tuple(_scratch(self.out) / f"{number}-{index}.npz" for index in range(len(lenders)))
            for lender, path in zip(lenders, paths, strict=True):
                loans[lender].boxes[path] = self.footprints[task.source].box + widening
            # A file lends before its own turn too, since it may be labelled in place.
            needed = tuple(loans[source] for source in (*lenders, task.source))
            planned.append(replace(task, borrowed=paths, loans=needed))
        return planned

    def _count_points(self, tasks: Sequence[Task]) -> int | None:
        sources = [task.source for task in tasks]
        sizes = [self.footprints[source].size if self.footprints else self.readers[source].count for source in sources]
        return None if None in sizes else sum(filter(None, sizes))

    def _announce(self, tasks: Sequence[Task]) -> None:
        notes = {task.source: note for task in tasks if (note := self.readers[task.source].units_note)}
        for note, count in Counter(notes.values()).items():
            first = next(source for source in notes if notes[source] == note)
            console.print(f"{first}{f' and {count - 1:,} more' if count > 1 else ''}: {note}.")
        trained = self.method.run.settings.dataset_options.get("units")
        if trained and not self.method.options.units:
            logger.warning(f"The training files needed --units {trained}. Give it here too if these are like them.")
        borrowing = sum(bool(task.borrowed) for task in tasks)
        console.print(
            f"Labelling {count_of(len(tasks), 'file')} with {self.method.run.path}"
            + (f", {borrowing:,} with context from adjoining files." if len(self.sources) > 1 else ".")
        )

    def _finish(self, task: Task, outcome: Changes | TfSegError) -> None:
        for path in task.borrowed:
            path.unlink(missing_ok=True)
        if self.manifest:
            self.manifest.record(task, outcome)
        if isinstance(outcome, TfSegError):
            self._fail(task.source, outcome)
        else:
            self.report.written[task.source] = task.destination
            self.report.changes += outcome
            console.print(f"Wrote {task.destination}: {count_of(outcome.total(), 'point')}.")


def _scratch(folder: Path) -> Path:
    return folder.absolute() / ".in-progress"


@contextmanager
def _exclusive(folder: Path, outputs: Collection[Path]) -> Iterator[None]:
    """Holds an output folder for this process alone, and then clears what it or a killed one left half-written."""
    _scratch(folder).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(_scratch(folder) / "lock").acquire(blocking=False)
    except Timeout:
        raise TfSegError(f"Another tf-seg is writing into {folder}. Wait for it, or choose another --out.") from None
    with lock:
        try:
            yield
        finally:
            shutil.rmtree(_scratch(folder), ignore_errors=True)
            for parent in {output.parent for output in outputs}:
                for path in list(parent.glob(".partial-*/*")):
                    if parent / path.name in outputs:
                        shutil.rmtree(path.parent, ignore_errors=True)
