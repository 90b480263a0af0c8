"""`tf-seg info`."""

import logging
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from tf_seg.cli import options
from tf_seg.cli.messages import with_flags
from tf_seg.errors import TfSegError, printable

if TYPE_CHECKING:
    from tf_seg.io import Reader, Summary

logger = logging.getLogger(__name__)

_MOST_CLASSES = 64


def info(
    files: Annotated[list[str], Argument(metavar="FILES...", help="Files, folders or patterns.")],
    label_field: options.LabelField = None,
    units: options.Units = None,
    columns: options.Columns = None,
) -> None:
    """Show the points, extent, spacing, fields, CRS and classes of files."""
    from tf_seg.io import ReadOptions, find_clouds, open_cloud, summarize

    reading = ReadOptions(columns, units, label_field)
    failed = False
    for path in find_clouds(files):
        try:
            reader = open_cloud(path, reading)
            summary = summarize(reader)
        except TfSegError as error:
            logger.error(str(error))
            failed = True
            continue
        print(printable(path))
        for key, lines in _describe(reader, summary).items():
            for index, line in enumerate(lines):
                print(f"  {'' if index else key:10}{with_flags(line)}")
    if failed:
        raise Exit(1)


def _describe(reader: Reader, summary: Summary) -> dict[str, list[str]]:
    from tf_seg.io import color_scale, describe_units

    invalid = f", of which {summary.invalid:,} have no finite coordinates" if summary.invalid else ""
    spans = [] if summary.bounds is None else zip("xyz", *summary.bounds, strict=True)
    varying = [name for name in summary.fields if name not in summary.constant_fields]
    no_color = "none (the fields are all zero)" if reader.has_colors else "none"
    return {
        "points": [f"{summary.count:,}{invalid}"],
        "extent": [f"{axis} {low:.3f} to {high:.3f} ({high - low:.3f})" for axis, low, high in spans],
        "spacing": [f"{summary.spacing:.3g} m"] if summary.spacing else [],
        "CRS": [summary.crs or "none"],
        "units": [reader.units_note or describe_units(summary.units)],
        "colour": [f"0 to {color_scale(summary.color_peak):g}" if summary.color_peak else no_color],
        "fields": [", ".join(varying) or "none"],
        "constant": [", ".join(summary.constant_fields)] if summary.constant_fields else [],
        "classes": _describe_classes(reader, summary),
    }


def _describe_classes(reader: Reader, summary: Summary) -> list[str]:
    from tf_seg.io import asprs

    if not summary.class_counts:
        return ["none"]
    names = asprs.NAMES if asprs.has_standard_classes(reader) else {}
    lines = [
        f"{code:>3} {names.get(code, ''):19}{count:>13,} {count / summary.count:6.1%}"
        for code, count in summary.class_counts.items()
    ]
    rest = [f"and {len(lines) - _MOST_CLASSES:,} more"] if len(lines) > _MOST_CLASSES else []
    return [f"in the field {reader.label_field}", *lines[:_MOST_CLASSES], *rest]
