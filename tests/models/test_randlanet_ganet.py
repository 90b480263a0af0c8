"""RandLA-Net and GA-Net as whole models: their sizes, geometry, saving and importing."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_seg.errors import TfSegError
from tf_seg.layers import PointIndependentAttention
from tf_seg.models import build_model
from tf_seg.models.randlanet import RandLANet
from tf_seg.models.tf1_import import import_checkpoint, original_names

SMALL = {"widths": (4, 6), "ratios": (3, 5), "neighbors": 5}


def small_inputs(model, points=50):
    xyz = tf.constant(np.random.default_rng(0).random((2, points, 3), np.float32))
    return {"features": xyz, **model.geometry(xyz)}


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ({"global_attention": False, "cross_blocks": 0}, 4_993_141),
        ({"global_attention": False, "cross_blocks": 1, "aggregation": "sum"}, 4_999_861),
        ({"global_attention": False, "cross_blocks": 1}, 4_999_931),
        ({"global_attention": False}, 5_006_651),
        ({}, 5_009_918),
    ],
)
def test_each_row_of_table_iv_has_its_parameter_count_and_uses_every_weight(options, parameters):
    model = build_model("ganet", 13, 6, **options)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == parameters

    model = build_model("ganet", 3, 3, widths=(4,), ratios=(2,), neighbors=3, **options)
    with tf.GradientTape() as tape:
        logits = model(small_inputs(model), training=True)
    assert all(gradient is not None for gradient in tape.gradient(logits, model.trainable_weights))


def test_padded_rows_are_copies_of_real_rows_for_any_number_of_points():
    model = build_model("randlanet", 3, 3, **SMALL)
    signature = [tf.TensorSpec([2, None, 3])]
    geometry = tf.function(lambda xyz: model.geometry(xyz, 64), input_signature=signature, autograph=False)
    assert geometry.get_concrete_function().structured_outputs["pool_1"].shape == (2, 4, 5)
    for points in (1, 4, 37, 64):
        inputs = small_inputs(model, points)
        padded = model({"features": model.cycle(inputs["xyz"], 64), **geometry(inputs["xyz"])})
        np.testing.assert_allclose(padded, model.cycle(model(inputs), 64), rtol=1e-4, atol=1e-4)


def test_ganet_traces_for_an_unknown_number_of_points():
    model = build_model("ganet", 3, 3, group_size=8, **SMALL)
    signature = [tf.TensorSpec([None, None, 3])]
    label = tf.function(lambda xyz: model({"features": xyz, **model.geometry(xyz)}), signature, autograph=False)
    inputs = small_inputs(model)
    np.testing.assert_allclose(label(inputs["xyz"]), model(inputs), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_coincident_points_give_finite_float32_logits_and_gradients(policy):
    model = build_model("ganet", 3, 3, group_size=8, dtype=policy, **SMALL)
    xyz = tf.fill([1, 20, 3], 7.0)
    with tf.GradientTape() as tape:
        logits = model({"features": xyz, **model.geometry(xyz)}, training=True)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(tf.zeros([1, 20], tf.int32), logits))
    assert logits.dtype == tf.float32
    assert all(np.isfinite(tensor).all() for tensor in [logits, *tape.gradient(loss, model.trainable_weights)])


def test_coincident_points_whose_gradients_are_too_large_for_float16_leave_the_weights_finite():
    model = build_model("ganet", 3, 3, group_size=8, dtype="mixed_float16", **SMALL)
    model.compile("adam", jit_compile=False)
    xyz = tf.fill([1, 20, 3], 7.0)
    inputs = {"features": xyz, **model.geometry(xyz)}
    logs = tf.function(model.train_step, autograph=False)((inputs, tf.zeros([1, 20], tf.int32)))
    logits = model(inputs, training=True)
    assert logits.dtype == tf.float32
    assert all(np.isfinite(tensor).all() for tensor in [logs["loss"], logits, *model.get_weights()])


@pytest.mark.parametrize(("name", "options"), [("randlanet", {}), ("ganet", {"group_size": 8, "authors_code": True})])
def test_a_model_survives_a_keras_file(name, options, tmp_path):
    model = build_model(name, 3, 3, **SMALL, **options)
    model(small_inputs(model), training=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(small_inputs(loaded)), model(small_inputs(model)))


def test_a_subclass_gets_its_own_layers_built():
    class GatedNet(RandLANet):
        def __init__(self, num_classes, num_features, **options):
            super().__init__(num_classes, num_features, **options)
            self.gate = PointIndependentAttention()

        def call(self, inputs, training=False):
            return self.head(self.gate(self.trunk(inputs)))

    model = GatedNet(3, 3, **SMALL)
    model.build()
    assert model.gate.weights
    assert model(small_inputs(model)).shape == (2, 50, 3)


def test_ganet_shows_its_attention():
    model = build_model("ganet", 3, 3, group_size=8, **SMALL)
    maps = model.attention(small_inputs(model))
    assert {name: tuple(values.shape) for name, values in maps.items()} == {
        "global_attention": (2, 50),
        "aggregation_weight": (2, 50),
    }
    np.testing.assert_allclose(np.sum(maps["global_attention"], 1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    "option",
    [{"widths": (5,)}, {"ratios": (4,)}, {"neighbors": 0}, {"dropout": 1}, {"cross_blocks": -1}, {"aggregation": "x"}],
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(TfSegError, match=rf"\b{next(iter(option))}\b"):
        build_model("ganet", 3, 3, **option)


def original_arrays(model):
    """A model's weights in the original's names and layouts."""
    arrays = {name: weight.numpy() for name, weight in original_names(model)}
    for name, array in arrays.items():
        if name.endswith("/weights"):
            arrays[name] = (array.T if "Decoder_layer" in name else array)[None, None]
    return arrays


def write_checkpoint(prefix, arrays):
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=list(arrays), shape_and_slices=[""] * len(arrays), tensors=[*arrays.values()]
    )


@pytest.mark.parametrize(("name", "options"), [("randlanet", {}), ("ganet", {"authors_code": True})])
def test_other_widths_ratios_neighbours_and_point_counts_import(name, options, tmp_path):
    model = build_model(name, 7, 3, **SMALL, **options)
    inputs = small_inputs(model, 301)
    model(inputs, training=True)
    write_checkpoint(tmp_path / "snap-1", original_arrays(model))
    imported = import_checkpoint(tmp_path / "snap-1", SMALL["ratios"], SMALL["neighbors"])
    assert type(imported) is type(model)
    np.testing.assert_array_equal(imported(small_inputs(imported, 301)), model(inputs))


@pytest.fixture(scope="module")
def arrays():
    return original_arrays(build_model("randlanet", 2, 3, widths=(2,) * 4, ratios=(1,) * 4))


@pytest.mark.parametrize("path", ["snap-10.index", "snap-10.data-00000-of-00001", ""])
def test_a_checkpoint_is_found_by_a_file_or_as_its_folders_latest(arrays, path, tmp_path):
    write_checkpoint(tmp_path / "snap-9", {"other": np.zeros(1)})
    write_checkpoint(tmp_path / "snap-10", arrays)
    assert import_checkpoint(tmp_path / path).ratios == (4, 4, 4, 4)


def test_a_checkpoint_that_cannot_be_imported_is_refused_with_the_cause(arrays, tmp_path):
    def refused(path, cause, **options):
        with pytest.raises(TfSegError, match=cause):
            import_checkpoint(path, **options)

    prefix, data = tmp_path / "snap-1", tmp_path / "snap-1.data-00000-of-00001"
    refused(tmp_path, "holds no .index file")
    refused(prefix, "snap-1.index does not exist")
    write_checkpoint(prefix, {"other": np.zeros(1)})
    refused(prefix, "has no variable 'layers/fc0/kernel'")
    write_checkpoint(prefix, {**arrays, "layers/fc1/biases": np.zeros(3, np.float32)})
    refused(prefix, r"layers/fc1/biases with shape \(3,\)")
    write_checkpoint(prefix, {**arrays, "layers/fc3/biases": np.zeros(3, np.float32)})
    refused(prefix, "layers/fc3/biases, which the original network lacks")
    refused(prefix, "has 4 levels", ratios=(4, 4))
    data.write_bytes(data.read_bytes()[:100])
    refused(prefix, "cannot be read")
    shutil.move(data, tmp_path / "snap-1.index")
    refused(prefix, "cannot be read")


@pytest.mark.parametrize("training", [False, True])
def test_a_relative_network_gives_the_same_logits_wherever_the_crop_lies(training):
    def shifted_logits(relative):
        model = build_model("ganet", 3, 4, group_size=8, dropout=0.0, stem_width=12, relative=relative, **SMALL)
        xyz = small_inputs(model)["xyz"]
        moved = (xyz, xyz + tf.constant([[[3.0, -2, 1]], [[0, 5, 0]]]))
        return [
            model({"features": tf.concat([x, xyz[..., :1]], -1), **model.geometry(x)}, training=training) for x in moved
        ]

    np.testing.assert_allclose(*shifted_logits(True), atol=2e-3)
    assert not np.allclose(*shifted_logits(False), atol=2e-2)
