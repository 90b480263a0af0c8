"""The entry points of the installed packages, by which models and datasets are found."""

import functools
import sys
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path


def installed(group: str) -> EntryPoints:
    """The entry points of a group. Reading them is slow, so it is repeated only when a folder of packages changes."""
    folders = tuple((folder, folder.stat().st_mtime_ns) for folder in map(Path, sys.path) if folder.exists())
    return _read(folders).select(group=group)


@functools.lru_cache(maxsize=1)
def _read(folders: tuple) -> EntryPoints:
    return entry_points()
