"""Measures how fast training crops are delivered with no network to feed, on a dataset of S3DIS's real size.

That is 272 generated rooms of some 70,000 voxels each. The sampler runs on one thread, so its own rate is the most that
any number of cores can deliver.
"""

import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tf_seg.data import Source
from tf_seg.io import Cloud
from tf_seg.models.saved import create_model
from tf_seg.pipeline.batches import batches
from tf_seg.pipeline.cache import prepare
from tf_seg.pipeline.samplers import SAMPLERS
from tf_seg.settings import Run
from tf_seg.training.configure import resolve
from tf_seg_datasets.demo import generate_room

ROOMS, CROPS = 272, 384
CASES = [("randlanet", "paper"), ("randlanet", "modern"), ("attan", "paper")]


def read_room(seed: int) -> Iterator[Cloud]:
    room = generate_room(seed)
    room.xyz *= 1.3
    yield room
    yield Cloud(room.xyz[::4] + np.array([0, 0, 5]), room.colors[::4], room.labels[::4])  # to make up the number


def rates(crops: Iterable[object]) -> tuple[float, float]:
    """Crops for each second on the clock, and for each second of one core."""
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in crops:
        pass
    return CROPS / (time.perf_counter() - wall), CROPS / (time.process_time() - cpu)


def measure(model: str, recipe: str) -> None:
    settings = resolve({"dataset": "s3dis", "model": model, "recipe": recipe})
    clouds = prepare([Source(str(seed), [], partial(read_room, seed)) for seed in range(ROOMS)], settings)
    plan = partial(SAMPLERS[settings.sampler](clouds, settings).plan, CROPS, np.random.default_rng(0))
    data = batches(Run(Path(), settings), clouds, plan, create_model(settings).geometry, 4, training=True)
    next(iter(data))
    (delivered, for_a_core), (planned, _) = rates(data), rates(plan())
    voxels = sum(cloud.size for cloud in clouds)
    print(
        f"| {model}, `{recipe}` | {voxels / 1e6:.0f} million | {settings.num_points:,} |"
        f" {delivered:.0f} | {for_a_core:.0f} | {planned:,.0f} |"
    )


if __name__ == "__main__":
    print("| Recipe | Voxels | Crop | Crops a second | For each core | The sampler alone |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as os.environ["TF_SEG_DATA_CACHE"]:
        for case in CASES:
            measure(*case)
