"""RandLA-Net and GA-Net against the outputs of their authors' programs."""

import json
from functools import cache
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_seg.models.losses import SegmentationLoss
from tf_seg.models.tf1_import import import_checkpoint, original_names, to_keras_layout

SMALL = ["randla_small", "randla_small/ignored", "ganet_small"]
TOLERANCES = {
    "randlanet": SimpleNamespace(inference=1e-4, training=3e-4, median_gradient=5e-3),
    "ganet": SimpleNamespace(inference=5e-3, training=1e-2, median_gradient=1e-2),
}


def load(folder):
    config = json.loads((folder / "config.json").read_text())
    vectors = dict(np.load(folder / "vectors.npz"))
    inputs = {"features": vectors["features"]}
    for level in range(len(config["ratios"])):
        inputs[f"xyz_{level}" if level else "xyz"] = vectors[f"xyz_{level}"]
        inputs[f"neighbors_{level}"] = vectors[f"neigh_idx_{level}"]
        inputs[f"pool_{level}"] = vectors[f"pool_idx_{level}"]
        inputs[f"parents_{level}"] = vectors[f"up_idx_{level}"][..., 0]
    model = import_checkpoint(folder / config["checkpoint"], config["ratios"], config["k"])
    model.head.dropout.rate = 0.0
    return SimpleNamespace(
        model=model,
        config=config,
        vectors=vectors,
        inputs=inputs,
        labels=vectors["labels"] - len(config["ignored_labels"]),
        loss=SegmentationLoss(vectors["class_weights"].ravel()),
        tolerance=TOLERANCES["ganet" if "ganet" in config["model"] else "randlanet"],
    )


def compiled(function, case):
    """Under XLA, but for the folder with an ignored label, which holds the eager path to the same network."""
    return function if case.config["ignored_labels"] else tf.function(function, jit_compile=True, autograph=False)


def assert_within(actual, expected, tolerance, name=""):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance, err_msg=name)


def feeds_batch_norm(name):
    return name.endswith(("/bias", "/biases")) and not name.endswith("/fc/biases")


def record_outputs(model, monkeypatch):
    """Makes the layers that the reference samples leave their outputs in a dictionary, under its names."""
    outputs = {}

    def record(layer, *names, method="call"):
        original, remaining = getattr(layer, method), iter(names)

        def recording(*args, **kwargs):
            outputs[next(remaining)] = result = original(*args, **kwargs)
            return result

        monkeypatch.setattr(layer, method, recording)

    trunk = model.trunk
    record(trunk.sampling, *(f"pooled_{level}" for level in range(len(trunk.encoders))))
    record(trunk.bottleneck, "bottleneck")
    for level, (encoder, decoder) in enumerate(zip(trunk.encoders, reversed(trunk.decoders), strict=True)):
        record(encoder, f"encoder_{level}")
        record(decoder, f"decoder_{level}")
    if hasattr(model, "aggregation"):
        record(model.global_attention, "ga_gate", method="gate")
        record(model.global_attention, "ga_G")
        record(model.cross_blocks[-1], "ga_H")
        record(model.aggregation, "ga_X")
    else:
        record(trunk.encoders[0].narrow, "level0_mlp1")
        record(trunk.encoders[0].first_pooling, "level0_att1")
        record(trunk.encoders[0].second_pooling, "level0_att2")
    return outputs


@pytest.mark.parametrize("folder", [*SMALL, "randla_s3dis"])
def test_inference_gives_the_originals_layer_outputs_logits_and_loss(shared, folder, monkeypatch):
    case = load(shared / "reference" / folder)
    recorded = record_outputs(case.model, monkeypatch)
    outputs = compiled(lambda inputs: {"logits": case.model(inputs), **recorded}, case)(case.inputs)
    expected = {name[6:]: array for name, array in case.vectors.items() if name.startswith("infer/")}

    assert sum(np.prod(weight.shape) for weight in case.model.trainable_weights) == case.config["trainable_parameters"]
    assert_within(case.loss(case.labels, outputs["logits"]), expected.pop("loss"), 3e-4)
    correct = np.argmax(outputs["logits"], -1) == case.labels
    assert_within(correct[case.labels >= 0].mean(), expected.pop("accuracy"), 1e-6)
    for name, array in expected.items():
        assert_within(tf.reshape(outputs[name], array.shape), array, case.tolerance.inference, name)


@cache
def trained(folder):
    """A reference case after one pass in training mode."""
    case = load(folder)
    weights = {name: weight for name, weight in original_names(case.model) if weight.trainable}

    def step(inputs, labels):
        with tf.GradientTape() as tape:
            logits = case.model(inputs, training=True)
            loss = case.loss(labels, logits)
        return logits, loss, tape.gradient(loss, weights)

    case.logits, case.training_loss, case.gradients = compiled(step, case)(case.inputs, case.labels)
    return case


@pytest.mark.parametrize("folder", SMALL)
def test_training_gives_the_originals_logits_and_loss(shared, folder):
    case = trained(shared / "reference" / folder)
    assert_within(case.logits, case.vectors["train/logits"], case.tolerance.training)
    assert_within(case.training_loss, case.vectors["train/loss"], 3e-4)


@pytest.mark.parametrize("folder", SMALL)
def test_gradients_are_the_originals(shared, folder):
    case = trained(shared / "reference" / folder)
    assert {f"grad/{name}" for name in case.gradients} == {name for name in case.vectors if name.startswith("grad/")}
    gaps = {}
    for name, gradient in case.gradients.items():
        expected = to_keras_layout(name, case.vectors[f"grad/{name}"])
        if feeds_batch_norm(name):
            assert not np.any(gradient), name
        else:
            gaps[name] = np.linalg.norm(gradient - expected) / np.linalg.norm(expected)
    assert np.median(list(gaps.values())) < case.tolerance.median_gradient
    assert max(gaps.values()) < 5e-2, max(gaps, key=gaps.get)


@pytest.mark.parametrize("folder", SMALL)
def test_moving_statistics_are_the_originals_after_a_step(shared, folder):
    case = trained(shared / "reference" / folder)
    for name, weight in original_names(case.model):
        if name.endswith("moving_mean"):
            assert_within(weight, case.vectors[f"after/{name}"], 5e-6, name)
        if name.endswith("moving_variance"):
            np.testing.assert_allclose(weight.numpy(), case.vectors[f"after/{name}"], rtol=5e-6, err_msg=name)


@pytest.mark.parametrize("folder", SMALL)
def test_adam_takes_the_originals_step(shared, folder):
    folder = shared / "reference" / folder
    case = load(folder)
    reader = tf.train.load_checkpoint(str(folder / case.config["checkpoint"]))
    names, weights = zip(*(pair for pair in original_names(case.model) if pair[1].trainable), strict=True)
    optimizer = keras.optimizers.Adam(0.01, epsilon=1e-8)
    optimizer.build(weights)
    optimizer.iterations.assign(case.config["adam_steps_taken"])
    slots = [[each for each in optimizer.variables if each.name.endswith(slot)] for slot in ("momentum", "velocity")]
    for name, momentum, velocity in zip(names, *slots, strict=True):
        momentum.assign(to_keras_layout(name, reader.get_tensor(f"optimizer/{name}/Adam")))
        velocity.assign(to_keras_layout(name, reader.get_tensor(f"optimizer/{name}/Adam_1")))

    gradients = [to_keras_layout(name, case.vectors[f"grad/{name}"]) for name in names]
    compiled(lambda gradients: optimizer.apply(gradients, weights), case)(gradients)

    for name, weight in zip(names, weights, strict=True):
        if not feeds_batch_norm(name):
            assert_within(weight, to_keras_layout(name, case.vectors[f"after/{name}"]), 1e-6, name)


@pytest.mark.parametrize("folder", [*SMALL, "randla_s3dis"])
def test_the_models_own_geometry_gives_the_originals_logits_without_xla(shared, folder):
    case = load(shared / "reference" / folder)
    inputs = {"features": case.inputs["features"], **case.model.geometry(case.inputs["xyz"])}
    assert_within(case.model(inputs), case.vectors["infer/logits"], case.tolerance.inference)
