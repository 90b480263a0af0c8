"""`tf-seg evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from tf_seg.cli import options
from tf_seg.errors import TfSegError, printable

Voting = Annotated[Literal["cover", "regular"], Option(help="regular is the original RandLA-Net's.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]


def evaluate(
    run: options.RunFolder,
    files: Annotated[list[str] | None, Argument(help="Labelled files, folders or patterns.")] = None,
    data_root: options.DataRoot = None,
    json_file: Annotated[Path | None, Option("--json", help="Write the scores here too.")] = None,
    report: Annotated[Path | None, Option(help="Write the HTML report here, and not in the run.")] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write no HTML report.")] = False,
    submission: Annotated[Path | None, Option(help="Label the server's test clouds into this new folder.")] = None,
    weights: options.WhichWeights = None,
    votes: options.VoteCount = 1,
    voting: Voting = "cover",
    label_field: options.LabelField = None,
    units: options.Units = None,
    columns: options.Columns = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a run on its test split or on labelled files, or write a benchmark submission."""
    if submission and (files or json_file or report):
        raise TfSegError("--submission scores nothing, so it takes no FILES, --json or --report. Run it on its own.")
    if files and data_root:
        raise TfSegError("FILES are scored in place of the dataset. Leave out either them or --data-root.")
    if not files and (label_field or units or columns):
        raise TfSegError("--label-field, --units and --columns say how to read FILES. Name the files after the run.")
    if report and no_report:
        raise TfSegError("--report and --no-report contradict each other. Leave one out.")
    if submission:
        from tf_seg.evaluation.submission import submit

        count = submit(run, submission, data_root, weights, votes, voting)
        print(f"Wrote the labels of {count:,} clouds in {printable(submission)}. Zip its contents for the server.")
        return
    from tf_seg.evaluation.protocol import evaluate
    from tf_seg.io import ReadOptions
    from tf_seg.report.scores_page import EvaluationFiles
    from tf_seg.settings import Run

    outputs = EvaluationFiles(json_file, report or not no_report, overwrite)
    reading = ReadOptions(columns, units, label_field)
    evaluation = evaluate(run, files or (), data_root, weights, votes, voting, reading)
    print_scores(evaluation.to_json())
    if saved := outputs.save(Run.open(run), evaluation):
        print("Saved " + ", ".join(map(printable, saved)))
    else:
        print("To save these results, add --json FILE or --report FILE.")


def print_scores(result: Mapping[str, Any]) -> None:
    """Prints an evaluation, given as JSON."""
    from rich import box
    from rich.table import Column, Table

    from tf_seg.evaluation.results import result_scores
    from tf_seg.evaluation.scores import percent, score_title
    from tf_seg.progress import console

    def line(values: Mapping[str, float], *keys: str) -> str:
        return "  ".join(f"{score_title(key)} {percent(values[key])}" for key in keys)

    scores = result_scores(result)
    table = Table("class", *(Column(name, justify="right") for name in ("IoU", "recall", "points")), box=box.SIMPLE)
    for name, iou, recall, support in zip(scores.names, scores.iou, scores.recall, scores.support, strict=True):
        table.add_row(name, percent(iou), percent(recall), f"{support:,}")
    console.print(table)
    chosen = ", chosen on the test set" if result["chosen_on_test"] else ""
    console.print(f"{line(result, 'miou', 'oa', 'macc')}  ({result['data']}, {result['weights']} epoch{chosen})")
    console.print(line(result, *result["tallies"]), style="dim")
    for row in result["published"]:
        console.print(f"Published for {row['name']}: {line(row['scores'], *row['scores'])}  ({row['source']})")
