"""What training needs to know of a labelled file, from one pass that is remembered."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import Field

from tf_seg.atomic import write_text
from tf_seg.data.dataset import Source
from tf_seg.data.fingerprint import cache_root, fingerprint
from tf_seg.data.holdout import Corner, corners
from tf_seg.errors import TfSegError
from tf_seg.io import color_peak
from tf_seg.io.spacing import SpacingSample
from tf_seg.progress import progress_bar
from tf_seg.settings.features import GROUPS
from tf_seg.settings.schema import Schema

MOST_CODES = 256
_LAYOUT = "profile 2"
_SAMPLE_POINTS = 4096
_MOST_THREADS = 4


class Profile(Schema):
    """`counts` holds the points of each code, and `corners` an estimate of the same for parts that could validate.

    `spacing` and the `diagonal` of the cloud without its strays are in metres. `returns` is the most in one pulse.
    """

    counts: dict[int, int] = Field(default_factory=dict)
    corners: list[tuple[Corner, dict[int, int]]] = Field(default_factory=list)
    spacing: float = 0.0
    diagonal: float = 0.0
    has_color: bool = False
    returns: float = 0.0

    @property
    def size(self) -> int:
        return sum(self.counts.values())


def profiles(sources: Sequence[Source]) -> list[Profile]:
    """Reads, in parallel, the sources that have not been seen as they now are."""
    paths = [cache_root() / f"{fingerprint(source, _LAYOUT)}.json" for source in sources]
    found: dict[Path, Profile] = {}
    for path in paths:
        with suppress(OSError, ValueError):
            found[path] = Profile.model_validate_json(path.read_bytes())
    missing = {path: source for path, source in zip(paths, sources, strict=True) if path not in found}
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        with progress_bar("Reading", len(missing), "files") as advance:
            for path, profile in zip(missing, pool.map(_measure, missing.values()), strict=True):
                found[path] = profile
                with suppress(OSError):  # A cache that cannot be written only costs time.
                    write_text(path, profile.model_dump_json())
                advance()
    finally:
        pool.shutdown(cancel_futures=True)
    return [found[path] for path in paths]


class _ClassSample:
    """A bounded random sample of each code's points, so that a rare class is placed as well as a common one."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()
        self._kept: dict[int, np.ndarray] = defaultdict(lambda: np.empty((0, 4)))  # x, y, z and a random rank
        self._random = np.random.default_rng(0)

    def add(self, code: int, xyz: np.ndarray) -> None:
        self.counts[code] += len(xyz)
        rows = np.concatenate([self._kept[code], np.column_stack([xyz, self._random.random(len(xyz))])])
        self._kept[code] = rows[np.argpartition(rows[:, 3], min(_SAMPLE_POINTS, len(rows) - 1))[:_SAMPLE_POINTS]]

    def weighted(self) -> tuple[np.ndarray, np.ndarray]:
        """The sampled coordinates, and how many points each stands for."""
        weights = [np.full(len(rows), self.counts[code] / len(rows)) for code, rows in self._kept.items()]
        return np.concatenate(list(self._kept.values()))[:, :3], np.concatenate(weights)

    def counts_in(self, corner: Corner) -> dict[int, int]:
        return {code: round(self.counts[code] * corner.contains(rows).mean()) for code, rows in self._kept.items()}


def _measure(source: Source) -> Profile:
    sample, spacing, peak, returns = _ClassSample(), SpacingSample(), 0.0, 0.0
    for cloud in source.read():
        assert cloud.labels is not None
        finite = np.isfinite(cloud.xyz).all(axis=1)
        xyz, labels = cloud.metres[finite], cloud.labels[finite]
        codes = np.unique(labels).tolist()
        if len({*codes, *sample.counts}) > MOST_CODES:
            raise TfSegError(
                f"{source.name} has more than {MOST_CODES} different labels, which look like instances, not classes."
                " Name the field of classes with --label-field."
            )
        for code in codes:
            sample.add(code, xyz[labels == code])
        spacing.add(xyz)
        peak = max(peak, color_peak(cloud.colors))
        if all(name in cloud.fields for name in GROUPS["returns"]):
            returns = max(returns, float(np.nan_to_num(cloud.fields["number_of_returns"]).max()))
    if not sample.counts:
        return Profile()
    xyz, weights = sample.weighted()
    low, high = np.quantile(xyz, [0.01, 0.99], axis=0, weights=weights, method="inverted_cdf")
    return Profile(
        counts=dict(sorted(sample.counts.items())),
        corners=[(corner, sample.counts_in(corner)) for corner in corners(xyz, weights)],
        spacing=spacing.spacing(),
        diagonal=float(np.linalg.norm(high - low)),
        has_color=peak > 0,
        returns=returns,
    )
