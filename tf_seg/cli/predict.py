"""`tf-seg predict`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tf_seg.cli import options
from tf_seg.errors import TfSegError

if TYPE_CHECKING:
    from tf_seg.inference.survey.file_jobs import Changes
    from tf_seg.settings import Classes

_MOST_ROWS = 40


def predict(
    run: options.RunFolder,
    files: Annotated[list[str], Argument(metavar="FILES...", help="Files, folders or patterns.")],
    out: Annotated[str, Option(metavar="PATH", help="A folder, or a file if there is one input.")],
    format: Annotated[str | None, Option(help="What to write into a folder, such as laz, ply or labels.")] = None,
    field: Annotated[str | None, Option(help="Write to this field, and leave the existing classes alone.")] = None,
    confidence: Annotated[bool, Option("--confidence", help="Add the highest class probability.")] = False,
    probabilities: Annotated[bool, Option("--probabilities", help="Add each class's probability.")] = False,
    relabel_all: Annotated[bool, Option("--relabel-all", help="Also relabel classes that the run lacks.")] = False,
    only_classes: Annotated[
        str | None, Option(metavar="CODES", help="Change only the points that now have these classes, such as 0,1.")
    ] = None,
    context: Annotated[bool, Option(help="Use the points of adjoining files as context.")] = True,
    votes: options.VoteCount = 1,
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    weights: options.WhichWeights = None,
    label_field: options.LabelField = None,
    units: options.Units = None,
    columns: options.Columns = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what is at --out, but a survey's edits.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Spread the files over a Dask cluster.")] = None,
) -> None:
    """Label files with a run. A folder of tiles is one survey, and running again finishes what is missing."""
    from tf_seg.errors import count_of
    from tf_seg.inference.survey.predict_files import predict_files
    from tf_seg.progress import console
    from tf_seg.settings import Run

    report = predict_files(
        run,
        files,
        out,
        overwrite,
        scheduler,
        format=format,
        field=field,
        confidence=confidence,
        probabilities=probabilities,
        relabel_all=relabel_all,
        only_classes=only_classes,
        context=context,
        votes=votes,
        seed=seed,
        weights=weights,
        label_field=label_field,
        units=units,
        columns=columns,
    )
    if report.skipped:
        console.print(f"Skipped {count_of(len(report.skipped), 'finished file')}.")
    if report.edited:
        console.print(f"Kept {count_of(len(report.edited), 'edited file')}.")
    if report.changes:
        print_changes(report.changes, Run.open(run).settings.class_table)
    if report.failed:
        total = len(report.failed) + len(report.written) + len(report.skipped) + len(report.edited)
        raise TfSegError(f"{len(report.failed)} of {total} files failed. Mend them, and run the same command again.")


def print_changes(changes: Changes, classes: Classes) -> None:
    """A row for each old class. Unlike a matrix, it fits a terminal whatever the number of classes."""
    from rich import box
    from rich.table import Column, Table

    from tf_seg.progress import console

    names = {code: name for name, codes in classes.members.items() for code in codes}

    def named(code: int | None) -> str:
        return "none" if code is None else f"{code} {names.get(code, '')}".rstrip()

    rows: dict[int | None, Counter[int]] = {}
    for (old, new), count in changes.items():
        rows.setdefault(old, Counter())[new] = count
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("points", "kept"))
    table = Table("old class", *numbers, "new classes", box=box.SIMPLE)
    for old in sorted(rows, key=lambda code: (code is not None, code))[:_MOST_ROWS]:
        moved = [f"{named(new)}: {count:,}" for new, count in rows[old].most_common() if new != old]
        kept = 0 if old is None else rows[old][old]
        table.add_row(named(old), f"{rows[old].total():,}", f"{kept:,}", "; ".join(moved))
    if len(rows) > _MOST_ROWS:
        table.add_row(f"and {len(rows) - _MOST_ROWS:,} more")
    console.print(table)
