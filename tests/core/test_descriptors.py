import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree

from tf_seg.pipeline.descriptors import describe
from tf_seg.settings import Settings

seeded = settings(max_examples=10, deadline=None, derandomize=True)


def described(xyz, **values):
    chosen = Settings(**values)
    _, columns = describe(tf.constant(xyz, tf.float32), chosen)
    return {name: column.numpy() for name, column in zip(chosen.descriptors, columns, strict=True)}


def surface(z):
    """One point in the middle of each square metre."""
    return np.column_stack([np.argwhere(np.ones_like(z)) + 0.5, z.ravel()])


@seeded
@given(st.integers(0, 2**32 - 1))
def test_relief_is_the_height_above_an_opening_away_from_the_edges(seed):
    z = np.random.default_rng(seed).uniform(0, 10, (64, 70))
    found = described(surface(z), relief=True, grid_size=0.5)
    for reach in (1, 4, 12):
        inside = (slice(2 * reach + 2, -2 * reach - 2),) * 2
        expected = z - ndimage.grey_opening(z, 2 * reach + 1)
        np.testing.assert_allclose(found[f"relief {reach}"].reshape(z.shape)[inside], expected[inside], atol=1e-5)


def test_relief_finds_a_house_and_not_a_cliff_or_a_stray_far_below():
    z = np.zeros((120, 80))
    z[60:] = 30
    z[20:30, 35:45] = 6
    relief = described([*surface(z), [500, 500, -900]], relief=True, grid_size=0.5)["relief 12"]
    np.testing.assert_array_equal(relief[:-1], 6 * (z == 6).ravel())


@seeded
@given(st.integers(0, 2**32 - 1), st.tuples(*[st.sampled_from([0.01, 0.3, 1.0])] * 3))
def test_shape_agrees_with_the_eigenvalues_of_each_neighbourhood(seed, extent):
    xyz = (np.random.default_rng(seed).random((200, 3)) * extent).astype(np.float32).astype(np.float64)
    offsets = xyz[KDTree(xyz).query(xyz, 16)[1]] - xyz[:, None]
    covariances = np.array([np.cov(each.T, bias=True) for each in offsets])
    spread = np.trace(covariances, axis1=1, axis2=2)
    a, b, c = np.linalg.eigvalsh(covariances).T / spread
    area = a * b + b * c + c * a
    found = described(xyz, shape=True)
    squares = {"upright": covariances[:, 2, 2] / spread, "broad": 3 * area, "thick": 9 * a * b * c / (area + 0.01)}
    for name, square in squares.items():
        np.testing.assert_allclose(found[name], np.sqrt(square + 1e-4), atol=1e-3)
    np.testing.assert_allclose(found["rise"], np.tanh(offsets[..., 2].mean(axis=1) / np.sqrt(spread)), atol=1e-3)


@pytest.mark.parametrize("xyz", [[[1, 2, 3]], [[1, 2, 3]] * 20, [[0, 0, z] for z in range(5)], [[0, 0, 0], [9e3] * 3]])
def test_degenerate_clouds_have_finite_descriptors(xyz):
    assert np.isfinite(list(described(xyz, height=True, relief=True, shape=True).values())).all()
