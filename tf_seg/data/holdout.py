"""Choosing a validation part that is spatially separate from the training part."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from tf_seg.data.dataset import Source, Splits
from tf_seg.io import Cloud

SHARE = 0.15
_CORNER_SHARES = (SHARE, 0.3, 0.5)
_FEW_FILES = 12
_SWEEPS = 4
_RARE = 1000
"""A code with fewer points than this weighs less in the balance."""


class Corner(NamedTuple):
    """All that lies beyond (`x`, `y`) in metres, in the directions of the signs `east` and `north`."""

    x: float
    y: float
    east: int
    north: int

    def contains(self, xyz: np.ndarray) -> np.ndarray:
        """Which of `[N, 3]` points lie in the corner."""
        return (self.east * (xyz[:, 0] - self.x) >= 0) & (self.north * (xyz[:, 1] - self.y) >= 0)


class Part(NamedTuple):
    """A part of a file, with the points of each code in it. `region` is a corner, or whether it is the whole file."""

    region: Corner | bool
    counts: dict[int, int]


def corners(xyz: np.ndarray, weights: np.ndarray) -> Iterator[Corner]:
    """Squares of several sizes at the corners of a weighted sample. Unlike a strip, a square has room for a crop."""
    low, high = np.quantile(xyz[:, :2], [0.01, 0.99], axis=0, weights=weights, method="inverted_cdf")
    for share, signs in product(_CORNER_SHARES, product((1, -1), repeat=2)):
        tip = np.where(np.array(signs) > 0, high, low)
        depth = ((tip - xyz[:, :2]) * signs).max(axis=1)
        side = np.quantile(depth, share, weights=weights, method="inverted_cdf")
        x, y = (tip - side * np.array(signs)).tolist()
        yield Corner(x, y, *signs)


def choose(files: Sequence[Sequence[Part]]) -> list[Part]:
    """Takes one part of each file, so that validation has about `SHARE` of every code and neither side lacks one.

    A file offers first nothing, then all of itself, then its corners.
    """
    codes = sorted({code for parts in files for code in parts[1].counts})
    offers = [np.array([[part.counts.get(code, 0) for code in codes] for part in parts]) for parts in files]
    totals = np.sum([counts[1] for counts in offers], axis=0)
    many = len(offers) > _FEW_FILES
    chosen = [int(index % 7 == 3) if many else min(2, len(counts) - 1) for index, counts in enumerate(offers)]
    held = np.sum([counts[choice] for counts, choice in zip(offers, chosen, strict=True)], axis=0)
    for _, (index, counts) in product(range(_SWEEPS), enumerate(offers)):
        others, rows = held - counts[chosen[index]], np.arange(len(counts))
        # A file that is cut is read twice and loses context, and any change has to be worth it.
        costs = _imbalance(others + counts, totals) + 1e-3 * (rows > 1) + 1e-4 * (rows != chosen[index])
        chosen[index] = int(costs.argmin())
        held = others + counts[chosen[index]]
    return [parts[choice] for parts, choice in zip(files, chosen, strict=True)]


def hold_out(sources: Sequence[Source], parts: Sequence[Part]) -> Splits:
    """Each source's part validates, and the rest of it trains."""
    train, validation = [], []
    for source, (region, _) in zip(sources, parts, strict=True):
        if isinstance(region, Corner):
            train.append(_cut(source, region, inside=False))
            validation.append(_cut(source, region, inside=True))
        else:
            (validation if region else train).append(source)
    return Splits(train, validation)


def _cut(source: Source, corner: Corner, inside: bool) -> Source:
    name = f"{source.name} ({'held-out corner' if inside else 'training part'})"
    read = partial(_read_cut, source, corner, inside)
    return replace(source, name=name, read=read, version=f"{source.version} {corner}")


def _read_cut(source: Source, corner: Corner, inside: bool) -> Iterator[Cloud]:
    return (cloud[corner.contains(cloud.metres) == inside] for cloud in source.read())


def _imbalance(held: np.ndarray, totals: np.ndarray) -> np.ndarray:
    shares, overall = held / np.maximum(totals, 1), held.sum(axis=1) / totals.sum()
    errors = (shares - SHARE) ** 2 + 0.3 * (shares < 0.01) + (shares > 0.99)
    weights = np.minimum(totals / _RARE, 1)
    return errors @ weights / weights.sum() + 10 * (overall - SHARE) ** 2 + 10 * ((overall == 0) | (overall == 1))
