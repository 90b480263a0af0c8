"""Labelling files and folders. A folder is one survey, whose tiles are each other's context."""

import errno
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tf_seg.errors import TfSegError, count_of
from tf_seg.inference.survey import dask_cluster
from tf_seg.inference.survey.local import label_here
from tf_seg.inference.survey.manifest import Manifest
from tf_seg.inference.survey.margins import Footprint, find_neighbors, footprint
from tf_seg.inference.survey.one_file import Changes, Loan, OtherFileError, Task, check_file, holds_classes
from tf_seg.inference.survey.output_folder import exclusive, shared_scratch
from tf_seg.inference.survey.output_paths import destinations, is_folder, is_in_place, parse_format, protect_inputs
from tf_seg.inference.survey.relabelling import Method, PredictOptions
from tf_seg.io import Reader, default_suffix, find_clouds, open_cloud
from tf_seg.io.units import parse_units
from tf_seg.progress import progress_bar
from tf_seg.settings.parsing import require_known, validate

logger = logging.getLogger(__name__)


@dataclass
class Report:
    """The output of each source that was `written`, or `skipped` as finished before; the reason why each `failed`.

    `edited` has the outputs that someone has changed since they were written, and that are therefore kept.
    `changes` counts the points of the written and the skipped for each pair of old and new code.
    """

    written: dict[Path, Path] = field(default_factory=dict)
    skipped: dict[Path, Path] = field(default_factory=dict)
    failed: dict[Path, TfSegError] = field(default_factory=dict)
    changes: Changes = field(default_factory=Changes)
    edited: dict[Path, Path] = field(default_factory=dict)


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
    return _Survey(method, find_clouds(files), out, overwrite).label(scheduler)


class _Survey:
    """Making one checks every header and destination, and loads no TensorFlow."""

    def __init__(self, method: Method, sources: Sequence[Path], out: str | Path, overwrite: bool) -> None:
        self.method, self.sources, self.out, self.overwrite = method, sources, Path(out).expanduser(), overwrite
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
        self.destinations = destinations(suffixes, self.out) if self.is_folder else dict.fromkeys(sources, self.out)
        protect_inputs(self.destinations, overwrite)
        for source, reader in self.readers.items():
            with self._alone(source):
                check_file(reader, self.destinations[source], method)

    def label(self, scheduler: str | None) -> Report:
        if not self._sound():
            return self.report
        with ExitStack() as stack:
            if self.is_folder:
                stack.enter_context(exclusive(self.out, self.destinations.values()))
                self._place_files()
                replaced = [self.destinations[source] for source in self._sound()] if self.overwrite else []
                self.manifest = Manifest(self.out, self.method)
                self.manifest.require_one_method(replaced)
            tasks = self._with_context(self._unfinished())
            execute = label_here
            if scheduler and tasks:
                client = stack.enter_context(dask_cluster.connect(scheduler, tasks))
                execute = partial(dask_cluster.label_on_cluster, client)
            if self.manifest:
                self._begin(self.manifest, tasks)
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
        if len(self.sources) == 1 or getattr(error.__cause__, "errno", None) == errno.ENOSPC:
            raise error
        logger.error(str(error))
        self.report.failed[source] = error

    def _sound(self) -> list[Path]:
        return [source for source in self.sources if source not in self.report.failed]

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
        tasks = []
        with progress_bar("Checking", len(self._sound()), "files") as advance:
            for task in (Task(source, self.destinations[source]) for source in self._sound()):
                if self.manifest and self.manifest.is_unrecorded(task.destination):
                    tasks.append(replace(task, only_compares=True))
                elif self._is_due(task):
                    tasks.append(task)
                advance()
        return tasks

    def _is_due(self, task: Task) -> bool:
        """Reports a task that is not due, and refuses one that would erase something."""
        source, destination, manifest, options = task.source, task.destination, self.manifest, self.method.options
        if manifest:
            manifest.snapshot(source)
        if not destination.exists():
            return True
        state = manifest.state(task, self.neighbors[source]) if manifest else "foreign"
        in_place = is_in_place(source, destination)
        if manifest and state == "finished" and (in_place or not self.overwrite):
            self.report.skipped[source] = destination
            self.report.changes += manifest.skip(task)
            return False
        if state == "edited" and (not in_place or self._holds_classes(source)):
            self.report.edited[source] = destination
            return False
        if not (manifest or in_place) and self._is_edited_tile(task):
            raise TfSegError(f"{destination} may have been changed since it was labelled. To replace it, move it away.")
        if state == "foreign" and not self.overwrite:
            raise TfSegError(f"{destination} exists. Choose another --out, or replace it by --overwrite.")
        if in_place and not (options.relabel_all or options.only_classes) and self._holds_classes(source):
            raise TfSegError(
                f"{source} is already classified, and labelling it in place would erase its classes."
                " Say which may change with --only-classes or --relabel-all, or choose another --out."
            )
        return source not in self.report.failed

    def _is_edited_tile(self, task: Task) -> bool:
        """Whether the one file that `--out` names is a survey's result, which has been edited since."""
        try:
            return Manifest(self.out.parent, self.method).state(task, []) == "edited"
        except TfSegError:  # The manifest is another program's.
            return False

    def _holds_classes(self, source: Path) -> bool:
        with self._alone(source):
            return holds_classes(self.readers[source], self.method)
        return False

    def _begin(self, manifest: Manifest, tasks: Sequence[Task]) -> None:
        for source, error in self.report.failed.items():
            manifest.refuse(source, self.destinations[source], error)
        manifest.begin([(task, self.neighbors[task.source]) for task in tasks])
        inputs = set(map(os.path.realpath, self.sources))
        for path in sorted(manifest.edited):
            _name_kept(path, in_place=os.path.realpath(path) in inputs)

    def _with_context(self, tasks: Sequence[Task]) -> list[Task]:
        """Finished tiles lend as the others do, so that no result depends on what was finished before."""
        loans = {source: Loan(source) for source in self.sources}
        widening = self.method.run.margin * np.array([[-1], [1]])
        planned = []
        for number, task in enumerate(tasks):
            lenders = self.neighbors[task.source]
            paths = tuple(shared_scratch(self.out) / f"{number}-{index}.npz" for index in range(len(lenders)))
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
            logger.info(f"{first}{f' and {count - 1:,} more' if count > 1 else ''}: {note}.")
        trained = self.method.run.settings.dataset_options.get("units")
        if trained and not self.method.options.units:
            logger.warning(f"The training files needed --units {trained}. Give it here too if these are like them.")
        borrowing = sum(bool(task.borrowed) for task in tasks)
        logger.info(
            f"Labelling {count_of(len(tasks), 'file')} with {self.method.run.path}"
            + (f", {borrowing:,} with context from adjoining files." if len(self.sources) > 1 else ".")
        )

    def _finish(self, task: Task, outcome: Changes | TfSegError) -> None:
        for path in task.borrowed:
            path.unlink(missing_ok=True)
        if self.manifest:
            self.manifest.record(task, outcome)
        if isinstance(outcome, OtherFileError):
            self.report.edited[task.source] = task.destination
            _name_kept(task.destination, in_place=False)
        elif isinstance(outcome, TfSegError):
            self._fail(task.source, outcome)
        else:
            self.report.written[task.source] = task.destination
            self.report.changes += outcome
            logger.info(f"Wrote {task.destination}: {count_of(outcome.total(), 'point')}.")


def _name_kept(path: Path, in_place: bool) -> None:
    way = "give it alone as the input and as --out" if in_place else "move it away"
    logger.warning(f"{path} may have been changed since it was labelled, and is kept. To redo it, {way}.")
