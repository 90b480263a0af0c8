"""Stage 4: deciding which of a file's codes change, and writing its copy."""

import filecmp
from contextlib import nullcontext

import numpy as np

from tf_seg.atomic import replacing
from tf_seg.inference.point_labels import DiskColumn, PointLabels
from tf_seg.inference.survey.file_jobs import Changes, EditedError
from tf_seg.inference.survey.read_stage import ReadFile
from tf_seg.inference.survey.request import Request
from tf_seg.io import asprs, write_labelled


def write_file(file: ReadFile, labels: PointLabels, request: Request) -> Changes:
    """Writes the source with its new codes. The output appears whole or not at all."""
    job, codes = file.job, _new_codes(file, labels, request)
    added = [labels.confidence] * request.options.confidence + list(labels.probabilities)
    fields: dict = dict(zip(request.added_fields, added, strict=True))  # The writers only slice these columns.
    destination = file.scratch / f"result-{job.destination.name}" if job.only_compares else job.destination
    is_replaced = job.in_place and not job.only_compares
    with replacing(destination.resolve()) if is_replaced else nullcontext(destination) as path:
        write_labelled(file.reader, path, codes.mapped(), request.options.field, fields)
    if job.only_compares and not filecmp.cmp(destination, job.destination, shallow=False):
        raise EditedError.at(job.destination)
    windows = zip(file.codes.windows(), codes.windows(), strict=True)
    return sum((_count_changes(old, new, file.tiled.labelled) for old, new in windows), Changes())


def _new_codes(file: ReadFile, labels: PointLabels, request: Request) -> DiskColumn:
    """The predicted code where a point may change, the code for unclassified where it is nowhere, or else its own."""
    classes, options, reader = request.run.settings.class_table, request.options, file.reader
    field = reader.find(options.field) if options.field else reader.label_field
    can_blank = field is None or reader.code_range(field)[0] <= classes.unclassified
    ends = [end for window in file.codes.windows() for end in (window.min(), window.max())]
    column = DiskColumn(file.scratch / "new", _narrowest([*ends, *classes.codes, classes.unclassified]))
    for codes, finite, predicted in zip(file.codes.windows(), file.finite.windows(), labels.windows(), strict=True):
        may_change = _may_change(codes, request)
        changes = may_change & (predicted >= 0)
        if file.tiled.labelled and not options.relabel_all:
            # Where a class merges several codes, a point's own code says more than the prediction does.
            changes &= classes.encode(codes) != predicted
        if can_blank:
            codes[may_change & ~finite] = classes.unclassified
        column.append(np.where(changes, classes.codes[predicted], codes))
    return column


def _may_change(codes: np.ndarray, request: Request) -> np.ndarray:
    """Which of the points' present codes the network may replace."""
    if request.only_codes:
        return np.isin(codes, request.only_codes)
    known = np.isin(codes, request.run.settings.class_table.known)
    return known | (codes <= asprs.UNCLASSIFIED) | request.options.relabel_all


def _narrowest(codes: list[int]) -> np.dtype:
    limits = [np.iinfo(name) for name in ("u1", "i1", "i2", "i4", "i8")]
    return next(kind.dtype for kind in limits if kind.min <= min(codes) and max(codes) <= kind.max)


def _count_changes(old: np.ndarray, new: np.ndarray, had_labels: bool) -> Changes:
    before, after = np.unique(old), np.unique(new)
    pairs, counts = np.unique(before.searchsorted(old) * len(after) + after.searchsorted(new), return_counts=True)
    olds = before[pairs // len(after)].tolist() if had_labels else [None] * len(pairs)
    news = after[pairs % len(after)].tolist()
    return Changes({(old, new): count for old, new, count in zip(olds, news, counts.tolist(), strict=True)})
