"""`tf-seg compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tf_seg.cli.evaluate import Overwrite
from tf_seg.occupancy import file_kind, require_free


def compare(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Run folders.")],
    json_file: Annotated[Path | None, Option("--json", help="Write the table here, with every value.")] = None,
    markdown: Annotated[Path | None, Option(help="Write the table here as Markdown.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Show several runs in one table, with the mean and standard deviation over seeds."""
    for path, suffix in ((json_file, ".json"), (markdown, ".md")):
        if path:
            require_free(path, file_kind(suffix), overwrite)
    from rich import box
    from rich.table import Column, Table

    from tf_seg.atomic import write_text
    from tf_seg.evaluation import comparison
    from tf_seg.evaluation.results import write_json
    from tf_seg.progress import PlainConsole, console

    rows = comparison.compare(runs)
    (names, settings, *numbers), *body = comparison.cells(rows)
    columns = [Column(names, overflow="fold"), Column(settings, overflow="fold")]
    columns += [Column(heading, justify="right", no_wrap=True) for heading in numbers]
    table = Table(*columns, box=box.SIMPLE)
    for cells in body:
        table.add_row(*cells)
    # On a narrow terminal, lines that wrap are better than figures that are cut.
    PlainConsole(width=max(console.width, 140)).print(table)
    if json_file:
        write_json(json_file, rows)
    if markdown:
        write_text(markdown, comparison.markdown(rows))
