"""Times every model, interface and file format on clouds of several kinds and sizes, to show how the cost grows.

    python benchmarks/wide.py DATA [--sizes 1000 100000 10000000] [--parts formats models interfaces]

DATA holds `s3dis-sample`, `lidar-hd` and `semantickitti-sample`. A cloud is cut down to a size by keeping the points
nearest to its middle, and grown by repeating it side by side. The models have their S3DIS recipes and random weights.
"""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from peer import make_floor, random_run, wall

import tf_seg
from tf_seg.io import Cloud, find_clouds

MODELS = ("randlanet", "ganet", "pointnet2", "attan")
FORMATS = ("las", "laz", "ply", "csv", "npy")


def resized(cloud: Cloud, size: int) -> Cloud:
    """`size` coloured and labelled points."""
    xyz = cloud.xyz - np.median(cloud.xyz, axis=0)
    xyz = xyz[np.sort(np.argsort(np.square(xyz[:, :2]).sum(axis=1))[:size])]
    copies = math.ceil(size / len(xyz))
    shifts = np.array([(*divmod(copy, math.isqrt(copies)), 0) for copy in range(copies)]) * np.ptp(xyz, axis=0)
    random = np.random.default_rng(0)
    xyz = (shifts[:, None] + xyz).reshape(-1, 3)[:size].round(3)
    return Cloud(xyz, random.integers(256, size=(size, 3), dtype=np.uint8), random.integers(13, size=size))


def kinds(data: Path) -> dict[str, tuple[Cloud, float]]:
    """Each kind of cloud, with the grid that suits it."""
    town = Cloud.concatenate(map(tf_seg.read_cloud, find_clouds(data / "lidar-hd/test")))
    scan = tf_seg.read_cloud(find_clouds(data / "semantickitti-sample/sequences/08/velodyne")[0])
    return {
        "rooms": (make_floor(data / "s3dis-sample"), 0.04),
        "airborne": (town, 0.3),
        "spinning LiDAR": (scan, 0.16),
        "duplicates": (Cloud(np.zeros((1, 3))), 0.04),
    }


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def heading(title: str, sizes: Sequence[int]) -> None:
    print(f"\n| {title} | {' | '.join(f'{size:,}' for size in sizes)} |\n|---{'|--:' * len(sizes)}|")


def row(name: str, times: Iterable[float]) -> None:
    print(f"| {name} | {' | '.join(f'{each:.3g}' for each in times)} |", flush=True)


def formats(arguments: argparse.Namespace, folder: Path) -> None:
    town = kinds(arguments.data)["airborne"][0]
    clouds = [resized(town, size) for size in arguments.sizes]
    heading("Seconds to", arguments.sizes)
    for suffix in FORMATS:
        paths = [folder / f"{len(cloud)}.{suffix}" for cloud in clouds]
        tf_seg.write_cloud(clouds[0], folder / f"warm.{suffix}")
        row(
            f"write {suffix}", (seconds(partial(tf_seg.write_cloud, *each)) for each in zip(clouds, paths, strict=True))
        )
        row(f"read {suffix}", (seconds(partial(tf_seg.read_cloud, path)) for path in paths))


def models(arguments: argparse.Namespace, folder: Path) -> None:
    heading("Seconds to label, warm", arguments.sizes)
    clouds = kinds(arguments.data)
    for model in arguments.models:
        for kind in arguments.kinds or clouds:
            cloud, grid = clouds[kind]
            run = random_run(folder / model / kind, model=model, grid_size=grid, rescale=True)
            predict = tf_seg.load(run.path).predict
            predict(resized(cloud, 1000))
            row(f"{model}, {kind}", (seconds(partial(predict, resized(cloud, size))) for size in arguments.sizes))


def interfaces(arguments: argparse.Namespace, folder: Path) -> None:
    heading("Seconds to label rooms", arguments.sizes)
    clouds = [resized(make_floor(arguments.data / "s3dis-sample"), size) for size in arguments.sizes]
    paths = [folder / f"{len(cloud)}.laz" for cloud in clouds]
    for cloud, path in zip(clouds, paths, strict=True):
        tf_seg.write_cloud(cloud, path)
    for model in arguments.models:
        run = random_run(folder / model, model=model).path
        command = (sys.executable, "-m", "tf_seg", "predict", run, "--overwrite", "--out", folder / "out.laz")
        wall(*command, paths[0])
        row(f"{model}, `tf-seg predict`", (wall(*command, path)[0] for path in paths))
        row(f"{model}, SavedModel, warm", served(run, clouds))


def served(run: Path, clouds: Sequence[Cloud]) -> Iterable[float]:
    """A cloud past the export's limit is given in several calls."""
    tf_seg.export(run, run / "export")
    import tensorflow as tf

    from tf_seg.inference.serving import MAX_POINTS

    model = tf.saved_model.load(str(run / "export"))

    def label(cloud: Cloud) -> None:
        for part in (cloud[start : start + MAX_POINTS] for start in range(0, len(cloud), MAX_POINTS)):
            model.signatures["serving_default"](xyz=part.xyz, colors=part.colors.astype(np.float32))

    label(clouds[0])
    return (seconds(partial(label, cloud)) for cloud in clouds)


def main() -> None:
    parts = {part.__name__: part for part in (formats, models, interfaces)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000, 10_000_000])
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--kinds", nargs="+", help="rooms, airborne, 'spinning LiDAR' or duplicates; by default all")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](arguments, Path(folder))


if __name__ == "__main__":
    main()
