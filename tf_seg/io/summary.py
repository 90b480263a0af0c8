"""What a file holds, from one pass in bounded memory."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tf_seg.io.cloud import color_peak
from tf_seg.io.reader import Reader
from tf_seg.io.spacing import SpacingSample
from tf_seg.io.units import Units


@dataclass(frozen=True)
class Summary:
    """The measured contents of a cloud.

    Attributes:
        count: all points, the invalid ones included.
        invalid: the points whose coordinates are not finite.
        bounds: `[2, 3]`, the lowest and highest valid coordinates in the file's units; None if there are none.
        spacing: the typical distance between neighbours in metres; 0 with fewer than two distinct points.
        constant_fields: those of `fields` that have the same value at every point.
        color_peak: the largest colour value; 0 means no colour.
        class_counts: the points of each class code, in order of code; empty without labels.
    """

    count: int
    invalid: int
    bounds: np.ndarray | None
    spacing: float
    fields: tuple[str, ...]
    constant_fields: tuple[str, ...]
    color_peak: float
    crs: str | None
    units: Units
    class_counts: dict[int, int]


def summarize(reader: Reader) -> Summary:
    """Reads a file once."""
    count, valid, peak = 0, 0, 0.0
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    sample, classes = SpacingSample(), Counter[int]()
    constants: dict[str, np.ndarray] = {}
    for cloud in reader.chunks():
        if count == 0:
            constants = {name: values[:1].copy() for name, values in cloud.fields.items()}
        constants = {name: value for name, value in constants.items() if _is_all(cloud.fields[name], value)}
        xyz = cloud.xyz if np.isfinite(cloud.xyz).all() else cloud.xyz[np.isfinite(cloud.xyz).all(axis=1)]
        count, valid, peak = count + len(cloud), valid + len(xyz), max(peak, color_peak(cloud.colors))
        low = np.minimum(low, [axis.min(initial=np.inf) for axis in xyz.T])
        high = np.maximum(high, [axis.max(initial=-np.inf) for axis in xyz.T])
        sample.add(cloud.metres)
        if cloud.labels is not None:
            codes, counts = np.unique(cloud.labels, return_counts=True)
            classes.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
    return Summary(
        count=count,
        invalid=count - valid,
        bounds=np.stack([low, high]) if valid else None,
        spacing=sample.spacing(),
        fields=reader.fields,
        constant_fields=tuple(constants),
        color_peak=peak,
        crs=reader.crs,
        units=reader.units,
        class_counts=dict(sorted(classes.items())),
    )


def _is_all(values: np.ndarray, value: np.ndarray) -> bool:
    return bool((np.isnan(values) if np.isnan(value).all() else values == value).all())
