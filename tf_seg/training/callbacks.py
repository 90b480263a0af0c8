"""Callbacks that tell of each epoch: on the screen, and to TensorBoard."""

import datetime
import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from tf_seg.evaluation.scores import percent
from tf_seg.settings import Settings

logger = logging.getLogger(__name__)


class EpochPrinter(keras.callbacks.Callback):
    """Prints each epoch's loss, scores and per-class IoU, and the time that is left."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.epochs, self.names = settings.epochs, list(settings.classes)

    def on_train_begin(self, logs: None = None) -> None:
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


class TensorBoardLog(keras.callbacks.Callback):
    """Writes each epoch's logs as scalars. Keras's own callback needs the state that only `fit` sets up."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.writer = tf.summary.create_file_writer(str(folder))

    def on_epoch_end(self, epoch: int, logs: Mapping[str, float]) -> None:
        with self.writer.as_default(step=epoch + 1):
            for name, value in logs.items():
                if name != "epoch" and math.isfinite(value):
                    tf.summary.scalar(name, value)
        self.writer.flush()

    def on_train_end(self, logs: None = None) -> None:
        self.writer.close()
