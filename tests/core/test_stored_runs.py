"""Runs that a released version saved must open in every later one. Never write these folders again; add to them."""

import hashlib
import itertools
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_seg
from tf_seg.errors import TfSegError
from tf_seg.evaluation.protocol import weights_id
from tf_seg.models import format1, saved
from tf_seg.models.names import named_state, named_weights
from tf_seg.settings import Run, Settings
from tf_seg.settings.run import read_arrays
from tf_seg.training.optimization import create_optimizer
from tf_seg.training.transfer import transfer_weights

FOLDER = Path(__file__).parent / "stored"
STORED = sorted(FOLDER.glob("format-*/*/"))
ORDERS = json.loads((FOLDER / "format-1/orders.json").read_text())


@pytest.fixture
def reordered(monkeypatch):
    """Models as they would be if the built-in layers set their attributes in the opposite order."""

    def is_built_in(layer):
        return type(layer).__module__.startswith("tf_seg.")

    def backwards(listing):
        def variables(layer):
            if not is_built_in(layer):
                return listing(layer)
            values = tf.nest.flatten([value for name, value in vars(layer).items() if not name.startswith("_")])
            owners = {id(each): child for child in values if isinstance(child, keras.Layer) for each in child.variables}
            parts = itertools.groupby(listing(layer), lambda each: owners.get(id(each), id(each)))
            return [each for part in [list(part) for _, part in parts][::-1] for each in part]

        return property(variables)

    layers = keras.Model.layers.fget
    monkeypatch.setattr(keras.Model, "layers", property(lambda each: layers(each)[:: -1 if is_built_in(each) else 1]))
    for name in ("variables", "weights"):
        monkeypatch.setattr(keras.Layer, name, backwards(getattr(keras.Layer, name).fget))


def compiled(settings):
    model = saved.create_model(settings)
    model.compile(create_optimizer(settings, 1))
    return model


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_stored_run_gives_the_probabilities_that_it_gave_when_saved(folder, reordered):
    case, before = np.load(folder / "expected.npz"), contents(folder)
    found = tf_seg.load(folder).predict(case["xyz"], colors=case["colors"])
    np.testing.assert_allclose(found.probabilities, case["probabilities"], atol=1e-4)
    assert contents(folder) == before


@pytest.mark.parametrize("case", ORDERS, ids=lambda case: case["settings"]["model"])
def test_format_1_is_read_in_the_order_in_which_it_was_written_whatever_the_options(case, reordered, monkeypatch):
    """The digests are of the names of `get_weights()` and of `state_variables`, as the code of format 1 listed them."""
    if case["settings"]["model"] == "edgenet":
        monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
        monkeypatch.setattr(saved, "model_class", lambda name: __import__("edgenet").EdgeNet)
    model = compiled(Settings(**case["settings"], classes={"a": 1, "b": 2}))
    found = {"weights": format1.weight_names(model.segmenter), "state": format1.state_names(model)}
    assert found["weights"] != list(named_weights(model.segmenter))
    assert {key: hashlib.sha256(" ".join(found[key]).encode()).hexdigest()[:16] for key in found} == case["digests"]


@pytest.mark.parametrize(("name", "slot"), [("randlanet", ":average"), ("pointnet2", "")])
def test_a_checkpoint_of_format_1_holds_the_matrices_that_its_run_saved(name, slot, reordered):
    run = Run.open(FOLDER / "format-1" / name)
    model, (_, arrays) = compiled(run.settings), run.read_checkpoint()
    saved.load_state(model, dict(list(arrays.items())[: len(model.state_variables)]), run.checkpoint)
    state = named_state(model)
    for key, stored in zip(format1.weight_names(model), run.read_weights(), strict=True):
        if stored.ndim == 2:
            np.testing.assert_array_equal(state[key + slot].numpy(), stored, err_msg=key)


def test_format_1_trains_on_to_the_loss_that_its_own_code_reached(tmp_path, reordered):
    out = shutil.copytree(FOLDER / "format-1/attan-checkpoint", tmp_path / "run")
    run = tf_seg.train(out, resume=True, epochs=Run.open(out).settings.epochs + 1)
    assert run.read_history()[-1]["loss"] == pytest.approx(np.load(out / "expected.npz")["next_loss"], rel=1e-4)
    assert json.loads((out / "run.json").read_text())["format_version"] == 2
    assert not any(key.isdecimal() for key in [*read_arrays(run.checkpoint), *run.read_named_weights("last")])


def test_a_checkpoint_of_format_2_gives_each_variable_its_own_state(reordered):
    run = Run.open(FOLDER / "format-2/attan")
    model, (_, arrays) = compiled(run.settings), run.read_checkpoint()
    del arrays["validation:best"]
    saved.load_state(model, arrays, run.checkpoint)
    for optimizer, weight, name in (
        (model.optimizer, model.segmenter.logits.kernel, "segmenter/logits/kernel"),
        (model.adversary_optimizer, model.adversary.score.kernel, "adversary/score/kernel"),
    ):
        slot = f"{weight.path.replace('/', '_')}_velocity"
        (velocity,) = (variable for variable in optimizer.variables if variable.name == slot)
        assert velocity.numpy().any()
        np.testing.assert_array_equal(velocity.numpy(), arrays[f"{name}:velocity"])
        np.testing.assert_array_equal(weight.numpy(), arrays[name])
    assert (int(model.optimizer.iterations), int(model.adversary_optimizer.iterations)) == (12, 6)


def test_stored_weights_keep_their_fingerprint_and_their_default_epoch(tmp_path):
    assert weights_id(Run.open("aerial")) == "08b311ca8b"
    out = shutil.copytree(FOLDER / "format-1/randlanet", tmp_path / "run")
    shutil.copy(FOLDER / "format-1/ganet/best.npz", out / "last.npz")
    assert weights_id(Run.open(out)) == "bfc7702db5"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("head_0/bias"), "lacks head_0/bias"),
        (lambda weights: weights.update({"gate/kernel": np.ones(2)}), "model has no 'gate/kernel'"),
        (lambda weights: weights.update({"logits/bias": np.ones(2)}), r"logits/bias has the shape \(2,\), not \(7,\)"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(tmp_path, change, message):
    run = Run.open(shutil.copytree(FOLDER / "format-2/attan", tmp_path / "run"))
    change(weights := run.read_named_weights())
    run.write_weights(run.default_weights, weights)
    with pytest.raises(TfSegError, match=message):
        saved.load_model(run)


def test_a_stored_checkpoint_resumes(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored/format-1/ganet", tmp_path / "run")
    before = Run.open(tmp_path / "run").read_history()
    after = tf_seg.train(tmp_path / "run", resume=True, epochs=len(before) + 1).read_history()
    assert [row["loss"] for row in after[:-1]] == [row["loss"] for row in before]
    assert after[-1]["loss"] == pytest.approx(2.750461, rel=1e-4)  # as the code of format 1 went on


@pytest.mark.parametrize("name", ["randlanet", "ganet", "pointnet2", "attan"])
def test_fine_tuning_starts_from_every_matrix_of_a_stored_run(name, reordered):
    source = Run.open(FOLDER / "format-1" / name)
    model = saved.create_model(source.settings).segmenter
    transfer_weights(source, model, source.settings)
    found = named_weights(model)
    for key, stored in zip(format1.weight_names(model), source.read_weights(), strict=True):
        if stored.ndim == 2:
            np.testing.assert_array_equal(found[key].numpy(), stored, err_msg=key)


def test_a_run_that_starts_from_a_stored_one_keeps_its_network_and_inputs(tmp_path):
    source = Run.open(Path(__file__).parent / "stored/format-1/ganet")
    short = {"rooms": 1, "grid_size": 0.2, "num_points": 256, "epochs": 1, "steps_per_epoch": 1, "xla": False}
    run = tf_seg.train(tmp_path / "run", init_from=source.path, dataset="demo", **short)
    assert (run.settings.recipe, run.settings.descriptors) == ("modern", source.settings.descriptors)
    before = saved.values(named_weights(saved.load_model(source)))
    assert {name: each.shape for name, each in run.read_named_weights().items()} == {
        name: each.shape for name, each in before.items()
    }
