"""What the layers promise beyond their equations."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_seg import TfSegError, layers
from tf_seg.layers.nesting import all_layers, sublayers

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return tf.constant(RANDOM.normal(size=shape), tf.float32)


def indices(limit, *shape):
    return tf.constant(RANDOM.integers(limit, size=shape), tf.int32)


def assert_close(actual, expected, tolerance=1e-4):
    for left, right in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(left), tf.convert_to_tensor(right), atol=tolerance)


XYZ, FEATURES, NEIGHBORS = normal(2, 12, 3), normal(2, 12, 4), indices(12, 2, 12, 5)


def test_batch_norm_averages_its_batches_exactly_after_a_reset():
    norm, batches = layers.BatchNorm(), normal(5, 6, 2) * 3 + 1
    norm(batches[0] * 100, training=True)
    norm.reset()
    for batch in batches:
        norm(batch, training=True)
    assert_close(norm.moving_mean, np.mean(batches, (0, 1)))
    assert_close(norm.moving_variance, np.var(batches, 1, ddof=1).mean(0))


def test_after_one_batch_a_unit_infers_what_it_trained():
    unit = layers.Unit(3, unbiased=False)
    unit.build(FEATURES.shape)
    unit.bias.assign([1, -2, 3])
    assert_close(unit(FEATURES, training=True), unit(FEATURES))


@pytest.mark.parametrize("training", [False, True])
def test_spatial_encoding_is_a_unit_over_the_papers_ten_numbers_far_from_the_origin(training):
    xyz = XYZ + np.float32([300, -200, 50])
    encoding, unit = layers.LocalSpatialEncoding(6), layers.Unit(6, dtype="float64")
    encoding.build(xyz.shape, NEIGHBORS.shape)
    unit.build((10,))
    unit.set_weights(encoding.unit.get_weights())
    neighbors = np.float64(tf.gather(xyz, NEIGHBORS, batch_dims=1))
    centers = np.broadcast_to(xyz[:, :, None], neighbors.shape)
    offsets = centers - neighbors
    literal = np.concatenate([np.linalg.norm(offsets, axis=-1, keepdims=True), offsets, centers, neighbors], -1)

    assert_close(encoding(xyz, NEIGHBORS, training=training), unit(literal, training=training), 2e-4)
    assert_close(encoding.unit.get_weights(), unit.get_weights(), 2e-4)


def test_mixed_precision_keeps_small_offsets_far_from_the_origin():
    xyz = XYZ / 100 + 100
    exact, mixed = layers.LocalSpatialEncoding(4), layers.LocalSpatialEncoding(4, dtype="mixed_bfloat16")
    for layer in (exact, mixed):
        layer.build(xyz.shape, NEIGHBORS.shape)
    mixed.set_weights(exact.get_weights())
    assert_close(tf.cast(mixed(xyz, NEIGHBORS, training=True), tf.float32), exact(xyz, NEIGHBORS, training=True), 0.03)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_anew_each_step(rate):
    dropout, ones = layers.PointDropout(rate, seed=0), tf.ones((2, 10_000, 8))
    step = tf.function(lambda: dropout(ones, training=True), jit_compile=True, autograph=False)
    outputs = np.concatenate([step(), step()], -1).reshape(-1, 16)

    assert_close(np.unique(outputs), np.float32([0, 1 / (1 - rate)]))
    assert_close((outputs == 0).mean(0), np.full(16, rate), 0.015)
    assert_close(np.corrcoef(outputs.T), np.eye(16), 0.035)
    assert_close(dropout(ones), ones, 0)


def smooth_cross_attention(points, **options):
    block = layers.RandomCrossAttention(group_size=4, dtype="float64", **options)
    block.build((1, points, 4))
    for weight in block.trainable_weights:
        weight.assign(RANDOM.normal(size=weight.shape))
    return block, tf.constant(RANDOM.normal(size=(1, points, 4)) / 2)


@pytest.mark.parametrize("points", [1, 3, 12, 14])
def test_after_one_cross_attention_block_every_point_depends_on_every_point(points):
    block, features = smooth_cross_attention(points)
    outputs = block(features)
    assert outputs.shape == features.shape
    for point in range(points):
        moved = block(features + np.eye(points)[point][:, None])
        assert np.all(np.abs(moved - outputs).max(-1) > 1e-12)


@pytest.mark.parametrize("aligned", [True, False])
def test_cross_attention_keeps_rows_with_their_points_unless_told_otherwise(aligned):
    # Reordering the grid's rows and columns keeps every group whole, so aligned outputs move with their points.
    block, features = smooth_cross_attention(12, aligned=aligned)
    order = np.arange(12).reshape(3, 4)[[2, 0, 1]][:, [1, 3, 0, 2]].ravel()
    moved, expected = block(tf.gather(features, order, axis=1)), tf.gather(block(features), order, axis=1)
    assert np.allclose(moved, expected, rtol=0, atol=1e-10) == aligned


def test_dropout_shares_its_mask_along_a_noise_shape():
    outputs = layers.PointDropout(0.5, noise_shape=(1, 64), seed=0)(tf.ones((9, 64)), training=True).numpy()
    assert set(outputs[0]) == {0, 2}
    assert (outputs == outputs[0]).all()


def test_an_activation_that_may_not_be_monotonic_is_refused():
    with pytest.raises(TfSegError, match="activation is 'gelu'"):
        layers.Unit(3, "gelu")


def test_sublayers_are_found_in_any_attribute_in_the_order_of_their_variables():
    outer, stranger = keras.Layer(), layers.BatchNorm()
    outer.late = None
    outer.early = {"stack": [keras.Sequential([layers.Unit(2, name="unit")], name="early")]}
    outer.late = layers.BatchNorm(name="late")
    object.__setattr__(outer, "only_referred_to", stranger)
    for layer in (outer.early["stack"][0], outer.late, stranger):
        layer.build((None, 2))
    assert [layer.name for layer in sublayers(outer)] == ["early", "late"]
    assert [layer.name for layer in all_layers(outer)[1:]] == ["early", "unit", "norm", "late"]
