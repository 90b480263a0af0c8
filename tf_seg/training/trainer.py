"""The one trainer, for every model, dataset and number of devices."""

import functools
import itertools
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from tf_seg.errors import TfSegError
from tf_seg.evaluation.scores import Scores
from tf_seg.layers.batch_norm import reset_statistics
from tf_seg.models import format1
from tf_seg.models.base import SegmentationModel
from tf_seg.models.names import named_state, named_weights
from tf_seg.models.saved import load_state, values
from tf_seg.pipeline.samplers import Entry
from tf_seg.progress import progress_bar
from tf_seg.settings import Run
from tf_seg.settings.run import Weights, best_epoch
from tf_seg.training import cluster
from tf_seg.training.best_epoch import is_clearly_better, settles
from tf_seg.training.epoch_data import EpochData
from tf_seg.training.validation import Validation

logger = logging.getLogger(__name__)


class Diverged(TfSegError):
    """The loss is no longer a finite number."""


class Trainer:
    """Trains a compiled model epoch by epoch, and after each one validates and saves all that is needed to go on.

    Keras's `fit` cannot take a distributed dataset of dictionaries, so this drives the model's `train_step` and the
    Keras callbacks itself. `history` has one row of logs for each finished epoch.
    """

    def __init__(self, run: Run, model: SegmentationModel, data: EpochData) -> None:
        self.run, self.settings, self.model, self.data = run, run.settings, model, data
        self.strategy, self.steps, self.sampler = model.distribute_strategy, data.steps["train"], data.sampler()
        self.history: list[dict[str, float]] = []
        self._best_confusions: np.ndarray | None = None  # A checkpoint of format 1 has none.
        self._plan: Iterator[Entry] = iter(())
        load = functools.partial(data.load, "train", model)
        self._batches = cluster.distributed(self.strategy, load, lambda: self._plan, self.settings.batch_size)
        # On a CPU the optimiser's fused kernels are as fast as XLA's, and compiling them would only delay the start.
        whole = model.jit_compile and bool(tf.config.list_logical_devices("GPU"))
        self._train_step = cluster.on_replicas(self.strategy, model.train_step, whole)
        forward = tf.function(
            lambda batch: model.segmenter(batch[0], training=True), jit_compile=self.settings.xla, autograph=False
        )
        self._statistics_step = cluster.on_replicas(self.strategy, forward)
        self._validation = Validation(data, model)

    def fit(self, callbacks: Sequence[keras.callbacks.Callback] = (), until: int | None = None) -> None:
        """Trains up to epoch `until`, by default the last, or until a callback stops it."""
        model, until = self.model, until or self.settings.epochs
        params = {"epochs": self.settings.epochs, "steps": self.steps, "verbose": 0}
        callbacks = [*model.callbacks(), *callbacks]
        listeners = keras.callbacks.CallbackList(callbacks, add_history=True, model=model, **params)
        model.stop_training = False
        logs: dict[str, float] = {}
        listeners.on_train_begin()
        while (epoch := len(self.history)) < until and not model.stop_training:
            started = time.perf_counter()
            listeners.on_epoch_begin(epoch)
            logs, state = self._train_epoch(epoch, listeners), self._state()
            with self._inference_weights(self._refresh_steps(epoch)):
                weights = self._weights()
                if not all(np.isfinite(each).all() for each in (*weights.values(), *state.values())):
                    raise self._diverged(epoch)
                confusions, scores = self._validate(listeners)
                logs |= scores | {"seconds": time.perf_counter() - started}
                self.history.append({"epoch": epoch + 1, **logs})
                self._save(weights, state, self._choose_epoch(confusions))
                rate = float(model.optimizer.learning_rate)
                listeners.on_epoch_end(epoch, logs)  # A callback sees the weights that were scored.
            if float(model.optimizer.learning_rate) != rate:
                self.save_checkpoint()
        if len(self.history) < until:  # Stopped before the rate has fallen, the last epoch has no advantage.
            self._prefer("best")
        weights = self._weights()
        listeners.on_train_end(logs)
        self._keep_if_changed(weights)

    def restore(self) -> None:
        """Goes on from the run's checkpoint, if it has one."""
        if not self.run.checkpoint.exists():
            return
        self.history, arrays = self.run.read_checkpoint()
        self._best_confusions = arrays.pop("validation:best", None)
        if format1.is_numbered(arrays):
            of_sampler = sorted(arrays, key=int)[len(self.model.state_variables) :]
        else:
            of_sampler = [name for name in arrays if name.startswith("sampler:")]
        scores = [arrays.pop(name) for name in of_sampler]
        load_state(self.model, arrays, self.run.checkpoint)
        if not self.history:
            return
        if [each.shape for each in scores] != [each.shape for each in self.sampler.state]:
            raise TfSegError(
                f"{self.run.checkpoint} does not fit the training data, which has changed."
                " Start a new run, with this one as `init_from`."
            )
        self.sampler.restore(scores)

    def save_checkpoint(self, state: dict[str, np.ndarray] | None = None) -> None:
        """Every worker must call it, since reading batch norm's statistics averages them over the replicas."""
        arrays = (state or self._state()) | {f"sampler:{index}": each for index, each in enumerate(self.sampler.state)}
        if self._best_confusions is not None:
            arrays["validation:best"] = self._best_confusions
        if cluster.is_chief(self.strategy):
            self.run.write_checkpoint(self.history, arrays)

    def _state(self) -> dict[str, np.ndarray]:
        return values(named_state(self.model))

    def _weights(self) -> dict[str, np.ndarray]:
        return values(named_weights(self.model.segmenter))

    def _keep_if_changed(self, before: dict[str, np.ndarray]) -> None:
        """Weights that a callback sets at the end, as `restore_best_weights` does, become the run's best."""
        weights = self._weights()
        if not all(np.array_equal(weights[name], before[name]) for name in weights):
            if cluster.is_chief(self.strategy):
                self.run.write_weights("best", weights)
                logger.info(f"A callback has chosen other weights, which are now {self.run.weights_file('best').name}.")
            self._prefer("best")

    def _train_epoch(self, epoch: int, listeners: keras.callbacks.CallbackList) -> dict[str, float]:
        rate, waited = float(self.model.optimizer.learning_rate), 0.0
        self._plan = self.data.training_plan(self.sampler, epoch)
        self.model.reset_metrics()
        batches = iter(self._batches)
        with progress_bar(f"Epoch {epoch + 1}/{self.settings.epochs}", self.steps, "steps") as advance:
            for step in range(self.steps):
                listeners.on_train_batch_begin(step)
                asked = time.perf_counter()
                batch = next(batches)
                waited += time.perf_counter() - asked
                logs = _numbers(self._train_step(batch))
                if not math.isfinite(logs["loss"]):
                    raise self._diverged(epoch)
                listeners.on_train_batch_end(step, logs)
                advance(note=f"loss {logs['loss']:.3f}")
                if self.model.stop_training:
                    break
        return _numbers(self.model.get_metrics_result()) | {"learning_rate": rate, "seconds_waiting": waited}

    def _validate(self, listeners: keras.callbacks.CallbackList) -> tuple[np.ndarray, dict[str, float]]:
        listeners.on_test_begin()
        confusions, loss = self._validation()
        scores = Scores(list(self.settings.classes), confusions.sum(axis=0))
        logs = {"loss": loss, "miou": scores.miou, "oa": scores.oa, "macc": scores.macc}
        logs |= {f"iou/{name}": float(iou) for name, iou in zip(scores.names, scores.iou, strict=True)}
        listeners.on_test_end(logs)
        return confusions, {f"val_{name}": value for name, value in logs.items()}

    def _choose_epoch(self, confusions: np.ndarray) -> Weights:
        """Decides, for the epochs so far, whether the run uses the last or the best."""
        if self.history[-1] is best_epoch(self.history):
            self._best_confusions = confusions
        best, rivals = self._best_confusions, len(self.history) - 1
        keeps_best = best is None or not settles(self.settings) or is_clearly_better(best, confusions, rivals)
        return "best" if keeps_best else "last"

    def _refresh_steps(self, epoch: int) -> int:
        """Before the last epoch, a tenth of the time at most. A handful of batches can miss a whole site."""
        is_last = epoch + 1 == self.settings.epochs
        return min(self.settings.refresh_steps, self.steps * (epoch + 1) if is_last else math.ceil(self.steps / 3))

    @contextmanager
    def _inference_weights(self, refresh_steps: int) -> Iterator[None]:
        """Swaps in the averaged weights, and batch-norm statistics measured for them on `refresh_steps` batches."""
        segmenter, is_averaged = self.model.segmenter, self.settings.weight_average
        changed = segmenter.variables if is_averaged else segmenter.non_trainable_variables
        before = [variable.numpy() for variable in changed]
        if is_averaged:
            self.model.optimizer.finalize_variable_values(segmenter.trainable_variables)
        if refresh_steps:
            self._refresh_statistics(refresh_steps)
        yield
        for variable, value in zip(changed, before, strict=True):
            variable.assign(value)

    def _refresh_statistics(self, steps: int) -> None:
        """Moving statistics lag behind the weights, so far that an early epoch would score no better than chance."""
        reset_statistics(self.model.segmenter)
        self._plan = self.data.training_plan(self.data.sampler(), self.settings.epochs, steps)
        for batch in itertools.islice(self._batches, steps):
            self._statistics_step(batch)

    def _save(self, weights: dict[str, np.ndarray], state: dict[str, np.ndarray], preferred: Weights) -> None:
        """The checkpoint goes last: a run that is killed before it repeats the epoch."""
        if cluster.is_chief(self.strategy):
            self.run.write_weights("last", weights)
            if self.history[-1] is best_epoch(self.history):
                self.run.write_weights("best", weights)
            self.run.write_history(self.history)
        self._prefer(preferred)
        self.save_checkpoint(state)

    def _prefer(self, preferred: Weights) -> None:
        before, self.run = self.run, replace(self.run, preferred=preferred)
        if self.run != before and cluster.is_chief(self.strategy):
            self.run.save()

    def _diverged(self, epoch: int) -> Diverged:
        kept = f"The checkpoint of epoch {epoch} is kept." if epoch else "No epoch had ended."
        return Diverged(f"The loss is not finite in epoch {epoch + 1}. {kept} Try a lower learning_rate.")


def _numbers(logs: dict[str, tf.Tensor]) -> dict[str, float]:
    return {name: float(value) for name, value in logs.items()}
