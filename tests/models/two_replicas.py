"""Prints how training on two logical CPU devices compares with one. They must be set up before TensorFlow starts."""

import json

import tensorflow as tf

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

import keras  # noqa: E402
import numpy as np  # noqa: E402
from tiny_models import batch, flat, make_repeatable, stepper, tiny  # noqa: E402

from tf_seg.models.optimizers import Adam, Muon  # noqa: E402

STRATEGY = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def halves(data):
    def half(context):
        return tf.nest.map_structure(lambda tensor: tf.split(tensor, 2)[context.replica_id_in_sync_group], data)

    return STRATEGY.experimental_distribute_values_from_function(half)


def spread(values):
    """The largest difference between the replicas' copies."""
    first, second = zip(*(STRATEGY.experimental_local_results(value) for value in values), strict=True)
    return float(abs(flat(first) - flat(second)).max())


def adam():
    """Its epsilon is so large that it feels the size of the gradient."""
    return Adam(0.1, epsilon=0.01, use_ema=True)


def muon():
    return Muon(0.01, epsilon=0.01, use_ema=True)


def compare(name, jit_compile, optimizer=adam, **options):
    results = []
    for strategy in (tf.distribute.get_strategy(), STRATEGY):
        with strategy.scope():
            model = make_repeatable(tiny(name, dropout=0.0, **options))
            model.compile(optimizer(), jit_compile=jit_compile and bool(results))
        start, step = flat(model.weights), stepper(model)
        data = halves(batch(model)) if results else batch(model)
        step(data)
        if name == "attan":
            model.begin_epoch(1)
        logs = step(data)
        results.append(flat([*model.weights, *logs.values()]))
    return {
        "moved": float(abs(flat(model.weights) - start).max()),
        "difference": float(abs(results[0] - results[1]).max()),
        "spread": spread(variable.value for variable in model.state_variables),
    }


def overflow_on_one_replica():
    with STRATEGY.scope():
        model = tiny("pointwise", dropout=0.5)
        model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(), 8.0), accumulate=2)
    (inputs, labels), step = batch(model), stepper(model)
    start = flat(model.weights)
    step(halves((inputs, labels)))
    result = {"moved": float(abs(flat(model.weights) - start).max()), "spread": spread(w.value for w in model.weights)}
    before = flat(model.trainable_weights)
    inputs["features"] *= np.array([1, 1, 1, np.nan], np.float32)[:, None, None]
    step(halves((inputs, labels)))
    skipped = np.array_equal(flat(model.trainable_weights), before)
    return result | {"skipped": skipped, "scale": float(model.optimizer.dynamic_scale.numpy())}


if __name__ == "__main__":
    outcomes = {
        "attan": compare("attan", True, label_noise=0.0),
        "ganet": compare("ganet", False),
        "muon": compare("pointwise", False, muon, widths=(8, 8)),
        "scaled muon": compare(
            "pointwise", False, lambda: keras.optimizers.LossScaleOptimizer(muon(), 8.0), widths=(8, 8)
        ),
        "pointwise": overflow_on_one_replica(),
    }
    print(json.dumps(outcomes))
