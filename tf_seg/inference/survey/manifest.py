"""The record, in an output folder, of the model, the options and each tile's outcome."""

import json
import os
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from tf_seg.atomic import write_text
from tf_seg.errors import TfSegError
from tf_seg.inference.survey.file_jobs import Changes, EditedError, FileJob
from tf_seg.inference.survey.request import PredictOptions, Request
from tf_seg.inference.survey.snapshot import Snapshot, status
from tf_seg.settings.schema import Schema

NAME = "manifest.json"

State = Literal["finished", "stale", "edited", "foreign"]
"""What lies at a destination: its result, one that may be replaced, one that must not be, or a file of the user's."""


class Entry(Schema):
    """`input`, `context` and `output` tell whether the source, its neighbours and the result are still the same.

    `output` is the last result that was written, and stays while another is pending. `has_edits` marks a file that
    was given a new field in place after someone had changed it.
    """

    source: str
    stamp: str
    outcome: Literal["pending", "done", "failed", "edited"] = "pending"
    error: str | None = None
    changes: tuple[tuple[int | None, int, int], ...] = ()
    in_place: bool = False
    has_edits: bool = False
    context: list[str]
    input: Snapshot | None = None
    output: Snapshot | None = None


class _Contents(Schema):
    run: str
    model: str
    options: PredictOptions
    tiles: dict[str, Entry]


def _stamp(path: Path) -> str:
    """What a file keeps when it is moved."""
    if not path.exists():
        return "absent"
    return f"{path.name}: {path.stat().st_size} bytes at {path.stat().st_mtime_ns}"


class Manifest:
    """What `folder` holds. `edited` gathers the results that are found to have been changed by someone else."""

    def __init__(self, folder: Path, request: Request) -> None:
        self.folder, self.request = folder, request
        self.edited: set[Path] = set()
        self._next_save = 0.0
        self._snapshots: dict[str, Snapshot] = {}
        self._outdated: set[Path] = set()
        self._saved = self._read()
        self.tiles = dict(self._saved.tiles) if self._saved else {}
        for entry in self.tiles.values():
            self._snapshots |= {each.status: each for each in (entry.input, entry.output) if each}

    def require_one_request(self, replaced: Collection[Path]) -> None:
        """Refuses results of another model, or of other options, unless all of them are to be `replaced`."""
        if self._saved and (difference := self._difference(self._saved)):
            self._retire_results()
            if left := sorted(self._outdated - set(replaced)):
                raise TfSegError(
                    f"{left[0]} was labelled with {difference}, and results are never mixed."
                    " Choose another `out`, or label all of the folder's files again with `overwrite=True`."
                )

    def snapshot(self, path: Path) -> Snapshot:
        """A file is read only if it has been touched since it was last recorded."""
        if (key := status(path)) not in self._snapshots:
            self._snapshots[key] = Snapshot.take(path)
        return self._snapshots[key]

    def state(self, job: FileJob, context: Sequence[Path]) -> State:
        """What the job's destination, which exists, is to it. `context` holds the source's neighbours."""
        entry = self.tiles.get(self._name(job.destination))
        if not entry or not _claims(entry):
            return "foreign"
        if self._is_edited(job.destination, entry) or (entry.has_edits and entry.outcome == "edited"):
            self.edited.add(job.destination)
            return "edited"
        is_done = entry.outcome == "done" and self._holds(job.destination, entry.output)
        if job.in_place:
            return "finished" if is_done else "stale"
        if self._holds(job.source, entry.input):
            return "finished" if is_done and set(self._checksums(context)) <= set(entry.context) else "stale"
        is_same_file = entry.source == os.path.realpath(job.source) or entry.stamp == _stamp(job.source)
        return "stale" if is_same_file else "foreign"

    def is_unrecorded(self, destination: Path) -> bool:
        """Whether a file has come while its job was pending: from a run that was killed, or from someone else."""
        entry = self.tiles.get(self._name(destination))
        is_pending = entry is not None and entry.outcome == "pending" and not entry.output and not entry.in_place
        return is_pending and destination.exists() and destination.stat().st_size > 0

    def skip(self, job: FileJob) -> Changes:
        """The changes of a finished job. Files that were only copied or touched will not be read again."""
        entry = self._update(job.destination, output=self.snapshot(job.destination))
        if not job.in_place:
            self._update(job.destination, source=os.path.realpath(job.source), input=self.snapshot(job.source))
        return Changes({(old, new): count for old, new, count in entry.changes})

    def begin(self, jobs: Sequence[FileJob]) -> None:
        """Records what each job is about to replace. Whatever else is found there later is not replaced."""
        for job in jobs:
            name = self._name(job.destination)
            if job.destination in self._outdated and not job.in_place:
                job.destination.unlink()
            is_changed = job.destination in self.edited or (name in self.tiles and self.tiles[name].has_edits)
            replaces = job.destination.exists() and not job.only_compares
            self.tiles[name] = Entry(
                source=os.path.realpath(job.source),
                stamp=_stamp(job.source),
                in_place=job.in_place,
                has_edits=job.in_place and is_changed and bool(self.request.options.field),
                context=self._checksums(job.buffer.pieces),
                input=self.snapshot(job.source),
                output=self.snapshot(job.destination) if replaces else None,
            )
            self.edited.discard(job.destination)
        self.save()

    def refuse(self, source: Path, destination: Path, error: TfSegError) -> None:
        """Records a file that was refused before any work, unless that would disown an earlier result."""
        if not destination.exists():
            self.tiles[self._name(destination)] = Entry(
                source=os.path.realpath(source), stamp=_stamp(source), context=[], outcome="failed", error=str(error)
            )

    def record(self, job: FileJob, outcome: Changes | TfSegError) -> None:
        if isinstance(outcome, EditedError):
            self._update(job.destination, outcome="edited")
        elif isinstance(outcome, TfSegError):
            self._update(job.destination, outcome="failed", error=str(outcome))
        else:
            changes = tuple((*pair, count) for pair, count in outcome.items())
            self._update(job.destination, outcome="done", changes=changes, output=self.snapshot(job.destination))
        if time.monotonic() >= self._next_save:
            self.save()

    def save(self) -> None:
        start, request = time.monotonic(), self.request
        contents = _Contents(run=str(request.run.path), model=request.digest, options=request.options, tiles=self.tiles)
        # Pydantic's own JSON cannot hold a file name that is not UTF-8.
        write_text(self.folder / NAME, json.dumps(contents.model_dump(), indent=1) + "\n")
        # With many thousands of tiles, saving after each would take longer than labelling it.
        self._next_save = start + 20 * (time.monotonic() - start)

    def _retire_results(self) -> None:
        """Marks every result to be replaced, but for the edited ones, which alone stay on record."""
        earlier, self.tiles = self.tiles, {}
        for name, entry in earlier.items():
            if (path := self.folder / name).exists() and _claims(entry):
                if entry.has_edits or self._is_edited(path, entry):
                    self.tiles[name] = entry.model_copy(update={"outcome": "edited"})
                    self.edited.add(path)
                else:
                    self._outdated.add(path)

    def _is_edited(self, path: Path, entry: Entry) -> bool:
        if self._holds(path, entry.output) or self._holds(path, entry.input):
            return False
        is_cut_short = entry.output.was_cut_to(path) if entry.output else not path.stat().st_size
        return entry.in_place or not is_cut_short

    def _holds(self, path: Path, earlier: Snapshot | None) -> bool:
        if earlier is None or earlier.size != path.stat().st_size:
            return False
        return earlier.checksum == self.snapshot(path).checksum

    def _checksums(self, paths: Iterable[Path]) -> list[str]:
        return [self.snapshot(path).checksum for path in paths]

    def _update(self, destination: Path, **values: Any) -> Entry:
        name = self._name(destination)
        self.tiles[name] = self.tiles[name].model_copy(update=values)
        return self.tiles[name]

    def _name(self, destination: Path) -> str:
        return destination.relative_to(self.folder).as_posix()

    def _read(self) -> _Contents | None:
        if not (path := self.folder / NAME).exists():
            return None
        try:
            values = json.loads(path.read_bytes())
            self._add_snapshots(values["tiles"])
            return _Contents.model_validate(values)
        except ValueError, LookupError, TypeError, AttributeError:
            raise TfSegError(f"{path} is not a manifest that this tf-seg wrote. Choose another `out`.") from None

    def _add_snapshots(self, tiles: dict[str, dict[str, Any]]) -> None:
        """Takes up the first layout, which knew files by their stamps alone. One that has its stamp is unchanged."""
        old = {self.folder / name: tile for name, tile in tiles.items() if "result" in tile}
        sources = {tile["source"]: tile["stamp"] for tile in old.values() if tile["stamp"] != "absent"}
        inputs = {path: self.snapshot(Path(path)) for path, stamp in sources.items() if _stamp(Path(path)) == stamp}
        checksums = {sources[path]: snapshot.checksum for path, snapshot in inputs.items()}
        for path, tile in old.items():
            tile["in_place"], tile["input"] = tile["source"] == os.path.realpath(path), inputs.get(tile["source"])
            tile["context"] = [checksums.get(stamp, stamp) for stamp in tile["context"]]
            if (result := tile.pop("result")) not in (None, "absent"):
                # Of a result that has changed, only an empty file is sure to hold no edits.
                unknown = Snapshot(status=result, size=1, crcs="00000000 unknown")
                tile["output"] = self.snapshot(path) if _stamp(path) == result else unknown

    def _difference(self, saved: _Contents) -> str | None:
        if saved.model != self.request.digest:
            return f"another model (then in {saved.run})"
        changed = [f"{key}={value}" for key, value in saved.options if value != getattr(self.request.options, key)]
        return f"other options ({', '.join(changed)})" if changed else None


def _claims(entry: Entry) -> bool:
    """Whether a file at the entry's destination has come from its job."""
    return entry.output is not None or entry.outcome != "failed"
