"""Measures whether `tf-seg predict` stays flat in memory and linear in time, and whether tiling leaves seams.

    python benchmarks/streaming.py RUN TILES    # TILES: a folder of adjoining, labelled LAS or LAZ tiles

The tiles are merged, and the merge is repeated side by side to make one LAZ file of each size. Time and peak memory
are those of the whole process, with TensorFlow's start, reading and writing.
"""

import argparse
import contextlib
import io
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import laspy
import numpy as np

import tf_seg
from tf_seg.data.tiling import TiledCloud
from tf_seg.evaluation.scores import Scores, confusion_matrix
from tf_seg.inference.point_labels import UNSEEN, PointLabels
from tf_seg.io import find_clouds
from tf_seg.settings import Run

SEEDS = 5


def merge(tiles: Sequence[Path], path: Path) -> None:
    """The tiles must share a point format. laspy rescales each to the first one's scales and offsets."""
    with laspy.open(path, "w", header=laspy.read(tiles[0]).header) as writer:
        for tile in tiles:
            writer.write_points(laspy.read(tile).points)


def repeat(source: Path, size: int, path: Path) -> None:
    """Writes `size` points: copies of `source` on a square grid, the last one cut short."""
    las = laspy.read(source)
    x, y = np.array(las.X), np.array(las.Y)
    copies = math.ceil(size / len(x))
    with laspy.open(path, "w", header=las.header) as writer:
        for index in range(copies):
            row, column = divmod(index, math.ceil(math.sqrt(copies)))
            las.X, las.Y = x + column * (np.ptp(x) + 1), y + row * (np.ptp(y) + 1)
            writer.write_points(las.points[: size - index * len(x)])


def measure(run: str, source: Path) -> tuple[float, float, float]:
    """The wall seconds, CPU seconds and peak gigabytes of one `tf-seg predict`."""
    out = source.with_name("labelled.laz")
    command = [sys.executable, "-m", "tf_seg", "predict", run, str(source), "--out", str(out), "--overwrite"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def print_sizes(run: str, merged: Path, millions: Sequence[float]) -> None:
    print("| Points | Seconds | Microseconds a point | CPU microseconds a point | Peak GB |\n|---|---|---|---|---|")
    for size in (round(count * 1e6) for count in millions):
        repeat(merged, size, merged.with_name("repeated.laz"))
        wall, cpu, peak = measure(run, merged.with_name("repeated.laz"))
        print(f"| {size:,} | {wall:.0f} | {wall / size * 1e6:.1f} | {cpu / size * 1e6:.1f} | {peak:.2f} |", flush=True)


def label_in_tiles(segmenter: tf_seg.Segmenter, cloud: tf_seg.Cloud, tile_points: int, seed: int) -> np.ndarray:
    assert cloud.labels is not None
    labels = PointLabels(len(cloud))
    with TiledCloud("the merge", [cloud], segmenter.settings, tile_points) as tiled:
        segmenter.label(tiled, labels, seed=seed)
    return np.where(labels.indices[:] == UNSEEN, cloud.labels, segmenter.classes.codes[labels.indices[:]])


def label_as_survey(run: str, tiles: Sequence[Path], out: Path, context: bool, seed: int) -> np.ndarray:
    with contextlib.redirect_stdout(io.StringIO()):
        options = {"relabel_all": True, "context": context, "format": "labels", "seed": seed, "overwrite": True}
        report = tf_seg.predict_files(run, tiles, out, **options)
    return np.concatenate([np.loadtxt(report.written[tile], np.int64, ndmin=1) for tile in tiles])


def print_seams(run: str, tiles: Sequence[Path], merged: Path, tile_points: int) -> None:
    segmenter, cloud, classes = tf_seg.load(run), tf_seg.read_cloud(merged), Run.open(run).settings.class_table
    assert cloud.labels is not None
    out = merged.with_name("survey")
    ways = {
        "The merge, untiled": partial(label_in_tiles, segmenter, cloud, len(cloud)),
        f"The merge, in tiles of {tile_points:,} points": partial(label_in_tiles, segmenter, cloud, tile_points),
        f"The {len(tiles)} files as a survey": partial(label_as_survey, run, tiles, out, True),
        f"The {len(tiles)} files with --no-context": partial(label_as_survey, run, tiles, out, False),
    }
    truth = classes.encode(cloud.labels)
    print(f"\n| Labelled as | mIoU over {SEEDS} seeds |\n|---|---|")
    for name, label in ways.items():
        confusions = [confusion_matrix(truth, classes.encode(label(seed)), len(classes)) for seed in range(SEEDS)]
        scores = [Scores(classes.names, confusion).miou for confusion in confusions]
        print(f"| {name} | {np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("tiles")
    parser.add_argument("--millions", type=float, nargs="*", default=[5, 50], help="the sizes, in millions of points")
    parser.add_argument("--tile-points", type=int, default=100_000, help="for tiled against untiled; 0 leaves it out")
    arguments = parser.parse_args()
    tiles = find_clouds(arguments.tiles)
    with tempfile.TemporaryDirectory() as folder:
        merged = Path(folder, "merged.laz")
        merge(tiles, merged)
        # The sizes come first: a child's peak memory starts at that of its parent, which TensorFlow would raise.
        print_sizes(arguments.run, merged, arguments.millions)
        if arguments.tile_points:
            print_seams(arguments.run, tiles, merged, arguments.tile_points)


if __name__ == "__main__":
    main()
