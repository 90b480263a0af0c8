"""SemanticKITTI (Behley et al., ICCV 2019), read from its raw download."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tf_seg.data import Dataset, Source, Splits
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, open_cloud
from tf_seg.settings.specs import model_spec
from tf_seg_datasets import outdoor

logger = logging.getLogger(__name__)

CLASSES = {
    "car": [10, 252],
    "bicycle": [11],
    "motorcycle": [15],
    "truck": [18, 258],
    "other-vehicle": [20, 13, 16, 256, 257, 259],
    "person": [30, 254],
    "bicyclist": [31, 253],
    "motorcyclist": [32, 255],
    "road": [40, 60],
    "parking": [44],
    "sidewalk": [48],
    "other-ground": [49],
    "building": [50],
    "fence": [51],
    "vegetation": [70],
    "trunk": [71],
    "terrain": [72],
    "pole": [80],
    "traffic-sign": [81],
}
COUNTS = (
    *(55437630, 320797, 541736, 2578735, 3274484, 552662, 184064, 78858, 240942562, 17294618),
    *(170599734, 6369672, 230413074, 101130274, 476491114, 9833174, 129609852, 4506626, 1168181),
)
TRAIN, VALIDATION, TEST = (*range(8), 9, 10), (8,), range(11, 22)

RANDLANET = {
    "origin": "absolute",
    "centering": "none",
    "sampler": "scans",
    "center_noise": 0.0,
    "steps_per_epoch": None,
    "pad_first": False,
    "class_counts": COUNTS,
    "vote_smoothing": 0.98,
}


class SemanticKITTI(Dataset):
    """Single scans. Sequence 08 validates and is scored here; the server scores sequences 11 to 21."""

    title: ClassVar[str] = "SemanticKITTI"

    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = {"classes": CLASSES, "ignore": [0, 1, 52, 99], "grid_size": 0.06}
        paper = chosen["recipe"] == "paper"
        spec = model_spec(chosen["model"])
        if spec.uses_blocks:
            return values | (outdoor.BLOCKS if paper else {})
        if spec.levels.keys() >= {"widths", "ratios"}:
            values |= {"widths": (16, 64, 128, 256), "ratios": (4, 4, 4, 4)}
        return values | {"num_points": 45056} | (RANDLANET if paper else {})

    def splits(self) -> Splits:
        train, validation = self._scans(TRAIN), self._scans(VALIDATION)
        if not validation:
            raise self._missing("sequence 08")
        return Splits(train, validation, validation_is_test=True)

    def submission_sources(self) -> Sequence[Source]:
        if absent := [f"{number:02}" for number in TEST if not self._folder(number).is_dir()]:
            logger.warning(f"{self._root} lacks the test sequences {', '.join(absent)}; the server needs them all.")
        if test := self._scans(TEST, labelled=False):
            return test
        if not (validation := self._scans(VALIDATION, labelled=False)):
            raise self._missing("the sequences 11 to 21")
        logger.warning("Sequence 08 is written instead, which the benchmark's own scripts can score.")
        return validation

    def submission_name(self, source: Source) -> str:
        sequence, scan = source.name.split("/")
        return f"sequences/{sequence}/predictions/{scan}.label"

    def write_submission(self, folder: Path, source: Source, codes: np.ndarray) -> None:
        path = folder / self.submission_name(source)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(codes.astype("<u4").tobytes())

    @property
    def _root(self) -> Path:
        root = self.data_root or Path("data/semantickitti").absolute()
        return root / "dataset" if (root / "dataset").is_dir() else root  # The archives unpack into `dataset`.

    def _folder(self, sequence: int) -> Path:
        return self._root / "sequences" / f"{sequence:02}"

    def _scans(self, sequences: Iterable[int], labelled: bool = True) -> list[Source]:
        sources = []
        for folder in map(self._folder, sequences):
            labels = {path.stem: path for path in folder.glob("labels/*.label")}
            for scan in sorted(folder.glob("velodyne/[!.]*.bin")):
                if labelled and scan.stem not in labels:
                    raise self._missing(f"the labels of {scan.relative_to(self._root)}")
                files = [scan, labels[scan.stem]] if labelled else [scan]
                sources.append(Source(f"{folder.name}/{scan.stem}", files, partial(_read, scan)))
        return sources

    def _missing(self, what: str) -> TfSegError:
        return TfSegError(
            f"{self._root} lacks {what}; it should hold sequences/00/velodyne/*.bin, sequences/00/labels/*.label and so"
            " on. Unpack the scans and the labels from http://semantic-kitti.org/dataset.html into one folder, and give"
            " it as `data_root`."
        )


def _read(scan: Path) -> Iterator[Cloud]:
    return open_cloud(scan).chunks()
