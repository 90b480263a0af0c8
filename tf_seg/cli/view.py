"""`tf-seg view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tf_seg.cli import options
from tf_seg.cli.evaluate import Overwrite


def view(
    file: Annotated[Path, Argument(help="A point cloud.")],
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="Also show this run's labels and attention.")
    ] = None,
    out: Annotated[Path | None, Option(help="The page to write. Default: the cloud's name with .html, here.")] = None,
    no_attention: Annotated[bool, Option("--no-attention", help="Save the time that attention maps take.")] = False,
    label_field: options.LabelField = None,
    units: options.Units = None,
    columns: options.Columns = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a 3D view of a cloud, as one HTML file that opens offline."""
    from tf_seg.report.view import view

    out = out or Path(f"{file.stem}.html")
    view(
        file,
        run,
        out,
        attention=not no_attention,
        overwrite=overwrite,
        columns=columns,
        units=units,
        label_field=label_field,
    )
    print(f"Open {out.resolve().as_uri()}")
