"""The segmentation loss: weighted cross entropy, and optionally a Lovasz-softmax."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

# Sorting is slow under XLA on a CPU. Crops arrive shuffled, so a prefix of each is a fair sample of it.
LOVASZ_POINTS = 4096


@keras.saving.register_keras_serializable(package="tf_seg")
class SegmentationLoss(keras.losses.Loss):
    """The loss of `[batch, points]` labels, where -1 is ignored, and `[batch, points, classes]` logits.

    As in RandLA-Net, the weighted cross entropy is divided by the count of labelled points, not by their weights.
    `lovasz` times the Lovasz-softmax is added. With no labelled point the loss is 0.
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

    def __call__(self, labels: tf.Tensor, logits: tf.Tensor, sample_weight: None = None) -> tf.Tensor:
        # Keras's own reduction would divide by the number of replicas; the step weighs each by its labelled points.
        if sample_weight is not None:
            raise ValueError("SegmentationLoss takes no sample weights. Label a point -1 to ignore it.")
        return self.call(tf.cast(labels, tf.int32), tf.cast(logits, tf.float32))

    def call(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        truth = tf.one_hot(labels, logits.shape[-1])  # all zero where ignored
        loss = self._cross_entropy(truth, logits)
        if self.lovasz:
            prefix = tf.maximum(LOVASZ_POINTS // tf.shape(labels)[0], 1)
            loss += self.lovasz * lovasz_softmax(truth[:, :prefix], tf.nn.softmax(logits[:, :prefix]))
        return loss

    def _cross_entropy(self, truth: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        target = (1 - self.label_smoothing) * truth + self.label_smoothing / truth.shape[-1]
        entropy = -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=-1)
        weight = tf.reduce_sum(truth * (self.class_weights or 1.0), axis=-1)
        return tf.reduce_sum(weight * entropy) / tf.maximum(tf.reduce_sum(truth), 1.0)

    def get_config(self) -> dict[str, Any]:
        return {
            "class_weights": self.class_weights,
            "label_smoothing": self.label_smoothing,
            "lovasz": self.lovasz,
            "name": self.name,
        }


def lovasz_softmax(truth: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    """A smooth 1 - IoU, averaged over the classes present (Berman et al., CVPR 2018).

    Both inputs are `[..., classes]`; `truth` is one-hot, and all zero at an ignored point.
    """
    classes = truth.shape[-1]
    # An ignored point gets no error, so it sorts last and adds nothing.
    errors = tf.abs(truth - probabilities) * tf.reduce_sum(truth, axis=-1, keepdims=True)
    truth, errors = (tf.transpose(tf.reshape(tensor, [-1, classes])) for tensor in (truth, errors))
    errors, order = tf.math.top_k(errors, tf.shape(errors)[1])
    missed = tf.gather(truth, order, batch_dims=1)
    size = tf.reduce_sum(truth, axis=1, keepdims=True)
    jaccard = 1 - (size - tf.cumsum(missed, axis=1)) / (size + tf.cumsum(1 - missed, axis=1))
    increments = jaccard - tf.pad(jaccard[:, :-1], [[0, 0], [1, 0]])
    present = tf.minimum(size, 1.0)
    return tf.reduce_sum(present * errors * increments) / tf.maximum(tf.reduce_sum(present), 1.0)
