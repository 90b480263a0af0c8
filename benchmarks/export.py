"""Times `predict` and both kinds of export on one file, and checks their agreement.

    python benchmarks/export.py RUN FILE [--python /path/to/an/environment/with/only/tensorflow/bin/python]

Each time is the fastest of the calls that follow a first one, which is shown apart as it includes compiling.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def timed(label: Callable[[], np.ndarray], repeats: int) -> dict[str, Any]:
    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        labels = label()
        seconds.append(time.perf_counter() - started)
    return {"first": seconds[0], "later": min(seconds[1:]), "labels": labels.tolist()}


def serve(folder: Path, points: Path, repeats: int) -> None:
    """Runs in the other environment, and so imports nothing of tf-seg."""
    import tensorflow as tf

    if (folder / "tf_ops.so").exists():
        tf.load_op_library(str(folder / "tf_ops.so"))
    model, inputs = tf.saved_model.load(str(folder)), dict(np.load(points))
    print(json.dumps(timed(lambda: model.signatures["serving_default"](**inputs)["labels"].numpy(), repeats)))


def compare(run: str, file: Path, python: str, repeats: int, scratch: Path) -> None:
    import tf_seg
    from tf_seg.data.tiling import usable
    from tf_seg.inference.serving import serving_inputs

    segmenter, cloud = tf_seg.load(run), tf_seg.read_cloud(file)
    cloud = cloud[usable(cloud, segmenter.settings)]
    np.savez(scratch / "points.npz", **serving_inputs(cloud, segmenter.settings))
    expected = timed(lambda: segmenter.predict(cloud).labels, repeats)

    def report(name: str, result: dict[str, Any]) -> None:
        ratio, agreement = result["later"] / expected["later"], np.equal(result["labels"], expected["labels"]).mean()
        print(
            f"{name:<12}{result['first']:>9.2f} s{result['later']:>9.2f} s{ratio:>9.1f}x{agreement:>12.3%}", flush=True
        )

    print(f"{file.name}: {len(cloud):,} points, {len(set(expected['labels']))} classes found")
    print(f"{'':<12}{'first call':>11}{'later':>11}{'ratio':>10}{'agreement':>12}")
    report("predict", expected)
    for name in ("portable", "custom-ops"):
        tf_seg.export(run, scratch / name, custom_ops=name == "custom-ops")
        command = [python, "-I", __file__, scratch / name, scratch / "points.npz", "--serve", f"--repeats={repeats}"]
        report(name, json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("file", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the interpreter that loads the exports")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(Path(arguments.run), arguments.file, arguments.repeats)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(arguments.run, arguments.file, arguments.python, arguments.repeats, Path(folder))
