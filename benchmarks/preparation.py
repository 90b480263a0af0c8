"""Times the preparation of S3DIS text, on generated rooms of the real size, and the opening of its cache.

    python benchmarks/preparation.py [--rooms 12]

A real room has about a million points in some 35 files. The second start opens a cache of 272 rooms, as the whole
dataset has. Both figures leave out importing TensorFlow, which is printed apart.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from tf_seg.data import open_dataset
from tf_seg.io.formats.text.rows import Dialect, write_rows
from tf_seg.settings import Settings
from tf_seg.training.configure import resolve
from tf_seg_datasets.demo import generate_room
from tf_seg_datasets.s3dis import NAMES, ROOMS

ROOM_POINTS, ROOM_FILES = 1_000_000, 35


def write_room(folder: Path, seed: int, points: int) -> None:
    """A synthetic room, made as dense as a real one, in S3DIS's layout and number format."""
    room, random = generate_room(seed), np.random.default_rng(seed)
    room = room[np.sort(random.integers(len(room), size=points))]
    xyz = (room.xyz + random.normal(0, 0.01, room.xyz.shape) + [-20, 30, 0]).round(3)
    folder.mkdir(parents=True)
    for number, rows in enumerate(np.array_split(np.arange(points), ROOM_FILES)):
        with (folder / f"{NAMES[number % len(NAMES)]}_{number}.txt").open("wb") as file:
            write_rows(file, [*xyz[rows].T.copy(), *room.colors[rows].T.copy()], Dialect())


def start(settings: Settings) -> float:
    """The seconds in which a training run lists and opens its clouds."""
    from tf_seg.pipeline.cache import prepare

    began = time.perf_counter()
    splits = open_dataset(settings).splits()
    prepare([*splits.train, *splits.validation], settings)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rooms", type=int, default=12, help="how many rooms of full size to prepare")
    count = parser.parse_args().rooms
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        os.environ["TF_SEG_DATA_CACHE"] = str(root / "cache")
        for seed in range(count):
            write_room(root / f"Area_5/office_{seed}/Annotations", seed, ROOM_POINTS)
        settings = resolve({"dataset": "s3dis", "data_root": root})

        began = time.perf_counter()
        import tf_ops

        tf_ops.grid_subsample(np.zeros((1, 3), np.float32), 1.0)
        print(f"importing TensorFlow and loading the ops: {time.perf_counter() - began:.1f} s")
        seconds = start(settings)
        print(
            f"first start, {count} rooms: {seconds:.1f} s, {count * ROOM_POINTS / seconds / 1e6:.2f} million points/s"
        )

        # Opening a cache costs by the room and by the file, whatever their sizes, so the other rooms are small.
        for seed in range(count, sum(ROOMS.values())):
            write_room(root / f"Area_1/office_{seed}/Annotations", seed, 10 * ROOM_FILES)
        start(settings)
        print(f"second start, {max(count, sum(ROOMS.values()))} rooms: {start(settings):.2f} s")


if __name__ == "__main__":
    main()
