"""Finds clouds on disk and opens each with the reader for its suffix."""

import glob
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tf_seg.errors import TfSegError
from tf_seg.io.arrays import KittiReader, NumpyReader
from tf_seg.io.cloud import Cloud, color_peak
from tf_seg.io.e57 import E57Reader
from tf_seg.io.pcd import PcdReader
from tf_seg.io.ply import PlyReader
from tf_seg.io.reader import Reader, ReadOptions
from tf_seg.io.text import TextReader, read_head

logger = logging.getLogger(__name__)

TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc", ".xyzrgb", ".xyzn")


def _open_las(path: Path, options: ReadOptions) -> Reader:
    from tf_seg.io.las import LasReader  # Only LAS should pay for importing laspy.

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


def open_cloud(path: str | Path, options: ReadOptions = ReadOptions()) -> Reader:  # noqa: B008
    """Reads and checks the header of a cloud, but not its points."""
    path = Path(path)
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
    """The clouds that files, folders and patterns name, sorted, each once. `**` in a pattern enters subfolders."""
    names = [sources] if isinstance(sources, str | Path) else sources
    found = {path.resolve(): path for name in names for path in _expand(Path(name).expanduser())}
    return sorted(found.values())


def _expand(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    matches = source.iterdir() if source.is_dir() else map(Path, glob.glob(str(source), recursive=True))  # noqa: PTH207
    candidates = list(matches)
    if clouds := [path for path in candidates if _is_cloud(path)]:
        return clouds
    if not source.is_dir() and not candidates:
        raise TfSegError(f"Nothing matches {source} (looked for {source.absolute()}). Name a file, folder or pattern.")
    raise TfSegError(
        f"{source.absolute()} holds no point cloud ({', '.join(READERS)}). "
        "To look in subfolders, give a quoted pattern such as 'tiles/**/*.laz'."
    )


def _is_cloud(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in READERS or path.name.lower().startswith((".", "~$", *_NOTES)) or not path.is_file():
        return False
    try:
        # These two suffixes are as often notes as clouds. A broken file of any other type is reported when opened.
        if suffix not in (".txt", ".csv") or read_head(path) is not None:
            return True
    except (TfSegError, OSError):
        return True
    logger.warning("%s is skipped: it does not begin with rows of coordinates", path)
    return False
