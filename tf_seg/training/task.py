"""A dataset that is ready to train on: what `tf_seg.prepare` returns, and what `tf_seg.train` trains on."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_seg.atomic import replacing
from tf_seg.errors import TfSegError
from tf_seg.models.base import SegmentationModel
from tf_seg.models.names import named_weights
from tf_seg.models.saved import create_model, load_model, settings_of, values
from tf_seg.pipeline.samplers import Entry
from tf_seg.settings import Run, Settings
from tf_seg.training.epoch_data import EpochData, Split
from tf_seg.training.folder import require_unused
from tf_seg.training.optimization import create_loss, create_optimizer


class Task:
    """Voxelised clouds, and the settings that turn them into batches. `tf_seg.prepare` makes it.

    Attributes:
        settings: Every setting, with the recipe's and the dataset's filled in.
        num_classes: The number of logits that a model must give.
        num_features: The width of `inputs["features"]`, whose first three channels are the coordinates.
        class_names: The name of each class index.

    Example:
        >>> task = tf_seg.prepare(dataset="demo", rooms=1, grid_size=0.2, num_points=256, batch_size=2)
        >>> task.num_classes, task.class_names[:2]
        (7, ['ceiling', 'floor'])
    """

    def __init__(self, data: EpochData) -> None:
        self.data, self.settings = data, data.settings
        self.class_names = list(self.settings.classes)
        self.num_classes, self.num_features = len(self.class_names), self.settings.num_features
        self._epochs = self._plans(0)

    def batches(self, split: Split, model: SegmentationModel, first_epoch: int | None = None) -> tf.data.Dataset:
        """One epoch of batches, for `fit`, `evaluate` or a loop of your own.

        Args:
            split: "train" gives new, augmented crops in each pass: those that `tf_seg.train` takes, epoch for epoch.
                "val" gives the same crops in each pass.
            model: The model whose `geometry` is computed for each crop. The batches suit any with the same geometry.
            first_epoch: Starts the training crops afresh at this epoch, as to give two models the same. By default
                each pass, of whichever of this task's datasets, takes the next epoch.

        Returns:
            A `tf.data.Dataset` of known length, of `(inputs, labels)`. `inputs` is a dictionary of `features` and the
            geometry. `labels` is `[batch, points]` class indices, with -1 where a point is to be ignored.

        Example:
            >>> task = tf_seg.prepare(dataset="demo", rooms=1, grid_size=0.2, num_points=256, batch_size=2)
            >>> inputs, labels = next(iter(task.batches("val", task.build_model())))
            >>> inputs["xyz"].shape.as_list(), labels.shape.as_list()
            ([2, 256, 3], [2, 256])
        """
        data = self.data
        if split not in data.clouds:
            raise TfSegError(f"{split!r} is not a split. Choose 'train' or 'val'; tf_seg.evaluate scores the test set.")
        self._require_fit(model)
        training = self._epochs if first_epoch is None else self._plans(first_epoch)
        plans: Iterator = training if split == "train" else itertools.repeat(data.validation_plan())
        loaded = data.load(split, model, plans.__next__, self.settings.batch_size)
        return loaded.apply(tf.data.experimental.assert_cardinality(data.steps[split]))

    def build_model(self) -> SegmentationModel:
        """The model that the settings name, compiled with the recipe's optimiser and loss, as `tf_seg.train` starts it.

        This sets Keras's global seed to the settings' own.

        Returns:
            A model with the recipe's options, which `tf_seg.build_model` does not apply.

        Example:
            >>> task = tf_seg.prepare(dataset="demo", rooms=1, grid_size=0.2, model="randlanet", widths=[8])
            >>> type(task.build_model().optimizer).__name__
            'Muon'
        """
        model = seeded_model(self.settings)
        self.compile(model)
        return model

    def compile(self, model: SegmentationModel, **options: Any) -> None:
        """Compiles a model with the recipe's optimiser and loss.

        The learning rate's schedule spans the `epochs` and `steps_per_epoch` that `prepare` was given.

        Args:
            model: Any model.
            **options: Arguments of `model.compile` that are added, or that replace the recipe's.

        Example:
            >>> task = tf_seg.prepare(dataset="demo", rooms=1, grid_size=0.2, model="randlanet", widths=[8])
            >>> task.compile(model := task.build_model(), optimizer="sgd")
            >>> type(model.optimizer).__name__, model.loss.lovasz
            ('SGD', 1.0)
        """
        recipe = {
            "optimizer": create_optimizer(self.settings, self.data.steps["train"]),
            "loss": create_loss(self.settings, self.data.class_counts),
            "accumulate": self.settings.accumulate,
            "jit_compile": "auto" if self.settings.xla else False,
        }
        model.compile(**recipe | options)

    def save(self, model: SegmentationModel, out: str | os.PathLike[str]) -> Run:
        """Writes a model's present weights as a run, which `evaluate`, `predict`, `export` and `init_from` take.

        A run holds no code. Whoever loads one of a class of your own imports that class first.

        Args:
            model: A model that was trained on this task's batches.
            out: A folder that is new or empty.

        Returns:
            The run. It has been read back, so it is known to open.

        Example:
            >>> task = tf_seg.prepare(dataset="demo", rooms=1, grid_size=0.2, model="randlanet", widths=[8])
            >>> task.save(task.build_model(), "mine").settings.model_options["widths"]
            [8]
        """
        out = Path(out)
        require_unused(out)
        self._require_fit(model)
        weights = values(named_weights(model.segmenter))
        if broken := [name for name, value in weights.items() if not np.isfinite(value).all()]:
            raise TfSegError(f"The model's {broken[0]} is not finite, so it has diverged. Try a lower learning rate.")
        with replacing(out) as folder:
            run = replace(self.data.run, path=folder, settings=settings_of(model, self.settings))
            run.write_weights("last", weights)
            run.save()
            load_model(Run.open(folder))
        return Run.open(out)

    def _plans(self, first_epoch: int) -> Iterator[Iterator[Entry]]:
        sampler = self.data.sampler()
        for epoch in itertools.count(first_epoch):
            yield self.data.training_plan(sampler, epoch)

    def _require_fit(self, model: SegmentationModel) -> None:
        if not isinstance(model, SegmentationModel):
            raise TfSegError(f"{type(model).__name__} has no geometry. Subclass tf_seg.models.SegmentationModel.")
        if (model.num_classes, model.num_features) != (self.num_classes, self.num_features):
            raise TfSegError(
                f"The model has {model.num_classes} classes and {model.num_features} features, and this task has"
                f" {self.num_classes} and {self.num_features}. Build it with task.num_classes and task.num_features."
            )


def seeded_model(settings: Settings) -> SegmentationModel:
    """The model with the weights that the seed gives."""
    keras.utils.set_random_seed(settings.seed)
    return create_model(settings)
