"""Where each labelled file goes."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from tf_seg.errors import TfSegError
from tf_seg.io.formats import WRITABLE_SUFFIXES
from tf_seg.occupancy import require_folder_name
from tf_seg.settings import Run


def is_folder(name: str | Path, sources: Sequence[Path], suffix: str | None) -> bool:
    """`name` is one file if it ends like a cloud that is written, and otherwise a folder."""
    out, has_slash = Path(name).expanduser(), str(name).endswith(("/", os.sep))
    if has_slash or out.is_dir() or out.suffix.lower() not in WRITABLE_SUFFIXES:
        if out.is_file():
            raise TfSegError(f"{out} is a file of no type that is written. Name a folder, or a file such as out.laz.")
        if Run.exists(out):
            raise TfSegError(f"{out} holds a run. Choose another `out`.")
        if not has_slash:
            require_folder_name(out, f"the types that are written are {', '.join(WRITABLE_SUFFIXES)}")
        return True
    if len(sources) > 1:
        raise TfSegError(f"{out} names one file, but there are {len(sources)} to label. Give a folder as `out`.")
    if suffix and suffix != out.suffix.lower():
        raise TfSegError(f"`format={suffix[1:]!r}` contradicts {out}. Leave `format` out; the name decides.")
    return False


def parse_format(name: str | None) -> str | None:
    """The suffix that a format such as `laz` names."""
    suffix = name and f".{name.lower().lstrip('.')}"
    if suffix and suffix not in WRITABLE_SUFFIXES:
        raise TfSegError(f"`format={name!r}` is not written. Give one of {', '.join(WRITABLE_SUFFIXES)}.")
    return suffix


def destinations(suffixes: Mapping[Path, str], folder: Path) -> dict[Path, Path]:
    """Each source's place in `folder`, given the suffix that it is to have.

    Files keep their names. If two share one, all keep their subfolders too; and `a.pcd` beside `a.ply` is `a.pcd.ply`.
    """
    names = {source: Path(source.name) for source in suffixes}
    if _repeated(names):
        absolute = {source: source.parent.resolve() / source.name for source in suffixes}
        root = os.path.commonpath([path.parent for path in absolute.values()])
        names = {source: path.relative_to(root) for source, path in absolute.items()}
    places = {source: _with_suffix(name, suffixes[source]) for source, name in names.items()}
    for source in _repeated(places):
        if places[source] != names[source]:
            places[source] = Path(f"{names[source]}{suffixes[source]}")
    if clash := _repeated(places):
        raise TfSegError(f"{clash[0]} and another file would both be written as {places[clash[0]]}. Rename one.")
    return {source: folder / place for source, place in places.items()}


def protect_inputs(places: Mapping[Path, Path], overwrite: bool) -> set[Path]:
    """Refuses a destination that is another source or, without `overwrite`, its own. Returns those in place."""
    inputs, in_place = {source.resolve() for source in places if source.exists()}, set()
    for source, destination in places.items():
        if destination.exists() and source.exists() and destination.samefile(source):
            if not overwrite:
                raise TfSegError(
                    f"{destination} is the input. Choose another `out`, or replace it by `overwrite=True`."
                )
            in_place.add(source)
        elif destination.exists() and destination.resolve() in inputs:
            raise TfSegError(f"{destination} is an input, and {source} would replace it. Choose another `out`.")
    return in_place


def _with_suffix(name: Path, suffix: str) -> Path:
    return name if name.suffix.lower() == suffix.lower() else name.with_suffix(suffix)


def _repeated(names: Mapping[Path, Path]) -> list[Path]:
    """The sources whose name is not theirs alone, on a file system that ignores case."""
    counts = Counter(str(name).casefold() for name in names.values())
    return [source for source, name in names.items() if counts[str(name).casefold()] > 1]
