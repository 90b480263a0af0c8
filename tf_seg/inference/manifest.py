"""The record, in an output folder, of the model, the options and each tile's outcome."""

import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from tf_seg.atomic import write_text
from tf_seg.errors import TfSegError
from tf_seg.inference.labelling import Changes, Task, is_in_place
from tf_seg.inference.options import Method, PredictOptions
from tf_seg.settings.schema import Schema

NAME = "manifest.json"


class Entry(Schema):
    """`stamp`, `context` and `result` tell whether the source, its neighbours and the output are still the same."""

    source: str
    stamp: str
    context: list[str]
    outcome: Literal["pending", "done", "failed"] = "pending"
    error: str | None = None
    result: str | None = None
    changes: tuple[tuple[int | None, int, int], ...] = ()


class _Contents(Schema):
    run: str
    model: str
    options: PredictOptions
    tiles: dict[str, Entry]


def stamp(path: Path) -> str:
    if not path.exists():
        return "absent"
    return f"{path.name}: {path.stat().st_size} bytes at {path.stat().st_mtime_ns}"


class Manifest:
    """What `folder` holds. Results of another model, or of other options, are refused unless all are replaced."""

    def __init__(self, folder: Path, method: Method, replaced: Collection[Path]) -> None:
        self.folder, self.method = folder, method
        self._next_save = 0.0
        saved = self._read()
        self.tiles = dict(saved.tiles) if saved else {}
        self._outdated: list[Path] = []
        if saved and (difference := self._difference(saved)):
            self._outdated = [folder / name for name in self.tiles if (folder / name).exists()]
            self.tiles = {}
            if left := sorted(set(self._outdated) - set(replaced)):
                raise TfSegError(
                    f"{left[0]} was labelled with {difference}, and results are never mixed."
                    " Choose another --out, or label all of the folder's files again with --overwrite."
                )

    def finished(self, task: Task, context: Sequence[Path]) -> Changes | None:
        """The changes that were made, if the task is done, and no neighbour has come or changed since."""
        entry = self.tiles.get(self._name(task.destination))
        if not entry or entry.outcome != "done" or not task.destination.exists():
            return None
        if entry.stamp != stamp(task.source) or not set(map(stamp, context)) <= set(entry.context):
            return None
        return Changes({(old, new): count for old, new, count in entry.changes})

    def owns(self, task: Task) -> bool:
        """Whether what lies at the destination was written from this source, and has not been edited since."""
        entry = self.tiles.get(self._name(task.destination))
        if not entry or entry.source != str(task.source.resolve()):
            return False
        return entry.result in (None, stamp(task.destination))

    def begin(self, tasks: Sequence[tuple[Task, Sequence[Path]]]) -> None:
        """Claims each task's destination, so that a file which lands just before a crash is known as ours."""
        inputs = {task.destination for task, _ in tasks if is_in_place(task.source, task.destination)}
        for path in set(self._outdated) - inputs:
            path.unlink()
        for task, context in tasks:
            entry = Entry(source=str(task.source.resolve()), stamp=stamp(task.source), context=[*map(stamp, context)])
            self.tiles[self._name(task.destination)] = entry
        self.save()

    def refuse(self, source: Path, destination: Path, error: TfSegError) -> None:
        """Records a file that was refused before any work, unless that would disown an earlier result."""
        if not destination.exists():
            self.tiles[self._name(destination)] = Entry(source=str(source.resolve()), stamp=stamp(source), context=[])
            self._settle(destination, error)

    def record(self, task: Task, outcome: Changes | TfSegError) -> None:
        self._settle(task.destination, outcome)
        if time.monotonic() >= self._next_save:
            self.save()

    def save(self) -> None:
        start, method = time.monotonic(), self.method
        contents = _Contents(run=str(method.run.path), model=method.digest, options=method.options, tiles=self.tiles)
        write_text(self.folder / NAME, contents.model_dump_json(indent=1) + "\n")
        # With many thousands of tiles, saving after each would take longer than labelling it.
        self._next_save = start + 20 * (time.monotonic() - start)

    def _settle(self, destination: Path, outcome: Changes | TfSegError) -> None:
        if isinstance(outcome, TfSegError):
            update: dict = {"outcome": "failed", "error": str(outcome)}
        else:
            update = {"outcome": "done", "changes": tuple((*pair, count) for pair, count in outcome.items())}
        name = self._name(destination)
        self.tiles[name] = self.tiles[name].model_copy(update=update | {"result": stamp(destination)})

    def _name(self, destination: Path) -> str:
        return destination.relative_to(self.folder).as_posix()

    def _read(self) -> _Contents | None:
        if not (path := self.folder / NAME).exists():
            return None
        try:
            return _Contents.model_validate_json(path.read_bytes())
        except ValidationError:
            raise TfSegError(f"{path} is not a manifest that this tf-seg wrote. Choose another --out.") from None

    def _difference(self, saved: _Contents) -> str | None:
        if saved.model != self.method.digest:
            return f"another model (then in {saved.run})"
        changed = [f"{key}={value}" for key, value in saved.options if value != getattr(self.method.options, key)]
        return f"other options ({', '.join(changed)})" if changed else None
