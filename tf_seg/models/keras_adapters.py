"""Keras's losses and metrics as `compile` is given them, fitted to logits and to labels of which some are -1."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_seg.errors import TfSegError
from tf_seg.models.losses import SegmentationLoss, point_weights
from tf_seg.models.step import replicas

Identifier = str | Callable
"""A loss or a metric as Keras takes it: by name, as a function or as an object."""


def unpack(data: tuple) -> tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor | None]:
    """A batch's inputs, its labels as int32 `[batch, points]`, and its sample weights if it has any."""
    inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
    labels = tf.cast(labels, tf.int32)
    if labels.shape.rank == 3 and labels.shape[-1] != 1:
        raise TfSegError(f"The labels have the shape {labels.shape}. Give class indices, [batch, points], not one-hot.")
    return inputs, labels[..., 0] if labels.shape.rank == 3 else labels, weights


def with_class_weights(labels: tf.Tensor, weights: tf.Tensor | None, table: np.ndarray | None) -> tf.Tensor | None:
    """The sample weights, times the weight of each point's class."""
    return weights if table is None else point_weights(labels, weights) * tf.gather(table, tf.maximum(labels, 0))


def class_weight_table(class_weight: Mapping[int, float], num_classes: int) -> np.ndarray:
    """Keras's `class_weight` as a vector. A class that it leaves out weighs 1."""
    if odd := [key for key in class_weight if key not in range(num_classes)]:
        raise TfSegError(f"class_weight has the key {odd[0]!r}. Its keys are class indices, 0 to {num_classes - 1}.")
    return np.array([class_weight.get(index, 1.0) for index in range(num_classes)], np.float32)


class PointLoss(keras.losses.Loss):
    """Any loss as a mean over the labelled points. A function that returns one number must skip the others itself."""

    def __init__(self, identifier: Identifier) -> None:
        super().__init__(name="point_loss", dtype="float32")
        self.loss = _on_logits(keras.losses.get(identifier))

    def __call__(self, labels: tf.Tensor, logits: tf.Tensor, sample_weight: tf.Tensor | None = None) -> tf.Tensor:
        # Like Keras's own, it is divided among the replicas, whose gradients are summed.
        labels = tf.cast(labels, tf.int32)
        mean = self._mean(labels, logits, sample_weight) / replicas()
        # XLA drops assertions, so a label that is no class shows as it does in TensorFlow's own losses there.
        return mean + tf.where(tf.reduce_max(labels) < logits.shape[-1], 0.0, float("nan"))

    def _mean(self, labels: tf.Tensor, logits: tf.Tensor, sample_weight: tf.Tensor | None) -> tf.Tensor:
        if isinstance(self.loss, SegmentationLoss):
            return self.loss(labels, logits, sample_weight)
        each = getattr(self.loss, "call", self.loss)
        values, weights = each(tf.maximum(labels, 0), logits), point_weights(labels, sample_weight)
        if values.shape.rank == 0:
            if sample_weight is not None:
                raise TfSegError("Weights need a loss for each point, and this loss gives one for the whole batch.")
            return each(labels, logits)
        divisors = {"sum": 1.0, "mean_with_sample_weight": weights}
        divisor = divisors.get(getattr(self.loss, "reduction", "mean"), point_weights(labels))
        return tf.math.divide_no_nan(tf.reduce_sum(values * weights), tf.reduce_sum(divisor))


class PointMetrics:
    """The `metrics` and `weighted_metrics` of `compile`, and a running mean of each value that a step logs."""

    def __init__(self, plain: Any, weighted: Any, logged: Sequence[str]) -> None:
        self.plain, self.weighted = (list(map(_metric, keras.tree.flatten(each or []))) for each in (plain, weighted))
        self.means = [keras.metrics.Mean(name) for name in logged]
        for metric in self.weighted:
            if any(metric.name == other.name for other in self.plain):
                metric.name = f"weighted_{metric.name}"

    def __iter__(self) -> Iterator[keras.Metric]:
        return iter([*self.plain, *self.weighted, *self.means])

    def update_state(self, labels: tf.Tensor, logits: tf.Tensor, sample_weight: tf.Tensor | None) -> None:
        weights = point_weights(labels, sample_weight)
        for metric in (*self.plain, *self.weighted):
            # A metric that counts in integers, such as MeanIoU, warns of any weights that are floats.
            mask = tf.cast(labels >= 0, metric.dtype)
            is_weighted = metric in self.weighted and sample_weight is not None
            metric.update_state(tf.maximum(labels, 0), logits, sample_weight=weights if is_weighted else mask)


def _metric(identifier: Identifier) -> keras.Metric:
    if identifier in ("accuracy", "acc"):
        return keras.metrics.SparseCategoricalAccuracy(name=identifier)
    metric = _on_logits(keras.metrics.get(identifier))
    if not isinstance(metric, keras.Metric):
        metric = keras.metrics.MeanMetricWrapper(metric, name=getattr(metric, "__name__", None))
    if isinstance(identifier, str):
        metric.name = identifier
    return metric


def _on_logits(function: Any) -> Any:
    """Keras's cross entropies take probabilities unless they are told otherwise, and are silently wrong on logits."""
    if function is keras.losses.sparse_categorical_crossentropy:

        def sparse_categorical_crossentropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
            return function(labels, logits, from_logits=True)

        return sparse_categorical_crossentropy
    if isinstance(function, keras.losses.SparseCategoricalCrossentropy):
        return function.from_config(function.get_config() | {"from_logits": True})
    if isinstance(function, keras.metrics.SparseCategoricalCrossentropy) and not function.from_logits:
        return function.from_config(function.get_config() | {"from_logits": True})
    return function
