"""Any model and dataset as a keras-tuner HyperModel."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from tf_seg.errors import TfSegError
from tf_seg.models.base import SegmentationModel
from tf_seg.models.saved import create_model, load_weights
from tf_seg.settings import Run, Settings
from tf_seg.tuning.space import Range
from tf_seg.tuning.trials import Trials

OBJECTIVE = keras_tuner.Objective("val_miou", "max")


def draw_values(trials: Trials, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
    """Declares the search space in `hp`, and returns the point that `hp` holds."""

    def draw(key: str, dimension: Range | list[Any]) -> Any:
        if not isinstance(dimension, Range):  # A Choice takes neither lists nor mixed types.
            return json.loads(hp.Choice(key, [json.dumps(value) for value in dimension]))
        sampling = "log" if dimension.log else "linear"
        if all(isinstance(trials.settings({key: end}).flat()[key], int) for end in (dimension.min, dimension.max)):
            return hp.Int(key, int(dimension.min), int(dimension.max), sampling=sampling)
        rounded = float(f"{hp.Float(key, dimension.min, dimension.max, sampling=sampling):.3g}")
        return min(max(rounded, dimension.min), dimension.max)

    return {key: draw(key, dimension) for key, dimension in trials.space.items()}


class HyperModel(keras_tuner.HyperModel):
    """A search space over tf-seg's settings, for any of keras-tuner's tuners.

    Each trial trains in a process of its own. Its score is `objective`, the validation mIoU.

    Args:
        folder: Where the trials' run folders go.
        space: As for `tf_seg.tune`; by default the model's own.
        **chosen: Settings that all trials share, as for `tf_seg.train`. A model of one's own must be installed.

    Example:
        >>> import keras_tuner
        >>> small = {"dataset": "demo", "rooms": 2, "widths": [8], "num_points": 512, "epochs": 1, "steps_per_epoch": 5}
        >>> hypermodel = tf_seg.HyperModel("search/runs", {"neighbors": [4, 8]}, **small)
        >>> hypermodel.settings(keras_tuner.HyperParameters()).model_options["neighbors"]
        4
        >>> tuner = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, 2, directory="search")  # doctest: +SKIP
        >>> tuner.search(verbose=0)  # doctest: +SKIP
        >>> len(tuner.get_best_hyperparameters(2))  # doctest: +SKIP
        2
    """

    objective = OBJECTIVE

    def __init__(self, folder: str | Path, space: Mapping[str, Any] | None = None, **chosen: Any) -> None:
        super().__init__()
        self.trials = Trials(Path(folder), chosen, space)

    def settings(self, hp: keras_tuner.HyperParameters) -> Settings:
        """Works out the settings at a point of the space.

        Args:
            hp: The point, such as `tuner.get_best_hyperparameters()[0]`.

        Returns:
            Settings that `tf_seg.train(out, **settings.flat())` trains in full.
        """
        return self.trials.settings(draw_values(self.trials, hp))

    def build(self, hp: keras_tuner.HyperParameters) -> SegmentationModel:
        """The untrained network at the point `hp`. The tuner calls this."""
        try:
            return create_model(self.settings(hp)).segmenter
        except TfSegError as clash:
            raise keras_tuner.errors.FailedTrialError(str(clash)) from None

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: SegmentationModel,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        epochs: int | None = None,
        initial_epoch: int = 0,
        verbose: Any = None,
    ) -> dict[str, float]:
        """Trains up to `epochs` in a child process, then gives `model` the run's weights. The tuner calls this.

        The callbacks hear of their epoch alone. `initial_epoch` is not needed, as a trial goes on from its checkpoint.
        """
        values = draw_values(self.trials, hp)
        outcome = self.trials.train(values, epochs)
        if outcome.failure or outcome.folder is None:
            raise keras_tuner.errors.FailedTrialError(outcome.failure)
        run = Run.open(outcome.folder)
        load_weights(model, run)
        logs = run.epoch_logs()
        listeners = keras.callbacks.CallbackList(list(callbacks), model=model)
        listeners.on_train_begin()
        listeners.on_epoch_end(int(logs["epoch"]) - 1, logs)
        listeners.on_train_end(logs)
        return {OBJECTIVE.name: outcome.miou}
