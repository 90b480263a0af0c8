"""The check, before any work, that an output would replace nothing that the user has not asked to replace."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tf_seg.errors import TfSegError

# `dtm.tif` and `roofs.3dm` look like files. `classified.v2`, `survey.2024` and `grid_0.5m` do not.
_FILE_NAME = re.compile(r".+\.(?!v\d)[a-z][a-z\d]{0,7}|.*\D\.\d[a-z]+", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class OutputKind:
    """One kind of thing that is written.

    Attributes:
        noun: What messages call it, such as "a run".
        form: A "file"; a "folder" that is written into, where hidden files are not in the way; or a "whole folder",
            which is written elsewhere and then takes the place of an empty one.
        is_at: Tells whether a path holds an earlier one. None if an earlier one is never reused.
        permission: How the user allows an earlier one to be reused.
        argument: What the user changes in order to write elsewhere.
    """

    noun: str
    form: Literal["file", "folder", "whole folder"]
    is_at: Callable[[Path], bool] | None = None
    permission: str = "Replace it with `overwrite=True`"
    argument: str = "`out`"


def file_kind(suffix: str) -> OutputKind:
    """A file that may replace one with the same suffix, but never one of another type, such as an input."""
    return OutputKind(f"a {suffix} file", "file", lambda path: path.suffix.lower() == suffix.lower(), argument="name")


def require_free(out: Path, kind: OutputKind, reuse: bool = False) -> bool:
    """Refuses all but a new or empty `out` and, with `reuse`, an earlier output. Returns whether there is one."""
    if kind.form == "whole folder" and not out.exists():
        require_folder_name(out, f"{kind.noun} is a folder")
    if not out.exists():
        return False
    if kind.form == "file":
        fits, is_empty = out.is_file(), not out.stat().st_size
    else:
        fits, is_empty = out.is_dir(), not any(out.glob("[!.]*" if kind.form == "folder" else "*"))
    if fits and is_empty:
        return False
    if not (fits and kind.is_at and kind.is_at(out)):
        wanted = ["an empty folder"] * (kind.form != "file") + [kind.noun] * bool(kind.is_at)
        raise TfSegError(f"{out} exists and is not {', nor '.join(wanted)}. Choose another {kind.argument}.")
    if not reuse:
        found = "exists" if kind.form == "file" else f"already holds {kind.noun}"
        raise TfSegError(f"{out} {found}. {kind.permission}, or choose another {kind.argument}.")
    return True


def require_folder_name(out: Path, finding: str) -> None:
    """Refuses to make a folder where the user seems to expect a file."""
    if _FILE_NAME.fullmatch(out.name) and not out.is_dir():
        raise TfSegError(f"{out} looks like a file, but {finding}. Choose another name, or make that folder first.")
