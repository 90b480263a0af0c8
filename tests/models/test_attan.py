import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from tiny_models import BALLS, CLASSES, batch, flat, make_repeatable, restore, stepper, tiny, wake_adversary

from tf_seg.layers import BatchNorm, GumbelSoftmax
from tf_seg.layers.nesting import all_layers
from tf_seg.models.adversarial import ADVERSARIAL_LOGS, AdversarialModel
from tf_seg.models.attan import AttAN
from tf_seg.models.optimizers import Adam
from tf_seg.models.pointnet2 import PointNet2

LOGITS = tf.math.log([0.6, 0.3, 0.1]) + tf.zeros((20_000, 1))


def test_the_gumbel_sample_is_one_hot_with_the_categorical_frequencies():
    sample = GumbelSoftmax(temperature=3.0, seed=0)(LOGITS).numpy()
    np.testing.assert_array_equal(sample, np.eye(3)[sample.argmax(-1)])
    np.testing.assert_allclose(sample.mean(0), [0.6, 0.3, 0.1], atol=0.012)  # 3.5 standard errors


def test_the_gumbel_sample_carries_the_gradient_of_the_softmax():
    upstream = np.array([1.0, -2.0, 0.5], np.float32)
    with tf.GradientTape() as tape:
        tape.watch(LOGITS)
        total = tf.reduce_sum(GumbelSoftmax(2.0, seed=0)(LOGITS) * upstream)
    soft = np.exp((LOGITS + GumbelSoftmax(seed=0).noise(tf.shape(LOGITS))).numpy() / 2)
    soft /= soft.sum(-1, keepdims=True)
    np.testing.assert_allclose(
        tape.gradient(total, LOGITS), soft * (upstream - soft @ upstream[:, None]) / 2, atol=1e-6
    )


def test_a_step_descends_equation_6_for_the_segmenter_and_equation_7_for_the_adversary():
    model = make_repeatable(tiny("attan", label_noise=0.0, dropout=0.0, adversarial_weight=3.0))
    inputs, labels = batch(model)
    kept = labels >= 0
    with tf.GradientTape(persistent=True) as tape:
        logits = model(inputs)
        real = model.adversary(inputs, tf.one_hot(labels, CLASSES))
        fake = model.adversary(inputs, model.gumbel(logits) * tf.cast(kept, tf.float32)[..., None])
        cross = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels[kept], logits[kept]))
        equation_6 = cross + 3 * tf.reduce_mean((fake - 1) ** 2)
        equation_7 = tf.reduce_mean(fake**2) + tf.reduce_mean((real - 1) ** 2)
    networks = [(model.segmenter.trainable_weights, equation_6), (model.adversary.trainable_weights, equation_7)]
    expected = [flat(weights) - flat(tape.gradient(loss, weights)) for weights, loss in networks]
    model.compile(keras.optimizers.SGD(1.0), jit_compile=False)
    logs = stepper(model)((inputs, labels))
    for (weights, _), values in zip(networks, expected, strict=True):
        np.testing.assert_allclose(flat(weights), values, atol=1e-5)
    logged = [logs[name] for name in ("loss", "adversary_loss", "real_score", "fake_score")]
    np.testing.assert_allclose(logged, [equation_6, equation_7, np.mean(real), np.mean(fake)], rtol=1e-5)


@pytest.fixture(scope="module")
def compiled():
    """An AttAN with no supervised loss, and its step, which is traced once."""
    model = tiny("attan", pretrain_epochs=2)
    wake_adversary(model)
    model.compile(Adam(0.01, beta_1=0.5), lambda _, logits: 0 * tf.reduce_sum(logits), jit_compile=False)
    return model, stepper(model), [variable.numpy() for variable in model.state_variables]


@pytest.fixture
def moved(compiled):
    """Takes one step in an epoch, and tells whether the segmenter and the adversary moved, with the logs."""
    model, step, start = compiled
    restore(model.state_variables, start)

    def run(epoch):
        parts = [model.segmenter.trainable_weights, model.adversary.weights + model.adversary_optimizer.variables]
        before = [flat(part) for part in parts]
        model.begin_epoch(epoch)
        logs = step(batch(model))
        return *(bool((flat(part) != old).any()) for part, old in zip(parts, before, strict=True)), logs

    return run


def test_pretraining_leaves_the_adversary_out(moved):
    *networks, logs = moved(1)
    assert networks == [False, False]
    assert [float(logs[name]) for name in ADVERSARIAL_LOGS] == [0, 0, 0, 0]


def test_the_adversarial_term_alone_moves_the_segmenter(moved):
    assert moved(2)[0]


def test_the_adversary_is_still_on_odd_epochs(moved):
    assert [moved(epoch)[:2] for epoch in (2, 3, 4, 5)] == [(True, True), (True, False)] * 2


@pytest.mark.parametrize(("rates", "expected"), [((0.0, 0.01), [False, True]), ((0.01, 0.0), [True, False])])
def test_neither_optimiser_touches_the_other_network(rates, expected):
    model = tiny("attan")
    model.compile(Adam(rates[0]), adversary_optimizer=Adam(rates[1]), run_eagerly=True)
    parts = [model.segmenter.trainable_weights, model.adversary.weights]
    before = [flat(part) for part in parts]
    model.train_step(batch(model))
    assert [(flat(part) != old).any() for part, old in zip(parts, before, strict=True)] == expected


def test_a_learning_rate_callback_reaches_the_adversary():
    model = tiny("attan")
    model.compile(Adam(0.01, beta_1=0.5), run_eagerly=True)
    data, weights = tf.data.Dataset.from_tensors(batch(model)), []
    record = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: weights.append(flat(model.adversary.weights)))
    halt = keras.callbacks.LearningRateScheduler(lambda epoch: 0.0 if epoch else 0.02)
    start = flat(model.adversary.weights)
    model.fit(data, epochs=3, callbacks=[halt, record], shuffle=False, verbose=0)
    assert abs(weights[0] - start).max() == pytest.approx(0.02, rel=1e-3)  # Adam's first step is its rate.
    np.testing.assert_array_equal(weights[2], weights[0])
    assert model.adversary_optimizer.beta_1 == 0.5


@pytest.mark.parametrize(("epochs", "warned"), [(2, True), (3, False)])
def test_a_training_that_ends_within_the_pretraining_is_told_so(compiled, caplog, epochs, warned):
    model = compiled[0]
    keras.callbacks.CallbackList(model.callbacks(), model=model, epochs=epochs).on_train_begin()
    assert ("adversary will never run" in caplog.text) == warned


def test_real_and_fake_look_alike_at_ignored_points_and_are_noisy_elsewhere(compiled):
    model = compiled[0]
    labels = batch(model, 32)[1]
    for one_hot in (tf.one_hot(labels, CLASSES), tf.one_hot(tf.ones_like(labels), CLASSES)):
        encoding = model.encode(one_hot, labels)
        assert not encoding[labels < 0].numpy().any()
        assert np.std((encoding - one_hot)[labels >= 0]) == pytest.approx(model.label_noise, rel=0.05)


def test_the_adversary_has_four_levels_without_batch_norm_on_the_centres_of_the_segmenter():
    model, xyz = AttAN(13, 9), tf.random.stateless_uniform((1, 64, 3), (0, 0))
    assert len(model.adversary.encoders) == 4
    assert not any(isinstance(layer, BatchNorm) for layer in all_layers(model.adversary))
    assert model.geometry(xyz).keys() == model.segmenter.geometry(xyz).keys()


def test_attan_has_every_option_of_its_parts():
    attan, parts = (inspect.signature(AttAN).parameters, {})
    for part in (AdversarialModel, PointNet2):
        parts |= inspect.signature(part).parameters
    assert attan.keys() == parts.keys() - {"segmenter"}
    assert [name for name in attan if attan[name].default != parts[name].default] == ["skip_attention"]


def test_plain_fit_trains_attan_through_its_schedule():
    model = tiny("attan", pretrain_epochs=2, momentum=0.5)
    model.compile(Adam(0.01, beta_1=0.5, use_ema=True, ema_momentum=0.5))
    inputs, labels = batch(model)
    data = tf.data.Dataset.from_tensors((inputs, labels)).repeat(20)
    history = model.fit(data, epochs=5, shuffle=False, verbose=0).history
    assert (model.optimizer.iterations.numpy(), model.adversary_optimizer.iterations.numpy()) == (100, 40)
    assert [loss > 0 for loss in history["adversary_loss"]] == [False, False, True, True, True]
    assert np.mean((np.argmax(model(inputs), -1) == labels.numpy())[labels >= 0]) > 0.85


def test_an_adversary_on_its_own_balls_learns_to_tell_a_poor_segmenter_from_the_truth():
    model = AdversarialModel(tiny("pointwise"), pretrain_epochs=0, **BALLS)
    model.segmenter.trainable = False
    model.segmenter.logits.bias.trainable = True
    model.compile(keras.optimizers.Adam(0.002, beta_1=0.5), jit_compile=False)
    data, step = batch(model, 16), stepper(model)
    logs = [step(data) for _ in range(200)]
    real, fake = (np.mean([row[name] for row in logs[-20:]]) for name in ("real_score", "fake_score"))
    assert real > 0.75 and fake < 0.25
