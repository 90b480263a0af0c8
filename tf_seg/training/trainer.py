"""The one trainer, for every model, dataset and number of devices."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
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
from tf_seg.models.saved import create_model, load_state, values
from tf_seg.pipeline.batches import batches
from tf_seg.pipeline.cache import PreparedCloud
from tf_seg.pipeline.samplers import SAMPLERS, Entry
from tf_seg.progress import progress_bar
from tf_seg.settings import Run, Settings
from tf_seg.settings.run import Weights, best_epoch
from tf_seg.training.cluster import is_chief
from tf_seg.training.epochs import GROUPS, is_clearly_better, settles
from tf_seg.training.optimization import create_loss, create_optimizer


class Diverged(TfSegError):
    """The loss is no longer a finite number."""


def initial_model(settings: Settings, strategy: tf.distribute.Strategy) -> SegmentationModel:
    """The model with the weights that the seed gives."""
    if settings.batch_size % (parts := strategy.num_replicas_in_sync * settings.accumulate):
        raise TfSegError(f"batch_size={settings.batch_size} must be a multiple of {parts}: devices x accumulate.")
    keras.utils.set_random_seed(settings.seed)
    with strategy.scope():
        return create_model(settings)


class Trainer:
    """Trains a run epoch by epoch, and after each one validates and saves all that is needed to go on.

    Keras's `fit` cannot take a distributed dataset of dictionaries, so this drives the model's `train_step` and the
    Keras callbacks itself. `history` has one row of logs for each finished epoch.
    """

    def __init__(
        self,
        run: Run,
        model: SegmentationModel,
        train: Sequence[PreparedCloud],
        validation: Sequence[PreparedCloud],
        strategy: tf.distribute.Strategy,
    ) -> None:
        self.run, self.settings, self.model, self.strategy = run, run.settings, model, strategy
        settings = run.settings
        self.steps = settings.steps_per_epoch or math.ceil(len(train) / settings.batch_size)
        self.validation_steps = settings.validation_steps or math.ceil(self.steps / 5)
        self.sampler = SAMPLERS[settings.sampler](train, settings)
        self.history: list[dict[str, float]] = []
        self._best_confusions: np.ndarray | None = None  # A checkpoint of format 1 has none.

        with strategy.scope():
            self.model.compile(
                optimizer=create_optimizer(settings, self.steps),
                loss=create_loss(settings, self.sampler.counts[:, :-1].sum(axis=0)),
                accumulate=settings.accumulate,
                jit_compile=settings.xla,
            )
        self._plan: Iterator[Entry] = iter(())
        self._workers = 1
        self._training_data = self._distribute(train, lambda: self._plan, training=True)
        self._train_step = self._on_replicas(self.model.train_step)
        segmenter = self.model.segmenter
        self._statistics_step = self._on_replicas(self._compiled(lambda batch: segmenter(batch[0], training=True)))

        # Every epoch is scored on the same crops, which fall on the classes as the points do.
        plain = settings.model_copy(update={"class_balance": 0.0, "seed": 0})
        count = self.validation_steps * settings.batch_size
        crops = list(SAMPLERS[settings.sampler](validation, plain).plan(count, np.random.default_rng(0)))
        self._validation_data = self._distribute(validation, lambda: iter(crops), training=False)
        self._confusion_step = self._on_replicas(self._gathered(self._compiled(self._confusions)))

    def fit(self, callbacks: Sequence[keras.callbacks.Callback] = (), until: int | None = None) -> None:
        """Trains up to epoch `until`, by default the last."""
        listeners = keras.callbacks.CallbackList([*self.model.callbacks(), *callbacks], model=self.model)
        listeners.on_train_begin()
        self.model.stop_training = False
        while len(self.history) < (until or self.settings.epochs) and not self.model.stop_training:
            epoch, started = len(self.history), time.perf_counter()
            listeners.on_epoch_begin(epoch)
            logs = self._train_epoch(epoch, listeners)
            with self._inference_weights(self._refresh_steps(epoch)):
                confusions = self._validate()
                weights = values(named_weights(self.model.segmenter))
            if not all(np.isfinite(each).all() for each in (*weights.values(), *self._state().values())):
                raise self._diverged(epoch)
            scores = Scores(list(self.settings.classes), confusions.sum(axis=0))
            logs |= {"val_miou": scores.miou, "val_oa": scores.oa, "val_macc": scores.macc}
            logs |= {f"val_iou/{name}": float(iou) for name, iou in zip(scores.names, scores.iou, strict=True)}
            self.history.append({"epoch": epoch + 1, **logs, "seconds": time.perf_counter() - started})
            self._save(weights, self._choose_epoch(confusions))
            listeners.on_epoch_end(epoch, self.history[-1])
        listeners.on_train_end()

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
                f" Start a new run with --init-from {self.run.path}."
            )
        self.sampler.restore(scores)

    def save_checkpoint(self) -> None:
        """Every worker must call it, since reading batch norm's statistics averages them over the replicas."""
        arrays = self._state() | {f"sampler:{index}": scores for index, scores in enumerate(self.sampler.state)}
        if self._best_confusions is not None:
            arrays["validation:best"] = self._best_confusions
        if is_chief(self.strategy):
            self.run.write_checkpoint(self.history, arrays)

    def _state(self) -> dict[str, np.ndarray]:
        return values(named_state(self.model))

    def _train_epoch(self, epoch: int, listeners: keras.callbacks.CallbackList) -> dict[str, float]:
        rate = float(self.model.optimizer.learning_rate)
        self._plan = self.sampler.plan(self.steps * self.settings.batch_size, self._random(epoch))
        rows, waited, data = [], 0.0, iter(self._training_data)
        with progress_bar(f"Epoch {epoch + 1}/{self.settings.epochs}", self.steps, "steps") as advance:
            for step in range(self.steps):
                listeners.on_train_batch_begin(step)
                asked = time.perf_counter()
                batch = next(data)
                waited += time.perf_counter() - asked
                rows.append({name: float(value) for name, value in self._train_step(batch).items()})
                if not math.isfinite(rows[-1]["loss"]):
                    raise self._diverged(epoch)
                listeners.on_train_batch_end(step, rows[-1])
                advance(note=f"loss {rows[-1]['loss']:.3f}")
        means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
        return means | {"learning_rate": rate, "seconds_waiting": waited}

    def _validate(self) -> np.ndarray:
        """A confusion matrix for each group of the validation crops."""
        size, classes = self.settings.batch_size, len(self.settings.classes)
        groups = np.zeros((min(self.validation_steps * size, GROUPS), classes, classes), np.int64)
        # The crops arrive worker by worker. Their places in the plan do not depend on the number of workers.
        places = np.arange(size).reshape(-1, self._workers).T.ravel()
        with progress_bar("Validating", self.validation_steps, "steps") as advance:
            for step, batch in enumerate(itertools.islice(self._validation_data, self.validation_steps)):
                np.add.at(groups, (step * size + places) % len(groups), self._confusion_step(batch).numpy().astype(int))
                advance()
        return groups

    def _confusions(self, batch: tuple[dict[str, tf.Tensor], tf.Tensor]) -> tf.Tensor:
        inputs, labels = batch
        crops, classes = labels.shape[0], len(self.settings.classes)
        predicted = tf.argmax(self.model.segmenter(inputs, training=False), axis=-1, output_type=tf.int32)
        cells = tf.where(labels < 0, -1, (tf.range(crops)[:, None] * classes + labels) * classes + predicted)
        counts = tf.math.unsorted_segment_sum(tf.ones_like(cells), cells, crops * classes**2)  # leaves out -1
        return tf.reshape(counts, [crops, classes, classes])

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
        segmenter = self.model.segmenter
        changed = segmenter.variables if refresh_steps or self.settings.weight_average else []
        before = [variable.numpy() for variable in changed]
        if self.settings.weight_average:
            self.model.optimizer.finalize_variable_values(segmenter.trainable_variables)
        if refresh_steps:
            self._refresh_statistics(refresh_steps)
        yield
        for variable, value in zip(changed, before, strict=True):
            variable.assign(value)

    def _refresh_statistics(self, steps: int) -> None:
        """Moving statistics lag behind the weights, so far that an early epoch would score no better than chance."""
        reset_statistics(self.model.segmenter)
        sampler = SAMPLERS[self.settings.sampler](self.sampler.clouds, self.settings)
        self._plan = sampler.plan(steps * self.settings.batch_size, self._random(self.settings.epochs))
        for batch in itertools.islice(self._training_data, steps):
            self._statistics_step(batch)

    def _save(self, weights: dict[str, np.ndarray], preferred: Weights) -> None:
        """The checkpoint goes last: a run that is killed before it repeats the epoch."""
        before, self.run = self.run, replace(self.run, preferred=preferred)
        if is_chief(self.strategy):
            self.run.write_weights("last", weights)
            if self.history[-1] is best_epoch(self.history):
                self.run.write_weights("best", weights)
            if self.run != before:
                self.run.save()
            self.run.write_history(self.history)
        self.save_checkpoint()

    def _diverged(self, epoch: int) -> Diverged:
        kept = f"The checkpoint of epoch {epoch} is kept." if epoch else "No epoch had ended."
        return Diverged(f"The loss is not finite in epoch {epoch + 1}. {kept} Try a lower learning_rate.")

    def _random(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, epoch])

    def _distribute(
        self, clouds: Sequence[PreparedCloud], plan: Callable[[], Iterator[Entry]], training: bool
    ) -> tf.distribute.DistributedDataset:
        """Every worker computes the whole plan, and loads every n-th crop of it."""
        geometry = (self.model if training else self.model.segmenter).geometry

        def create(context: tf.distribute.InputContext) -> tf.data.Dataset:
            def share() -> Iterator[Entry]:
                # A worker plans to the end of each round before it takes its crop, so all keep the same scores.
                rounds = zip(*[plan()] * context.num_input_pipelines, strict=True)
                return (entries[context.input_pipeline_id] for entries in rounds)

            self._workers = context.num_input_pipelines
            size = context.get_per_replica_batch_size(self.settings.batch_size)
            return batches(self.run, clouds, share, geometry, size, training)

        return self.strategy.distribute_datasets_from_function(create)

    def _compiled(self, function: Callable) -> Callable:
        return tf.function(function, jit_compile=self.settings.xla, autograph=False)

    def _gathered(self, function: Callable) -> Callable:
        return lambda batch: tf.distribute.get_replica_context().all_gather(tf.cast(function(batch), tf.float64), 0)

    def _on_replicas(self, function: Callable) -> Callable:
        """Runs `function` on every replica, and returns the first one's result."""

        def on_replica(batch: object) -> object:
            # A compiled call whose result is returned as it is would be moved to the first device.
            return tf.nest.map_structure(tf.identity, function(batch))

        def run(batch: object) -> object:
            return self.strategy.experimental_local_results(self.strategy.run(on_replica, (batch,)))[0]

        return tf.function(run, autograph=False)
