"""The folder of an export, which appears only once it has passed its check. `serving` builds the graph in it."""

import json
import shutil
from pathlib import Path

from tf_seg.atomic import replacing
from tf_seg.errors import TfSegError
from tf_seg.inference import check_voting
from tf_seg.occupancy import OutputKind, require_free
from tf_seg.settings import Run
from tf_seg.settings.run import Weights

CLASS_TABLE = "classes.json"
LIBRARY = "tf_ops.so"


def _is_export(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()}
    return names - {"assets", "variables", LIBRARY} == {"saved_model.pb", CLASS_TABLE}


_EXPORT = OutputKind("an export", "whole folder", _is_export)


def export(
    run: str | Path,
    out: str | Path,
    weights: Weights | None = None,
    votes: int = 1,
    custom_ops: bool = False,
    overwrite: bool = False,
) -> float:
    """Writes a run as a SavedModel that labels raw points with TensorFlow alone.

    Args:
        run: A run folder, or the name of a pretrained model such as `"aerial"`.
        out: The folder to make.
        weights: `"last"` or `"best"`, in place of the run's default epoch.
        votes: How many times the graph covers a cloud with crops.
        custom_ops: Whether to use the faster C++ ops, which TensorFlow Serving cannot load.
        overwrite: Whether to replace an earlier export. A folder that holds anything else is never replaced.

    Returns:
        The share, from 0 to 1, of a generated cloud that the export labels as `Segmenter.predict` does.

    Raises:
        TfSegError: If `out` is taken, the model calls Python, or the share is below 0.995. Nothing is then written.

    Example:
        >>> import tensorflow as tf
        >>> tf_seg.export("aerial", "export") > 0.995  # doctest: +SKIP
        True
        >>> model = tf.saved_model.load("export")  # doctest: +SKIP
        >>> xyz, ones = np.random.default_rng(0).random((900, 3)) * [30, 30, 0], tf.ones(900)
        >>> serve = model.signatures["serving_default"]  # doctest: +SKIP
        >>> serve(xyz=xyz, return_number=ones, number_of_returns=ones)["labels"][:3].numpy()  # doctest: +SKIP
        array([2, 2, 2])
    """
    opened, out = Run.open(run), Path(out).resolve()
    require_free(out, _EXPORT, overwrite)
    check_voting(opened.settings, votes)
    import tf_ops  # TensorFlow loads here.
    from tf_seg.inference.serving import write_saved_model

    library = tf_ops.library_path() if custom_ops else None
    if custom_ops and library is None:
        raise TfSegError("The C++ ops could not be built. Install a compiler, or export without `custom_ops=True`.")
    classes = opened.settings.class_table
    with replacing(out) as folder:
        agreement = write_saved_model(opened, folder, weights, votes, custom_ops)
        table = {"names": classes.names, "codes": classes.codes.tolist(), "unclassified": classes.unclassified}
        (folder / CLASS_TABLE).write_text(json.dumps(table, indent=1) + "\n")
        if library:
            shutil.copyfile(library, folder / LIBRARY)
        if require_free(out, _EXPORT, overwrite):  # The earlier export goes only now that this one is known to be good.
            out.rename(folder.with_name(f"{folder.name}.old"))
    return agreement
