"""What keeps a job from writing over another's work in its folder."""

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
            f" `init_from={str(out)!r}` and another `out`, or move the folder away to start afresh."
        )
    return run


def previous_run(out: Path, resume: bool) -> Run | None:
    """The run to go on with, or None where `out` is free for a new one."""
    if not (previous := open_resumed(out) if resume else None):
        require_unused(out)
    return previous


def busy(out: Path) -> TfSegError:
    return TfSegError(f"{out} is being written by another job. Wait for it to end, or choose another `out`.")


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
