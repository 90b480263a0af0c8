"""What keeps a job from writing over another's work in `--out`."""

from pathlib import Path

from tf_seg.errors import TfSegError
from tf_seg.settings import Run


def require_unused(out: Path) -> None:
    if Run.exists(out):
        raise TfSegError(f"{out} already holds a run. Go on with it by --resume, or choose another --out.")
    require_empty(out)


def require_empty(out: Path) -> None:
    if out.is_file() or any(out.glob("[!.]*")):
        raise TfSegError(f"{out} exists and is not an empty folder. Choose another --out.")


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
