"""The segmentation loss: weighted cross entropy, and optionally a Lovasz-softmax."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Sorting is slow under XLA on a CPU. Crops arrive shuffled, so a prefix of each is a fair sample of it.
LOVASZ_POINTS = 4096


@keras.saving.register_keras_serializable(package="tf_seg")
class SegmentationLoss(keras.losses.Loss):
    """The recipes' loss, of `[batch, points]` labels, where -1 is ignored, and `[batch, points, classes]` logits.

    As in RandLA-Net, the weighted cross entropy is divided by the count of labelled points, not by their weights.
    With no labelled point the loss is 0. A `sample_weight`, for each point or each crop, acts on both terms.

    Args:
        class_weights: The weight of each class in the cross entropy.
        label_smoothing: The share of each label that is spread over all classes.
        lovasz: The factor of the Lovasz-softmax, a smooth 1 - IoU, which is added.
        name: The name of the loss.

    Example:
        >>> loss = SegmentationLoss()(tf.constant([[0, 1, -1]]), tf.zeros((1, 3, 2)))
        >>> round(float(loss), 3)  # log 2
        0.693
    """

    def __init__(
        self,
        class_weights: Sequence[float] | None = None,
        label_smoothing: float = 0.0,
        lovasz: float = 0.0,
        name: str = "segmentation_loss",
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.class_weights = None if class_weights is None else [float(weight) for weight in class_weights]
        self.label_smoothing = label_smoothing
        self.lovasz = lovasz

    def __call__(self, labels: tf.Tensor, logits: tf.Tensor, sample_weight: tf.Tensor | None = None) -> tf.Tensor:
        # Keras's own reduction would count the ignored points, and the Lovasz-softmax is no sum over points.
        labels, logits = tf.cast(labels, tf.int32), tf.cast(logits, tf.float32)
        truth = tf.one_hot(labels, logits.shape[-1])  # all zero where ignored
        weights = point_weights(labels, sample_weight)
        loss = tf.reduce_sum(weights * self.call(labels, logits)) / tf.maximum(tf.reduce_sum(truth), 1.0)
        if self.lovasz:
            first = np.s_[:, : tf.maximum(LOVASZ_POINTS // tf.shape(labels)[0], 1)]
            weights = None if sample_weight is None else weights[first]
            loss += self.lovasz * lovasz_softmax(truth[first], tf.nn.softmax(logits[first]), weights)
        return loss

    def call(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Each point's cross entropy, times the weight of its class."""
        truth = tf.one_hot(labels, logits.shape[-1])
        target = (1 - self.label_smoothing) * truth + self.label_smoothing / truth.shape[-1]
        entropy = -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=-1)
        return tf.reduce_sum(truth * (self.class_weights or 1.0), axis=-1) * entropy

    def get_config(self) -> dict[str, Any]:
        return {
            "class_weights": self.class_weights,
            "label_smoothing": self.label_smoothing,
            "lovasz": self.lovasz,
            "name": self.name,
        }


def point_weights(labels: tf.Tensor, sample_weight: tf.Tensor | None = None) -> tf.Tensor:
    """`[batch, points]`: 0 at an ignored point, and elsewhere the weight of the point or of its crop, or else 1."""
    weights = tf.cast(1.0 if sample_weight is None else sample_weight, tf.float32)
    return tf.where(labels >= 0, weights[:, None] if weights.shape.rank == 1 else weights, 0.0)


def lovasz_softmax(truth: tf.Tensor, probabilities: tf.Tensor, weights: tf.Tensor | None = None) -> tf.Tensor:
    """A smooth 1 - IoU, averaged over the classes present (Berman et al., CVPR 2018).

    Both inputs are `[..., classes]`; `truth` is one-hot, and all zero at an ignored point. With `weights` `[...]`, a
    point counts as that many.
    """
    classes = truth.shape[-1]
    # An ignored point gets no error, so it sorts last and adds nothing.
    errors = tf.abs(truth - probabilities) * tf.reduce_sum(truth, axis=-1, keepdims=True)
    truth, errors = (tf.transpose(tf.reshape(tensor, [-1, classes])) for tensor in (truth, errors))
    errors, order = tf.math.top_k(errors, tf.shape(errors)[1])
    counts = 1.0 if weights is None else tf.gather(tf.reshape(weights, [-1]), order)
    missed = counts * tf.gather(truth, order, batch_dims=1)
    size = tf.reduce_sum(missed, axis=1, keepdims=True)
    jaccard = 1 - tf.math.divide_no_nan(size - tf.cumsum(missed, axis=1), size + tf.cumsum(counts - missed, axis=1))
    increments = jaccard - tf.pad(jaccard[:, :-1], [[0, 0], [1, 0]])
    present = tf.sign(size)
    return tf.reduce_sum(present * errors * increments) / tf.maximum(tf.reduce_sum(present), 1.0)
