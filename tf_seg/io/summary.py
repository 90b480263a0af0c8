"""What a file holds, from one pass in bounded memory."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tf_seg.io.cloud import Cloud, color_peak
from tf_seg.io.reader import Reader
from tf_seg.io.spacing import SpacingSample
from tf_seg.io.units import Units


@dataclass(frozen=True)
class Summary:
    """The measured contents of a cloud, as `summarize` returns them.

    Attributes:
        count: All points, the invalid ones included.
        invalid: The points whose coordinates are not finite.
        bounds: `[2, 3]`, the lowest and highest valid coordinates in the file's units; None if there are none.
        spacing: The typical distance between neighbours in metres; 0 with fewer than two distinct points.
        fields: The numeric attributes other than coordinates, colours and labels.
        constant_fields: Those of `fields` that have the same value at every point.
        color_peak: The largest colour value; 0 means no colour.
        most_returns: The most returns of one laser pulse; 0 if the file does not number its returns.
        crs: The name of the coordinate reference system, if the file states one.
        units: Metres per unit of each axis.
        class_counts: The points of each class code, in order of code; empty without labels.

    Example:
        >>> from tf_seg.io import open_cloud, summarize
        >>> tf_seg.write_cloud(tf_seg.Cloud([[0, 0, 0], [4, 2, 1], [np.nan, 0, 0]]), "scan.npy")
        >>> summary = summarize(open_cloud("scan.npy"))
        >>> summary.count, summary.invalid, summary.bounds.tolist()
        (3, 1, [[0.0, 0.0, 0.0], [4.0, 2.0, 1.0]])
    """

    count: int
    invalid: int
    bounds: np.ndarray | None
    spacing: float
    fields: tuple[str, ...]
    constant_fields: tuple[str, ...]
    color_peak: float
    most_returns: float
    crs: str | None
    units: Units
    class_counts: dict[int, int]


def summarize(reader: Reader, on_chunk: Callable[[Cloud], None] | None = None) -> Summary:
    """Measures a file in one pass, in bounded memory.

    Args:
        reader: The file, as `open_cloud` returns it.
        on_chunk: Called with each chunk, to measure more in the same pass.

    Returns:
        The file's counts, bounds, spacing and classes.

    Example:
        >>> from tf_seg.io import open_cloud, summarize
        >>> floor = 0.5 * np.indices((40, 40, 1)).reshape(3, -1).T
        >>> tf_seg.write_cloud(tf_seg.Cloud(floor, labels=np.full(1600, 2)), "floor.ply")
        >>> summary = summarize(open_cloud("floor.ply"))
        >>> round(summary.spacing, 1), summary.class_counts
        (0.5, {2: 1600})
    """
    count, valid, peak, returns = 0, 0, 0.0, 0.0
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    sample, classes = SpacingSample(), Counter[int]()
    constants: dict[str, np.ndarray] = {}
    for cloud in reader.chunks():
        if on_chunk:
            on_chunk(cloud)
        if count == 0:
            constants = {name: values[:1].copy() for name, values in cloud.fields.items()}
        constants = {name: value for name, value in constants.items() if _is_all(cloud.fields[name], value)}
        xyz = cloud.xyz if (finite := cloud.finite).all() else cloud.xyz[finite]
        count, valid, peak = count + len(cloud), valid + len(xyz), max(peak, color_peak(cloud.colors))
        low = np.minimum(low, [axis.min(initial=np.inf) for axis in xyz.T])
        high = np.maximum(high, [axis.max(initial=-np.inf) for axis in xyz.T])
        sample.add(cloud.metres)
        if cloud.fields.keys() >= {"return_number", "number_of_returns"}:
            returns = max(returns, float(np.nan_to_num(cloud.fields["number_of_returns"]).max()))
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
        most_returns=returns,
        crs=reader.crs,
        units=reader.units,
        class_counts=dict(sorted(classes.items())),
    )


def _is_all(values: np.ndarray, value: np.ndarray) -> bool:
    return bool((np.isnan(values) if np.isnan(value).all() else values == value).all())
