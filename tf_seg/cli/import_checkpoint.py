"""`tf-seg import-checkpoint`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tf_seg.cli import options


def import_checkpoint(
    checkpoint: Annotated[Path, Argument(help="The snapshot's prefix, one of its files, or its folder.")],
    dataset: Annotated[str, Option(help="The dataset that it was trained on.")],
    out: Annotated[Path, Option(help="The run folder to make.")],
    data_root: options.DataRoot = None,
    assignments: options.Assignments = None,
) -> None:
    """Turn a checkpoint of the original RandLA-Net or GA-Net into a run."""
    from tf_seg.training.imported import import_run

    run = import_run(checkpoint, out, options.chosen_settings(None, assignments, dataset=dataset, data_root=data_root))
    print(f"Imported a {run.settings.model} into {out}. Score it with: tf-seg evaluate {out}")
