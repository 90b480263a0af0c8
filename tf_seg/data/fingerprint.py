"""Where what is derived from files is kept, and how it is known to be up to date."""

import hashlib
import json
import os
from pathlib import Path

import platformdirs

from tf_seg.data.dataset import Source


def cache_root() -> Path:
    return Path(os.environ.get("TF_SEG_DATA_CACHE") or platformdirs.user_cache_path("tf-seg") / "clouds").absolute()


def fingerprint(source: Source, shared: str) -> str:
    """A name that changes with the source, its files, and the settings in `shared`."""
    stamps = [*map(_stamp, source.files)]
    return hashlib.sha256(json.dumps([shared, source.name, source.version, stamps]).encode()).hexdigest()[:32]


def _stamp(path: Path) -> tuple[str, int, int, int]:
    # Copying and unpacking set a file's time of modification at will, but only the system sets its time of change.
    stat = path.stat()
    return str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
