import numpy as np
import pytest
import tensorflow as tf
from tiny_models import BALLS, CLASSES, FEATURES, POINTS, batch, flat, tiny

from tf_seg.errors import TfSegError
from tf_seg.layers import SetAbstraction
from tf_seg.models import build_model


def scramble(layer):
    """Gives every weight a value that matters. Some of batch norm's scales become negative."""
    random = np.random.default_rng(1)
    for weight in layer.weights:
        values = random.normal(0, 0.5, weight.shape)
        weight.assign(abs(values) + 0.5 if weight.name in ("moving_variance", "updates") else values)


def literal_pointnet2(model, features, scales, normalize_offsets, training):
    """The papers' formulas for one crop, in float64, with nothing factored or reordered."""

    def mlp(units, x):
        for unit in units:
            x, norm = x @ unit.kernel.numpy() + unit.bias.numpy(), unit.norm
            rows = x.reshape(-1, x.shape[-1])
            moving = norm.moving_mean.numpy(), norm.moving_variance.numpy()
            mean, variance = (rows.mean(0), rows.var(0)) if training else moving
            x = np.maximum((x - mean) / np.sqrt(variance + 1e-3) * norm.gamma.numpy() + norm.beta.numpy(), 0)
        return x

    def squared(queries, points):
        return np.square(queries[:, None] - points).sum(-1)

    xyz, skips = [features[:, :3].astype(float)], [features[:, 3:]]
    for encoder, count, radius in zip(model.encoders, BALLS["centers"], BALLS["radii"], strict=True):
        points, chosen, pooled = xyz[-1], [0], []
        while len(chosen) < count:
            chosen.append(squared(points, points[chosen]).min(1).argmax())
        for units, reach in zip(encoder.scales, radius * np.array(scales), strict=True):
            hits = [np.flatnonzero(row < reach**2) for row in squared(points[chosen], points)]
            group = np.array([[*hit, *[hit[0]] * 4][:4] for hit in hits])
            offsets = (points[group] - points[chosen, None]) / (reach if normalize_offsets else 1)
            pooled.append(mlp(units, np.concatenate([offsets, skips[-1][group]], -1)).max(1))
        xyz.append(points[chosen])
        skips.append(np.concatenate(pooled, -1))
    y = skips.pop()
    for level, x in reversed(list(enumerate(skips))):
        distances = squared(xyz[level], xyz[level + 1])
        weights = 1 / np.maximum(np.sort(distances)[:, :3, None], 1e-10)
        y = (y[np.argsort(distances)[:, :3]] * weights).sum(1) / weights.sum(1)
        if gate := model.gates.get(str(level)):
            w_f, w_g, w_x, w_s = (weight.numpy() for weight in (gate.w_f, gate.w_g, gate.w_x, gate.w_s))
            x = x / (1 + np.exp(-np.maximum(x @ w_x + y @ w_f @ w_g, 0) @ w_s)) + x
        y = mlp(model.decoders[level].units, np.concatenate([y, x], -1))
    return mlp([model.head], y) @ model.logits.kernel.numpy() + model.logits.bias.numpy()


def test_the_original_configuration_has_969013_trainable_parameters():
    model = build_model("pointnet2", num_classes=21, num_features=3)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 969_013


@pytest.mark.parametrize(("num_features", "scales", "extras"), [(3, (1.0,), False), (5, (0.6, 1.0), True)])
def test_the_network_equals_its_literal_formulas(num_features, scales, extras):
    options = {"scales": scales, "skip_attention": extras, "normalize_offsets": extras, "dropout": 0.0, "width": 4}
    model = build_model("pointnet2", CLASSES, num_features, **BALLS, **options)
    scramble(model)
    assert len(model.gates) == 2 * extras
    features = np.random.default_rng(0).random((1, POINTS, num_features), np.float32)
    inputs = {"features": features, **model.geometry(features[..., :3])}
    for training in (False, True):
        expected = literal_pointnet2(model, features[0], scales, extras, training)
        np.testing.assert_allclose(model(inputs, training=training)[0], expected, atol=2e-4, rtol=1e-4)


def test_offsets_keep_their_precision_far_from_the_origin_under_mixed_precision():
    xyz = np.random.default_rng(0).integers(0, 64, (1, 8, 3)).astype(np.float32) / 1024
    layer, groups = SetAbstraction([8], dtype="mixed_float16"), [np.arange(8, dtype=np.int32).reshape(1, 2, 4)]
    np.testing.assert_array_equal(layer(xyz + 500, xyz[:, :2] + 500, groups), layer(xyz, xyz[:, :2], groups))


def test_padding_a_small_cloud_leaves_the_logits_of_its_points():
    model = tiny("pointnet2", skip_attention=True)
    scramble(model)
    geometry = tf.function(lambda xyz: model.geometry(xyz, POINTS), autograph=False)
    geometry = geometry.get_concrete_function(tf.TensorSpec([1, None, 3]))
    assert all(tensor.shape.is_fully_defined() for tensor in geometry.structured_outputs.values())
    for count in (1, 2, 9, 40):
        features = batch(model)[0]["features"][:1, :count]
        alone = model({"features": features, **model.geometry(features[..., :3])})
        padded = model({"features": model.cycle(features, POINTS), **geometry(features[..., :3])})
        assert np.isfinite(padded).all()
        np.testing.assert_allclose(padded, model.cycle(alone, POINTS), atol=1e-4, rtol=1e-4)


def test_coincident_points_give_finite_gradients():
    model, features = tiny("pointnet2", skip_attention=True), tf.ones((1, POINTS, FEATURES))
    with tf.GradientTape() as tape:
        logits = model({"features": features, **model.geometry(features[..., :3])}, training=True)
    assert np.isfinite(flat(tape.gradient(logits, model.trainable_weights))).all()


def test_each_attention_block_gives_a_map_over_the_points():
    model = tiny("attan", **BALLS)
    maps = model.attention(batch(model)[0])
    assert set(maps) == {"skip_0", "skip_1"}
    for values in map(np.asarray, maps.values()):
        assert values.shape == (4, POINTS)
        assert 0 < values.min() < values.max() < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radii": (0.1,)}, "one of each for every level"),
        ({"scales": ()}, "scales=.* at least 1"),
        ({"group_points": 0}, "group_points=0"),
    ],
)
def test_an_impossible_pyramid_is_refused(options, message):
    with pytest.raises(TfSegError, match=message):
        tiny("pointnet2", **options)
