"""Trains the `aerial` model that ships with the package.

    python examples/train_aerial.py --ign TILES... --ahn TILES... --val TILES... --work FOLDER --out FOLDER

It also shows how to join surveys whose codes and densities differ. Run again, it goes on from its last epoch.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import tf_seg
from tf_seg.io import find_clouds
from tf_seg.settings import Run

SETTINGS: dict[str, Any] = {
    "model": "randlanet",
    "widths": [16, 64, 128, 256],
    "ratios": [4, 4, 4, 4],
    "classes": {"ground": 2, "vegetation": [5, 3, 4], "building": 6, "other": 1},
    "ignore": [9, 17, 26, 64, 67],
    "drop": [65, 66],
    "features": ["returns"],
    "optional_features": ["returns"],
    "feature_dropout": 0.3,
    "grid_size": 0.3,
    "num_points": 8192,
    "steps_per_epoch": 100,
    "validation_steps": 5,
}
DENSITIES = (5, 2, 2, 1, 1, 1)
"""The points a square metre of a tile's thinned copies. Crops are drawn by the point, so sparse copies are repeated."""
SPACING = 0.5
"""The metres between points that the model declares. Files of 1 to 50 points a square metre then get no warning."""


def split_class_1(cloud: tf_seg.Cloud, teacher: Run) -> tf_seg.Cloud:
    """AHN's class 1 holds both vegetation and other things. A model trained without AHN says which each point is."""
    _, vegetation, _, other = tf_seg.load(teacher.path, "last").predict(cloud).probabilities.T
    return replace(cloud, labels=np.where((cloud.labels == 1) & (vegetation > other), 5, cloud.labels))


def write_copies(cloud: tf_seg.Cloud, name: str, folder: Path) -> None:
    """Writes a tile, and a random part of it for each lower density."""
    random = np.random.default_rng(0)
    density = len(cloud) / (25 * len(np.unique(cloud.metres[:, :2] // 5, axis=0)))
    for index, wanted in enumerate([density, *(each for each in DENSITIES if each < density)]):
        if not (path := folder / f"{name}-{index}.laz").exists():
            tf_seg.write_cloud(cloud[random.random(len(cloud)) < wanted / density], path)


def publish(run: Run, out: Path) -> None:
    """Keeps what labelling and fine-tuning need, and not where the training files lay."""
    shipped = replace(run, path=out, spacing=SPACING, settings=run.settings.model_copy(update={"dataset_options": {}}))
    shipped.save()
    shipped.write_weights("last", run.read_named_weights("last"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ign", nargs="+", required=True, help="tiles of IGN's LiDAR HD")
    parser.add_argument("--ahn", nargs="+", required=True, help="tiles of AHN")
    parser.add_argument("--val", nargs="+", required=True, help="tiles to watch the training on; they choose nothing")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    work, tiles = arguments.work, arguments.work / "tiles"
    shared = {**SETTINGS, "val": arguments.val, "resume": True}
    teacher = tf_seg.train(work / "teacher", train=arguments.ign, epochs=4, **shared)
    tiles.mkdir(exist_ok=True)
    for path in find_clouds(arguments.ign):
        write_copies(tf_seg.read_cloud(path), path.stem, tiles)
    for path in find_clouds(arguments.ahn):
        write_copies(split_class_1(tf_seg.read_cloud(path), teacher), path.stem, tiles)
    publish(tf_seg.train(work / "aerial", init_from=teacher.path, train=tiles, epochs=24, **shared), arguments.out)


if __name__ == "__main__":
    main()
