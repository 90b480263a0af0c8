"""What training needs to know of a labelled file, from one pass that is remembered."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import Field

from tf_seg.atomic import write_text
from tf_seg.data.dataset import Source
from tf_seg.data.fingerprint import cache_root, fingerprint
from tf_seg.data.holdout import Corner, Part, corners
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, Reader, summarize
from tf_seg.io.random_sample import RandomSample
from tf_seg.progress import progress_bar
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
        """The number of points with finite coordinates."""
        return sum(self.counts.values())

    @property
    def parts(self) -> list[Part]:
        """What could validate: nothing, the whole file, or one of its corners."""
        return [Part(False, {}), Part(True, self.counts), *(Part(*corner) for corner in self.corners)]


def profiles(readers: Sequence[Reader]) -> list[Profile]:
    """Reads, in parallel, the files that have not been seen as they now are."""
    paths = [cache_root() / f"{fingerprint(Source.from_reader(reader), _LAYOUT)}.json" for reader in readers]
    found: dict[Path, Profile] = {}
    for path in paths:
        with suppress(OSError, ValueError):
            found[path] = Profile.model_validate_json(path.read_bytes())
    missing = {path: reader for path, reader in zip(paths, readers, strict=True) if path not in found}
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


def _measure(reader: Reader) -> Profile:
    # Each code has a sample of its own, so that a rare class is placed as well as a common one.
    samples: dict[int, RandomSample] = defaultdict(lambda: RandomSample(_SAMPLE_POINTS))
    random = np.random.default_rng(0)

    def sample_codes(cloud: Cloud) -> None:
        assert cloud.labels is not None
        xyz, finite = cloud.metres, cloud.finite
        codes = np.unique(cloud.labels[finite]).tolist()
        if len({*codes, *samples}) > MOST_CODES:
            raise TfSegError(
                f"{reader.path} has more than {MOST_CODES} different labels, which look like instances, not classes."
                " Name the field of classes with `label_field`."
            )
        for code in codes:
            members = xyz.compress(finite & (cloud.labels == code), axis=0)
            samples[code].add(random.random(len(members)), members)

    summary = summarize(reader, sample_codes)
    if not samples:
        return Profile()
    counts = {code: samples[code].count for code in sorted(samples)}
    kept = {code: sample.columns[0] for code, sample in samples.items()}
    xyz = np.concatenate(list(kept.values()))
    weights = np.concatenate([np.full(len(points), counts[code] / len(points)) for code, points in kept.items()])
    low, high = np.quantile(xyz, [0.01, 0.99], axis=0, weights=weights, method="inverted_cdf")
    return Profile(
        counts=counts,
        corners=[
            (corner, {code: round(counts[code] * corner.contains(points).mean()) for code, points in kept.items()})
            for corner in corners(xyz, weights)
        ],
        spacing=summary.spacing,
        diagonal=float(np.linalg.norm(high - low)),
        has_color=summary.color_peak > 0,
        returns=summary.most_returns,
    )
