"""The layers and their fast forms against the equations, written out literally: values, gradients and statistics."""

import numpy as np
import pytest
import tensorflow as tf

from tf_seg import layers
from tf_seg.layers import fast_forms

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return tf.constant(RANDOM.normal(size=shape), tf.float32)


def indices(limit, *shape):
    return tf.constant(RANDOM.integers(limit, size=shape), tf.int32)


def gather(values, indices):
    return tf.gather(values, indices, batch_dims=1)


def interpolate(values, indices, weights):
    return tf.reduce_sum(gather(values, indices) * weights[..., None], 2)


class Literal:
    """Each method is the formula of a layer. `statistics` holds what each batch norm must learn from the batch."""

    def __init__(self, training):
        self.training, self.statistics = training, []

    def batch_norm(self, norm, x):
        mean, variance = norm.moving_mean.value, norm.moving_variance.value
        if self.training:
            mean, variance = tf.nn.moments(x, list(range(x.ndim - 1)))
            rows = np.prod(x.shape[:-1])
            self.statistics += [(norm.moving_mean, mean), (norm.moving_variance, variance * (rows / (rows - 1)))]
        return norm.gamma * (x - mean) / tf.sqrt(variance + norm.epsilon) + norm.beta

    def unit(self, unit, x):
        x = x @ unit.kernel.value + unit.bias
        return unit.activate(self.batch_norm(unit.norm, x) if unit.norm else x)

    def mlp(self, units, parts):
        x = tf.concat([part for part in parts if part is not None], -1)
        for unit in units:
            x = self.unit(unit, x)
        return x

    def spatial_encoding(self, layer, xyz, neighbors):
        q = gather(xyz, neighbors)
        p = tf.broadcast_to(xyz[:, :, None], q.shape)
        numbers = [tf.norm(p - q, axis=-1, keepdims=True), p - q, p, q]
        return self.mlp([layer.unit], numbers[:2] if layer.relative else numbers)

    def attentive_pooling(self, layer, features, encoding, neighbors):
        z = tf.concat([gather(features, neighbors), encoding], -1)
        return self.unit(layer.unit, tf.reduce_sum(tf.nn.softmax(z @ layer.kernel.value, axis=2) * z, 2))

    def sampling(self, layer, features, pool):
        return tf.reduce_max(gather(features, pool), 2)

    def upsampling(self, layer, skip, coarse, parents):
        return self.mlp([layer.unit], [skip, gather(coarse, parents)])

    def set_abstraction(self, layer, xyz, centers, groups, features=None):
        pooled = []
        for units, length, group in zip(layer.scales, layer.offset_units, groups, strict=True):
            offsets = (gather(xyz, group) - centers[:, :, None]) / length
            parts = [offsets, None if features is None else gather(features, group)]
            pooled.append(tf.reduce_max(self.mlp(units, parts), 2))
        return tf.concat(pooled, -1)

    def propagation(self, layer, coarse, indices, weights, skip=None):
        return self.mlp(layer.units, [interpolate(coarse, indices, weights), skip])

    def additive_attention(self, layer, coarse, indices, weights, skip):
        w_f, w_g, w_x, w_s = (weight.value for weight in (layer.w_f, layer.w_g, layer.w_x, layer.w_s))
        mask = tf.sigmoid(tf.nn.relu(skip @ w_x + interpolate(coarse, indices, weights) @ w_f @ w_g) @ w_s)
        return mask * skip + skip, mask

    def aggregation(self, layer, context, features):
        scores = [self.unit(layer.context_score, context), self.unit(layer.feature_score, features)]
        weights = tf.nn.softmax(tf.concat(scores, -1))
        return weights[..., :1] * context + weights[..., 1:] * features


XYZ, FEATURES, NEIGHBORS = normal(2, 12, 3), normal(2, 12, 4), indices(12, 2, 12, 5)
COARSE, INTERPOLATION = normal(2, 5, 6), (indices(5, 2, 12, 3), abs(normal(2, 12, 3)))
BALLS = XYZ, normal(2, 5, 3), [indices(12, 2, 5, 4), indices(12, 2, 5, 8)]
# Each case is named for the fast form that it reaches.
CASES = {
    "row_moments": (layers.BatchNorm, {"epsilon": 1e-3}, Literal.batch_norm, [FEATURES * 2 + 5]),
    "folded norm": (layers.Unit, {"width": 3}, Literal.unit, [FEATURES]),
    "unit_over_positions": (layers.LocalSpatialEncoding, {"width": 6}, Literal.spatial_encoding, [XYZ, NEIGHBORS]),
    "unit_over_positions, relative": (
        *(layers.LocalSpatialEncoding, {"width": 6, "relative": True}),
        *(Literal.spatial_encoding, [XYZ, NEIGHBORS]),
    ),
    "neighbor_scores and softmax_sum": (
        *(layers.AttentivePooling, {"width": 6}),
        *(Literal.attentive_pooling, [FEATURES, normal(2, 12, 5, 3), NEIGHBORS]),
    ),
    "max_over_neighbors": (layers.RandomSampling, {}, Literal.sampling, [FEATURES, NEIGHBORS[:, :3]]),
    "unit_over, gathered": (layers.NearestUpsampling, {}, Literal.upsampling, [FEATURES, COARSE, indices(5, 2, 12)]),
    **{
        f"unit_over, interpolated, {name}": (layers.FeaturePropagation, {"widths": [5, 3]}, Literal.propagation, inputs)
        for name, inputs in {"alone": [COARSE, *INTERPOLATION], "skip": [COARSE, *INTERPOLATION, FEATURES]}.items()
    },
    **{
        f"max_of_units, {name}": (
            *(layers.SetAbstraction, {"widths": widths, "offset_units": [0.5, 2], "normalize": name != "no norm"}),
            *(Literal.set_abstraction, [*BALLS, *features]),
        )
        for name, widths, features in [
            ("no features", [6], []),
            ("narrow features", [5, 6], [FEATURES]),
            ("wide features", [4, 6], [FEATURES]),
            ("no norm", [4, 6], [FEATURES]),
        ]
    },
    "products first": (layers.AdditiveAttention, {}, Literal.additive_attention, [COARSE, *INTERPOLATION, FEATURES]),
    "sigmoid": (layers.PointAdaptiveAggregation, {}, Literal.aggregation, [normal(2, 12, 4), FEATURES]),
}


def with_gradients(function, sources):
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = tf.nest.flatten(function())
        loss = sum(tf.reduce_sum(tf.sin(output)) for output in outputs)
    return [*outputs, *map(tf.convert_to_tensor, tape.gradient(loss, sources))]


def assert_close(actual, expected, rtol=1e-7):
    for left, right in zip(actual, expected, strict=True):
        np.testing.assert_allclose(left, right, rtol, atol=1e-4)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_layer_has_the_outputs_gradients_and_statistics_of_its_equation(name, training):
    kind, options, formula, inputs = CASES[name]
    layer, literal, random = kind(**options), Literal(training), np.random.default_rng(1)
    layer(*inputs)
    for weight in layer.weights:  # Some of batch norm's scales become negative.
        values = random.normal(0, 0.5, weight.shape)
        weight.assign({"moving_variance": abs(values) + 0.5, "updates": 0}.get(weight.name, values))
    # The distance from a point to itself has no gradient, so the coordinates are left out.
    sources = [each for each in tf.nest.flatten(inputs) if each.dtype.is_floating and each is not XYZ]
    sources += [weight.value for weight in layer.trainable_weights]

    expected = with_gradients(lambda: formula(literal, layer, *inputs), sources)
    actual = with_gradients(lambda: layer(*inputs, training=training), sources)

    assert_close(actual, expected, rtol=1e-5 if kind is layers.SetAbstraction else 1e-7)  # Its gradients are large.
    assert_close([kept.numpy() for kept, _ in literal.statistics], [batch for _, batch in literal.statistics])


@pytest.mark.parametrize("training", [False, True])
def test_softmax_sum_does_not_overflow_at_large_scores(training):
    features, encoding, neighbors = normal(1, 12, 3), normal(1, 12, 5, 3), NEIGHBORS[:1]
    scores = fast_forms.Scores(normal(12, 3) + 200, normal(12, 5, 3))

    def literal():
        weights = tf.nn.softmax(tf.gather(scores.of_points, neighbors[0]) + scores.of_edges, axis=1)
        return [tf.reduce_sum(weights * values[0], 1) for values in (gather(features, neighbors), encoding)]

    def fast():
        return fast_forms.softmax_sum([scores, scores], (fast_forms.Gathered(features, neighbors), encoding), training)

    assert_close(*(with_gradients(function, [features, encoding, *scores]) for function in (fast, literal)))
