"""Files and folders that appear whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tf_seg.scratch import scratch_folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path with the same name, and moves what is written there to `path` on success.

    A file replaces a file, and a folder takes the place of nothing or of an empty folder. The old one's mode stays.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(path.parent) as scratch:
        partial = scratch / path.name
        yield partial
        with suppress(OSError):  # There may be nothing to replace, and some file systems have no modes.
            shutil.copymode(path, partial)
        partial.replace(path)


def write_text(path: Path, text: str) -> None:
    """Replaces `path` with UTF-8 text."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
