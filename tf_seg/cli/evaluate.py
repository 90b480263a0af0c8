"""`tf-seg evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from tf_seg.cli import options

if TYPE_CHECKING:
    from tf_seg.evaluation.scores import Scores


def evaluate(
    run: options.RunFolder,
    data_root: options.DataRoot = None,
    json_file: Annotated[Path | None, Option("--json", help="Where to write the scores.")] = None,
    weights: options.WhichWeights = None,
    votes: options.VoteCount = 1,
    voting: Annotated[Literal["cover", "regular"], Option(help="regular is the original RandLA-Net's.")] = "cover",
) -> None:
    """Score a run on its test split."""
    from tf_seg.atomic import write_text
    from tf_seg.evaluation import protocol

    result = protocol.evaluate(run, (), data_root, weights, votes, voting)
    chosen = ", chosen on the test set" if result.method["chosen_on_test"] else ""
    print_scores(result.scores, f"{result.method['data']}, {result.method['weights']} epoch{chosen}")
    if json_file:
        write_text(json_file, json.dumps(result.to_json(), indent=1) + "\n")


def print_scores(scores: "Scores", title: str) -> None:
    from rich import box
    from rich.table import Column, Table

    from tf_seg.evaluation.scores import percent
    from tf_seg.progress import console

    table = Table("class", *(Column(name, justify="right") for name in ("IoU", "recall", "points")), box=box.SIMPLE)
    for name, iou, recall, support in zip(scores.names, scores.iou, scores.recall, scores.support, strict=True):
        table.add_row(name, percent(iou), percent(recall), f"{support:,}")
    console.print(table)
    console.print(f"mIoU {percent(scores.miou)}  OA {percent(scores.oa)}  mAcc {percent(scores.macc)}  ({title})")
