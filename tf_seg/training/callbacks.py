"""Callbacks that tell of each epoch: to the log, and to TensorBoard."""

import datetime
import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from tf_seg.data import dataset_class
from tf_seg.evaluation.scores import percent
from tf_seg.settings.run import best_epoch
from tf_seg.training.trainer import Trainer

logger = logging.getLogger(__name__)


def progress_callbacks(trainer: Trainer) -> list[keras.callbacks.Callback]:
    return [ProgressLog(trainer), TensorBoardLog(trainer.run.path / "tensorboard")]


class ProgressLog(keras.callbacks.Callback):
    """Logs what is trained; each epoch's loss, scores and time left; and the epoch that the run will use."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.trainer, self.epochs, self.names = trainer, trainer.settings.epochs, list(trainer.settings.classes)

    def on_train_begin(self, logs: None = None) -> None:
        settings, clouds, done = self.trainer.settings, self.trainer.data.clouds, len(self.trainer.history)
        logger.info(
            f"Training {settings.model} on {dataset_class(settings.dataset).title} with the {settings.recipe} recipe:"
            f" {len(clouds['train'])} clouds, and {len(clouds['val'])} for validation."
            + (f" Going on after epoch {done}." if done else "")
        )
        self.compiling_since: float | None = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Mapping[str, float]) -> None:
        if self.compiling_since:
            logger.info(f"The first step took {time.perf_counter() - self.compiling_since:.0f} s, with compiling.")
            self.compiling_since = None

    def on_epoch_end(self, epoch: int, logs: Mapping[str, float]) -> None:
        left = datetime.timedelta(seconds=round(logs["seconds"] * (self.epochs - epoch - 1)))
        losses = ", ".join(f"{key} {value:.3f}" for key, value in logs.items() if key.endswith(("loss", "score")))
        logger.info(
            f"Epoch {epoch + 1}/{self.epochs}: {losses}, validation mIoU {percent(logs['val_miou'])},"
            f" OA {percent(logs['val_oa'])} ({logs['seconds']:.0f} s, {left} left)"
        )
        ious = {name: logs[f"val_iou/{name}"] for name in self.names}
        logger.info("  " + "  ".join(f"{name} {percent(iou)}" for name, iou in ious.items()))

    def on_train_end(self, logs: Mapping[str, float]) -> None:
        if not (history := self.trainer.history):
            return
        run, best, last = self.trainer.run, best_epoch(history), history[-1]
        if run.validation_is_test:
            logger.info(
                f"The validation set is the test set, so the last epoch is the one to report. The best, epoch"
                f" {best['epoch']}, is kept as {run.weights_file('best').name}."
            )
        elif run.preferred == "last" and best is not last:
            logger.info(
                f"The run uses its last epoch, with validation mIoU {last['val_miou']:.1f}. Epoch {best['epoch']} had"
                f" {best['val_miou']:.1f}, which is within the noise of the validation; `weights='best'` takes it."
            )
        else:
            logger.info(f"The run uses its best epoch, {best['epoch']}, with validation mIoU {best['val_miou']:.1f}.")


class TensorBoardLog(keras.callbacks.Callback):
    """Writes each epoch's logs as scalars. Keras's own callback would put the validation's in a folder apart."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.writer = tf.summary.create_file_writer(str(folder))

    def on_epoch_end(self, epoch: int, logs: Mapping[str, float]) -> None:
        with self.writer.as_default(step=epoch + 1):
            for name, value in logs.items():
                if math.isfinite(value):
                    tf.summary.scalar(name, value)
        self.writer.flush()

    def on_train_end(self, logs: None = None) -> None:
        self.writer.close()
