import dataclasses
import shutil
import signal
from typing import NamedTuple

import pytest
from town import CLASSES, write_survey

import tf_seg
from tf_seg.cli import main
from tf_seg.inference.segmenter import Segmenter


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def town_run(tmp_path_factory, tiny, private_cache):
    """A small RandLA-Net that has learned the generated town from coordinates alone. Treat it as read-only."""
    folder = tmp_path_factory.mktemp("town")
    write_survey(folder / "tiles", 2, 2)
    settings = tiny | {"classes": CLASSES, "ignore": 17, "drop": 65, "steps_per_epoch": 80, "num_points": 256}
    run = tf_seg.train(folder / "run", train=folder / "tiles", model="randlanet", **settings)
    # It predicts under XLA, as runs do by default. TensorFlow's own executor can vary in the last bit.
    run = dataclasses.replace(run, settings=run.settings.model_copy(update={"xla": True}))
    run.save()
    return run


@pytest.fixture
def altered_run(town_run, tmp_path):
    """Makes a copy of the run with other settings."""

    def alter(**settings):
        path = shutil.copytree(town_run.path, tmp_path / "altered")
        changed = town_run.settings.model_copy(update=settings)
        scaling = {"nir": (0.0, 1.0)} if "nir" in changed.features else {}
        run = dataclasses.replace(town_run, path=path, settings=changed, scaling=scaling)
        run.save()
        return run

    return alter


@pytest.fixture(scope="session")
def load_once():
    """Stands for `Segmenter`, and traces each model only once for all tests. A run's seed changes no prediction."""
    loaded = {}

    def load(run, weights=None):
        key = dataclasses.replace(run, settings=run.settings.model_copy(update={"seed": 0})).digest(weights)
        if key not in loaded:
            loaded[key] = Segmenter(run, weights)
        return loaded[key]

    return load


@pytest.fixture(autouse=True)
def loads(monkeypatch, load_once):
    """Lists the runs whose model is asked for."""
    asked = []

    def load(run, weights=None):
        asked.append(run)
        return load_once(run, weights)

    monkeypatch.setattr("tf_seg.inference.segmenter.Segmenter", load)
    return asked


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `tf-seg` in this process."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        code = stop.value.code
        return Outcome(1, out, err + code + "\n") if isinstance(code, str) else Outcome(code, out, err)

    return run


@pytest.fixture
def predict(cli, town_run):
    return lambda *arguments: cli("predict", town_run.path, *arguments)


@pytest.fixture
def tiles(tmp_path):
    write_survey(tmp_path / "tiles", 3, 1)
    return tmp_path / "tiles"


@pytest.fixture
def label(town_run):
    """Confidence is written too, since it shows any difference in what the network saw."""
    return lambda files, out, **options: tf_seg.predict_files(town_run.path, files, out, confidence=True, **options)
