"""Holding an output folder while a survey is written into it."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tf_seg.errors import TfSegError


@contextmanager
def locked(folder: Path, outputs: Iterable[Path]) -> Iterator[Path]:
    """Holds an output folder for this process alone, and then clears what it or a killed one left half-written.

    Yields a temporary folder within it, which a cluster's workers see too.
    """
    scratch = folder.absolute() / ".in-progress"
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(scratch / "lock").acquire(blocking=False)
    except Timeout:
        raise TfSegError(f"Another tf-seg is writing into {folder}. Wait for it, or choose another `out`.") from None
    with lock:
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            _clear_partial(set(outputs))


def _clear_partial(outputs: set[Path]) -> None:
    """The killed process may have run on another machine, whose scratch folders nobody here would otherwise clear."""
    for parent in {output.parent for output in outputs}:
        for scratch in [*parent.glob(".tf-seg-*"), *parent.glob(".partial-*")]:
            if any(parent / path.name in outputs for path in scratch.rglob("*")):
                shutil.rmtree(scratch, ignore_errors=True)
