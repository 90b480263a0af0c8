"""ScanNet v2 (Dai et al., CVPR 2017), read from its official meshes or from PointNet++'s pickles."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from filelock import FileLock

from tf_seg.atomic import replacing
from tf_seg.data import Dataset, Published, Source, Splits
from tf_seg.data.dataset import AbsolutePath
from tf_seg.data.fingerprint import cache_root
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, read_cloud
from tf_seg.settings.specs import model_spec
from tf_seg_datasets.pickles import read_array_lists

logger = logging.getLogger(__name__)

NYU40 = {
    **{"wall": 1, "floor": 2, "cabinet": 3, "bed": 4, "chair": 5, "sofa": 6, "table": 7, "door": 8, "window": 9},
    **{"bookshelf": 10, "picture": 11, "counter": 12, "desk": 14, "curtain": 16, "refrigerator": 24},
    **{"shower curtain": 28, "toilet": 33, "sink": 34, "bathtub": 36, "otherfurniture": 39},
}
PICKLE_ORDER = (
    *("wall", "floor", "chair", "table", "desk", "bed", "bookshelf", "sofa", "sink", "bathtub", "toilet", "curtain"),
    *("counter", "door", "window", "shower curtain", "refrigerator", "picture", "cabinet", "otherfurniture"),
)
TRAIN_SCENES, VALIDATION_SCENES = 1201, 312
TEST = [f"scene{number:04}_00" for number in range(707, 807)]
VOXEL_SIZES = {"voxel_accuracy": 0.0484, "voxel_accuracy_2cm": 0.02}
"""GA-Net's voxels and PointNet++'s, in metres."""

RANDLANET = {"origin": "corner", "class_counts": (1,) * len(NYU40)}
POINTNET2 = {
    "origin": "corner",
    "num_points": 8192,
    "block_size": 1.5,
    "block_margin": 0.2,
    "sampler": "scans",
    "min_labelled": 0.7,
    "thinning": 0.875,
    "rotate": True,
    "epochs": 201,
    "steps_per_epoch": None,
    "decay_epochs": 200_000 / TRAIN_SCENES,
}

ON_MESHES = tuple(
    Published(name, "AttAN, Tables 1 and 2", {"miou": miou})
    for name, miou in (
        *(("PointNet++", 49.89), ("PANet", 50.20), ("PANet-noise", 50.70)),
        *(("AttPointNet++", 50.12), ("AttAN", 51.18)),
    )
)
ON_PICKLES = (
    Published("PointNet++", "GA-Net, Table III", {"voxel_accuracy": 84.5}),
    Published("RandLA-Net", "GA-Net, Table III", {"voxel_accuracy": 86.1}),
    Published("GA-Net", "GA-Net, Table III", {"voxel_accuracy": 86.6}),
)


class ScanNet(Dataset):
    """`pickles` reads PointNet++'s scenes, with its order of the classes. Either way the codes are NYU40's.

    `scene_lists` is the folder of the official `scannetv2_train.txt` and `scannetv2_val.txt`; by default the root.
    """

    title: ClassVar[str] = "ScanNet"

    pickles: bool = False
    scene_lists: AbsolutePath | None = None

    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = {
            "classes": {name: [NYU40[name]] for name in (PICKLE_ORDER if self.pickles else NYU40)},
            "ignore": sorted(set(range(41)) - set(NYU40.values())),
            "grid_size": 0.02,
        }
        if chosen["recipe"] != "paper":
            return values | {"features": [] if self.pickles else ["color"]}
        return values | (POINTNET2 if model_spec(chosen["model"]).uses_blocks else RANDLANET)

    def splits(self) -> Splits:
        return self._splits

    @cached_property
    def _splits(self) -> Splits:
        if self.pickles:
            return Splits(self._unpacked("train"), self._unpacked("test"), validation_is_test=True)
        return Splits(self._meshes(self._listed("train")), self._meshes(self._listed("val")), validation_is_test=True)

    def published(self, pooled: bool = False) -> Sequence[Published]:
        splits = self.splits()
        if (len(splits.train), len(splits.validation)) != (TRAIN_SCENES, VALIDATION_SCENES):
            return ()
        return ON_PICKLES if self.pickles else ON_MESHES

    def tallies(self, xyz: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> dict[str, tuple[float, float]]:
        return {name: voxel_tally(xyz, truth, predicted, size) for name, size in VOXEL_SIZES.items()}

    def submission_sources(self) -> Sequence[Source]:
        return self._meshes(TEST, labelled=False)

    @property
    def _root(self) -> Path:
        return self.data_root or Path("data/scannet").absolute()

    def _listed(self, split: str) -> list[str]:
        path = (self.scene_lists or self._root) / f"scannetv2_{split}.txt"
        if not path.is_file():
            raise TfSegError(
                f"{path} is missing. `data_root` should hold scans/scene0000_00/*.ply and so on, from"
                " http://www.scan-net.org, and the scene lists in Tasks/Benchmark of"
                " https://github.com/ScanNet/ScanNet. For PointNet++'s scannet_train.pickle, add `pickles=True`."
            )
        return sorted(path.read_text(encoding="utf-8-sig").split())

    def _meshes(self, scenes: Sequence[str], labelled: bool = True) -> list[Source]:
        folders = {path.name: path for pattern in ("scene*", "scans*/scene*") for path in self._root.glob(pattern)}
        sources = []
        for scene in filter(folders.__contains__, scenes):
            files = [folders[scene] / f"{scene}_vh_clean_2{end}" for end in (".ply", ".labels.ply")[: 1 + labelled]]
            if absent := [path for path in files if not path.is_file()]:
                raise TfSegError(f"{absent[0]} is missing. Download that type of file for every scene.")
            sources.append(Source(scene, files, partial(read_mesh, *files)))
        if not sources:
            raise TfSegError(
                f"{self._root} has none of the scenes {', '.join(scenes[:2])} and so on, in scans/ or scans_test/."
                " Request them at http://www.scan-net.org, and give their folder as `data_root`."
            )
        if len(sources) < len(scenes):
            logger.warning(f"{self._root} has only {len(sources)} of the {len(scenes)} scenes from {scenes[0]} on.")
        return sources

    def _unpacked(self, split: str) -> list[Source]:
        """A pickle can only be read whole, so its scenes are saved one by one in the cache."""
        name = f"scannet_{split}.pickle"
        path = next((path for pattern in (name, f"*/{name}") for path in self._root.glob(pattern)), None)
        if path is None:
            raise TfSegError(
                f"{self._root} has no {name}. Download the preprocessed ScanNet data that"
                " https://github.com/charlesq34/pointnet2 links to, and give its folder as `data_root`."
            )
        folder = cache_root() / f"{path.stem}-{path.stat().st_size}-{path.stat().st_mtime_ns}"
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                unpack(path, folder)
        scenes = sorted(folder.glob("*.npz"))
        return [Source(f"{split}/{scene.stem}", [scene], partial(_read_unpacked, scene)) for scene in scenes]


def read_mesh(mesh: Path, labels: Path | None = None) -> Iterator[Cloud]:
    """The vertices of a scene, with the NYU40 ids of its labelled twin."""
    cloud = read_cloud(mesh)
    codes = read_cloud(labels, label_field="label").labels if labels else None
    if codes is not None and len(codes) != len(cloud):
        raise TfSegError(
            f"{labels} has {len(codes):,} labels for the {len(cloud):,} vertices of {mesh}. Download both again."
        )
    yield Cloud(cloud.xyz, cloud.colors, codes)


def unpack(path: Path, folder: Path) -> None:
    """Saves each scene of a pickle, with NYU40 ids in place of PointNet++'s numbers."""
    clouds, labels = read_array_lists(path, 2)
    ids = np.array([0, *(NYU40[name] for name in PICKLE_ORDER)], np.uint8)
    fitting = [xyz.shape for xyz in clouds] == [(*numbers.shape, 3) for numbers in labels]
    if not fitting or not all(np.isin(numbers, range(len(ids))).all() for numbers in labels):
        raise TfSegError(f"{path} does not give each point of each scene a label from 0 to 20. Download it again.")
    with replacing(folder) as partial_folder:
        partial_folder.mkdir()
        for index, (xyz, numbers) in enumerate(zip(clouds, labels, strict=True)):
            np.savez(partial_folder / f"{index:04}.npz", xyz=xyz, labels=ids[numbers.astype(np.intp)])


def _read_unpacked(path: Path) -> Iterator[Cloud]:
    with np.load(path) as scene:
        yield Cloud(scene["xyz"], labels=scene["labels"])


def voxel_tally(xyz: np.ndarray, truth: np.ndarray, predicted: np.ndarray, size: float) -> tuple[int, int]:
    """The voxels that are right, and those that have a truth. As in PointNet++, a voxel's first point speaks for it."""
    cells = np.ceil((xyz - xyz.min(axis=0)) / size).astype(np.int64)
    _, first = np.unique(np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1), return_index=True)
    return int((truth[first] == predicted[first]).sum()), int((truth[first] >= 0).sum())
