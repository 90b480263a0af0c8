"""Finds clouds on disk and opens each with the reader for its suffix."""

import glob
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tf_seg.errors import TfSegError
from tf_seg.io.arrays import KittiReader, NumpyReader
from tf_seg.io.cloud import Cloud, color_peak
from tf_seg.io.e57 import E57Reader
from tf_seg.io.pcd import PcdReader
from tf_seg.io.ply import PlyReader
from tf_seg.io.reader import Reader, ReadOptions
from tf_seg.io.text.reader import TextReader, read_head

logger = logging.getLogger(__name__)

TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc", ".xyzrgb", ".xyzn")


def _open_las(path: Path, options: ReadOptions) -> Reader:
    from tf_seg.io.las.reader import LasReader  # Only LAS should pay for importing laspy.

    return LasReader(path, options)


READERS: dict[str, Callable[[Path, ReadOptions], Reader]] = {
    ".las": _open_las,
    ".laz": _open_las,
    ".ply": PlyReader,
    **dict.fromkeys(TEXT_SUFFIXES, TextReader),
    ".npy": NumpyReader,
    ".npz": NumpyReader,
    ".bin": KittiReader,
    ".pcd": PcdReader,
    ".e57": E57Reader,
}
_NOTES = ("readme", "license", "licence", "copying", "changelog")
_MOST_NAMED = 10


def open_cloud(path: str | Path, options: ReadOptions = ReadOptions()) -> Reader:  # noqa: B008
    """Reads and checks the header of a cloud, but not its points."""
    path = Path(path)
    if _is_dead_link(path):
        raise TfSegError(f"{path} is a link to {path.readlink()}, which does not exist. Mend or remove the link.")
    if not path.is_file():
        raise TfSegError(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. Name a point cloud file.")
    if path.suffix.lower() not in READERS:
        raise TfSegError(f"{path} is of no known type. Convert it to one of {', '.join(READERS)}.")
    try:
        return READERS[path.suffix.lower()](path, options)
    except OSError as error:
        raise TfSegError(f"{path} cannot be read: {error.strerror}. Check the file and its permissions.") from error


def read_cloud(
    path: str | Path,
    *,
    columns: Sequence[str] | None = None,
    units: str | None = None,
    label_field: str | None = None,
) -> Cloud:
    """Reads a whole file into memory. The keywords are those of `ReadOptions`."""
    reader = open_cloud(path, ReadOptions(tuple(columns) if columns else None, units, label_field))
    cloud = Cloud.concatenate([reader.empty(), *reader.chunks()])
    if color_peak(cloud.colors) == 0:
        cloud.colors = None
    return cloud


def find_clouds(sources: str | Path | Iterable[str | Path]) -> list[Path]:
    """The clouds that files, folders and patterns name, sorted, each once. `**` in a pattern enters subfolders.

    What is passed over is listed in a warning. A dead link with a cloud's name is returned, and fails when opened.
    """
    names = [sources] if isinstance(sources, str | Path) else sources
    found: dict[str, Path] = {}
    for path in (path for name in names for path in sorted(_expand(Path(name).expanduser()))):
        first = found.setdefault(os.path.realpath(path), path)
        if first.name != path.name:
            logger.warning(f"Passed over {path}, which is the same file as {first}.")
    return sorted(found.values())


def _is_dead_link(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def _expand(source: Path) -> list[Path]:
    if source.is_file() or _is_dead_link(source):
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
