"""The voxelised clouds of a training, and the crops that each epoch takes of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import tensorflow as tf

from tf_seg.data import Splits
from tf_seg.errors import TfSegError
from tf_seg.models.base import SegmentationModel
from tf_seg.pipeline import cache
from tf_seg.pipeline.batches import batches
from tf_seg.pipeline.samplers import SAMPLERS, Entry, Sampler
from tf_seg.settings import Run, Settings

Split = Literal["train", "val"]


class EpochData:
    """`run` describes a run on this data, but for its path. A resumed run gives the `scaling` that it began with."""

    def __init__(self, settings: Settings, splits: Splits, scaling: Mapping | None = None) -> None:
        self.settings = settings
        training, validation = cache.prepare(splits.train, settings), cache.prepare(splits.validation, settings)
        for name, clouds in (("training", training), ("validation", validation)):
            if not any(any(cloud.class_counts[:-1]) for cloud in clouds):
                raise TfSegError(
                    f"No {name} point is in one of the classes {settings.classes}. Check classes and the data."
                )
        self.clouds = {"train": training, "val": validation}
        self.class_counts = np.sum([cloud.class_counts[:-1] for cloud in training], axis=0)
        steps = settings.steps_per_epoch or math.ceil(len(training) / settings.batch_size)
        self.steps = {"train": steps, "val": settings.validation_steps or math.ceil(steps / 5)}
        scaling = cache.feature_scaling(training, settings) if scaling is None else dict(scaling)
        spacing = float(np.median([cloud.spacing for cloud in training]))
        self.run = Run(Path(), settings, scaling, spacing, splits.validation_is_test)

    def sampler(self) -> Sampler:
        """A fresh sampler of the training clouds."""
        return SAMPLERS[self.settings.sampler](self.clouds["train"], self.settings)

    def training_plan(self, sampler: Sampler, epoch: int, steps: int | None = None) -> Iterator[Entry]:
        """Where the crops of an epoch lie."""
        count = (steps or self.steps["train"]) * self.settings.batch_size
        return sampler.plan(count, np.random.default_rng([self.settings.seed, epoch]))

    def validation_plan(self) -> list[Entry]:
        """The crops on which every epoch is scored. They fall on the classes as the points do."""
        plain = self.settings.model_copy(update={"class_balance": 0.0, "seed": 0})
        sampler = SAMPLERS[plain.sampler](self.clouds["val"], plain)
        return list(sampler.plan(self.steps["val"] * plain.batch_size, np.random.default_rng(0)))

    def load(
        self, split: Split, model: SegmentationModel, plan: Callable[[], Iterable[Entry]], batch_size: int
    ) -> tf.data.Dataset:
        """The batches of the crops of `plan()`, which is called anew for each pass."""
        geometry = (model if split == "train" else model.segmenter).geometry
        return batches(self.run, self.clouds[split], plan, geometry, batch_size, training=split == "train")
