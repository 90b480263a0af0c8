"""The library as a researcher uses it: `prepare`, `fit`, `save`, and `train` with callbacks."""

import subprocess
import sys
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest

import tf_seg
from tf_seg.errors import TfSegError
from tf_seg.models import Adam, RandLANet, SegmentationModel
from tf_seg.training.trainer import Trainer
from tf_seg.training.validation import Validation
from tf_seg_datasets.demo import generate_room


class Shifted(RandLANet):
    """A class that no package registers."""

    def __init__(self, num_classes, num_features, shift=0.0, **options):
        super().__init__(num_classes, num_features, **options)
        self.shift = shift

    def call(self, inputs, training=False):
        return super().call(inputs, training) + self.shift * keras.ops.one_hot(2, self.num_classes)


class Linear(SegmentationModel):
    def __init__(self, num_classes, num_features, shift=0.0, **options):
        super().__init__(num_classes, num_features, **options)
        self.shift, self.logits = shift, keras.layers.Dense(num_classes, name="logits")

    def geometry(self, xyz, size=None):
        return {"xyz": self.cycle(xyz, size)}

    def call(self, inputs, training=False):
        return self.logits(inputs["features"]) + self.shift * keras.ops.one_hot(2, self.num_classes)


@pytest.fixture(scope="module")
def chosen(tiny):
    return tiny | {"dataset": "demo", "rooms": 2, "grid_size": 0.12, "model": "randlanet", "recipe": "paper"}


@pytest.fixture(scope="module")
def task(chosen):
    return tf_seg.prepare(**chosen)


def passes(data, count):
    return [np.concatenate([inputs["features"] for inputs, _ in data]) for _ in range(count)]


def test_training_batches_are_new_in_each_pass_and_validation_batches_the_same(chosen):
    task = tf_seg.prepare(**chosen)
    model = task.build_model()
    training, validation = task.batches("train", model), task.batches("val", model)
    assert (len(training), len(validation)) == (2, 1)
    first, second, third = *passes(training, 2), *passes(task.batches("train", model), 1)
    assert first.shape == (4, 512, task.num_features)
    assert len({each.tobytes() for each in (first, second, third)}) == 3
    np.testing.assert_array_equal(passes(task.batches("train", model, first_epoch=0), 1)[0], first)
    np.testing.assert_array_equal(*passes(validation, 2))


def test_fit_on_the_batches_is_the_training_that_train_does_and_neither_prints(chosen, tmp_path, capfd):
    chosen = chosen | {"epochs": 3, "model": Shifted, "shift": 0.5}
    run = tf_seg.train(tmp_path / "run", **chosen)
    task = tf_seg.prepare(**chosen)
    model = task.build_model()
    options = {"validation_data": task.batches("val", model), "epochs": 3, "verbose": 0}
    history = model.fit(task.batches("train", model), **options).history
    saved = task.save(model, tmp_path / "saved")
    assert capfd.readouterr() == ("", "")
    for ours, theirs, factor in (("loss", "loss", 1), ("val_loss", "val_loss", 1), ("val_oa", "val_accuracy", 100)):
        np.testing.assert_allclose([row[ours] / factor for row in run.read_history()], history[theirs], rtol=1e-5)
    assert (saved.settings, saved.scaling, saved.spacing) == (run.settings, run.scaling, run.spacing)
    for name, weight in run.read_named_weights("last").items():
        np.testing.assert_allclose(saved.read_named_weights()[name], weight, atol=1e-6, err_msg=name)


def test_a_run_of_ones_own_class_labels_wherever_that_class_is_imported(task, tmp_path):
    model = Shifted(task.num_classes, task.num_features, shift=1e4, widths=[8], ratios=[4], neighbors=8)
    model.build()
    task.save(model, tmp_path / "run")
    assert not [path for path in (tmp_path / "run").iterdir() if path.suffix not in (".json", ".yaml", ".npz")]
    assert set(tf_seg.load(tmp_path / "run").predict(generate_room(1)[::50]).labels) == {2}
    script = f"""import tf_seg
try:
    tf_seg.load({str(tmp_path / "run")!r})
except tf_seg.TfSegError as error:
    print(error)
from test_task import Shifted
print(tf_seg.load({str(tmp_path / "run")!r}).model.shift)"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True)
    refusal, shift = done.stdout.splitlines()
    assert "Shifted" in refusal and "import" in refusal.lower() and shift == "10000.0"


def test_what_would_not_be_a_good_run_is_refused_and_leaves_nothing(task, tmp_path):
    model, other = task.build_model(), RandLANet(3, task.num_features, widths=[8], ratios=[4])
    for action in (lambda: task.save(other, tmp_path / "run"), lambda: task.batches("train", other)):
        with pytest.raises(TfSegError, match=r"has 3 classes.*this task has 7"):
            action()
    with pytest.raises(TfSegError, match="'test' is not a split"):
        task.batches("test", model)
    task.save(model, tmp_path / "first")
    with pytest.raises(TfSegError, match="already holds a run"):
        task.save(model, tmp_path / "first")
    model.head.logits.bias.assign(np.full(7, np.nan))
    with pytest.raises(TfSegError, match="head/logits/bias is not finite"):
        task.save(model, tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["first"]


def test_a_stock_random_search_tunes_a_build_function_on_the_batches(task, tmp_path):
    def build(hp):
        model = Linear(task.num_classes, task.num_features, shift=hp.Choice("shift", [0.0, 50.0]))
        model.compile(Adam(), jit_compile=False)
        return model

    tuner = keras_tuner.RandomSearch(build, "val_loss", max_trials=2, directory=tmp_path, seed=0)
    model = build(keras_tuner.HyperParameters())
    tuner.search(task.batches("train", model), validation_data=task.batches("val", model), verbose=0)
    assert [hp["shift"] for hp in tuner.get_best_hyperparameters(2)] == [0, 50]
    assert task.save(tuner.get_best_models()[0], tmp_path / "best").settings.model_options["shift"] == 0


@pytest.fixture
def scripted(chosen, tmp_path, monkeypatch):
    """Trains with weights that hold their epoch's number. The mIoU is best in epoch 2, and the loss in epoch 1."""

    def train_epoch(self, epoch, listeners):
        self.model.head.logits.bias.assign([epoch + 1] * 7)
        return {"loss": 1.0}

    scores = iter([(50, 1.0), (90, 2.0), (89, 3.0), (88, 4.0)])

    def validate(self):
        hits, loss = next(scores)
        return 1 + hits * np.eye(7, dtype=int)[None], loss

    monkeypatch.setattr(Trainer, "_train_epoch", train_epoch)
    monkeypatch.setattr(Validation, "__call__", validate)
    return lambda *callbacks, **more: tf_seg.train(tmp_path / "run", callbacks=callbacks, **chosen | more)


def test_early_stopping_ends_a_training_at_its_best_epoch_which_a_checkpoint_holds(scripted, tmp_path):
    stop = keras.callbacks.EarlyStopping("val_miou", mode="max", patience=2)
    keep = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", "val_miou", mode="max", save_best_only=True)
    run = scripted(stop, keep, epochs=9, schedule="cosine")
    assert len(run.read_history()) == 4
    assert run.read_named_weights()["head/logits/bias"][0] == 2
    assert keras.models.load_model(tmp_path / "best.keras").head.logits.bias[0] == 2


def test_the_weights_and_the_rate_that_callbacks_leave_behind_are_saved(scripted):
    restore = keras.callbacks.EarlyStopping(patience=9, restore_best_weights=True)
    run = scripted(restore, keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=2), epochs=3, learning_rate=0.5)
    assert run.read_named_weights()["head/logits/bias"][0] == 1
    assert run.read_checkpoint()[1]["learning_rate:0"] == 0.25


def test_a_callback_sets_the_learning_rate_of_train_and_sees_the_weights_that_are_saved(chosen, tmp_path):
    seen = []
    rates = keras.callbacks.LearningRateScheduler(lambda epoch: 0.5**epoch / 64)
    look = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(look.model.get_weights()))
    board = keras.callbacks.TensorBoard(tmp_path / "board")
    chosen = chosen | {"epochs": 2, "weight_average": 0.9, "refresh_steps": 1}
    run = tf_seg.train(tmp_path / "run", callbacks=[rates, look, board], **chosen)
    assert [row["learning_rate"] for row in run.read_history()] == [1 / 64, 1 / 128]
    for one, other in zip(seen[-1], run.read_weights("last"), strict=True):
        np.testing.assert_array_equal(one, other)
    assert list(tmp_path.glob("board/validation/events*"))
    with pytest.raises(TfSegError, match="schedule='cosine'"):
        tf_seg.train(tmp_path / "other", callbacks=[rates], **chosen | {"schedule": "cosine"})
