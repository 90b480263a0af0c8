import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tf_seg
from tf_seg.cli import main
from tf_seg.errors import TfSegError
from tf_seg.pipeline import cache
from tf_seg.settings import Run
from tf_seg.settings.run import read_arrays, write_arrays
from tf_seg.training import entry, folds
from tf_seg.training.configure import resolve
from tf_seg.training.folder import exclusive
from tf_seg.training.trainer import Trainer
from tf_seg.training.validation import Validation
from tf_seg_datasets.demo import Demo

STORED = Path(__file__).parent / "stored"
ROOMS = {"dataset": "demo", "rooms": 2, "grid_size": 0.12, "model": "randlanet"}
HOLD = """
import pathlib, sys
from tf_seg.training.folder import exclusive
with exclusive(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(cache, "prepare", lambda *_: pytest.fail("The data was prepared."))


@pytest.fixture
def run(request, tmp_path):
    return Run.open(shutil.copytree(STORED / request.param, tmp_path / "run"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("run", "name"), [("format-1/pointnet2", "best.npz"), ("format-2/attan", "last.npz")], indirect=["run"]
)
def test_resuming_trained_weights_without_a_checkpoint_is_refused(run, name, no_work):
    run.checkpoint.unlink()
    (run.path / "history.csv").unlink()
    run.weights_file().rename(run.path / name)
    before = contents(run.path)
    with pytest.raises(TfSegError, match=r"trained weights but no checkpoint\.npz.*`init_from="):
        tf_seg.train(run.path, resume=True, epochs=5)
    assert contents(run.path) == before


def test_a_job_killed_before_its_first_epoch_was_saved_starts_again_from_the_same_weights(
    tmp_path, tiny, demo_run, monkeypatch
):
    def killed(self, rows):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_train_epoch", lambda *_: {"loss": 1.0})
    monkeypatch.setattr(Validation, "__call__", lambda _: (np.ones((2, 7, 7), int), 1.0))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "write_history", killed)  # The weights have been written, but the checkpoint has not.
        tf_seg.train(tmp_path, init_from=demo_run.path, **ROOMS | tiny)
    run = tf_seg.train(tmp_path, resume=True)
    assert len(run.read_history()) == 1
    name = "trunk/stem/kernel"
    np.testing.assert_array_equal(run.read_named_weights()[name], demo_run.read_named_weights()[name])

    for path in tmp_path.glob("*.npz"):  # as a job of format 1 was left
        path.unlink()
    assert len(tf_seg.train(tmp_path, resume=True).read_checkpoint()[0]) == 1


def test_a_second_job_is_refused_until_the_first_has_died(tmp_path, tiny, no_work, monkeypatch):
    monkeypatch.setattr(Demo, "folds", lambda _: {"one": {"seed": 1}})
    jobs = [
        lambda: tf_seg.train(tmp_path, **ROOMS | tiny),
        lambda: tf_seg.train(tmp_path, resume=True, **ROOMS | tiny),
        lambda: tf_seg.tune(tmp_path, resume=True, **ROOMS),
        lambda: folds.cross_validate(tmp_path, ROOMS),
    ]
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], stdin=-1, stdout=-1) as first:
        first.stdout.readline()
        for second in jobs:
            with pytest.raises(TfSegError, match="being written by another job"):
                second()
        first.kill()
    with exclusive(tmp_path):
        assert not list(tmp_path.glob("[!.]*"))


def test_a_training_holds_its_folder_from_before_the_data_is_prepared(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(cache, "prepare", lambda *_: tf_seg.train(tmp_path, **ROOMS | tiny))
    with pytest.raises(TfSegError, match="being written by another job"):
        tf_seg.train(tmp_path, **ROOMS | tiny)


@pytest.mark.parametrize("resume", [False, True])
def test_a_run_that_was_finished_while_another_job_read_its_files_is_kept(tmp_path, resume, no_work, monkeypatch):
    def slow(settings):
        shutil.copytree(STORED / "format-2/attan", tmp_path / "run")
        return Demo()

    monkeypatch.setattr(entry, "open_dataset", slow)
    with pytest.raises(TfSegError, match=r"another `out`"):
        tf_seg.train(tmp_path / "run", resume, **ROOMS)
    assert contents(tmp_path / "run").items() >= contents(STORED / "format-2/attan").items()


def commands(run):
    cloud, out = run.path.parent / "cloud.npy", str(run.path.parent / "out")
    np.save(cloud, np.random.default_rng(0).random((50, 6)))
    return [
        ["predict", str(run.path), str(cloud), "--out", out],
        ["evaluate", str(run.path)],
        ["export", str(run.path), "--out", out],
        ["train", "--dataset", "demo", "--init-from", str(run.path), "--out", out],
        ["train", "--resume", "--out", str(run.path)],
    ]


@pytest.mark.parametrize(
    ("run", "damage"),
    [("format-1/pointnet2", damage) for damage in (np.nan, "cut")]
    + [("format-2/attan", damage) for damage in (np.nan, np.inf, "text")],
    indirect=["run"],
)
def test_damaged_weights_are_refused_by_every_command(run, damage, no_work):
    for path in (run.weights_file(), run.checkpoint):
        arrays = read_arrays(path)
        name = [name for name, array in arrays.items() if array.ndim == 2][1]
        if damage == "text":
            arrays[name] = arrays[name].astype(str)
        elif damage != "cut":
            arrays[name][0, 0] = damage
        write_arrays(path, arrays)
        path.write_bytes(path.read_bytes()[: 5000 if damage == "cut" else None])
    for command in commands(run):
        with pytest.raises(SystemExit, match=r"^error: .*(best|checkpoint)\.npz is damaged.*Copy the run again.*$"):
            main(command)
    assert not (run.path.parent / "out").exists()


@given(st.data())
def test_a_file_with_any_bytes_changed_is_read_as_it_was_or_refused(tmp_path_factory, data):
    path, arrays = tmp_path_factory.getbasetemp() / "changed.npz", {"a/kernel": np.eye(2), "b": np.ones(3)}
    write_arrays(path, arrays)
    changed = bytearray(path.read_bytes())
    for place, byte in data.draw(st.lists(st.tuples(st.integers(0, len(changed) - 1), st.integers(0, 255)))):
        changed[place] = byte
    path.write_bytes(changed)
    try:
        found = read_arrays(path)
    except TfSegError as error:
        assert "changed.npz is damaged" in str(error)
    else:
        np.testing.assert_equal(found, {name: arrays[name] for name in found})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("format_version", 0),
        ("format_version", "2"),
        ("spacing", -1),
        ("spacing", 1e300),
        ("scaling", {"intensity": [0, 0]}),
        ("preferred", "../other"),
        ("settings", None),
        ("settings.features", ["intensity"]),
        ("settings.classes", {}),
        ("settings.classes", {"a": [1], "b": [10**30]}),
        ("settings.grid_size", 1e-300),
        ("settings.model_options.width", 10**9),
        ("settings.model_options.width", None),
        ("settings.model_options.centers", "32"),
        ("settings.model_options.centers", [32, 8]),
        ("settings.model_options.scales", [1.0] * 10**4),
        ("settings.model_options.bogus", 1),
        ("", "[" * 10**5),
        ("", '{"format_version": 1, "sett'),
        ("", ""),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_damaged_or_absurd_description_is_refused_in_one_short_line(tmp_path, key, value):
    values = inner = json.loads((STORED / "format-2/attan/run.json").read_text())
    *parents, last = key.split(".")
    for parent in parents:
        inner = inner[parent]
    inner[last] = value
    (tmp_path / "run.json").write_text(json.dumps(values) if key else value)
    with pytest.raises(TfSegError, match=r"run\.json is damaged \(.{5,200}\)\. Copy the run again\.$"):
        Run.open(tmp_path)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"widths": [16, 32, 64]}, {"ratios": [4, 4, 4]}),
        ({"widths": "8,8,8,8,8,8", "model": "randlanet"}, {"ratios": [4, 4, 4, 4, 2, 2]}),
        ({"ratios": [2, 2]}, {"widths": [16, 64]}),
        ({"widths": [8, 8], "dataset": "semantickitti"}, {"ratios": [4, 4]}),
        ({"centers": [64, 16], "model": "attan"}, {"radii": [0.1, 0.2]}),
        ({"radii": [1, 2, 3, 4, 5], "model": "pointnet2"}, {"centers": [1024, 256, 64, 16, 4]}),
        ({"centers": [9] * 5, "adversarial": True}, {"radii": [0.2, 0.4, 0.8, 1.6, 3.2]}),
    ],
)
def test_one_of_a_pair_of_lists_gives_the_other_its_length(chosen, expected):
    assert resolve({"dataset": "demo"} | chosen).model_options.items() >= expected.items()


def test_new_widths_cut_the_ratios_of_the_run_that_is_fine_tuned():
    inherited = {"dataset": "demo", "widths": [8, 8, 8], "ratios": [3, 2, 5]}
    assert resolve({"dataset": "demo", "widths": [8, 8]}, inherited).model_options["ratios"] == [3, 2]


@pytest.mark.parametrize("given", [["widths=[8,8]", "ratios=[4]"], ["model=attan", "centers=[9]", "radii=[1,2]"]])
def test_lists_of_two_lengths_are_refused_with_a_value_that_fits(tmp_path, given, monkeypatch):
    command = ["train", "--dataset", "demo", "--out", str(tmp_path / "run"), "--set", *given]
    with pytest.raises(SystemExit, match="one of each for every level, such as") as refusal:
        main(command)
    assert not (tmp_path / "run").exists()
    monkeypatch.setattr(cache, "prepare", lambda *_: sys.exit("The model is built."))
    with pytest.raises(SystemExit, match="The model is built"):
        main([*command[:-1], str(refusal.value).split()[-1].rstrip(".")])


def test_weights_that_cannot_start_a_model_are_refused_before_the_data_is_prepared(tmp_path, demo_run, no_work):
    with pytest.raises(TfSegError, match="Keep that run's widths"):
        tf_seg.train(tmp_path, init_from=demo_run.path, widths=[64], **ROOMS)
