"""`tf-seg tune`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from tf_seg.cli import options
from tf_seg.errors import TfSegError

if TYPE_CHECKING:
    from tf_seg.tuning.trials import Outcome


def tune(
    dataset: options.DatasetName = None,
    data_root: options.DataRoot = None,
    train: options.TrainFiles = None,
    val: options.ValFiles = None,
    model: options.ModelName = None,
    out: Annotated[Path | None, Option(help="The search's folder. Default: runs/DATASET-MODEL-search.")] = None,
    method: Annotated[Literal["hyperband", "bayesian", "random"], Option(help="How to search.")] = "hyperband",
    space: Annotated[Path | None, Option(help="A YAML file of settings to search. Default: the model's.")] = None,
    trials: Annotated[int | None, Option(min=1, help="The most trials. Default: 20, or all of Hyperband's.")] = None,
    recipe: options.Recipe = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    resume: Annotated[bool, Option("--resume", help="Go on with an interrupted search.")] = False,
) -> None:
    """Search for the settings with the best validation mIoU."""
    given = {"dataset": dataset, "data_root": data_root, "train": train, "val": val, "model": model}
    chosen = options.chosen_settings(config, assignments, **given, recipe=recipe, seed=seed)
    if not {"dataset", "train"} & chosen.keys():
        raise TfSegError("Say what to search on: --dataset s3dis, --dataset demo, or --train FILES.")
    from tf_seg.settings.parsing import read_config
    from tf_seg.tuning.search import BEST, run_search

    out = out or Path("runs", f"{chosen.get('dataset', 'files')}-{chosen.get('model', 'ganet')}-search")
    if outcomes := run_search(out, chosen, method, read_config(space) if space else None, trials, resume):
        print_ranking(outcomes)
        print(f"The runs are in {out / 'runs'}. Train the best settings with: tf-seg train --config {out / BEST}")


def print_ranking(outcomes: Sequence[Outcome]) -> None:
    import pandas as pd

    rows = [
        {
            "rank": rank,
            "mIoU": "failed" if outcome.failure else f"{outcome.miou:.1f}",
            "epochs": outcome.epochs,
            **{key: str(value) for key, value in outcome.values.items()},
            "run": outcome.folder.name if outcome.folder else "-",
        }
        for rank, outcome in enumerate(outcomes, start=1)
    ]
    print(pd.DataFrame(rows).to_string(index=False))  # However many settings there are, no value is cut short.
