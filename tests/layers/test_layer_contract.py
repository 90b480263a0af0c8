"""Every exported layer and function, held to what Keras's users expect of one."""

import inspect
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_seg import layers
from tf_seg.layers.nesting import all_layers

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def indices(limit, *shape):
    return RANDOM.integers(limit, size=shape, dtype=np.int32)


XYZ, FEATURES, NEIGHBORS = normal(2, 12, 3), normal(2, 12, 4), indices(12, 2, 12, 2)
COARSE, POOL, PARENTS = normal(2, 5, 6), indices(12, 2, 5, 2), indices(5, 2, 12)
INTERPOLATION = [indices(5, 2, 12, 3), abs(normal(2, 12, 3))]
PYRAMID = {"features": FEATURES, "xyz": XYZ, "neighbors_0": NEIGHBORS, "pool_0": POOL, "parents_0": PARENTS}
NORM = {"epsilon": 0.1, "momentum": 0.5, "unbiased": False, "gain": 0.5, "offset": 0.25}
UNIT = {"activation": None, "kernel_initializer": keras.initializers.HeNormal(seed=1)}
# For each layer, a value other than the default for every argument of its constructor, and the arguments of a call.
CASES = {
    layers.AdditiveAttention: ({}, [COARSE, *INTERPOLATION, FEATURES]),
    layers.AttentivePooling: ({"width": 6}, [FEATURES, normal(2, 12, 2, 3), NEIGHBORS]),
    layers.BatchNorm: (NORM, [FEATURES]),
    layers.DilatedResidualBlock: ({"width": 4, "relative": True}, [FEATURES, XYZ, NEIGHBORS]),
    layers.FeaturePropagation: ({"widths": [3, 7], "momentum": 0.5}, [COARSE, *INTERPOLATION, FEATURES]),
    layers.GroupAttention: ({"gain": 0.5}, [normal(2, 3, 5, 4)]),
    layers.GumbelSoftmax: ({"temperature": 0.5, "seed": 1}, [FEATURES]),
    layers.LocalSpatialEncoding: ({"width": 6, "relative": True}, [XYZ, NEIGHBORS]),
    layers.NearestUpsampling: ({}, [FEATURES, COARSE, PARENTS]),
    layers.PointAdaptiveAggregation: ({"authors_code": True, "gain": 0.5}, [FEATURES, normal(2, 12, 4)]),
    layers.PointDropout: ({"rate": 0.25, "noise_shape": (None, 1, 4), "seed": 1}, [FEATURES]),
    layers.PointIndependentAttention: ({"gain": 0.5}, [FEATURES]),
    layers.RandLATrunk: ({"widths": [4], "stem_width": 2, "relative": True}, [PYRAMID]),
    layers.RandomCrossAttention: ({"group_size": 5, "aligned": False, "gain": 0.5}, [FEATURES]),
    layers.RandomSampling: ({}, [FEATURES, POOL]),
    layers.SegmentationHead: ({"num_classes": 3, "dropout": 0.1}, [FEATURES]),
    layers.SetAbstraction: (
        {"widths": [3, 7], "offset_units": [0.5, 2.0], "normalize": False, "momentum": 0.5, **UNIT},
        [XYZ, normal(2, 5, 3), [POOL, indices(12, 2, 5, 3)], FEATURES],
    ),
    layers.Unit: ({"width": 3, "normalize": False, **UNIT, **NORM}, [FEATURES]),
}
FUNCTIONS = {layers.gather_points: [FEATURES, np.int64(POOL)], layers.interpolate_points: [COARSE, *INTERPOLATION]}
ALWAYS_FLOAT32 = (layers.GumbelSoftmax, layers.SegmentationHead)

every_layer = pytest.mark.parametrize("kind", CASES, ids=lambda kind: kind.__name__)


def create(kind, **options):
    """The layer of a case, but with batch norm wherever it can have one."""
    return kind(**{name: value for name, value in CASES[kind][0].items() if name != "normalize"}, **options)


def functional(layer, inputs):
    """A model of one layer, for any batch size and any number of points."""
    symbols = keras.tree.map_structure(lambda array: keras.Input((None, *array.shape[2:]), dtype=array.dtype), inputs)
    return keras.Model(keras.tree.flatten(symbols), layer(*symbols))


def shapes_for(method, layer, inputs):
    """The arguments of `build` or `compute_output_shape`, as Keras matches them to those of `call`."""
    shapes = [keras.tree.map_structure(np.shape, each) for each in inputs]
    named = {f"{name}_shape": shape for name, shape in zip(inspect.signature(layer.call).parameters, shapes)}  # noqa: B905
    return {name: named.get(name, shapes[0]) for name in inspect.signature(method).parameters}


def described(tensors):
    return [(tuple(each.shape)[2:], tf.as_dtype(each.dtype)) for each in keras.tree.flatten(tensors)]


def assert_equal(actual, expected):
    for left, right in zip(keras.tree.flatten(actual), keras.tree.flatten(expected), strict=True):
        np.testing.assert_array_equal(np.float32(left), np.float32(right))


def test_every_export_has_a_case():
    assert {getattr(layers, name) for name in layers.__all__} == {*CASES, *FUNCTIONS}


@every_layer
def test_the_config_is_json_and_holds_every_argument(kind):
    parameters = inspect.signature(kind.__init__).parameters.values()
    defaults = {each.name: each.default for each in list(parameters)[1:] if each.kind is each.POSITIONAL_OR_KEYWORD}
    options = CASES[kind][0]
    assert {name for name, value in options.items() if value != defaults[name]} == defaults.keys()
    layer = kind(**options, name="mine", trainable=False, dtype=keras.DTypePolicy("mixed_float16"))

    config = json.loads(json.dumps(layer.get_config()))
    copy = kind.from_config(config)

    expected = json.loads(json.dumps(options, default=keras.saving.serialize_keras_object))
    assert {name: config[name] for name in options} == expected
    assert json.loads(json.dumps(copy.get_config())) == config
    assert (copy.name, copy.trainable, copy.compute_dtype) == ("mine", False, "float16")


@every_layer
def test_shapes_alone_give_every_weight_and_the_shape_of_the_output(kind):
    layer, inputs = create(kind), CASES[kind][1]
    layer.build(**shapes_for(layer.build, layer, inputs))
    assert all(each.built for each in all_layers(layer) if type(each) is not layers.RandomSampling)
    expected = layer.compute_output_shape(**shapes_for(layer.compute_output_shape, layer, inputs))
    assert keras.tree.map_structure(lambda output: tuple(output.shape), layer(*inputs)) == expected


@every_layer
def test_a_functional_model_trains_on_any_number_of_points_and_survives_a_file_under_mixed_precision(kind, tmp_path):
    model, inputs = functional(create(kind, dtype="mixed_bfloat16"), CASES[kind][1]), keras.tree.flatten(CASES[kind][1])
    before = [weight.numpy() for weight in model.non_trainable_weights]

    signature = [[tf.TensorSpec(symbol.shape, symbol.dtype) for symbol in model.inputs]]
    train = tf.function(lambda inputs: model(inputs, training=True), signature, autograph=False)
    assert described(train.get_concrete_function().structured_outputs) == described(model.outputs)
    with tf.GradientTape() as tape:
        outputs = model(inputs, training=True)
    model.save(tmp_path / "layer.keras")
    loaded = keras.saving.load_model(tmp_path / "layer.keras")

    assert described(outputs) == described(model.outputs)
    assert {symbol.dtype for symbol in model.outputs} == {"float32" if kind in ALWAYS_FLOAT32 else "bfloat16"}
    assert {weight.dtype for weight in model.weights} <= {"float32"}
    assert all(np.isfinite(each).all() for each in tape.gradient(outputs, model.trainable_weights))
    assert all(np.any(old != new.numpy()) for old, new in zip(before, model.non_trainable_weights, strict=True))
    if kind is layers.GumbelSoftmax:  # A file holds the seed, but not how many draws have been made.
        assert_equal(loaded(inputs), outputs)
    else:
        assert_equal(loaded(inputs), model(inputs))


@every_layer
def test_neither_inference_nor_a_frozen_layer_uses_or_keeps_the_statistics_of_a_batch(kind):
    inputs, layer, born_frozen = CASES[kind][1], create(kind), create(kind, trainable=False)
    inferred = layer(*inputs)
    assert all(weight.numpy() == 0 for weight in layer.weights if weight.name == "updates")
    born_frozen.build(**shapes_for(layer.build, layer, inputs))
    assert not any(each.trainable for each in (*all_layers(born_frozen), *born_frozen.weights))
    layer.trainable, before = False, layer.get_weights()

    outputs = layer(*inputs, training=True)

    assert_equal(layer.get_weights(), before)
    if len(layer.variables) == len(layer.weights):  # There is no seed, so nothing is random.
        np.testing.assert_allclose(outputs, inferred, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_function_is_a_node_of_a_functional_model_that_survives_a_file(function, tmp_path):
    inputs = FUNCTIONS[function]
    functional(function, inputs).save(tmp_path / "function.keras")
    loaded = keras.saving.load_model(tmp_path / "function.keras")
    assert described(loaded.outputs) == described(function(*inputs))
    assert_equal(loaded(inputs), function(*inputs))
