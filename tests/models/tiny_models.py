"""Small networks and batches that the tests of the training step share."""

import keras
import numpy as np
import tensorflow as tf

from tf_seg.layers import BatchNorm
from tf_seg.layers.nesting import all_layers
from tf_seg.models import build_model
from tf_seg.models.base import SegmentationModel

CLASSES, FEATURES, POINTS = 3, 5, 64
BALLS = {"centers": (16, 4), "radii": (0.4, 0.8), "group_points": 4}
ONE_LEVEL = {"centers": (16,), "radii": (0.4,)}
OPTIONS = {
    "pointnet2": {**BALLS, "width": 4},
    "attan": {**BALLS, **ONE_LEVEL, "width": 4, "adversary_width": 8, "pretrain_epochs": 0},
    "randlanet": {"widths": (4,), "ratios": (4,), "neighbors": 4},
    "ganet": {"widths": (4,), "ratios": (4,), "neighbors": 4, "group_size": 8, "cross_blocks": 1},
}


class Pointwise(SegmentationModel):
    """A plug-in as a user would write it: stock layers that build lazily, and no code for saving."""

    def __init__(self, num_classes, num_features, widths=(8,), dropout=0.0, penalty=0.0, **kwargs):
        super().__init__(num_classes, num_features, **kwargs)
        regularizer = keras.regularizers.L2(penalty) if penalty else None
        self.hidden = [keras.layers.Dense(width, "tanh", kernel_regularizer=regularizer) for width in widths]
        self.norm = keras.layers.BatchNormalization()
        self.dropout = keras.layers.Dropout(dropout)
        self.logits = keras.layers.Dense(num_classes, dtype="float32", name="logits")

    def geometry(self, xyz, size=None):
        return {"xyz": self.cycle(xyz, size)}

    def call(self, inputs, training=False):
        features = inputs["features"]
        for layer in self.hidden:
            features = layer(features)
        return self.logits(self.dropout(self.norm(features, training=training), training=training))


def tiny(name, **options):
    keras.utils.set_random_seed(0)
    if name != "pointwise":
        return build_model(name, CLASSES, FEATURES, **OPTIONS[name] | options)
    model = Pointwise(CLASSES, FEATURES, **options)
    model.build()
    return model


def batch(model, size=4):
    """Classes are layers in height. Later crops have more ignored points, so that no two shares are equal."""
    random = np.random.default_rng(0)
    features = random.random((size, POINTS, FEATURES), np.float32)
    features[..., 3] = features[..., 2]
    labels = (features[..., 2] * CLASSES).astype(np.int32)
    labels[random.random(labels.shape) < np.linspace(0.1, 0.7, size)[:, None]] = -1
    return {"features": tf.constant(features), **model.geometry(tf.constant(features[..., :3]))}, tf.constant(labels)


def make_repeatable(model):
    """Freezes batch norm and replaces the Gumbel noise by zero, so that a crop's gradient depends on it alone."""
    for layer in all_layers(model):
        if isinstance(layer, BatchNorm | keras.layers.BatchNormalization):
            layer.trainable = False
    if hasattr(model, "adversary"):
        model.gumbel.noise = tf.zeros
        wake_adversary(model)
    return model


def wake_adversary(model):
    """A fresh adversary gives every labelling the same score."""
    kernel = model.adversary.score.kernel
    kernel.assign(np.random.default_rng(0).normal(0, 0.3, kernel.shape))


def stepper(model):
    """Calls the step as the trainer does, and returns the logs of that step alone."""
    compiled = tf.function(lambda data: model.distribute_strategy.run(model.train_step, (data,)), autograph=False)

    def step(data):
        model.reset_metrics()
        compiled(data)
        return model.get_metrics_result()

    return step


def flat(variables):
    return np.concatenate([variable.numpy().ravel() for variable in variables])


def restore(variables, values):
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
