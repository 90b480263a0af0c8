"""Stray points under a cloud leave the heights of its ground as they were, and true low points are no strays."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from tf_seg.pipeline.voxels import voxelize
from tf_seg.settings import Settings

CHOSEN = Settings(grid_size=0.3, relief=True, height=True)
_voxelize = tf.function(
    lambda xyz: voxelize(xyz, xyz[:, :0], None, CHOSEN), [tf.TensorSpec([None, 3])], autograph=False
)


def heights(xyz):
    voxels = _voxelize(np.float32(xyz))
    return voxels.columns.numpy()[KDTree(voxels.measured).query(xyz)[1]]


def street(random, density=8):
    """A slope of one in twenty, with a house and a tree."""
    x, y = random.uniform(0, 50, (2, 2500 * density))
    house, tree = (abs(x - 15) < 6) & (abs(y - 15) < 6), (np.hypot(x - 35, y - 30) < 5) & (random.random(len(x)) < 0.7)
    return np.c_[x, y, x / 20 + 8 * house + tree * random.uniform(4, 12, len(x)) + random.normal(0, 0.02, len(x))]


def worst_rise_of_the_ground(street, found):
    """Any added point can fill an empty square and so move a window's edge, which on this slope is under a cell."""
    ground = abs(street[:, 2] - street[:, 0] / 20) < 0.2
    return (found[: len(street)] - heights(street))[ground].max()


def under(random, count, low, high, cluster=1):
    x, y = random.uniform(0, 50, (2, count // cluster))
    centers = np.c_[x, y, x / 20 - random.uniform(low, high, len(x))]
    return centers.repeat(cluster, axis=0) + random.uniform(-0.6, 0.6, (len(x) * cluster, 3)) * [1, 1, 0.05]


STRAYS = {
    "single": lambda random: under(random, 40, 1, 40),
    "clusters": lambda random: under(random, 40, 1, 40, cluster=10),
    "a thin layer": lambda random: under(random, 40, 3, 3.01),
    "diffuse": lambda random: under(random, 150, 1, 80),
}


@pytest.mark.parametrize("kind", STRAYS)
@settings(max_examples=5, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32 - 1))
def test_strays_leave_the_ground_its_heights_and_are_not_level_with_it(kind, seed):
    random = np.random.default_rng(seed)
    xyz, strays = street(random), STRAYS[kind](random)
    found = heights(np.vstack([xyz, strays]))
    assert worst_rise_of_the_ground(xyz, found) < CHOSEN.grid_size
    assert found[len(xyz) :, -1].min() > 0.3


def test_a_diffuse_cloud_over_a_lake_does_not_lower_its_shore():
    random = np.random.default_rng(0)
    xyz = street(random)
    strays = random.uniform([50, 0, -80], [75, 50, -1], (100, 3))
    found = heights(np.vstack([xyz, strays]))
    assert np.isfinite(found).all()
    assert worst_rise_of_the_ground(xyz, found) < CHOSEN.grid_size


def forest(ground_density):
    """The voxels of a canopy of 20 points a square metre, and of the ground under it."""
    random = np.random.default_rng(0)
    canopy = random.uniform([0, 0, 12], [50, 50, 22], (50_000, 3))
    ground = random.uniform([0, 0, 0], [50, 50, 0.1], (int(2500 * ground_density), 3))
    return _voxelize(np.float32([*canopy, *ground]))


@pytest.mark.parametrize("ground_density", [0.2, 1])
def test_sparse_ground_under_a_dense_canopy_is_ground(ground_density):
    voxels = forest(ground_density)
    np.testing.assert_array_equal(voxels.xyz, voxels.measured)
    np.testing.assert_allclose(voxels.columns[:, CHOSEN.descriptors.index("relief 12")], voxels.xyz[:, 2], atol=0.11)


def test_nearly_all_ground_is_kept_at_one_point_in_twenty_square_metres():
    voxels = forest(0.05)
    assert np.mean(voxels.xyz[voxels.measured[:, 2] < 1][:, 2] < 1) > 0.95


@pytest.mark.parametrize("half_widths", [(0.5, 99), (2, 2)], ids=["a trench", "a pit"])
def test_the_bed_of_a_hollow_is_ground(half_widths):
    xyz = np.random.default_rng(0).uniform([-20, -20, 0], [20, 20, 0.03], (16_000, 3))
    bed = (abs(xyz[:, :2]) < half_widths).all(axis=1)
    xyz[bed, 2] -= 3
    assert heights(xyz)[bed].max() < 0.04
