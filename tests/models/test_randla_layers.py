"""The layers of RandLA-Net and GA-Net against their equations, written out literally."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_seg import layers
from tf_seg.layers.softmax_pool import softmax_pool

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return tf.constant(RANDOM.normal(size=shape), tf.float32)


def indices(limit, *shape):
    return tf.constant(RANDOM.integers(limit, size=shape), tf.int32)


def assert_close(actual, expected, tolerance=1e-4):
    for left, right in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(left), tf.convert_to_tensor(right), atol=tolerance)


def with_gradients(function, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
        loss = tf.reduce_sum(tf.sin(outputs))
    return outputs, tape.gradient(loss, inputs)


XYZ, FEATURES, NEIGHBORS = normal(2, 12, 3), normal(2, 12, 4), indices(12, 2, 12, 5)
PYRAMID = {"xyz": XYZ, "neighbors_0": NEIGHBORS, "pool_0": NEIGHBORS[:, :3], "parents_0": indices(3, 2, 12)}
CASES = {
    layers.BatchNorm: ({"epsilon": 0.1, "unbiased": False}, [FEATURES]),
    layers.Unit: ({"width": 3, "activation": "relu", "kernel_initializer": keras.initializers.HeNormal()}, [FEATURES]),
    layers.LocalSpatialEncoding: ({"width": 4}, [XYZ, NEIGHBORS]),
    layers.AttentivePooling: ({"width": 6}, [FEATURES, normal(2, 12, 5, 3), NEIGHBORS]),
    layers.DilatedResidualBlock: ({"width": 4}, [FEATURES, XYZ, NEIGHBORS]),
    layers.RandomSampling: ({}, [FEATURES, PYRAMID["pool_0"]]),
    layers.NearestUpsampling: ({}, [FEATURES, normal(2, 3, 6), PYRAMID["parents_0"]]),
    layers.RandLATrunk: ({"widths": (4,)}, [{"features": FEATURES, **PYRAMID}]),
    layers.SegmentationHead: ({"num_classes": 3, "dropout": 0.1}, [FEATURES]),
    layers.PointIndependentAttention: ({}, [FEATURES]),
    layers.GroupAttention: ({}, [normal(2, 3, 4, 4)]),
    layers.RandomCrossAttention: ({"group_size": 5, "aligned": False}, [FEATURES]),
    layers.PointAdaptiveAggregation: ({"authors_code": True}, [FEATURES, normal(2, 12, 4)]),
}


@pytest.mark.parametrize("kind", CASES, ids=lambda kind: kind.__name__)
def test_a_layer_survives_a_keras_file_under_mixed_precision(kind, tmp_path):
    options, inputs = CASES[kind]
    layer = kind(**options, dtype="mixed_bfloat16")
    symbols = keras.tree.map_structure(lambda tensor: keras.Input(tensor.shape[1:], dtype=tensor.dtype.name), inputs)
    model = keras.Model(keras.tree.flatten(symbols), layer(*symbols))
    inputs = keras.tree.flatten(inputs)
    model(inputs, training=True)
    model.save(tmp_path / "layer.keras")

    outputs = keras.saving.load_model(tmp_path / "layer.keras")(inputs)

    assert outputs.dtype == (tf.float32 if kind is layers.SegmentationHead else tf.bfloat16)
    assert all(weight.dtype == "float32" for weight in layer.weights)
    np.testing.assert_array_equal(tf.cast(outputs, tf.float32), tf.cast(model(inputs), tf.float32))


def test_batch_norm_has_the_outputs_and_gradients_of_its_formula():
    def literal(values):
        return tf.nn.batch_normalization(values, *tf.nn.moments(values, [0, 1]), None, None, 1e-3)

    values, norm = normal(3, 7, 4) * 2 + 5, layers.BatchNorm(epsilon=1e-3)
    assert_close(with_gradients(lambda x: norm(x, training=True), values), with_gradients(literal, values))


def test_batch_norm_averages_its_batches_exactly_after_a_reset():
    norm, batches = layers.BatchNorm(), normal(5, 6, 2) * 3 + 1
    norm(batches[0] * 100, training=True)
    norm.reset()
    for batch in batches:
        norm(batch, training=True)
    assert_close(norm.moving_mean, np.mean(batches, (0, 1)))
    assert_close(norm.moving_variance, np.var(batches, 1, ddof=1).mean(0))


def test_a_frozen_unit_neither_uses_nor_keeps_the_batchs_statistics():
    unit = layers.Unit(3)
    unit(FEATURES, training=True)
    unit.trainable = False
    before, other = unit.get_weights(), FEATURES * 3 + 1
    assert_close(unit(other, training=True), unit(other), 0)
    assert_close(unit.get_weights(), before, 0)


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


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("values_shape", [(12, 3), (12, 5, 3)])
def test_softmax_pool_has_the_outputs_and_gradients_of_its_formula_at_large_scores(training, values_shape):
    def literal(values, point_scores, edge_scores):
        weights = tf.nn.softmax(tf.gather(point_scores, NEIGHBORS[0]) + edge_scores, axis=1)
        return tf.reduce_sum(weights * (values if len(values.shape) == 3 else tf.gather(values, NEIGHBORS[0])), 1)

    inputs = normal(*values_shape), normal(12, 3) + 200, normal(12, 5, 3)
    actual = with_gradients(lambda *inputs: softmax_pool(*inputs, NEIGHBORS[0], training), *inputs)
    assert_close(actual, with_gradients(literal, *inputs))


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


def test_aggregation_is_the_softmax_of_equation_5():
    layer, context = layers.PointAdaptiveAggregation(), normal(2, 12, 4)
    outputs = layer(context, FEATURES)
    weights = tf.nn.softmax(tf.concat([layer.context_score(context), layer.feature_score(FEATURES)], -1))
    assert_close(outputs, weights[..., :1] * context + weights[..., 1:] * FEATURES)
