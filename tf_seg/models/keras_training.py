"""Keras's `compile`, `fit` and `evaluate`, for a model that gives every point a class."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tf_seg.models.keras_adapters import (
    Identifier,
    PointLoss,
    PointMetrics,
    class_weight_table,
    unpack,
    with_class_weights,
)
from tf_seg.models.losses import SegmentationLoss
from tf_seg.models.step import Accumulator, BatchShare, WeightUpdate, average_over_replicas, replicas, sum_over_replicas

Tensors = dict[str, tf.Tensor]


class PointTraining(keras.Model):
    """The training half of `SegmentationModel`.

    It differs from a plain Keras model in that labels are `[batch, points]` class indices, of which -1 is ignored by
    every loss and metric; that XLA is the default; and that a batch can be split into micro-batches.
    """

    logged: ClassVar[Sequence[str]] = ()
    """What a step reports beside the loss and the metrics."""

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.jit_compile = self._has_one_replica
        self._class_weights: np.ndarray | None = None

    def compile(
        self,
        optimizer: keras.Optimizer | str = "adam",
        loss: Identifier | None = None,
        *,
        accumulate: int = 1,
        jit_compile: bool | str = "auto",
        metrics: Sequence[Identifier] | None = ("accuracy",),
        weighted_metrics: Sequence[Identifier] | None = None,
        **kwargs: Any,
    ) -> None:
        """Prepares for training, and builds the model and the optimiser.

        Args:
            optimizer: Any Keras optimiser, or its name.
            loss: By default `SegmentationLoss()`. Any loss of class indices and logits will do, by name too, and is
                averaged over the labelled points. Keras's sparse cross entropy is always told that it gets logits.
            accumulate: Splits each batch into this many micro-batches, which need less memory.
            jit_compile: Whether to use XLA, which is the default unless `run_eagerly` is given.
            metrics: Metrics of class indices and logits.
            weighted_metrics: Those that also take the sample weights and class weights.
            **kwargs: Keras's other arguments, such as `run_eagerly` and `steps_per_execution`.

        Example:
            >>> model = tf_seg.build_model("randlanet", 13, 6, widths=[8], ratios=[4])
            >>> model.compile("adamw", metrics=[keras.metrics.MeanIoU(13, name="miou", sparse_y_pred=False)])
            >>> model.metrics_names
            ['loss', 'miou']
        """
        if not self.built:
            self.build()
        loss = loss or SegmentationLoss()
        xla = not kwargs.get("run_eagerly") if jit_compile == "auto" else bool(jit_compile)
        self._accumulator = Accumulator(self._gradients, accumulate, xla)
        self._point_metrics = PointMetrics(metrics, weighted_metrics, self.logged)
        # Keras compiles a step whole, which fails on several replicas. The gradients alone compile anywhere.
        super().compile(optimizer, PointLoss(loss), jit_compile=xla and self._has_one_replica, **kwargs)
        self.loss: Any = loss
        self._update = WeightUpdate(self.optimizer, self, self.jit_compile)
        given = {"loss": loss, "accumulate": accumulate, "jit_compile": jit_compile, **kwargs}
        # Keras would take the metrics in a dictionary for more state of the model.
        self._compiled_with = SimpleNamespace(**given, metrics=metrics, weighted_metrics=weighted_metrics)

    @tf.autograph.experimental.do_not_convert
    def train_step(self, data: tuple) -> Tensors:
        """Trains on `(inputs, labels)` or `(inputs, labels, sample_weight)`, and returns the epoch's logs so far."""
        inputs, labels, weights = unpack(data)
        weights = with_class_weights(labels, weights, self._class_weights)
        gradients, logs = self._accumulator(inputs, labels, weights, self.run_eagerly)
        self._apply(gradients)
        average_over_replicas(self.non_trainable_weights)
        logs = sum_over_replicas(logs)
        for metric in self.metrics:
            if metric.name in logs:
                metric.update_state(logs[metric.name], sample_weight=tf.shape(labels)[0])
        return self.get_metrics_result()

    @tf.autograph.experimental.do_not_convert
    def test_step(self, data: tuple) -> Tensors:
        logs = super().test_step(unpack(data))
        return {name: value for name, value in logs.items() if name not in self.logged}

    def _gradients(self, inputs: Tensors, labels: tf.Tensor, weights: tf.Tensor | None, share: BatchShare) -> tuple:
        """One micro-batch's share of the gradients and of the logs."""
        with tf.GradientTape() as tape:
            _, loss = self._forward(inputs, labels, weights, share)
        return self._update.gradients(tape, loss), {"loss": loss}

    def _forward(self, inputs: Tensors, labels: tf.Tensor, weights: tf.Tensor | None, share: BatchShare) -> tuple:
        """The logits and this share of the loss. The metrics are updated."""
        logits = self(inputs, training=True)
        self.compute_metrics(inputs, labels, tf.stop_gradient(logits), weights)
        # `compute_loss` gives every replica an equal share, whatever its count of labelled points.
        return logits, share.points * replicas() * self.compute_loss(inputs, labels, logits, weights)

    def _apply(self, gradients: Any) -> None:
        self._update.apply(gradients, self.run_eagerly)

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, *(self._point_metrics if self.compiled else ())]

    def compute_metrics(self, x: Tensors, y: tf.Tensor, y_pred: tf.Tensor, sample_weight: Any = None) -> Tensors:
        self._point_metrics.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def callbacks(self) -> list[keras.callbacks.Callback]:
        """The callbacks that a training loop must drive for this model. `fit` adds them itself."""
        return []

    def fit(self, x: Any = None, *args: Any, callbacks: Any = None, class_weight: Any = None, **kwargs: Any) -> Any:
        """Keras's `fit`. `class_weight` and `sample_weight` act on each point.

        Args:
            x: `task.batches("train", model)`, or any other input of Keras's, such as a dictionary of arrays.
            *args: As in Keras.
            callbacks: Keras callbacks. The model's own are added.
            class_weight: The weight of each class index in the training loss. One that is left out weighs 1.
            **kwargs: As in Keras.

        Returns:
            Keras's `History`.
        """
        kwargs.setdefault("shuffle", not isinstance(x, tf.data.Dataset))  # Keras warns of its own default there.
        # Keras would take labels of two dimensions for one-hot rows, so the step looks the class weights up itself.
        self._set_class_weights(class_weight)
        try:
            return super().fit(x, *args, callbacks=[*self.callbacks(), *keras.tree.flatten(callbacks or [])], **kwargs)
        finally:
            self._set_class_weights(None)

    def train_on_batch(
        self, x: Tensors, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        if class_weight:
            table = class_weight_table(class_weight, self.num_classes)
            sample_weight = with_class_weights(unpack((x, y))[1], sample_weight, table)
        return super().train_on_batch(x, y, sample_weight, return_dict=return_dict)

    def _set_class_weights(self, class_weight: Mapping[int, float] | None) -> None:
        if class_weight or self._class_weights is not None:
            self._class_weights = class_weight_table(class_weight, self.num_classes) if class_weight else None
            self.train_function = None

    @property
    def _has_one_replica(self) -> bool:
        return self.distribute_strategy.num_replicas_in_sync == 1

    @property
    def state_variables(self) -> list[keras.Variable]:
        """All that a resumed run needs, in a stable order: weights, seeds and, once compiled, optimiser state."""
        return [*self.variables, *(self.optimizer.variables if self.compiled else [])]

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        return keras.saving.serialize_keras_object({"optimizer": self.optimizer, **vars(self._compiled_with)})

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
