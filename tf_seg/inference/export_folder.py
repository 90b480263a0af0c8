"""What an export's folder holds, and where one may be written. Nothing here imports TensorFlow."""

from pathlib import Path

from tf_seg.errors import TfSegError
from tf_seg.inference.destinations import require_folder_name

CLASS_TABLE = "classes.json"
LIBRARY = "tf_ops.so"
_REQUIRED = {"saved_model.pb", CLASS_TABLE}
_OPTIONAL = {"assets", "variables", LIBRARY}


def require_free(out: Path, overwrite: bool) -> bool:
    """Refuses all but a new or empty folder and, with `overwrite`, an earlier export. Returns whether there is one."""
    names = {path.name for path in out.iterdir()} if out.is_dir() else set()
    if out.is_file() or (names and not _REQUIRED <= names <= _REQUIRED | _OPTIONAL):
        raise TfSegError(f"{out} exists and holds something other than an export. Choose another --out.")
    require_folder_name(out, "an export is a SavedModel folder")
    if names and not overwrite:
        raise TfSegError(f"{out} already holds an export. Replace it with --overwrite, or choose another --out.")
    return bool(names)
