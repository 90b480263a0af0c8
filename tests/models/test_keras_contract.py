"""Every model does what Keras users expect of `compile`, `fit`, `evaluate`, `predict`, callbacks and saving."""

import json
import subprocess
import sys
from importlib.metadata import entry_points
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax
from sklearn.metrics import accuracy_score, jaccard_score
from tiny_models import CLASSES, ONE_LEVEL, POINTS, batch, flat, make_repeatable, tiny

from tf_seg.errors import TfSegError
from tf_seg.models.losses import SegmentationLoss
from tf_seg.models.optimizers import Adam

MODELS = sorted(each.name for each in entry_points(group="tf_seg.models") if each.module.startswith("tf_seg."))
WEIGHTS = np.random.default_rng(1).random((4, POINTS), np.float32)
CLASS_WEIGHT = {0: 3.0, 2: 0.5}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
every_model = pytest.mark.parametrize("name", MODELS)


def steady(name, **options):
    """A model whose logits are the same in training and inference, with its four crops as arrays."""
    quiet = {"attan": {"adversarial_weight": 0.0}, "pointnet2": ONE_LEVEL}.get(name, {})
    model = make_repeatable(tiny(name, dropout=0.0, **quiet | options))
    return model, *keras.tree.map_structure(np.array, batch(model))


def miou():
    return keras.metrics.MeanIoU(CLASSES, name="miou", sparse_y_pred=False, ignore_class=-1)


def entropy(labels, logits, weights=1.0):
    values = -np.take_along_axis(log_softmax(logits, axis=-1), labels[..., None], axis=-1)[..., 0] * weights
    return values[labels >= 0].mean()


def scores(labels, logits):
    """What an epoch in two batches of two crops should log."""
    truth, predicted = labels[labels >= 0], logits.argmax(-1)[labels >= 0]
    return {
        "loss": np.mean([entropy(labels[half], logits[half]) for half in (np.s_[:2], np.s_[2:])]),
        "accuracy": accuracy_score(truth, predicted),
        "miou": jaccard_score(truth, predicted, average="macro"),
    }


@pytest.fixture(scope="module", params=MODELS)
def fitted(request, tmp_path_factory):
    """Under XLA: an epoch at a rate of 0, whose logs can be foretold, and then some that learn."""
    model, inputs, labels = steady(request.param)
    folder, logits = tmp_path_factory.mktemp(request.param), model(inputs).numpy()
    model.compile(Adam(), "sparse_categorical_crossentropy", metrics=["accuracy", miou()])
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 * bool(epoch)),
        keras.callbacks.ModelCheckpoint(folder / "best.weights.h5", save_best_only=True, save_weights_only=True),
        keras.callbacks.CSVLogger(folder / "log.csv"),
    ]
    options = {"batch_size": 2, "shuffle": False, "verbose": 0, "callbacks": callbacks}
    history = model.fit(inputs, labels, epochs=4, validation_data=(inputs, labels), **options).history
    return SimpleNamespace(model=model, inputs=inputs, labels=labels, first=logits, history=history, folder=folder)


def test_the_four_models_are_all_held_to_this():
    assert {"attan", "ganet", "pointnet2", "randlanet"} <= set(MODELS)


def test_an_epoch_logs_the_loss_and_metrics_of_all_its_batches_and_of_the_validation(fitted):
    for key, expected in scores(fitted.labels, fitted.first).items():
        assert fitted.history[key][0] == pytest.approx(expected, rel=1e-4), key
        assert fitted.history[f"val_{key}"][0] == pytest.approx(expected, rel=1e-4), key
    assert {key for key in fitted.history if key.startswith("val_")} == {"val_loss", "val_accuracy", "val_miou"}


def test_fit_learns_and_drives_the_callbacks(fitted):
    assert fitted.history["val_loss"][-1] < fitted.history["val_loss"][0]
    assert len((fitted.folder / "log.csv").read_text().splitlines()) == 5
    weights = fitted.model.get_weights()
    fitted.model.set_weights([0 * each for each in weights])
    fitted.model.load_weights(fitted.folder / "best.weights.h5")
    best = fitted.model.evaluate(fitted.inputs, fitted.labels, batch_size=2, verbose=0)[0]
    assert best == pytest.approx(min(fitted.history["val_loss"]), rel=1e-5)


def test_evaluate_scores_what_predict_gives_and_changes_no_weight(fitted):
    model, before = fitted.model, flat(fitted.model.weights)
    logits = model.predict(fitted.inputs, batch_size=2, verbose=0)
    np.testing.assert_allclose(logits, model(fitted.inputs), atol=1e-4)
    found = model.evaluate(fitted.inputs, fitted.labels, batch_size=2, verbose=0)
    np.testing.assert_allclose(found, list(scores(fitted.labels, logits).values()), rtol=1e-4)
    np.testing.assert_array_equal(flat(model.weights), before)


LOAD = """import json, sys, keras, numpy, tf_seg.models
for name in sys.argv[1:]:
    model = keras.models.load_model(name + ".keras")
    numpy.savez(name, *(each.numpy() for each in model.state_variables if "seed" not in each.name))
    print(json.dumps([model.metrics_names, model.loss, model.run_eagerly]))"""


def test_after_one_import_a_fresh_process_loads_the_weights_the_optimisers_and_the_metrics(tmp_path):
    models = {name: tiny(name) for name in MODELS}
    for name, model in models.items():
        model.compile(Adam(), "sparse_categorical_crossentropy", metrics=[miou()], run_eagerly=True)
        model.train_on_batch(*batch(model))
        model.save(tmp_path / f"{name}.keras")
    done = subprocess.run([sys.executable, "-c", LOAD, *MODELS], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    for (name, model), line in zip(models.items(), done.stdout.splitlines(), strict=True):
        assert json.loads(line) == [model.metrics_names, "sparse_categorical_crossentropy", True]
        loaded = np.concatenate([each.ravel() for each in np.load(tmp_path / f"{name}.npz").values()])
        np.testing.assert_array_equal(loaded, flat(each for each in model.state_variables if "seed" not in each.name))


@every_model
def test_summary_lists_the_layers_and_counts_the_weights(name):
    model, lines = tiny(name), []
    model.summary(print_fn=lambda line, **_: lines.append(line), expand_nested=True, line_length=140)
    assert f"Trainable params: {flat(model.segmenter.trainable_weights).size:,}" in "".join(lines)
    assert all(layer.name in "".join(lines) for layer in model.layers)


@every_model
def test_xla_is_the_default_and_run_eagerly_runs_python_at_every_step(name):
    model, inputs, labels = steady(name)
    assert model.jit_compile
    seen = []

    def loss(labels, logits):
        seen.append(logits.numpy())
        return SegmentationLoss()(labels, logits)

    model.compile(Adam(), loss, run_eagerly=True)
    model.fit(inputs, labels, batch_size=2, verbose=0)
    assert len({logits.tobytes() for logits in seen}) == 2
    model.compile(Adam())
    assert model.jit_compile


@every_model
def test_sample_weights_and_class_weights_act_on_each_point_of_the_training_alone(name):
    model, inputs, labels = steady(name)
    logits, by_class = model(inputs).numpy(), np.array([3.0, 1.0, 0.5])[labels]
    model.compile(Adam(0.0), weighted_metrics=["accuracy"], run_eagerly=True)
    for options, weights in [
        ({"sample_weight": WEIGHTS}, WEIGHTS),
        ({"sample_weight": WEIGHTS[:, 0]}, np.broadcast_to(WEIGHTS[:, :1], labels.shape)),
        ({"class_weight": CLASS_WEIGHT, "validation_data": (inputs, labels)}, by_class),
    ]:
        logs = model.fit(inputs, labels, batch_size=4, verbose=0, **options).history
        kept = labels[labels >= 0], logits.argmax(-1)[labels >= 0]
        assert logs["loss"][0] == pytest.approx(entropy(labels, logits, weights), rel=1e-4)
        assert logs["accuracy"][0] == pytest.approx(accuracy_score(*kept))
        assert logs["weighted_accuracy"][0] == pytest.approx(accuracy_score(*kept, sample_weight=weights[labels >= 0]))
    assert logs["val_loss"][0] == pytest.approx(entropy(labels, logits), rel=1e-4)


def test_class_weights_reach_a_compiled_step_on_tf_data_and_end_with_their_fit():
    model, inputs, labels = steady("pointwise")
    logits, data = model(inputs).numpy(), tf.data.Dataset.from_tensors((inputs, labels))
    model.compile(keras.optimizers.SGD(0.0))
    weighted = entropy(labels, logits, np.array([3.0, 1.0, 0.5])[labels])
    for class_weight, expected in ((None, entropy(labels, logits)), (CLASS_WEIGHT, weighted)):
        history = model.fit(data, class_weight=class_weight, shuffle=False, verbose=0).history
        assert history["loss"] == [pytest.approx(expected, rel=1e-5)]
    assert model.train_on_batch(inputs, labels)[0] == pytest.approx(entropy(labels, logits), rel=1e-5)
    assert model.train_on_batch(inputs, labels, class_weight=CLASS_WEIGHT)[0] == pytest.approx(weighted, rel=1e-5)
    with pytest.raises(TfSegError, match=r"key 'floor'.*0 to 2"):
        model.fit(data, class_weight={"floor": 2.0})


@pytest.mark.parametrize(
    "loss",
    [
        "sparse_categorical_crossentropy",
        keras.losses.SparseCategoricalCrossentropy(),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1),
        lambda labels, logits: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
        lambda labels, logits: SegmentationLoss()(labels, logits),
    ],
    ids=["name", "object", "object that ignores", "function of points", "function of the batch"],
)
def test_every_way_to_give_the_cross_entropy_takes_the_same_step(loss):
    steps = []
    for each in (loss, None):
        model, inputs, labels = steady("pointwise")
        model.compile(keras.optimizers.SGD(1.0), each, accumulate=2, run_eagerly=True)
        model.train_on_batch(inputs, labels)
        steps.append(flat(model.weights))
    np.testing.assert_allclose(*steps, atol=1e-6)


def test_a_subclass_can_add_to_compute_loss_and_a_metric_can_be_named_or_a_function():
    model, inputs, labels = steady("pointwise")
    expected, compute_loss = entropy(labels, model(inputs).numpy()), model.compute_loss
    model.compute_loss = lambda *arguments, **options: compute_loss(*arguments, **options) + 1

    def of_class_0(labels, logits):
        return tf.cast(labels == 0, tf.float32)

    metrics = ["sparse_categorical_crossentropy", of_class_0]
    model.compile(keras.optimizers.SGD(0.0), metrics=metrics, steps_per_execution=2)
    logs = model.fit(tf.data.Dataset.from_tensors((inputs, labels)).repeat(2), shuffle=False, verbose=0).history
    found = [logs[name][0] for name in ("loss", "sparse_categorical_crossentropy", "of_class_0")]
    np.testing.assert_allclose(found, [expected + 1, expected, np.mean(labels[labels >= 0] == 0)], rtol=1e-5)


def test_labels_may_be_a_column_but_not_one_hot_and_one_that_is_no_class_shows():
    model, inputs, labels = steady("pointwise")
    model.compile(Adam(0.0, gradient_accumulation_steps=2), run_eagerly=True)
    expected = entropy(labels, model(inputs).numpy())
    for step in (model.train_on_batch, model.train_on_batch, model.test_on_batch):
        assert step(inputs, labels[..., None])[0] == pytest.approx(expected, rel=1e-5)
    assert np.isnan(model.test_on_batch(inputs, labels + 1)[0])
    with pytest.raises(TfSegError, match="not one-hot"):
        model.train_on_batch(inputs, np.eye(CLASSES)[labels])
