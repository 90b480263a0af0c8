"""Temporary folders that do not pile up, even where their process is killed."""

import contextlib
import errno
import functools
import platform
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

# Some network file systems do not show one machine's locks to another, so each machine clears only its own folders.
_PREFIX = f".tf-seg-{zlib.crc32(platform.node().encode()):08x}-"
_NEARLY_FULL = 64 << 20


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yields an empty folder that is hidden within `parent`, or else within TMPDIR, and removes it afterwards.

    If the process is killed, the next one to work in `parent` removes it. A write that fails because this disk is full
    raises an `OSError` that names `parent`.
    """
    advice = "Free some space" if parent else "Free some space, or name a folder on another disk in TMPDIR"
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    clear_abandoned(parent)
    with contextlib.ExitStack() as stack:
        try:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with contextlib.suppress(OSError, NotImplementedError):  # Without locks, nobody can clear it either.
                stack.enter_context(_ownership(folder))
            (folder / "files").mkdir()
            yield folder / "files"
        except (OSError, RuntimeError) as error:
            # NumPy and lazrs report a failed write without its cause, so the disk itself is asked.
            code = getattr(error, "errno", None)
            if code == errno.EDQUOT or (code in (errno.ENOSPC, None) and shutil.disk_usage(parent).free < _NEARLY_FULL):
                raise OSError(errno.ENOSPC, f"the disk is full. {advice}", str(parent)) from error
            raise


@functools.cache
def clear_abandoned(parent: Path) -> None:
    """Removes the scratch folders in `parent` whose process has died. Each process looks once."""
    # `files` is made under the lock, so a folder that is still being set up is passed over.
    with contextlib.suppress(OSError):
        for files in list(parent.glob(f"{_PREFIX}*/files")):
            with contextlib.suppress(OSError, NotImplementedError):
                with _ownership(files.parent):
                    pass
                shutil.rmtree(files.parent)


def _ownership(folder: Path) -> FileLock:
    """A lock that the system releases when its process dies. Where it is taken, entering it raises `TimeoutError`."""
    return FileLock(folder / "lock", timeout=0, thread_local=False)
