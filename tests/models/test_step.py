import keras
import numpy as np
import pytest
import tensorflow as tf
from tiny_models import CLASSES, FEATURES, Pointwise, batch, flat, make_repeatable, restore, stepper, tiny

from tf_seg.errors import TfSegError
from tf_seg.models.adversarial import AdversarialModel
from tf_seg.models.losses import SegmentationLoss
from tf_seg.models.names import named_state
from tf_seg.models.optimizers import Adam, Muon
from tf_seg.models.padding import cycle
from tf_seg.settings.specs import model_class


def test_an_unknown_model_is_refused_with_the_known_ones():
    with pytest.raises(TfSegError, match=r"pointnet3 is not.*attan, ganet, pointnet2, randlanet"):
        model_class("pointnet3")


def test_cycle_repeats_a_dynamic_number_of_rows_to_a_static_size():
    padded = tf.function(lambda rows: cycle(rows, 5)).get_concrete_function(tf.TensorSpec([1, None], tf.int32))
    assert padded.structured_outputs.shape == (1, 5)
    assert padded(tf.constant([[7, 8]])).numpy().tolist() == [[7, 8, 7, 8, 7]]


def test_building_a_plug_in_creates_its_weights_and_runs_no_geometry():
    class Failing(Pointwise):
        def geometry(self, xyz, size=None):
            return {"xyz": tf.debugging.check_numerics(xyz / 0, "the geometry ran")}

    model = Failing(CLASSES, FEATURES)
    model.build()
    assert model.count_params() == (FEATURES + 1) * 8 + 4 * 8 + (8 + 1) * CLASSES


def test_a_step_descends_the_gradient_of_the_loss_with_its_penalties():
    model, loss = make_repeatable(tiny("pointwise", penalty=0.1)), SegmentationLoss([1, 2, 3], lovasz=1.0)
    inputs, labels = batch(model)
    with tf.GradientTape() as tape:
        logits = model(inputs)
        value = loss(labels, logits) + 0.1 * tf.reduce_sum(tf.square(model.hidden[0].kernel))
    expected = flat(model.trainable_variables) - flat(tape.gradient(value, model.trainable_variables))
    model.compile(keras.optimizers.SGD(1.0), loss)
    logs = stepper(model)((inputs, labels))
    np.testing.assert_allclose(flat(model.trainable_variables), expected, atol=1e-5)
    assert float(logs["loss"]) == pytest.approx(float(value), rel=1e-5)
    assert float(logs["accuracy"]) == pytest.approx(np.mean((np.argmax(logits, -1) == labels.numpy())[labels >= 0]))


def test_a_batch_with_no_labelled_point_changes_no_weight():
    model = tiny("pointwise")
    model.compile("adam", SegmentationLoss(lovasz=1.0), jit_compile=False)
    (inputs, labels), before = batch(model), flat(model.trainable_variables)
    logs = stepper(model)((inputs, -tf.ones_like(labels)))
    assert float(logs["loss"]) == float(logs["accuracy"]) == 0
    np.testing.assert_array_equal(flat(model.trainable_variables), before)


@pytest.mark.parametrize(
    ("name", "options", "jit_compile"),
    [("pointwise", {"penalty": 0.1}, True), ("attan", {"label_noise": 0.0, "dropout": 0.0}, False)],
)
def test_accumulation_equals_the_whole_batch(name, options, jit_compile):
    model, results = make_repeatable(tiny(name, **options)), []
    data, start = batch(model), model.get_weights()
    for accumulate in (1, 2):
        model.set_weights(start)
        model.compile(keras.optimizers.SGD(1.0), accumulate=accumulate, jit_compile=jit_compile)
        logs = stepper(model)(data)
        results.append(flat([*model.weights, *logs.values()]))
    np.testing.assert_allclose(*results, atol=1e-5)


def test_accumulation_that_does_not_divide_the_batch_is_refused():
    model = tiny("pointwise")
    model.compile(accumulate=3)
    with pytest.raises(TfSegError, match=r"accumulate=3 .* batch of 4"):
        model.train_step(batch(model))


AVERAGED = {"use_ema": True, "ema_momentum": 0.8, "global_clipnorm": 1.0}
# The kernel rounds beta_2 to float32 before it takes it from 1, and Keras after. This one is exact.
BETA_2 = 15 / 16
KERAS_MUON = {"adam_beta_1": 0.5, "momentum": 0.5, "adam_beta_2": BETA_2, "rms_rate": 0.4, "exclude_layers": ["small"]}


@pytest.mark.parametrize(
    ("ours", "options", "theirs", "their_options"),
    [
        (Adam, {}, keras.optimizers.Adam, {"beta_2": BETA_2}),
        (
            Adam,
            {"beta_1": 0.5, "kernel_decay": 0.3, **AVERAGED},
            keras.optimizers.AdamW,
            {"beta_1": 0.5, "beta_2": BETA_2, "weight_decay": 0.3, **AVERAGED},
        ),
        (
            Muon,
            {"beta_1": 0.5, "kernel_decay": 0.3, **AVERAGED},
            keras.optimizers.Muon,
            {"weight_decay": 0.3, "adam_weight_decay": 0.3, **KERAS_MUON, **AVERAGED},
        ),
    ],
)
def test_the_optimisers_and_their_copies_leave_the_state_that_keras_does(ours, options, theirs, their_options):
    states, shapes = [], {"small": (3, 2), "bias": (6,), "tall": (12, 8), "wide": (8, 12)}
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    reference = theirs(schedule, epsilon=1e-8, **their_options)
    reference.exclude_from_weight_decay(var_names=["bias"])
    for optimizer in (ours.from_config(ours(schedule, beta_2=BETA_2, **options).get_config()), reference):
        random = np.random.default_rng(0)
        variables = [keras.Variable(random.normal(size=s), dtype="float32", name=n) for n, s in shapes.items()]
        for _ in range(3):
            optimizer.apply([tf.constant(random.normal(size=s), tf.float32) for s in shapes.values()], variables)
        states.append(flat([*variables, *optimizer.variables]))
    np.testing.assert_allclose(*states, atol=1e-6)


def test_muon_leaves_the_first_and_last_layers_and_large_matrices_to_adam():
    model = model_class("randlanet")(13, 9, widths=(16, 256), ratios=(4, 4))
    model.compile(Muon())
    state = named_state(model)
    orthogonalized = {name for name in state if f"{name}:momentum" in state and f"{name}:velocity" not in state}
    assert {"head/first/kernel", "trunk/encoder_0/first_pooling/kernel"} <= orthogonalized
    assert (
        not {"trunk/stem/kernel", "head/logits/kernel", "trunk/bottleneck/kernel", "head/first/bias"} & orthogonalized
    )


def test_a_mixed_precision_step_follows_the_float32_one():
    changes = {}
    for dtype in ("float32", "mixed_bfloat16", "mixed_float16"):
        model = make_repeatable(tiny("attan", dtype=dtype, label_noise=0.0, dropout=0.0))
        optimizer = keras.optimizers.SGD(1.0)
        if dtype == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=256.0)
        model.compile(optimizer, jit_compile=False)
        data, before = batch(model), flat(model.weights)
        stepper(model)(data)
        changes[dtype] = flat(model.weights) - before
        for network in (model.segmenter, model.adversary):
            assert network.encoders[0].compute_dtype == dtype.removeprefix("mixed_")
        assert model(data[0]).dtype == tf.float32
        assert np.linalg.norm(changes[dtype] - changes["float32"]) < 0.2 * np.linalg.norm(changes["float32"])


def test_a_step_that_overflows_is_skipped_and_halves_the_loss_scale():
    model = tiny("pointwise")
    model.compile(
        keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(), initial_scale=2.0**127),
        lambda *a: 1e3 * SegmentationLoss()(*a),
    )
    before = flat(model.trainable_variables)
    assert np.isfinite(stepper(model)(batch(model))["loss"])
    np.testing.assert_array_equal(flat(model.trainable_variables), before)
    assert model.optimizer.dynamic_scale.numpy() == 2.0**126


def adversarial_plug_in():
    model = AdversarialModel(tiny("pointwise", widths=[6, 7], dropout=0.3), pretrain_epochs=1, centers=[8], radii=[0.5])
    optimizer = keras.optimizers.Adam(0.01, use_ema=True)
    model.compile(optimizer, SegmentationLoss([1, 2, 3], 0.1, 0.5), accumulate=2, jit_compile=False)
    return model


def test_the_state_variables_are_all_that_a_run_needs_to_go_on():
    model, resumed = adversarial_plug_in(), adversarial_plug_in()
    data, step = batch(model), stepper(model)
    model.begin_epoch(1)
    step(data)
    restore(resumed.state_variables, [variable.numpy() for variable in model.state_variables])
    for _ in range(2):
        logs = step(data)
    for resumed_step in [stepper(resumed)] * 2:
        resumed_logs = resumed_step(data)
    np.testing.assert_allclose(flat(resumed_logs.values()), flat(logs.values()), atol=1e-6)
    np.testing.assert_allclose(flat(resumed.weights), flat(model.weights), atol=1e-6)


def test_a_compiled_plug_in_and_its_adversary_round_trip_through_a_keras_file(tmp_path):
    model = adversarial_plug_in()
    model.begin_epoch(1)
    stepper(model)(batch(model))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.loss.get_config() == model.loss.get_config()
    assert loaded.get_compile_config()["accumulate"] == 2
    for part in ("weights", "optimizer", "adversary_optimizer"):
        saved, read = (getattr(getattr(each, part), "variables", each.weights) for each in (model, loaded))
        np.testing.assert_array_equal(flat(read), flat(saved))


@pytest.mark.parametrize("name", ["pointnet2", "attan"])
def test_a_model_round_trips_through_a_keras_file(name, tmp_path):
    model = tiny(name, scales=(0.5, 1.0), normalize_offsets=True)
    inputs, _ = batch(model)
    model(inputs, training=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(flat(loaded.weights), flat(model.weights))
    np.testing.assert_array_equal(loaded(batch(loaded)[0]), model(inputs))
