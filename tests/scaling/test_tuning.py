import itertools
import json
import math
import subprocess
import sys
from dataclasses import replace

import keras_tuner
import numpy as np
import pytest
import yaml
from loopback import free_ports, run_together

import tf_seg
from tf_seg.cli import main
from tf_seg.errors import TfSegError
from tf_seg.settings import Run
from tf_seg.training.configure import resolve
from tf_seg.tuning import trials
from tf_seg.tuning.trials import Trials
from tf_seg.tuning.worker import train_trial

RATE = {"learning_rate": {"min": "1e-4", "max": 1, "log": True}}
MODELS = ["randlanet", "ganet", "pointnet2", "attan"]
SMALL = {"dataset": "demo", "model": "randlanet", "rooms": 3, "grid_size": 0.12, "relief": False, "shape": False}


class Pretend:
    """Stands in for training. The score peaks at a learning rate of 0.01, and one above 0.3 diverges."""

    def __init__(self):
        self.calls, self.interrupt_at = [], None

    def __call__(self, folder, settings, until):
        if len(self.calls) == self.interrupt_at:
            self.interrupt_at = None
            raise KeyboardInterrupt
        run = Run(folder, settings, validation_is_test=False, preferred="last")
        self.calls.append((settings, len(run.read_history()), until))
        if settings.learning_rate > 0.3:
            return trials.DIVERGED, "The loss is not finite."
        score = 50 - 10 * abs(math.log10(settings.learning_rate) + 2)
        run.write_history([{"epoch": epoch + 1, "val_miou": score + epoch} for epoch in range(until)])
        run.save()
        return 0, ""


@pytest.fixture
def pretend(monkeypatch):
    monkeypatch.setattr(trials, "_train_in_child", pretend := Pretend())
    return pretend


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("method", "count", "stop"), [("hyperband", 23, 11), ("random", 12, 0), ("bayesian", 9, 5)])
def test_an_interrupted_search_runs_each_trial_once_and_finds_the_peak(tmp_path, pretend, capsys, method, count, stop):
    out, space = tmp_path / "search[1]", RATE | {"widths": [[4], [8]]}
    arguments = {"method": method, "space": space, "trials": None if method == "hyperband" else count, "epochs": 9}
    pretend.interrupt_at = stop
    with pytest.raises(KeyboardInterrupt):
        tf_seg.tune(out, **arguments, **SMALL, ratios=[4])
    with pytest.raises(TfSegError, match="`resume=True`"):
        tf_seg.tune(out, **arguments, **SMALL, ratios=[4])
    with pytest.raises(TfSegError, match=r"started with ratios=\[4\]"):
        tf_seg.tune(out, **arguments, **SMALL, ratios=[2], resume=True)
    outcomes = tf_seg.tune(out, **arguments, **SMALL, ratios=[4], resume=True)
    assert len(pretend.calls) == count
    assert capsys.readouterr() == ("", "")
    assert {settings.epochs for settings, _, _ in pretend.calls} == {9}
    assert [bool(each.failure) for each in outcomes] == sorted(each.values["learning_rate"] > 0.3 for each in outcomes)
    assert outcomes[0].miou == max(outcome.miou for outcome in outcomes)
    best = resolve(yaml.safe_load((out / "best.yaml").read_text()))
    assert best.learning_rate == outcomes[0].values["learning_rate"]
    assert 0.003 < best.learning_rate < 0.03
    if method == "hyperband":
        assert any(outcome.failure for outcome in outcomes)
        assert {(done, until) for _, done, until in pretend.calls} == {(0, 1), (1, 3), (3, 9), (0, 3), (0, 9)}


@pytest.mark.parametrize("layout", ["one file", "a file a trial"])
def test_a_search_goes_on_from_either_layout_of_its_state(tmp_path, pretend, layout):
    arguments = {"method": "random", "space": RATE, "trials": 4, **SMALL}
    pretend.interrupt_at = 2
    with pytest.raises(KeyboardInterrupt):
        tf_seg.tune(tmp_path, **arguments)
    state = json.loads((tmp_path / "oracle/oracle.json").read_text())
    if layout == "a file a trial":
        del state["trials"]
        (tmp_path / "oracle/oracle.json").write_text(json.dumps(state))
    else:  # as a kill leaves the files that keras-tuner writes in place
        (tmp_path / "oracle/trial_1/trial.json").write_text("")
    assert len(tf_seg.tune(tmp_path, **arguments, resume=True)) == len(pretend.calls) == 4


def test_a_trial_keeps_the_name_of_its_folder(tmp_path):
    """A stored search would train every trial again if it did not."""
    names = [Trials(tmp_path, {"dataset": "demo", "model": model}).outcome({}).folder.name for model in MODELS]
    assert names == ["86d96e1e62", "416508d615", "39b7d69c6b", "0943b1b485"]


def test_a_trial_scores_as_the_epoch_that_it_uses_and_is_not_trained_twice(tmp_path, pretend):
    search, point = Trials(tmp_path, SMALL | {"epochs": 2}), {"learning_rate": 0.01}
    run = Run.open(search.train(point).folder)
    run.write_history([{"epoch": 1, "val_miou": 60}, {"epoch": 2, "val_miou": 58}])
    for which in ("last", "best"):
        run.write_weights(which, {"kernel": np.ones(1)})
    assert search.train(point).miou == 58
    replace(run, preferred="best").save()
    assert search.train(point).miou == 60
    assert len(pretend.calls) == 1


def test_a_trial_without_its_checkpoint_keeps_its_weights(tmp_path, caplog):
    run = Run(tmp_path, resolve(SMALL))
    run.save()
    run.write_weights("last", {"kernel": np.ones(1)})
    assert train_trial(tmp_path, run.settings, 1) == 1
    assert "no checkpoint.npz" in caplog.text
    assert list(run.read_named_weights()) == ["kernel"]


def test_a_search_never_validates_on_the_test_split(tmp_path, pretend):
    for area, room in itertools.product((1, 5), "abcde"):
        (tmp_path / f"s3dis/Area_{area}/{room}/Annotations").mkdir(parents=True)
    chosen = {"dataset": "s3dis", "data_root": tmp_path / "s3dis"}
    tf_seg.tune(tmp_path / "search", "random", trials=2, **chosen)
    settings = pretend.calls[0][0]
    splits = trials.run_splits(settings, trials.open_dataset(settings))
    assert [source.name[:6] for source in splits.validation] == ["Area_1"]
    assert splits.validation[0].name not in [source.name for source in splits.train]
    assert yaml.safe_load((tmp_path / "search/best.yaml").read_text())["validation_share"] == 0


def test_clashing_values_fail_their_trial_but_crashes_in_a_row_end_the_search(tmp_path, pretend, monkeypatch):
    space = {"batch_size": [2, 6], "accumulate": [1, 3]}
    outcomes = tf_seg.tune(tmp_path / "clash", "random", space, 4, **SMALL, batch_size=6)
    assert [outcome.failure for outcome in outcomes] == ["", "", "", "accumulate=3 must divide batch_size=2."]
    monkeypatch.setattr(trials, "_train_in_child", lambda *_: (1, "No space left."))
    with pytest.raises(TfSegError, match=r"3 trials in a row failed.*No space left"):
        tf_seg.tune(tmp_path / "crash", "random", **SMALL)


def test_a_range_is_whole_only_for_a_count(tmp_path, pretend):
    space = {"lovasz": {"min": 0, "max": 1}, "neighbors": {"min": 4, "max": 32}}
    for outcome in tf_seg.tune(tmp_path, "random", space, 3, **SMALL):
        assert 0 < outcome.values["lovasz"] < 1
        assert outcome.values["neighbors"] in range(4, 33)


@pytest.mark.parametrize("model", MODELS)
def test_each_default_space_is_valid_and_leaves_out_what_the_user_set(tmp_path, model):
    space = Trials(tmp_path, {"dataset": "demo", "model": model, "lovasz": 0}).space
    assert {"learning_rate", "lovasz"} & space.keys() == {"learning_rate"}
    assert ("adversarial_weight" in space) == (model == "attan")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat: [0.1]", "nearest is learning_rate"),
        ("dropout: {min: 0, max: 2}", "dropout=2"),
        ("dropout: 0.3", "Write a list"),
        ("dropout: {min: 0, max: 0.5, log: true}", "with log above 0"),
        ("validation_share: [0, 0.5]", "changes what is scored"),
        ("epochs: [1, 2]", "Hyperband decides"),
        ("", "no setting left"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(SystemExit, match=message):
        main(["tune", "--dataset", "demo", "--space", str(tmp_path / "space.yaml"), "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


def test_a_trial_ends_when_its_search_does(tmp_path, tiny):
    settings = resolve(SMALL | tiny).model_dump_json()
    command = [sys.executable, "-m", "tf_seg.tuning.worker", tmp_path, settings, "1"]
    ended = subprocess.run(command, input=b"", capture_output=True, check=False)
    assert (ended.returncode, ended.stdout, ended.stderr, list(tmp_path.iterdir())) == (1, b"", b"", [])


def test_two_workers_share_a_search_and_outlive_a_trial_that_diverges(tmp_path, tiny):
    (tmp_path / "space.yaml").write_text("learning_rate: [0.01, 1e30]")
    (tmp_path / "base.yaml").write_text(yaml.safe_dump(SMALL | tiny | {"steps_per_epoch": 4}))
    out, (port,) = tmp_path / "search", free_ports(1)
    command = ["-m", "tf_seg", "tune", "--method", "random", "--trials", 2, "--out", out]
    command += ["--space", tmp_path / "space.yaml", "--config", tmp_path / "base.yaml"]
    oracle = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(port)}
    roles = [(command, oracle | {"KERASTUNER_TUNER_ID": name}) for name in ("tuner0", "tuner1", "chief")]
    statuses, (*workers, chief) = run_together(tmp_path, roles)
    assert statuses == [0, 0, 0], [*workers, chief]
    assert [log.count("Trial ") for log in workers] == [1, 1]
    assert "The loss is not finite" in "".join(workers)
    first, second = (line.split() for line in chief.splitlines()[-3:-1])
    assert (first[0], first[3], second[1], second[3]) == ("1", "0.01", "failed", "1e30")
    assert yaml.safe_load((out / "best.yaml").read_text())["learning_rate"] == 0.01


def test_keras_tuner_drives_the_hypermodel_and_a_promoted_trial_goes_on(tmp_path, tiny, monkeypatch, capsys):
    monkeypatch.setattr(trials, "_train_in_child", lambda *trial: (train_trial(*trial), ""))
    hypermodel = tf_seg.HyperModel(tmp_path / "runs", {"learning_rate": [0.01]}, **SMALL | tiny | {"epochs": 3})
    tuner = keras_tuner.Hyperband(hypermodel, hypermodel.objective, max_epochs=3, directory=tmp_path, seed=1)
    tuner.search(verbose=0)  # The space has one point, so this is one trial of one epoch.
    run = Run.open(next((tmp_path / "runs").iterdir()))
    (first_epoch,), (model,) = run.read_history(), tuner.get_best_models()
    assert tuner.oracle.get_best_trials()[0].score == first_epoch["val_miou"]
    np.testing.assert_equal(model.get_weights(), run.read_weights())

    hypermodel.fit(tuner.get_best_hyperparameters()[0], model, epochs=3, initial_epoch=1)
    assert capsys.readouterr().out == ""
    history = run.read_history()
    np.testing.assert_equal(history[0], first_epoch)  # Its wall time too, so it was not trained again.
    assert history[0]["learning_rate"] != history[1]["learning_rate"] > history[2]["learning_rate"]
