"""`tf-seg train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tf_seg.cli import options
from tf_seg.errors import TfSegError


def train(
    dataset: options.DatasetName = None,
    data_root: options.DataRoot = None,
    train: options.TrainFiles = None,
    val: options.ValFiles = None,
    label_field: options.LabelField = None,
    units: options.Units = None,
    columns: options.Columns = None,
    model: options.ModelName = None,
    out: Annotated[Path | None, Option(help="The run folder. Default: runs/DATASET-MODEL.")] = None,
    recipe: options.Recipe = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's last checkpoint.")] = False,
    init_from: Annotated[str | None, Option(metavar="RUN", help="Start from another run's weights.")] = None,
) -> None:
    """Train a model on a benchmark or on your own files."""
    chosen = options.chosen_settings(
        config,
        assignments,
        dataset=dataset,
        data_root=data_root,
        train=train,
        val=val,
        label_field=label_field,
        units=units,
        columns=columns,
        model=model,
        recipe=recipe,
        seed=seed,
    )
    if not ({"dataset", "train"} & chosen.keys() or (resume and out)):
        raise TfSegError("Say what to train on: --dataset s3dis, --dataset demo, or --train FILES.")
    from tf_seg.progress import console
    from tf_seg.training.entry import run_training

    out = out or Path("runs", f"{chosen.get('dataset', 'files')}-{chosen.get('model', 'ganet')}")
    run_training(out, chosen, resume, init_from)
    console.print(f"Saved in {out}. Score it with: tf-seg evaluate {out}")
