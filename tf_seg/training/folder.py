"""What keeps a job from writing over another's work in `--out`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from tf_seg.errors import TfSegError
from tf_seg.occupancy import OutputKind, require_free
from tf_seg.settings import Run

LOCK = ".lock"

_RUN = OutputKind("a run", "folder", Run.exists, "Go on with it by `resume=True`")


def require_unused(out: Path) -> None:
    require_free(out, _RUN)


def open_resumed(out: Path) -> Run | None:
    """The run in `out`, if it holds one. It is refused where going on would mean starting again over its weights."""
    if not Run.exists(out):
        return None
    run = Run.open(out)
    if run.checkpoint.exists():
        run.read_checkpoint()
    elif run.weights_file("last").exists() or run.weights_file("best").exists():
        raise TfSegError(
            f"{out} has trained weights but no {run.checkpoint.name} to go on from. Train on from them with"
            f" train --init-from {out} and another --out, or move the folder away to start afresh."
        )
    return run


def busy(out: Path) -> TfSegError:
    return TfSegError(f"{out} is being written by another job. Wait for it to end, or choose another --out.")


@contextlib.contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """Makes the folder `out`, and keeps other jobs out of it. The system releases the lock if this process dies.

    Another job may have come and gone since `out` was last looked at, so look again inside.
    """
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            with contextlib.suppress(NotImplementedError):  # Some clusters' file systems have no locks.
                stack.enter_context(FileLock(out / LOCK, timeout=0))
        except Timeout:
            raise busy(out) from None
        yield
