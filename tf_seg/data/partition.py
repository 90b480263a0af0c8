"""Cutting space into boxes that hold a bounded number of points."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Cut:
    axis: int
    at: float
    below: Cut | None
    above: Cut | None


def split(sample: np.ndarray, most: float, widest: float) -> Cut | None:
    """A k-d tree over the plan, whose leaves (None) hold at most `most` of the sample and span at most `widest`."""
    extent = np.array([np.ptp(sample[:, axis]) for axis in range(3)])
    if (len(sample) <= most and extent.max() <= widest) or not extent.any():
        return None
    # A tile keeps its full height, since heights are measured from the ground, unless it is far taller than wide.
    axis = int(np.argmax(extent * [1, 1, 1 if extent[2] > widest else 0.1]))
    values = sample[:, axis]
    if extent[axis] > widest:
        at = values.min() + extent[axis] / 2
    else:
        leaves = np.ceil(len(sample) / most)
        at = max(np.quantile(values, leaves // 2 / leaves, method="higher"), values[values > values.min()].min())
    below = values < at
    return Cut(axis, at, split(sample[below], most, widest), split(sample[~below], most, widest))


def bounds(tree: Cut | None, leaf: str) -> np.ndarray:
    """The lower and upper corner of the space that a leaf owns, which is open at the top."""
    box = np.array([[-np.inf] * 3, [np.inf] * 3])
    for side in leaf:
        assert tree
        box[int(side == "0"), tree.axis] = tree.at
        tree = tree.below if side == "0" else tree.above
    return box


def route(tree: Cut, xyz: np.ndarray, margin: float) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """For each leaf that `xyz` reaches: its name, the rows within its margin, and which of them are inside it."""
    pending: list[tuple[str, Cut | None, np.ndarray, np.ndarray]]
    pending = [("", tree, np.arange(len(xyz)), np.ones(len(xyz), bool))]
    while pending:
        name, cut, rows, inside = pending.pop()
        if cut is None:
            yield name, rows, inside
            continue
        offset = xyz[rows, cut.axis] - cut.at
        for side, child, near, within in (
            ("0", cut.below, offset < margin, offset < 0),
            ("1", cut.above, offset >= -margin, offset >= 0),
        ):
            if near.any():
                pending.append((name + side, child, rows[near], (inside & within)[near]))
