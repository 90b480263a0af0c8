"""The model that ships with the package."""

import laspy
import numpy as np
import pytest
from sklearn.metrics import jaccard_score
from town import ORIGIN, write_las

import tf_seg
from tf_seg.settings import Run


def hillside(density):
    """A gabled house and a tree on a slope of one in five, with no returns."""
    random = np.random.default_rng(0)
    x, y = random.uniform(-25, 25, (2, 2500 * density))
    house, crown = (abs(x + 8) < 6) & (abs(y) < 9), 25 - (x - 12) ** 2 - (y - 8) ** 2
    tree = (crown > 0) & (random.random(len(x)) < 0.8)
    leaves = 9 + np.sqrt(abs(crown)) * random.uniform(-0.7, 1, len(x))
    z = np.where(house, 9 - abs(x + 8) / 2, y / 5 + tree * leaves) + random.normal(0, 0.02, len(x))
    return np.column_stack([x, y, z]) + ORIGIN, np.select([house, tree], [6, 5], 2)


@pytest.mark.parametrize("density", [1, 10, 50])
def test_it_classifies_a_raw_tile_on_a_hill_at_any_density(cli, tmp_path, density):
    xyz, truth = hillside(density)
    tile = write_las(tmp_path / "tile.laz", xyz, 0 * truth)
    outcome = cli("predict", "aerial", tile, "--out", tmp_path / "classified.laz")
    assert outcome.status == 0
    assert "trained at" not in outcome.err
    found = np.array(laspy.read(tmp_path / "classified.laz").classification)
    assert jaccard_score(truth, found, labels=[2, 5, 6], average=None).min() > 0.85


@pytest.mark.parametrize(("share", "depths"), [(0.002, (3, 3)), (0.015, (-80, 80))], ids=["a layer", "diffuse"])
def test_it_finds_the_ground_over_unflagged_noise(share, depths):
    xyz, truth = hillside(10)
    random = np.random.default_rng(0)
    strays = xyz[(random.random(len(xyz)) < share) & (truth == 2)]
    strays[:, 2] -= random.uniform(*depths, len(strays))
    found = tf_seg.load("aerial").predict(np.vstack([xyz, strays])).labels
    assert jaccard_score(truth == 2, found[: len(xyz)] == 2) > 0.97
    assert np.mean(found[len(xyz) :] == 2) < 0.1


def test_it_keeps_its_scores_in_a_town_that_it_has_not_seen(shared):
    town = tf_seg.Cloud.concatenate(map(tf_seg.read_cloud, sorted((shared / "data/lidar-hd/test").iterdir())))
    found = tf_seg.evaluate("aerial", town).scores.iou
    np.testing.assert_allclose(found, [97.4, 80.9, 88.9, 18.6], atol=0.5)


def test_it_fine_tunes_on_other_classes(cli, tmp_path):
    xyz, truth = hillside(4)
    tile = write_las(tmp_path / "tile.laz", xyz, np.where(truth == 5, 1, truth))
    short = ("epochs=1", "steps_per_epoch=20", "num_points=1024", "batch_size=2", "refresh_steps=4", "xla=false")
    outcome = cli("train", "--train", tile, "--init-from", "aerial", "--out", tmp_path / "run", "--set", *short)
    assert outcome.status == 0
    assert "100.0% of the weights" in outcome.out
    assert Run.open(tmp_path / "run").read_history()[0]["val_iou/ground"] > 90


def test_scoring_it_on_nothing_asks_for_files(cli):
    assert "tf-seg evaluate aerial FILES" in cli("evaluate", "aerial").err


def test_it_is_small_and_names_no_training_file():
    run = Run.open("aerial")
    assert sum(path.stat().st_size for path in run.path.iterdir()) < 6e6
    assert run.settings.dataset_options == {}
