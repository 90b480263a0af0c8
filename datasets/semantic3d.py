"""Semantic3D (Hackel et al., ISPRS 2017), read from its raw download: semantic-8 and reduced-8."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tf_seg.data import Dataset, Source, Splits
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, read_table
from tf_seg.settings.specs import model_spec
from tf_seg_datasets import outdoor

logger = logging.getLogger(__name__)

NAMES = (
    *("man-made terrain", "natural terrain", "high vegetation", "low vegetation"),
    *("buildings", "hard scape", "scanning artefacts", "cars"),
)
VALIDATION = ("bildstein_station3", "sg27_station2")
CHALLENGES = {
    "semantic-8": (
        "birdfountain_station1",
        *(f"castleblatten_station{number}" for number in (1, 5)),
        *(f"marketplacefeldkirch_station{number}" for number in (1, 4, 7)),
        *(f"sg27_station{number}" for number in (3, 6, 8, 10)),
        *(f"sg28_station{number}" for number in (2, 5)),
        *(f"stgallencathedral_station{number}" for number in (1, 3, 6)),
    ),
    "reduced-8": (
        "marketplacefeldkirch_station4-reduced",
        "sg27_station10-reduced",
        "sg28_station2-reduced",
        "stgallencathedral_station6-reduced",
    ),
}
_FILE = re.compile(r"(?P<site>[a-z0-9]+_)?(?P<station>station\d+)_[a-z_]*rgb[a-z_]*(?P<reduced>-reduced)?")

RANDLANET = {
    "origin": "absolute",
    "centering": "xy",
    "class_balance": 1.0,
    "pad_first": False,
    "rotate": True,
    "scale": 0.2,
    "flip": True,
    "jitter": 0.001,
    "augment_geometry": False,
    "class_counts": (5181602, 5012952, 6830086, 1311528, 10476365, 946982, 334860, 269353),
    "vote_smoothing": 0.98,
    "vote_threshold": 3.5,
}


class Semantic3D(Dataset):
    """RandLA-Net's two validation scans are scored here. A submission holds every test scan that is present."""

    title: ClassVar[str] = "Semantic3D"

    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        classes = {name: [code] for code, name in enumerate(NAMES, 1)}
        values = {"classes": classes, "ignore": [0], "features": ["color"], "grid_size": 0.06}
        paper = chosen["recipe"] == "paper"
        if model_spec(chosen["model"]).uses_blocks:
            return values | (outdoor.BLOCKS if paper else {})
        return values | {"num_points": 65536, "batch_size": 4} | (RANDLANET if paper else {})

    def splits(self) -> Splits:
        scans, labels = self._find(".txt"), self._find(".labels")
        sources = {}
        for name in sorted(scans.keys() - set().union(*CHALLENGES.values())):
            if name not in labels:
                raise self._missing(f"the labels of {scans[name].name}")
            sources[name] = Source(name, [scans[name], labels[name]], partial(read_scan, scans[name], labels[name]))
        if not (validation := [sources.pop(name) for name in VALIDATION if name in sources]):
            raise self._missing(f"the validation scans, {' and '.join(VALIDATION)}")
        return Splits(list(sources.values()), validation, validation_is_test=True)

    def submission_sources(self) -> Sequence[Source]:
        scans, sources = self._find(".txt"), []
        for challenge, names in CHALLENGES.items():
            sources += [Source(name, [scans[name]], partial(read_scan, scans[name])) for name in names if name in scans]
            if 0 < len(absent := [name for name in names if name not in scans]) < len(names):
                logger.warning(f"{self._root} lacks {', '.join(absent)}; the server needs all of {challenge}.")
        if not sources:
            raise self._missing("the test scans")
        return sources

    def submission_name(self, source: Source) -> str:
        name = source.name.replace("_station", "_" if source.name.startswith("sg") else "")
        return name.replace("marketplace", "marketsquare") + ".labels"

    @property
    def _root(self) -> Path:
        return self.data_root or Path("data/semantic3d").absolute()

    def _find(self, suffix: str) -> dict[str, Path]:
        """The files in the root, or one folder down, by scan. One archive unpacks without its site's name."""
        paths = sorted(self._root.glob(f"*/*{suffix}")) + sorted(self._root.glob(f"*{suffix}"))
        matches = ((_FILE.fullmatch(path.stem.lower()), path) for path in paths)
        return {f"{m['site'] or 'neugasse_'}{m['station']}{m['reduced'] or ''}": path for m, path in matches if m}

    def _missing(self, what: str) -> TfSegError:
        return TfSegError(
            f"{self._root} lacks {what}; it should hold files such as bildstein_station3_xyz_intensity_rgb.txt and"
            " .labels. Unpack the archives from http://www.semantic3d.net into one folder, and give it as `data_root`."
        )


def read_scan(points: Path, labels: Path | None = None) -> Iterator[Cloud]:
    """Lines of `x y z intensity r g b`, with one code on each line of `labels`. Both files are streamed."""
    blocks = (block[:, 0] for block in read_table(labels, 1, np.int64)) if labels else iter(())
    codes, point_count, label_count = np.empty(0, np.int64), 0, 0
    for table in read_table(points, 7):
        point_count += len(table)
        while label_count < point_count and (block := next(blocks, None)) is not None:
            codes, label_count = np.concatenate([codes, block]), label_count + len(block)
        if not labels or label_count >= point_count:
            yield Cloud(table[:, :3], table[:, 4:], codes[: len(table)] if labels else None, {"intensity": table[:, 3]})
            codes = codes[len(table) :]
    label_count += sum(map(len, blocks))
    if labels and label_count != point_count:
        raise TfSegError(
            f"{labels} has {label_count:,} labels for the {point_count:,} points of {points}. Unpack both again."
        )
