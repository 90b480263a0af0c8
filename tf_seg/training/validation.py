"""Scoring a model after each epoch, on the same crops every time."""

import functools
import itertools

import numpy as np
import tensorflow as tf

from tf_seg.models.base import SegmentationModel, Tensors
from tf_seg.progress import progress_bar
from tf_seg.training import cluster
from tf_seg.training.best_epoch import GROUPS
from tf_seg.training.epoch_data import EpochData


class Validation:
    """Unlike Keras's `evaluate`, it keeps the crops apart, so that `best_epoch.py` can tell a gain from noise."""

    def __init__(self, data: EpochData, model: SegmentationModel) -> None:
        self.model, self.steps, self.size = model, data.steps["val"], data.settings.batch_size
        strategy, load = model.distribute_strategy, functools.partial(data.load, "val", model)
        self._batches = cluster.distributed(strategy, load, data.validation_plan().__iter__, self.size)
        score = tf.function(self._score, jit_compile=data.settings.xla, autograph=False)
        self._step = cluster.on_replicas(strategy, lambda batch: [*map(cluster.gather_replicas, score(*batch))])

    def __call__(self) -> tuple[np.ndarray, float]:
        """A confusion matrix for each group of crops, and the supervised loss of a labelled point."""
        classes, total = self.model.num_classes, 0.0
        groups = np.zeros((min(self.steps * self.size, GROUPS), classes, classes), np.int64)
        # The crops arrive worker by worker. Their places in the plan do not depend on the number of workers.
        places = np.arange(self.size).reshape(-1, cluster.count_workers(self.model.distribute_strategy)).T.ravel()
        with progress_bar("Validating", self.steps, "steps") as advance:
            for step, batch in enumerate(itertools.islice(self._batches, self.steps)):
                confusions, losses = self._step(batch)
                np.add.at(groups, (step * self.size + places) % len(groups), confusions.numpy().astype(int))
                total += float(np.sum(losses))
                advance()
        return groups, total / max(int(groups.sum()), 1)

    def _score(self, inputs: Tensors, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The confusion matrix of each crop, and the loss times the count of labelled points."""
        crops, classes = labels.shape[0], self.model.num_classes
        logits = self.model.segmenter(inputs, training=False)
        predicted = tf.argmax(logits, axis=-1, output_type=tf.int32)
        cells = tf.where(labels < 0, -1, (tf.range(crops)[:, None] * classes + labels) * classes + predicted)
        counts = tf.math.unsorted_segment_sum(tf.ones_like(cells), cells, crops * classes**2)  # leaves out -1
        loss = self.model.loss(labels, logits) * tf.cast(tf.reduce_sum(counts), tf.float32)
        return tf.reshape(counts, [crops, classes, classes]), loss[None]
