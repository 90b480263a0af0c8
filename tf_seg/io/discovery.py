"""Finds the clouds that files, folders and patterns name."""

import glob
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tf_seg.errors import TfSegError
from tf_seg.io.formats import READERS
from tf_seg.io.formats.text.head import read_head

logger = logging.getLogger(__name__)

_NOTES = ("readme", "license", "licence", "copying", "changelog")
_MOST_NAMED = 10


def find_clouds(sources: str | Path | Iterable[str | Path]) -> list[Path]:
    """Lists the clouds that files, folders and patterns name. What is passed over is logged as a warning.

    Args:
        sources: One name or several. A folder stands for the clouds directly in it, without hidden files and notes,
            and `**` in a pattern enters subfolders.

    Returns:
        The paths, sorted, each once. A dead link with a cloud's name is among them, and fails when it is opened.

    Raises:
        TfSegError: If one of the sources names no cloud.

    Example:
        >>> from tf_seg.io import find_clouds
        >>> for name in ("tiles/north/a.ply", "tiles/b.ply"):
        ...     tf_seg.write_cloud(tf_seg.Cloud(np.eye(3)), name)
        >>> [path.name for path in find_clouds("tiles/**/*.ply")]
        ['b.ply', 'a.ply']
    """
    names = [sources] if isinstance(sources, str | Path) else sources
    found: dict[str, Path] = {}
    for path in (path for name in names for path in sorted(_expand(Path(name).expanduser()))):
        first = found.setdefault(os.path.realpath(path), path)
        if first.name != path.name:
            logger.warning(f"Passed over {path}, which is the same file as {first}.")
    return sorted(found.values())


def _expand(source: Path) -> list[Path]:
    if source.is_file() or (source.is_symlink() and not source.exists()):
        return [source]
    matches = source.iterdir() if source.is_dir() else map(Path, glob.glob(str(source), recursive=True))  # noqa: PTH207
    candidates = set(matches)
    if not source.is_dir() and not candidates:
        raise TfSegError(f"Nothing matches {source} (looked for {source.absolute()}). Name a file, folder or pattern.")
    clouds = set(filter(_is_cloud, candidates))
    entered = {path.parent for path in candidates}
    if others := sorted(path for path in candidates - clouds - entered if not _is_bookkeeping(path)):
        logger.warning(f"Passed over in {source}: {_list_names(others)}.")
    if not clouds:
        raise TfSegError(
            f"{source.absolute()} holds no point cloud ({', '.join(READERS)}). "
            "To look in subfolders, give a quoted pattern such as 'tiles/**/*.laz'."
        )
    return list(clouds)


def _is_cloud(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in READERS or path.name.startswith((".", "~$")) or path.is_dir():
        return False
    # These two suffixes are as often notes as clouds. A broken file of any other type is reported when opened.
    if suffix not in (".txt", ".csv") or not path.is_file():
        return True
    try:
        return path.stem.lower() not in _NOTES and read_head(path) is not None
    except TfSegError, OSError:
        return True


def _is_bookkeeping(path: Path) -> bool:
    """Whether the system or `predict` put it there, so that nobody would miss it."""
    return path.name == "manifest.json" or (path.name.startswith(".") and path.suffix.lower() not in READERS)


def _list_names(paths: Sequence[Path]) -> str:
    """Many of one kind, such as an index beside each tile, are counted. What might be a cloud is always named."""
    kinds: dict[str, list[str]] = {}
    for path in paths:
        kind = "/" if path.is_dir() else path.suffix.lower()
        kinds.setdefault(kind, []).append(path.name + "/" * path.is_dir())
    return ", ".join(
        ", ".join(names) if kind in READERS or len(names) <= _MOST_NAMED else f"{len(names):,} like {names[0]}"
        for kind, names in kinds.items()
    )
