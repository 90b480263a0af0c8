"""Runs that a released version saved must open in every later one. Never write these folders again; add to them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tf_seg
from tf_seg.settings import Run

STORED = sorted((Path(__file__).parent / "stored").glob("format-*/*"))


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_stored_run_gives_the_probabilities_that_it_gave_when_saved(folder):
    case = np.load(folder / "expected.npz")
    found = tf_seg.load(folder).predict(case["xyz"], colors=case["colors"])
    np.testing.assert_allclose(found.probabilities, case["probabilities"], atol=1e-4)


def test_a_stored_checkpoint_resumes(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored/format-1/ganet", tmp_path / "run")
    before = Run.open(tmp_path / "run").read_history()
    after = tf_seg.train(tmp_path / "run", resume=True, epochs=len(before) + 1).read_history()
    assert [row["loss"] for row in after[:-1]] == [row["loss"] for row in before]


def test_a_run_that_starts_from_a_stored_one_keeps_its_network_and_inputs(tmp_path):
    source = Run.open(Path(__file__).parent / "stored/format-1/ganet")
    short = {"rooms": 1, "grid_size": 0.2, "num_points": 256, "epochs": 1, "steps_per_epoch": 1, "xla": False}
    run = tf_seg.train(tmp_path / "run", init_from=source.path, dataset="demo", **short)
    assert (run.settings.recipe, run.settings.descriptors) == ("modern", source.settings.descriptors)
    assert [weight.shape for weight in run.read_weights()] == [weight.shape for weight in source.read_weights()]
