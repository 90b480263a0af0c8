"""Every test here runs on the C++ ops, and again on their stock-TensorFlow definitions."""

import contextlib

import brute_force
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tf_ops

SHAPES = {
    "uniform": lambda random, shape: random.uniform(-1, 1, shape),
    "lattice": lambda random, shape: random.integers(-4, 5, shape) / 4,
    "millimetres": lambda random, shape: random.uniform(-0.1, 0.1, shape).round(3),
    "duplicates": lambda random, shape: random.integers(0, 2, shape),
    "one point": lambda random, shape: np.full(shape, 0.3),
    "flat": lambda random, shape: random.uniform(-1, 1, shape) * [1, 1, 0],
    "straight": lambda random, shape: random.uniform(-1, 1, (*shape[:-1], 1)) * [1, 2, 3],
    "sorted": lambda random, shape: np.sort(random.uniform(-1, 1, shape), axis=-2),
    "uneven": lambda random, shape: random.normal(size=shape) * 10 ** random.uniform(-3, 0, (*shape[:-1], 1)),
    "strays": lambda random, shape: random.normal(size=shape) * np.where(random.random(shape) < 0.01, 2e3, 1),
}
REFUSAL = (ValueError, tf.errors.InvalidArgumentError)


def make_cloud(kind, *shape, seed=0):
    return SHAPES[kind](np.random.default_rng(seed), (*shape, 3)).astype(np.float32)


sizes = st.integers(1, 40) | st.integers(41, 700)
clouds = st.builds(make_cloud, st.sampled_from(list(SHAPES)), st.just(2), sizes, seed=st.integers(0, 999))
neighbor_counts = st.sampled_from([1, 2, 3, 5, 16, 32, 70])


@pytest.fixture(scope="module", params=["compiled", "stock"], autouse=True)
def implementation(request):
    assert request.param == "stock" or tf_ops.library_path(), "the C++ ops did not build"
    with tf_ops.portable() if request.param == "stock" else contextlib.nullcontext():
        yield


@given(clouds, clouds, neighbor_counts)
def test_knn_equals_brute_force(points, queries, k):
    expected = [brute_force.knn(*pair, k) for pair in zip(points, queries, strict=True)]
    assert_array_equal(tf_ops.knn(points, queries, k), expected)


@given(clouds, neighbor_counts, st.sampled_from([1, 2, 4, 50, 1000]))
def test_knn_level_equals_two_brute_force_searches(points, k, ratio):
    coarse = max(points.shape[1] // ratio, 1)
    neighbors, parents = tf_ops.knn_level(points, k, coarse)
    assert_array_equal(neighbors, [brute_force.knn(cloud, cloud, k) for cloud in points])
    assert_array_equal(parents, [brute_force.knn(cloud[:coarse], cloud, 1)[:, 0] for cloud in points])


@given(clouds, clouds, st.sampled_from([1e-30, 0.01, 0.25, 0.5, 1.0, 1e4]), neighbor_counts)
def test_ball_query_equals_brute_force(points, others, radius, k):
    centers = np.concatenate([points[:, :50], others[:, :50]], axis=1)
    expected = [brute_force.ball_query(*pair, radius, k) for pair in zip(points, centers, strict=True)]
    assert_array_equal(tf_ops.ball_query(points, centers, radius, k), expected)


@given(clouds, st.integers(1, 200))
def test_farthest_point_sample_equals_brute_force(points, count):
    expected = [brute_force.farthest_point_sample(cloud, count) for cloud in points]
    assert_array_equal(tf_ops.farthest_point_sample(points, count), expected)


@given(clouds, clouds)
def test_three_nn_weighs_by_inverse_squared_distance(points, queries):
    indices, weights = tf_ops.three_nn(points, queries)
    for i, pair in enumerate(zip(points, queries, strict=True)):
        nearest = brute_force.knn(*pair, 3)
        inverse = 1 / np.take_along_axis(brute_force.squared_distances(*pair), nearest, 1).astype(float).clip(1e-10)
        inverse[:, points.shape[1] :] = 0
        assert_array_equal(indices[i], nearest)
        assert_allclose(weights[i], inverse / inverse.sum(axis=1, keepdims=True), rtol=1e-5)


@given(clouds, st.sampled_from([0.04, 0.06, 0.25, 0.3, 7.0]), st.integers(0, 5), st.sampled_from([1, 3, 2**31]))
def test_grid_subsample_equals_brute_force_to_the_bit(points, grid_size, width, label_range):
    random, size = np.random.default_rng(0), points.shape[1]
    features = random.normal(size=(size, width)).astype(np.float32)
    arguments = points[0], grid_size, features, random.integers(-label_range, label_range, size, np.int32)
    for actual, expected in zip(tf_ops.grid_subsample(*arguments), brute_force.grid_subsample(*arguments), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("kind", SHAPES)
def test_searches_are_exact_on_clouds_large_enough_to_thread(kind):
    points = make_cloud(kind, 1, 20_000)
    cloud, rows = points[0], slice(None, None, 400)
    neighbors, parents = tf_ops.knn_level(points, 16, 5000)
    assert_array_equal(neighbors[0, rows], brute_force.knn(cloud, cloud[rows], 16))
    assert_array_equal(parents[0, rows], brute_force.knn(cloud[:5000], cloud[rows], 1)[:, 0])
    members = tf_ops.ball_query(points, points[:, ::10], 0.25, 32)
    assert_array_equal(members[0, ::40], brute_force.ball_query(cloud, cloud[rows], 0.25, 32))
    assert_array_equal(tf_ops.farthest_point_sample(points, 100)[0], brute_force.farthest_point_sample(cloud, 100))


def test_grid_subsample_is_exact_on_a_cloud_large_enough_to_thread():
    points = make_cloud("uniform", 150_000)
    arguments = points, 0.11, points[:, :2] * 7, (points[:, 0] * 1000).astype(np.int32) % 5
    for actual, expected in zip(tf_ops.grid_subsample(*arguments), brute_force.grid_subsample(*arguments), strict=True):
        assert_array_equal(actual, expected)


def test_a_stray_too_far_to_tell_points_apart_takes_the_first():
    points = np.concatenate([make_cloud("uniform", 1, 3000), np.float32([[[1e17, 0, 0]]])], axis=1)
    assert_array_equal(tf_ops.knn(points, points, 4)[0, -1], [3000, 0, 1, 2])


def test_knn_matches_the_original(shared):
    reference = np.load(shared / "reference/geometry/knn.npz")
    neighbors, parents = tf_ops.knn_level(reference["points"][None], 16, 1024)
    assert_array_equal(neighbors[0], reference["neigh_idx"])
    assert_array_equal(parents[0], reference["up_idx"][:, 0])


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_grid_subsample_matches_the_original_to_the_bit(shared, wrap):
    reference = np.load(shared / "reference/geometry/grid_subsample.npz")
    size, colors, labels = float(reference["grid_size"]), reference["colors"], reference["labels"]
    subsample = wrap(lambda points: tf_ops.grid_subsample(points, size, np.float32(colors), np.int32(labels)))
    voxels, order = subsample(reference["points"]), reference["order_by_voxel_key"]
    assert_array_equal(voxels.points, reference["sub_points"][order])
    assert_array_equal(voxels.features, reference["sub_colors"][order])
    assert_array_equal(voxels.labels, reference["sub_labels"][order].ravel())


def test_a_grid_may_span_two_million_cells_on_every_axis():
    voxels = tf_ops.grid_subsample([[2e6, 2e6, 2e6], [0, 0, 2e6], [2e6, 0, 0], [0, 0, 0], [0.5, 0, 0]], 1.0)
    assert_array_equal(voxels.cells, [3, 2, 1, 0, 0])
    assert voxels.features is None and voxels.labels is None


def test_a_point_that_rounding_leaves_below_the_origin_keeps_a_cell_of_its_own():
    low, size = np.float32([-0.4, 0.04])
    assert np.floor(low * (1 / size)) * size > low
    assert_array_equal(tf_ops.grid_subsample([[low, 1, 0], [low + 0.01, 1, 0], [9, 0.97, 0]], size).cells, [1, 2, 0])


def test_empty_inputs_give_empty_outputs():
    some, none = make_cloud("uniform", 2, 5), make_cloud("uniform", 2, 0)
    assert tf_ops.knn(some, none, 4).shape == tf_ops.knn(none, none, 4).shape == (2, 0, 4)
    assert tf_ops.knn(some[:0], some[:0], 4).shape == (0, 5, 4)
    assert [part.shape for part in tf_ops.knn_level(none, 4, 0)] == [(2, 0, 4), (2, 0)]
    assert tf_ops.ball_query(some, none, 1.0, 4).shape == (2, 0, 4)
    assert tf_ops.farthest_point_sample(some, 0).shape == tf_ops.farthest_point_sample(none, 0).shape == (2, 0)
    assert tf_ops.farthest_point_sample(some[:0], 3).shape == (0, 3)
    voxels = tf_ops.grid_subsample(none[0], 1.0, np.zeros((0, 2)), np.zeros(0, np.int32))
    assert [part.shape for part in voxels] == [(0, 3), (0, 2), (0,), (0,)]


GOOD = make_cloud("uniform", 1, 40)
CALLS = {
    "knn points": lambda cloud: tf_ops.knn(cloud, GOOD, 3),
    "knn queries": lambda cloud: tf_ops.knn(GOOD, cloud, 3),
    "knn_level": lambda cloud: tf_ops.knn_level(cloud, 3, 10),
    "ball points": lambda cloud: tf_ops.ball_query(cloud, GOOD, 0.5, 3),
    "ball centers": lambda cloud: tf_ops.ball_query(GOOD, cloud, 0.5, 3),
    "farthest": lambda cloud: tf_ops.farthest_point_sample(cloud, 3),
    "three_nn": lambda cloud: tf_ops.three_nn(cloud, GOOD),
    "grid": lambda cloud: tf_ops.grid_subsample(cloud[0], 0.5),
}


@pytest.mark.parametrize("name", CALLS)
def test_coordinates_out_of_range_are_refused(name):
    for value in (np.nan, np.inf, -np.inf, 1e30):
        cloud = GOOD.copy()
        cloud[0, -1, -1] = value
        with pytest.raises(tf.errors.InvalidArgumentError, match="must be finite"):
            CALLS[name](cloud)


@pytest.mark.parametrize("name", CALLS)
def test_clouds_of_the_wrong_shape_are_refused(name):
    for cloud in (GOOD[0], GOOD[None], GOOD[..., :2]):
        with pytest.raises(ValueError, match="must have shape"):
            CALLS[name](cloud)


def test_a_wrong_shape_that_shows_only_at_run_time_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.function(CALLS["farthest"], input_signature=[tf.TensorSpec(None)])(GOOD[..., :2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tf_ops.knn(GOOD, GOOD, 0), "k must be at least 1"),
        (lambda: tf_ops.knn(GOOD[:, :0], GOOD, 1), "must not be empty"),
        (lambda: tf_ops.knn(GOOD, np.tile(GOOD, (2, 1, 1)), 1), "batch size"),
        (lambda: tf_ops.knn_level(GOOD, 3, 0), "coarse must be"),
        (lambda: tf_ops.knn_level(GOOD, 3, 41), "coarse must be"),
        (lambda: tf_ops.knn_level(GOOD, 3, [4, 4]), "coarse must have shape"),
        (lambda: tf_ops.ball_query(GOOD, GOOD, 0.0, 3), "radius must be positive"),
        (lambda: tf_ops.ball_query(GOOD, GOOD, np.nan, 3), "radius must be positive"),
        (lambda: tf_ops.ball_query(GOOD[:, :0], GOOD, 1.0, 3), "must not be empty"),
        (lambda: tf_ops.farthest_point_sample(GOOD, -1), "must not be negative"),
        (lambda: tf_ops.farthest_point_sample(GOOD[:, :0], 1), "must not be empty"),
        (lambda: tf_ops.grid_subsample(GOOD[0], -1.0), "grid_size must be positive"),
        (lambda: tf_ops.grid_subsample(GOOD[0], np.inf), "grid_size must be positive"),
        (lambda: tf_ops.grid_subsample(GOOD[0], 1e-7), "larger grid_size"),
        (lambda: tf_ops.grid_subsample(GOOD[0] * 1e17, 1e-30), "larger grid_size"),
        (lambda: tf_ops.grid_subsample(GOOD[0], 1.0, features=GOOD[0, 1:]), "features must have one row"),
        (lambda: tf_ops.grid_subsample(GOOD[0], 1.0, labels=[1, 2]), "labels must have one row"),
    ],
)
def test_bad_arguments_are_refused_by_name(call, message):
    with pytest.raises(REFUSAL, match=message):
        call()


def geometry(points):
    half = tf.shape(points)[1] // 2
    return [
        *tf_ops.knn_level(points, 4, half),
        tf_ops.knn(points, points[:, :half], 2),
        tf_ops.ball_query(points, points, 0.25, 5),
        tf_ops.farthest_point_sample(points, 7),
        tf_ops.farthest_point_sample(points, half),
        *tf_ops.grid_subsample(points[0], 0.3, points[0, :, :2], tf.cast(points[0, :, 0] > 0, tf.int32)),
    ]


def test_ops_run_in_tf_data_on_clouds_of_unknown_size():
    points = make_cloud("millimetres", 1, 300)
    dataset = tf.data.Dataset.from_tensor_slices([9, 300]).map(lambda size: geometry(tf.constant(points)[:, :size]), 2)
    searches = [[1, None, 4], [1, None], [1, None, 2], [1, None, 5], [1, 7], [1, None]]
    assert [spec.shape.as_list() for spec in dataset.element_spec] == [*searches, [None, 3], [None, 2], [None], [None]]
    for size, results in zip([9, 300], dataset, strict=True):
        for actual, expected in zip(results, geometry(points[:, :size]), strict=True):
            assert_array_equal(actual, expected)


def test_known_sizes_reach_the_outputs():
    outputs = tf.function(geometry).get_concrete_function(tf.TensorSpec([2, 10, 3])).structured_outputs
    assert [outputs[i].shape for i in (0, 1, 3, 4, -1)] == [(2, 10, 4), (2, 10), (2, 10, 5), (2, 7), (10,)]
