"""Trains small jobs as one process of a cluster, or on two logical CPU devices, and records what it saw.

Usage: replica.py FOLDER NAME JOB...
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_seg
from tf_seg.layers import BatchNorm, PointDropout, Unit
from tf_seg.layers.nesting import all_layers
from tf_seg.models import AttAN, GANet, SegmentationModel
from tf_seg.settings import Run

CROPS = []  # The first point of each crop that a frozen model has trained on.


class Frozen:
    """With batch norm frozen and no noise, a crop's gradient depends on that crop alone."""

    def build(self, input_shape=None):
        super().build(input_shape)
        for layer in all_layers(self):
            if isinstance(layer, BatchNorm):
                layer.trainable = False

    def train_step(self, data):
        tf.numpy_function(lambda points: CROPS.extend(points.tolist()), [data[0]["features"][:, 0, :3]], [])
        return super().train_step(data)


class FrozenGANet(Frozen, GANet):
    pass


class FrozenAttAN(Frozen, AttAN):
    def build(self, input_shape=None):
        super().build(input_shape)
        # A fresh adversary gives every labelling the same score.
        self.gumbel.noise, kernel = tf.zeros, self.adversary.score.kernel
        kernel.assign(np.random.default_rng(0).normal(0, 0.3, kernel.shape))


class Perceptron(SegmentationModel):
    """Each kind of state that a checkpoint holds, in few variables: a cluster takes long to trace each one."""

    def __init__(self, num_classes, num_features, **kwargs):
        super().__init__(num_classes, num_features, **kwargs)
        self.unit, self.dropout = Unit(4, name="unit"), PointDropout(0.5, name="dropout")
        self.logits = keras.layers.Dense(num_classes, name="logits")

    def geometry(self, xyz, size=None):
        return {"xyz": self.cycle(xyz, size)}

    def call(self, inputs, training=False):
        return self.logits(self.dropout(self.unit(inputs["features"], training=training), training=training))


DATA = {"dataset": "demo", "rooms": 2, "grid_size": 0.12, "shape": False, "relief": False}
COMMON = DATA | {"num_points": 128, "batch_size": 4, "xla": False}
GANET = {"widths": [4], "ratios": [4], "neighbors": 4, "group_size": 8, "cross_blocks": 1}
ATTAN = {"centers": [16], "radii": [0.4], "group_points": 4, "width": 4, "adversary_width": 4, "optimizer": "adam"}
# The Lovász term is not a sum over points, so it depends on how a batch is split.
ONE_STEP = {"lovasz": 0.0, "epochs": 1, "steps_per_epoch": 1, "refresh_steps": 0, "dropout": 0.0, "optimizer": "adam"}
LONGER = {"epochs": 3, "steps_per_epoch": 2, "refresh_steps": 2, "weight_average": 0.9}
JOBS = {
    "frozen-ganet": COMMON | GANET | ONE_STEP | {"model": FrozenGANet},
    "frozen-attan": COMMON | ATTAN | ONE_STEP | {"model": FrozenAttAN, "pretrain_epochs": 0, "label_noise": 0.0},
    "perceptron": COMMON | LONGER | {"model": Perceptron, "sampler": "regular"},
    "attan": COMMON | ATTAN | LONGER | {"model": "attan", "pretrain_epochs": 1, "xla": True},
}


def train(out, job, resume=False, die_in_epoch=None):
    """Returns the crops and epochs that this process trained on, and each of its replicas' state and gradient."""
    epochs = []
    CROPS.clear()

    def begin_epoch(epoch, logs):
        if epoch == die_in_epoch:
            while not Run.open(out).read_checkpoint()[0]:
                time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        epochs.append(epoch)

    watcher = keras.callbacks.LambdaCallback(on_epoch_begin=begin_epoch)
    tf_seg.train(out, resume, callbacks=[watcher], **JOBS[job])
    model = watcher.model

    def copies(variables):
        local = [model.distribute_strategy.experimental_local_results(variable.value) for variable in variables]
        return [np.concatenate([np.ravel(each) for each in copy]).tolist() for copy in zip(*local, strict=True)]

    # After one step, Adam's first moment is a fixed multiple of the gradient.
    moments = [variable for variable in model.state_variables if variable.path.endswith("_momentum")]
    record = {"crops": list(CROPS), "epochs": epochs, "xla": model._accumulator.jit_compile}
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
