"""A sample of a cloud as the 3D view takes it: 16-bit coordinates, and layers of one byte a point to colour it by."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_seg.evaluation.sample import Sample
from tf_seg.io import color_scale, point_spacing
from tf_seg.report.palette import class_colors
from tf_seg.settings import IGNORED, Classes

NO_VALUE = 255

Layer = dict[str, Any]


def scene(
    name: str, sample: Sample, classes: Classes | None = None, code_names: Mapping[int, str] | None = None
) -> dict[str, Any]:
    """With a run's `classes`, the labels are the truth. Otherwise each code is shown, under its name if it has one."""
    rows = np.random.default_rng(0).permutation(_without_strays(sample.cloud.metres))  # Any first part is a sample too.
    cloud, painted = sample.cloud[rows], {key: values[rows] for key, values in sample.layers.items()}
    xyz, layers = cloud.metres, []
    if cloud.colors is not None and sample.peak:
        colors = np.nan_to_num(cloud.colors * (255 / color_scale(sample.peak))).clip(0, 255).round()
        layers.append({"name": "colour", "rgb": _encoded(colors, "u1")})
    layers.append(_scalar("height", xyz[:, 2], " m"))
    if np.any(cloud.fields.get("intensity", 0)):
        layers.append(_scalar("intensity", cloud.fields["intensity"]))
    truth = classes.encode(cloud.labels) if classes and cloud.labels is not None else np.full(len(cloud), IGNORED)
    if classes and (truth >= 0).any():
        layers.append(_categories("truth", truth, classes.names, "ignored"))
    elif cloud.labels is not None:
        codes, indices = np.unique(cloud.labels, return_inverse=True)
        layers.append(_categories("labels", indices, [(code_names or {}).get(code, f"code {code}") for code in codes]))
    if classes and "prediction" in painted:
        predicted = painted.pop("prediction")
        layers.append(_categories("prediction", predicted, classes.names, "left out"))
        if (truth >= 0).any():
            wrong = np.where((truth >= 0) & (predicted >= 0), truth != predicted, IGNORED)
            layers.append(_categories("errors", wrong, ["right", "wrong"], "not scored", ["#c3cad6", "#ff3b4e"]))
    layers += [_scalar(key.replace("_", " "), values) for key, values in painted.items()]

    xyz -= xyz.min(axis=0)
    step = xyz.max() / 65535 or 1.0
    return {
        "name": name,
        "total": sample.count,
        "xyz": _encoded(np.rint(xyz / step), "<u2"),
        "spacing": (point_spacing(xyz) or 0) / step,
        "focus": (np.quantile(xyz, [0.02, 0.98], axis=0) / step).tolist(),
        "cut": 0.8 if _has_ceiling(xyz) else 1.0,
        "layers": layers,
    }


def _without_strays(xyz: np.ndarray) -> np.ndarray:
    """The rows that are not so far out as to shrink the rest to a dot."""
    low, high = np.quantile(xyz, [0.005, 0.995], axis=0, method="nearest")
    reach = (high - low).max() / 2
    return np.flatnonzero(((xyz >= low - reach) & (xyz <= high + reach)).all(axis=1))


def _has_ceiling(xyz: np.ndarray) -> bool:
    """Whether most of the plan has points both near the top and near the bottom, so that the view must be cut open."""
    shares = xyz / np.maximum(xyz.max(axis=0), 1e-9)
    cells = (shares[:, :2] * 15.99).astype(np.intp) @ [1, 16]
    covered = np.intersect1d(cells[shares[:, 2] > 0.8], cells[shares[:, 2] < 0.3])
    return len(covered) > 0.6 * len(np.unique(cells))


def _categories(
    name: str, indices: np.ndarray, names: Sequence[str], missing: str = "other", colors: Sequence[str] = ()
) -> Layer:
    values = np.where((indices >= 0) & (indices < NO_VALUE), indices, NO_VALUE).astype(np.uint8)
    entries = dict(enumerate(zip(names, colors or class_colors(names), strict=True))) | {NO_VALUE: (missing, "#596273")}
    legend = [
        {"value": value, "name": entries[value][0], "color": entries[value][1], "share": count / len(values)}
        for value, count in enumerate(np.bincount(values).tolist())
        if count
    ]
    return {"name": name, "values": _encoded(values, "u1"), "legend": legend}


def _scalar(name: str, values: np.ndarray, unit: str = "") -> Layer:
    known, values = np.isfinite(values), values.astype(np.float64)
    low, high = np.quantile(values[known], [0.01, 0.99]) if known.any() else (0, 0)
    levels = np.where(known, ((values - low) / (high - low or 1)).clip(0, 1) * (NO_VALUE - 1), NO_VALUE)
    return {"name": name, "values": _encoded(np.rint(levels), "u1"), "range": [low, high], "unit": unit}


def _encoded(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
