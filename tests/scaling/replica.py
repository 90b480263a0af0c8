"""Trains small jobs as one process of a cluster, or on two logical CPU devices, and records what it saw.

Usage: replica.py FOLDER NAME JOB...
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

import tf_seg
from tf_seg.layers import BatchNorm
from tf_seg.layers.nesting import all_layers
from tf_seg.training import prepared, task, trainer

COMMON = {"dataset": "demo", "rooms": 3, "grid_size": 0.12, "num_points": 128, "batch_size": 4, "xla": False}
GANET = {"model": "ganet", "widths": [4], "ratios": [4], "neighbors": 4, "group_size": 8, "cross_blocks": 1}
ATTAN = {"model": "attan", "centers": [16], "radii": [0.4], "group_points": 4, "width": 4, "adversary_width": 4}
# The Lovász term is not a sum over points, so it depends on how a batch is split.
ONE_STEP = {"lovasz": 0.0, "epochs": 1, "steps_per_epoch": 1, "refresh_steps": 0, "dropout": 0.0}
LONGER = {"epochs": 3, "steps_per_epoch": 2, "refresh_steps": 2, "weight_average": 0.9}
JOBS = {
    "frozen-ganet": COMMON | GANET | ONE_STEP,
    "frozen-attan": COMMON | ATTAN | ONE_STEP | {"pretrain_epochs": 0, "label_noise": 0.0},
    "ganet": COMMON | GANET | LONGER | {"sampler": "regular"},
    "attan": COMMON | ATTAN | LONGER | {"pretrain_epochs": 1, "xla": True},
}


def frozen(model):
    """With batch norm frozen and no Gumbel noise, a crop's gradient depends on that crop alone."""
    for layer in all_layers(model):
        if isinstance(layer, BatchNorm):
            layer.trainable = False
    if hasattr(model, "adversary"):  # A fresh adversary gives every labelling the same score.
        model.gumbel.noise, kernel = tf.zeros, model.adversary.score.kernel
        kernel.assign(np.random.default_rng(0).normal(0, 0.3, kernel.shape))
    return model


def train(out, job, resume=False, die_in_epoch=None):
    """Returns the seeds of the crops that this process loaded, and each of its replicas' state and gradient."""
    create_model, batches, train_epoch = task.create_model, prepared.batches, trainer.Trainer._train_epoch
    models, seeds, epochs = [], [], []

    def watched_model(settings):
        models.append(frozen(create_model(settings)) if job.startswith("frozen") else create_model(settings))
        return models[-1]

    def watched_batches(run, clouds, plan, geometry, size, training):
        def watched_plan():
            for entry in plan():
                seeds.extend([int(entry[2])] * training)
                yield entry

        return batches(run, clouds, watched_plan, geometry, size, training)

    def watched_epoch(self, epoch, *arguments):
        if epoch == die_in_epoch:
            while not self.run.read_checkpoint()[0]:
                time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        epochs.append(epoch)
        return train_epoch(self, epoch, *arguments)

    with (
        mock.patch.object(task, "create_model", watched_model),
        mock.patch.object(prepared, "batches", watched_batches),
        mock.patch.object(trainer.Trainer, "_train_epoch", watched_epoch),
    ):
        tf_seg.train(out, resume, **JOBS[job])
    (model,) = models

    def copies(variables):
        local = [model.distribute_strategy.experimental_local_results(variable.value) for variable in variables]
        return [np.concatenate([np.ravel(each) for each in copy]).tolist() for copy in zip(*local, strict=True)]

    # After one step, Adam's first moment is a fixed multiple of the gradient.
    moments = [variable for variable in model.state_variables if variable.path.endswith("_momentum")]
    record = {"seeds": seeds, "epochs": epochs, "xla": model._accumulator.jit_compile}
    return record | {"state": copies(model.state_variables), "gradient": copies(moments)}


def main(folder, name, jobs):
    if name == "devices":
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_visible_devices([], "GPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    writes = []
    sys.addaudithook(lambda event, paths: event in ("os.rename", "os.mkdir") and writes.append(str(paths[0])))
    for job in jobs:
        job, _, twist = job.partition(":")
        out = folder / (f"{job}-elsewhere" if twist == "elsewhere" else job)
        time.sleep(4 * (twist == "late"))
        try:
            record = train(out, job, twist in ("resume", "elsewhere"), 1 if twist == "die" else None)
        except tf_seg.TfSegError as error:
            record = {"error": str(error)}
        record["writes"] = sum(path.startswith(str(out)) for path in writes)
        with (folder / f"{name}.jsonl").open("a") as file:
            print(json.dumps(record), file=file)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
