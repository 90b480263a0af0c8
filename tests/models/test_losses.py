import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import jaccard_score, log_loss

from tf_seg.models.losses import SegmentationLoss, lovasz_softmax

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(2, 40, 4)).astype(np.float32)
LABELS = RANDOM.integers(-1, 3, (2, 40)).astype(np.int32)  # class 3 is absent
KEPT = LABELS >= 0
PROBABILITIES = tf.nn.softmax(LOGITS).numpy()


def test_weighted_cross_entropy_is_divided_by_the_labelled_count():
    weights = np.array([1.0, 2.0, 5.0, 9.0])
    truth = LABELS[KEPT]
    total = log_loss(truth, PROBABILITIES[KEPT], sample_weight=weights[truth], labels=range(4), normalize=False)
    assert float(SegmentationLoss(weights)(LABELS, LOGITS)) == pytest.approx(total / KEPT.sum(), rel=1e-5)


def test_label_smoothing_is_that_of_keras():
    reference = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
    expected = float(reference(np.eye(4)[LABELS[KEPT]], LOGITS[KEPT]))
    assert float(SegmentationLoss(label_smoothing=0.2)(LABELS, LOGITS)) == pytest.approx(expected, rel=1e-5)


def test_lovasz_of_hard_predictions_is_one_minus_the_mean_iou_of_present_classes():
    predicted = LOGITS.argmax(-1)
    iou = jaccard_score(LABELS[KEPT], predicted[KEPT], labels=range(3), average="macro")
    assert float(lovasz_softmax(tf.one_hot(LABELS, 4), tf.one_hot(predicted, 4))) == pytest.approx(1 - iou, rel=1e-5)


def test_lovasz_term_is_the_jaccard_loss_integrated_over_thresholds():
    def integral(truth, errors):
        levels = np.sort(errors)
        losses = [np.sum(errors >= level) / np.sum(truth | (errors >= level)) for level in levels]
        return np.diff(levels, prepend=0) @ losses

    truths = [LABELS[KEPT] == index for index in range(3)]
    expected = np.mean([integral(truth, abs(truth - PROBABILITIES[KEPT][:, i])) for i, truth in enumerate(truths)])
    added = SegmentationLoss(lovasz=2.0)(LABELS, LOGITS) - SegmentationLoss()(LABELS, LOGITS)
    assert float(added) == pytest.approx(2 * expected, rel=1e-5)


@pytest.mark.parametrize("labels", [LABELS, np.full_like(LABELS, -1)], ids=["some", "all"])
def test_ignored_points_get_no_gradient(labels):
    logits = tf.constant(LOGITS)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = SegmentationLoss([1, 2, 3, 4], 0.1, 1.0)(labels, logits)
    assert np.isfinite(loss)
    np.testing.assert_array_equal(np.abs(tape.gradient(loss, logits)).sum(-1) == 0, labels < 0)


def test_a_point_of_weight_two_counts_as_two_points_in_the_lovasz_term():
    counts = RANDOM.integers(0, 4, LABELS.shape)
    truth = tf.one_hot(LABELS, 4).numpy()
    repeated = (np.repeat(each.reshape(-1, 4), counts.ravel(), axis=0) for each in (truth, PROBABILITIES))
    weights = counts.astype(np.float32)
    added = SegmentationLoss(lovasz=1.0)(LABELS, LOGITS, weights) - SegmentationLoss()(LABELS, LOGITS, weights)
    assert float(added) == pytest.approx(float(lovasz_softmax(*repeated)), rel=1e-5)
