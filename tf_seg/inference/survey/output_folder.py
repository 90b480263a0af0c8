"""Holding an output folder while a survey is written into it."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tf_seg.errors import TfSegError


def shared_scratch(folder: Path) -> Path:
    """Where the lent margins lie, which a cluster's workers must see too."""
    return folder.absolute() / ".in-progress"


@contextmanager
def exclusive(folder: Path, outputs: Iterable[Path]) -> Iterator[None]:
    """Holds an output folder for this process alone, and then clears what it or a killed one left half-written."""
    shared_scratch(folder).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(shared_scratch(folder) / "lock").acquire(blocking=False)
    except Timeout:
        raise TfSegError(f"Another tf-seg is writing into {folder}. Wait for it, or choose another --out.") from None
    with lock:
        try:
            yield
        finally:
            shutil.rmtree(shared_scratch(folder), ignore_errors=True)
            _clear_partial(set(outputs))


def _clear_partial(outputs: set[Path]) -> None:
    """The killed process may have run on another machine, whose scratch folders nobody here would otherwise clear."""
    for parent in {output.parent for output in outputs}:
        for scratch in [*parent.glob(".tf-seg-*"), *parent.glob(".partial-*")]:
            if any(parent / path.name in outputs for path in scratch.rglob("*")):
                shutil.rmtree(scratch, ignore_errors=True)
