"""Times tf-seg beside Open3D-ML in one run, at the S3DIS configuration, and prints the table of docs/performance.md.

    python benchmarks/peer.py --peer-python PYTHON --rooms S3DIS_FOLDER

Each side runs each work in a process of its own, one after the other, on the same inputs. Weights do not affect speed,
so both sides' are random.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tf_seg.io import Cloud, write_cloud
from tf_seg.settings import Run
from tf_seg.training.configure import resolve
from tf_seg_datasets.s3dis import S3DIS

HERE = Path(__file__).parent
CROP = 40960


def make_floor(rooms: Path) -> Cloud:
    """Sixteen rooms side by side on a 6.2 m by 3.4 m grid."""
    offices = [source for source in S3DIS(data_root=rooms).splits().train if "office" in source.name]
    clouds = [Cloud.concatenate(source.read()) for source in offices[:16]]
    for index, cloud in enumerate(clouds):
        cloud.xyz = cloud.xyz - cloud.xyz.min(axis=0) + [6.2 * (index % 4), 3.4 * (index // 4), 0]
    return Cloud.concatenate(clouds)


def write_inputs(floor: Cloud, folder: Path) -> None:
    import tf_ops

    random = np.random.default_rng(0)
    xyz, colors, labels = floor.xyz.astype(np.float32), floor.colors.astype(np.float32), floor.labels.astype(np.int32)
    np.savez(folder / "floor.npz", xyz=floor.xyz, colors=colors, labels=labels)
    write_cloud(Cloud(floor.xyz, colors.astype(np.uint8)), folder / "floor.ply")
    rows = np.arange(10**6) % len(floor)
    np.savez(folder / "million.npz", points=xyz[rows], features=colors[rows], labels=labels[rows])

    xyz, colors, labels = (tensor.numpy() for tensor in tf_ops.grid_subsample(xyz, 0.04, colors / 255, labels)[:3])
    centers = random.choice(xyz, 2)
    rows = np.stack([random.permutation(np.argsort(np.square(xyz - each).sum(axis=1))[:CROP]) for each in centers])
    crops = xyz[rows] - centers[:, None]
    np.savez(folder / "crops.npz", xyz=crops, features=np.dstack([crops, colors[rows]]), labels=labels[rows])
    print(f"The floor has {len(floor):,} points and {len(xyz):,} voxels.\n")
    random_run(folder / "run", model="randlanet")


def random_run(path: Path, **settings: object) -> Run:
    """An S3DIS run that has not been trained."""
    from tf_seg.models.saved import create_model

    run = Run(path, resolve({"dataset": "s3dis", **settings}))
    run.write_weights("last", create_model(run.settings).segmenter.get_weights())
    run.save()
    return run


def wall(*command: object, status: int = 0) -> tuple[float, str]:
    """How long a whole process takes, and what it prints."""
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode != status:
        sys.exit(result.stderr)
    return time.perf_counter() - start, result.stdout


def measure(python: str, script: str, folder: Path) -> dict[str, float]:
    figures: dict[str, float] = {}
    for work in ("parts", "training", "labelling"):
        seconds, output = wall(python, HERE / script, work, folder)
        figures |= json.loads(output.splitlines()[-1]) | {f"{work}_process": seconds}
    return figures


def measure_commands(rooms: Path, folder: Path) -> dict[str, float]:
    command = (sys.executable, "-m", "tf_seg")
    predict = (*command, "predict", folder / "run", folder / "floor.ply", "--out")
    train = (*command, "train", "--dataset", "s3dis", "--data-root", rooms, "--model", "randlanet", "--set")
    train += ("num_points=8192", "batch_size=4", "steps_per_epoch=25", "epochs=2", "refresh_steps=0")
    figures = {
        "help": min(wall(*command, "--help")[0] for _ in range(3)),
        "mistyped": min(wall(*command, "train", "--datset", "s3dis", status=2)[0] for _ in range(3)),
        "predict_first": wall(*predict, folder / "first.ply")[0],
        "predict": wall(*predict, folder / "second.ply")[0],
    }
    started = time.perf_counter()
    with subprocess.Popen([*map(str, train), "--out", folder / "short"], stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("The first step"))
        figures["first_step"] = time.perf_counter() - started
        process.communicate()
    last = Run.open(folder / "short").read_history()[-1]
    return figures | {"waiting": 100 * last["seconds_waiting"] / last["seconds"]}


def print_table(ours: dict[str, float], peer: dict[str, float]) -> None:
    def row(work: str, mine: float, theirs: float, unit: str) -> None:
        mine, theirs = (value * (1000 if unit == "ms" else 1) for value in (mine, theirs))
        digits = {"ms": 0, "s": 1, "GB": 2}[unit]
        print(f"| {work} | {mine:,.{digits}f} {unit} | {theirs:,.{digits}f} {unit} | {theirs / mine:.1f}x |")

    print("| Work | tf-seg | Open3D-ML | Ratio |\n|---|---|---|---|")
    for key, work, unit in (
        ("pyramid", "Neighbour pyramid, 40,960 points", "ms"),
        ("grid", "Grid subsampling, a million points", "ms"),
        ("forward", "RandLA-Net forward pass, 40,960 points", "ms"),
        ("step", "RandLA-Net training step, 2 x 40,960 points", "ms"),
        ("step_memory", "The same, peak memory", "GB"),
        ("label", f"Labelling the floor from Python, warm ({ours['crops']:.0f} crops)", "s"),
    ):
        row(work, ours[key], peer[key], unit)
    row("The same by `tf-seg predict`, whole process", ours["predict"], peer["labelling_process"], "s")
    row("The same, on a run's first use", ours["predict_first"], peer["labelling_process"], "s")
    for key, work in (("on_batch", "RandLA-Net's `predict_on_batch`"), ("ganet", "GA-Net forward pass")):
        ratio = ours[key] / ours["forward"]
        print(f"| {work} | {1000 * ours[key]:.0f} ms | | {ratio:.2f} of RandLA-Net's forward pass |")
    print(f"| From the start of `train` to the end of its first step | {ours['first_step']:.1f} s | | |")
    print(f"| Share of an epoch spent waiting for input | {ours['waiting']:.1f}% | | |")
    print(f"| `tf-seg --help`; a mistyped option | {ours['help']:.2f} s; {ours['mistyped']:.2f} s | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", required=True, help="an interpreter that has open3d-cpu[ml] and torch")
    parser.add_argument("--rooms", required=True, type=Path, help="S3DIS rooms in the raw layout")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(make_floor(arguments.rooms), folder)
        peer = measure(arguments.peer_python, "side_open3d.py", folder)
        ours = measure(sys.executable, "side_tf_seg.py", folder) | measure_commands(arguments.rooms, folder)
    print_table(ours, peer)


if __name__ == "__main__":
    main()
