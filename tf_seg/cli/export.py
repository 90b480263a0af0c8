"""`tf-seg export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tf_seg.cli import options


def export(
    run: options.RunFolder,
    out: Annotated[Path, Option(help="The SavedModel folder to make.")],
    weights: options.WhichWeights = None,
    votes: options.VoteCount = 1,
    custom_ops: Annotated[bool, Option("--custom-ops", help="Use the faster C++ ops; not for TF Serving.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write a SavedModel that labels raw points with TensorFlow alone."""
    from tf_seg.inference.export import LIBRARY, export
    from tf_seg.progress import console
    from tf_seg.settings import Run

    agreement = export(run, out, weights, votes, custom_ops, overwrite)
    from tf_seg.inference.serving import input_columns

    console.print(f"Exported to {out}. It agrees with predict on {agreement:.2%} of a probe cloud.")
    console.print(f"serving_default takes {', '.join(['xyz', *input_columns(Run.open(run).settings)])}.")
    if custom_ops:
        console.print(f"Call tf.load_op_library on {out.absolute() / LIBRARY} before loading it.")
