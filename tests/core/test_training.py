import errno
import signal
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_seg
from tf_seg.cli import main
from tf_seg.data import open_dataset
from tf_seg.errors import TfSegError
from tf_seg.settings import Run, Settings
from tf_seg.settings.run import read_arrays
from tf_seg.training.configure import resolve
from tf_seg.training.launch import create_trainer
from tf_seg.training.optimization import class_weights, create_schedule
from tf_seg.training.trainer import Diverged
from tf_seg_datasets.demo import generate_room
from tf_seg_datasets.s3dis import COUNTS

ROOMS = {"dataset": "demo", "rooms": 2, "grid_size": 0.12}
# Tracing and compiling take most of the time, and grow with the number of variables.
FEW_VARIABLES = {"centers": [32], "radii": [0.3], "group_points": 4, "width": 4, "recipe": "paper"}
FEW_VARIABLES |= {"num_points": 128, "batch_size": 2, "steps_per_epoch": 2, "refresh_steps": 0}


def trainer_for(out, previous=None, source=None, **chosen):
    settings = resolve(ROOMS | chosen)
    return create_trainer(out, settings, open_dataset(settings).splits(), previous, source)


def test_the_class_weights_are_the_originals(shared):
    reference = np.load(shared / "reference/randla_small/vectors.npz")["class_weights"]
    np.testing.assert_allclose(class_weights(np.array(COUNTS, float), "inverse"), reference.ravel(), rtol=1e-12)


def test_the_paper_schedule_falls_by_five_percent_after_each_epoch():
    schedule = create_schedule(Settings(), 500)
    rates = [float(schedule(step)) for step in (0, 499, 500, 49_999)]
    np.testing.assert_allclose(rates, [0.01, 0.01, 0.0095, 0.01 * 0.95**99], rtol=1e-5)


def test_a_run_logs_each_epoch_to_csv_and_tensorboard(demo_run):
    history = demo_run.read_history()
    assert [row["epoch"] for row in history] == [1, 2]
    assert history[1]["loss"] < history[0]["loss"]
    assert "val_iou/floor" in history[0]
    assert history[1]["val_loss"] < history[0]["val_loss"]
    events = EventAccumulator(str(demo_run.path / "tensorboard")).Reload().Tensors("val_miou")
    assert [event.step for event in events] == [1, 2]


def test_a_killed_run_resumes_to_the_state_of_one_that_was_never_stopped(tmp_path):
    chosen = ROOMS | FEW_VARIABLES | {"model": "pointnet2", "crop": "ball", "sampler": "regular"}
    chosen |= {"epochs": 12, "weight_average": 0.9}
    arguments = ["train", "--out", str(tmp_path / "killed"), "--set", *(f"{key}={chosen[key]}" for key in chosen)]
    with subprocess.Popen([sys.executable, "-um", "tf_seg", *arguments], stdout=-1, stderr=-1, text=True) as process:
        next(line for line in process.stdout if line.startswith("Epoch 2/"))
        process.send_signal(signal.SIGKILL)
        assert process.stderr.read() == ""  # none of TensorFlow's start-up noise
    assert len(Run.open(tmp_path / "killed").read_history()) < 12

    resumed = read_arrays(tf_seg.train(tmp_path / "killed", resume=True).checkpoint)
    whole = read_arrays(tf_seg.train(tmp_path / "whole", **chosen).checkpoint)
    for key in whole.keys() - {"history"}:
        np.testing.assert_array_equal(resumed[key], whole[key], err_msg=key)


def test_an_early_epoch_is_validated_on_fresh_statistics_which_training_never_sees(tmp_path, tiny):
    chosen = tiny | {"model": "randlanet", "recipe": "paper", "epochs": 9, "steps_per_epoch": 40, "validation_steps": 8}
    moving, fresh = (trainer_for(tmp_path / str(steps), **chosen | {"refresh_steps": steps}) for steps in (0, 30))
    for trainer in (moving, fresh):
        trainer.fit(until=2)
    assert fresh.history[-1]["loss"] == pytest.approx(moving.history[-1]["loss"], rel=1e-2)
    assert fresh.history[-1]["val_oa"] > moving.history[-1]["val_oa"] + 5
    counters = [index for index, weight in enumerate(fresh.model.weights) if weight.name == "updates"]
    assert {float(fresh.run.read_weights("last")[index]) for index in counters} == {14}
    assert {float(fresh.model.weights[index].numpy()) for index in counters} == {80}


def test_attan_resumes_in_its_phase_with_both_optimisers(tmp_path):
    chosen = FEW_VARIABLES | {"model": "attan", "adversary_width": 4, "pretrain_epochs": 1, "epochs": 4, "xla": False}
    first = trainer_for(tmp_path, **chosen)
    first.fit(until=2)
    second = trainer_for(tmp_path, first.run, **chosen)
    first.fit()
    second.fit()
    assert len(second.history) == 4
    for one, other in zip(first.model.state_variables, second.model.state_variables, strict=True):
        np.testing.assert_allclose(one.numpy(), other.numpy(), rtol=1e-5, atol=1e-7, err_msg=one.path)
    room = generate_room(5)[::20]
    np.testing.assert_allclose(tf_seg.load(tmp_path).predict(room).probabilities.sum(axis=1), 1, atol=1e-5)


def test_a_full_disk_or_a_non_finite_loss_keeps_the_last_good_checkpoint(tmp_path, tiny, monkeypatch):
    trainer = trainer_for(tmp_path, **tiny | {"model": "randlanet", "epochs": 9})
    trainer.fit(until=1)
    good = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def full(path, **arrays):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(np, "savez", full)
        trainer.fit(until=2)
    trainer.restore()
    variable = trainer.model.trainable_variables[0]
    variable.assign(np.full(variable.shape, np.nan))
    with pytest.raises(Diverged, match=r"not finite in epoch 2.*epoch 1 is kept"):
        trainer.fit()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == good


def test_an_existing_run_or_folder_is_not_overwritten(demo_run, tmp_path):
    with pytest.raises(TfSegError, match="already holds a run"):
        tf_seg.train(demo_run.path, dataset="demo")
    with pytest.raises(TfSegError, match=r"started with grid_size=0\.12"):
        tf_seg.train(demo_run.path, resume=True, grid_size=0.2)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(TfSegError, match="not an empty folder"):
        tf_seg.train(tmp_path, dataset="demo")


def test_fine_tuning_matches_classes_and_inputs_by_name(demo_run, tmp_path, tiny):
    classes = {"furniture": [4, 5, 6], "floor": [1], "ceiling": [0]}
    chosen = tiny | {"model": "randlanet", "classes": classes, "ignore": [2, 3], "features": []}
    new = trainer_for(tmp_path, source=demo_run, **chosen).model.get_weights()
    old = demo_run.read_weights()
    changed = [index for index, (one, other) in enumerate(zip(new, old, strict=True)) if one.shape != other.shape]
    stem, kernel, bias = changed
    np.testing.assert_array_equal(new[stem], old[stem][[0, 1, 2, *range(6, 14)]])
    np.testing.assert_array_equal(new[kernel][:, 1:], old[kernel][:, [1, 0]])
    np.testing.assert_array_equal(new[bias][1:], old[bias][[1, 0]])
    assert all(np.array_equal(new[i], old[i]) for i in range(len(new)) if i not in changed and new[i].ndim)


def test_on_s3dis_the_best_epoch_is_marked_and_another_area_can_validate(tmp_path, tiny):
    for area in (1, 2, 5):
        folder = tmp_path / f"S3DIS/Area_{area}/office_1/Annotations"
        folder.mkdir(parents=True)
        room = generate_room(area)[::40]
        for name, code in (("floor", 1), ("wall", 2), ("stairs", 4)):
            np.savetxt(folder / f"{name}_1.txt", np.hstack([room.xyz, room.colors])[room.labels == code], "%.3f")
    chosen = {"dataset": "s3dis", "data_root": tmp_path / "S3DIS", "model": "randlanet"}
    run = tf_seg.train(tmp_path / "run", **chosen | tiny | {"refresh_steps": 2})
    assert {path.name for path in run.path.glob("*.npz")} == {"last.npz", "best-chosen-on-test.npz", "checkpoint.npz"}
    scores = tf_seg.evaluate(run.path).to_json()
    assert scores["weights"] == "last"
    assert [name for name, iou in scores["iou"].items() if iou is not None] == ["floor", "wall", "clutter"]

    splits = open_dataset(resolve(chosen | {"val_area": 2})).splits()
    assert [part[0].name[:6] for part in (splits.train, splits.validation, splits.test)] == [
        "Area_1",
        "Area_2",
        "Area_5",
    ]
    assert not splits.validation_is_test


def test_an_imported_checkpoint_is_a_run_that_labels(shared, tmp_path):
    checkpoint = str(shared / "reference/ganet_small/snap-6")
    options = ["--set", "ratios=[4,4,2]", "num_points=1024", "xla=false"]
    with pytest.raises(SystemExit, match="has 13 classes"):
        main(["import-checkpoint", checkpoint, "--dataset", "demo", "--out", str(tmp_path), *options])
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["import-checkpoint", checkpoint, "--dataset", "s3dis", "--out", str(tmp_path), *options])
    segmenter = tf_seg.load(tmp_path)
    assert segmenter.settings.model_options["authors_code"]
    direct = tf_seg.import_checkpoint(checkpoint, ratios=(4, 4, 2))
    for one, other in zip(segmenter.model.get_weights(), direct.get_weights(), strict=True):
        np.testing.assert_array_equal(one, other)
    np.testing.assert_allclose(segmenter.predict(generate_room(3)[::50]).probabilities.sum(axis=1), 1, atol=1e-5)
