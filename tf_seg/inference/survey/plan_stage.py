"""Stage 1: which files are due, where they go, and what is refused. No TensorFlow loads yet."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tf_seg.data.feature_columns import require_features
from tf_seg.errors import TfSegError, count_of
from tf_seg.inference.survey import output_paths
from tf_seg.inference.survey.file_jobs import EditedError, FileJob, Report
from tf_seg.inference.survey.footprints import Layout
from tf_seg.inference.survey.manifest import Manifest
from tf_seg.inference.survey.output_folder import locked
from tf_seg.inference.survey.request import Request
from tf_seg.io import Reader, asprs, check_writable, default_suffix, open_cloud
from tf_seg.occupancy import OutputKind, require_free
from tf_seg.progress import progress_bar
from tf_seg.settings.schema import ExperimentSettings

logger = logging.getLogger(__name__)

_CLOUD = OutputKind("a file", "file", Path.is_file)
_SECONDS_TO_CONNECT = 10


@dataclass(frozen=True)
class Plan:
    """What the later stages work from.

    Attributes:
        request: The run and the options.
        jobs: The files that are due, in order.
        points: How many points they hold, if that is known.
        is_one_file: Whether the user named just one file, whose failure is then raised.
        report: The files that need no work or are refused, to which the others are added.
        manifest: The record in the output folder, if the output is a folder.
        client: The Dask client, if there is a cluster.
    """

    request: Request
    jobs: list[FileJob]
    points: int | None
    is_one_file: bool
    report: Report
    manifest: Manifest | None
    client: Any


@contextmanager
def plan_survey(
    request: Request, sources: Sequence[Path], out: str | Path, overwrite: bool, scheduler: str | None
) -> Iterator[Plan]:
    """Yields the plan, and holds the output folder while it is carried out."""
    suffix = output_paths.parse_format(request.options.format)
    is_folder, out = output_paths.is_folder(out, sources, suffix), Path(out).expanduser()
    files = _Files(request, sources, overwrite)
    suffixes = files.open(suffix)
    destinations = output_paths.destinations(suffixes, out) if is_folder else dict.fromkeys(sources, out)
    in_place = output_paths.protect_inputs(destinations, overwrite)
    jobs = [FileJob(source, destinations[source], source in in_place) for source in sources]
    files.check_headers(jobs)
    with ExitStack() as stack:
        layout, manifest, scratch = Layout([], request.run), None, Path()
        if is_folder and files.readers:
            scratch = stack.enter_context(locked(out, destinations.values()))
            layout = Layout([*files.readers.values()] if request.options.context else [], request.run)
            for source, error in layout.failed.items():
                files.fail(source, error)
            manifest = Manifest(out, request)
            manifest.require_one_request([destinations[source] for source in files.readers] if overwrite else [])
        due = files.due(jobs, manifest, layout)
        buffers = layout.plan_buffers([job.source for job in due], scratch)
        due = [replace(job, buffer=buffer) for job, buffer in zip(due, buffers, strict=True)]
        client = stack.enter_context(_connect(scheduler, due)) if scheduler and due else None
        if manifest:
            for source, error in files.report.failed.items():
                manifest.refuse(source, destinations[source], error)
            manifest.begin(due)
            stack.callback(manifest.save)
            inputs = set(map(os.path.realpath, sources))
            for path in sorted(manifest.edited):
                logger.warning(str(EditedError.at(path, in_place=os.path.realpath(path) in inputs)))
        if due:
            announce_units([files.readers[job.source] for job in due], request.run.settings)
            context = f", {sum(bool(job.buffer.pieces) for job in due):,} with context from adjoining files"
            logger.info(f"Labelling {count_of(len(due), 'file')} with {request.run.path}{context * (len(jobs) > 1)}.")
        sizes = [layout.sizes.get(job.source, files.readers[job.source].count) for job in due]
        points = None if None in sizes else sum(filter(None, sizes))
        yield Plan(request, due, points, len(jobs) == 1, files.report, manifest, client)


def announce_units(readers: Sequence[Reader], trained: ExperimentSettings) -> None:
    """Says what is assumed of the files' units. A run's own `units` were for its files, so they are only recalled."""
    paths = defaultdict(list)
    for reader in readers:
        if reader.units_note:
            paths[reader.units_note].append(reader.path)
    for note, (first, *others) in paths.items():
        logger.info(f"{first}{f' and {len(others):,} more' if others else ''}: {note}.")
    units = trained.dataset_options.get("units")
    if units and not all(reader.options.units for reader in readers):
        logger.warning(f"The training files needed `units={units!r}`. Give it here too if these are like them.")


class _Files:
    """Sorts the sources: `readers` keeps those that have not failed, and `report` names those that get no job."""

    def __init__(self, request: Request, sources: Sequence[Path], overwrite: bool) -> None:
        self.request, self.sources, self.overwrite = request, sources, overwrite
        self.readers: dict[Path, Reader] = {}
        self.report = Report()

    def open(self, suffix: str | None) -> dict[Path, str]:
        """Reads each header, and returns the suffix of each file's output."""
        suffixes = {source: suffix or source.suffix for source in self.sources}
        for source in self.sources:
            with self._failing_alone(source):
                self.readers[source] = open_cloud(source, self.request.reading)
                suffixes[source] = suffix or default_suffix(self.readers[source])
        return suffixes

    def check_headers(self, jobs: Sequence[FileJob]) -> None:
        """Fails each file that the model cannot take, or whose labels could not be written."""
        request, settings = self.request, self.request.run.settings
        for job in self._sound(jobs):
            reader = self.readers[job.source]
            path = job.destination.with_name(f"labelled-{job.destination.name}") if job.in_place else job.destination
            with self._failing_alone(job.source):
                if reader.count != 0:
                    require_features(str(job.source), settings, reader.fields, reader.has_colors)
                if request.only_codes and not reader.label_field:
                    raise TfSegError(f"{job.source} has no classes for `only_classes` to choose from. Leave it out.")
                check_writable(reader, path, settings.class_table.codes, request.options.field, request.added_fields)

    def due(self, jobs: Sequence[FileJob], manifest: Manifest | None, layout: Layout) -> list[FileJob]:
        """The jobs whose result is missing or out of date. One that would erase something is refused."""
        due = []
        with progress_bar("Checking", len(self.readers), "files") as advance:
            for job in self._sound(jobs):
                if manifest and manifest.is_unrecorded(job.destination):
                    due.append(replace(job, only_compares=True))
                elif self._is_due(job, manifest, layout.neighbors[job.source]):
                    due.append(job)
                advance()
        return due

    def fail(self, source: Path, error: TfSegError) -> None:
        if len(self.sources) == 1:
            raise error
        logger.error(str(error))
        self.report.failed[source] = error
        self.readers.pop(source, None)

    @contextmanager
    def _failing_alone(self, source: Path) -> Iterator[None]:
        """Keeps the refusal of one file from stopping the others."""
        try:
            yield
        except TfSegError as error:
            self.fail(source, error)

    def _sound(self, jobs: Sequence[FileJob]) -> list[FileJob]:
        return [job for job in jobs if job.source in self.readers]

    def _is_due(self, job: FileJob, manifest: Manifest | None, neighbors: Sequence[Path]) -> bool:
        source, destination, options = job.source, job.destination, self.request.options
        if manifest:
            manifest.snapshot(source)
        if not destination.exists():
            return True
        state = manifest.state(job, neighbors) if manifest else "foreign"
        if manifest and state == "finished" and (job.in_place or not self.overwrite):
            self.report.skipped[source] = destination
            self.report.changes += manifest.skip(job)
            return False
        if state == "edited" and (not job.in_place or self._holds_classes(source)):
            self.report.edited[source] = destination
            return False
        if not (manifest or job.in_place) and self._is_edited_tile(job):
            raise EditedError.at(destination)
        if state == "foreign":
            require_free(destination, _CLOUD, self.overwrite)
        if job.in_place and not (options.relabel_all or options.only_classes) and self._holds_classes(source):
            raise TfSegError(
                f"{source} is already classified, and labelling it in place would erase its classes."
                " Say which may change with `only_classes` or `relabel_all=True`, or choose another `out`."
            )
        return source in self.readers

    def _is_edited_tile(self, job: FileJob) -> bool:
        """Whether the one file that `out` names is a survey's result, which has been edited since."""
        try:
            return Manifest(job.destination.parent, self.request).state(job, []) == "edited"
        except TfSegError:  # The manifest is another program's.
            return False

    def _holds_classes(self, source: Path) -> bool:
        """Whether the field that is to take the labels has classes that they would replace by default."""
        reader, field = self.readers.get(source), self.request.options.field
        if not reader or not (name := reader.find(field) if field else reader.label_field):
            return False
        known, found = set(self.request.run.settings.class_table.known), set()
        with self._failing_alone(source):
            for table in reader.tables():
                codes = set(np.unique(table[name]).tolist())
                found |= codes & known if name == reader.label_field else codes
                # 0 and 1 stand for no class, unless the run tells them apart and the file does too.
                if any(code > asprs.UNCLASSIFIED for code in found) or {0, 1} <= found & known:
                    return True
        return False


def _connect(address: str, jobs: Sequence[FileJob]) -> Any:
    """A Dask client. A cluster that cannot be used is refused before any earlier result is deleted."""
    if any(job.in_place for job in jobs):
        raise TfSegError("A cluster may label a file twice, so it cannot do so in place. Choose another `out`.")
    try:
        from distributed import Client
    except ImportError:
        raise TfSegError("`scheduler` needs Dask. Install it with: pip install 'tf-seg[dask]'") from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TfSegError(f"No Dask scheduler answers at {address} ({error}). Start one: dask scheduler") from None
    if not client.nthreads():
        logger.info(f"Waiting for a worker. Start one with: dask worker {address} --nthreads 1")
    return client
