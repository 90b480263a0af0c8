"""Prints the memory that one training step of each published recipe needs, as XLA plans it for this device.

    python benchmarks/memory.py [DATASET:MODEL]...

Each step is compiled at the recipe's own batch size and is not run, so no data and little memory are needed. The figure
is the sum of XLA's buffers: inputs, weights, optimiser state, activations and gradients.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

from tf_seg.settings import Settings
from tf_seg.training.configure import resolve

RECIPES = [
    *("s3dis:ganet", "s3dis:pointnet2", "s3dis:attan"),
    *("semantic3d:ganet", "scannet:attan", "semantickitti:randlanet"),
]


def compile_step(settings: Settings) -> None:
    import numpy as np
    import tensorflow as tf

    from tf_seg.models.saved import create_model
    from tf_seg.training.optimization import create_loss, create_optimizer

    model = create_model(settings)
    model.compile(create_optimizer(settings, 1), create_loss(settings, np.ones(len(settings.classes))))
    shape = (settings.batch_size, settings.num_points)
    inputs = {"features": tf.zeros((*shape, settings.num_features)), **model.geometry(tf.random.uniform((*shape, 3)))}
    step = tf.function(model.train_step, jit_compile=True, autograph=False)
    step.experimental_get_compiler_ir((inputs, tf.zeros(shape, tf.int32)))("optimized_hlo")


def take_planned_bytes(dumps: Path) -> int:
    """The total of the largest program that XLA has described in `dumps`, which is then emptied."""
    reports = [path.read_text() for path in dumps.glob("*memory-usage-report.txt")]
    for path in dumps.iterdir():
        path.unlink()
    return max(int(re.search(r"Total bytes(?: used)?: (\d+)", report)[1]) for report in reports)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=RECIPES, metavar="DATASET:MODEL")
    recipes = parser.parse_args().recipes
    with tempfile.TemporaryDirectory() as dumps:
        # The buffers are planned before machine code is made, so that need not be optimised.
        os.environ["XLA_FLAGS"] = f"--xla_dump_to={dumps} --xla_dump_hlo_as_text --xla_backend_optimization_level=0"
        print("| Dataset | Model | Batch | Points | GB |\n|---|---|--:|--:|--:|")
        for dataset, model in (recipe.split(":") for recipe in recipes):
            settings = resolve({"dataset": dataset, "model": model, "recipe": "paper"})
            compile_step(settings)
            size = take_planned_bytes(Path(dumps)) / 1e9
            print(f"| {dataset} | {model} | {settings.batch_size} | {settings.num_points:,} | {size:.1f} |", flush=True)


if __name__ == "__main__":
    main()
