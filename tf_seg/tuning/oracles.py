"""keras-tuner's oracles, with a state that outlives a kill, and the tuner that trains what they ask for."""

import json
import logging
import time
import warnings
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial, TrialStatus
from sklearn.exceptions import ConvergenceWarning

from tf_seg.atomic import write_text
from tf_seg.errors import TfSegError
from tf_seg.tuning.hypermodel import OBJECTIVE, draw_values
from tf_seg.tuning.trials import Trials

logger = logging.getLogger(__name__)

DEFAULT_TRIALS = 20
MOST_CRASHES = 3


class _Durable(keras_tuner.Oracle):
    """Keeps its state and its trials in one `file`, which is replaced whole.

    keras-tuner rewrites its own files in place, and one after another, so a kill could leave them broken or at odds.
    """

    file: Path

    def save(self) -> None:
        trials = [trial.get_state() for trial in self.trials.values()]
        write_text(self.file, json.dumps(self.get_state() | {"trials": trials}))

    def reload(self) -> None:
        """Takes up the stored state, if there is one. Trials that were running are handed out again."""
        if not self.file.exists():
            return
        state = json.loads(self.file.read_bytes())
        if "trials" not in state:  # Then each has only keras-tuner's file.
            paths = (self.file.parent / f"trial_{name}/trial.json" for name in state["start_order"])
            state["trials"] = [json.loads(path.read_bytes()) for path in paths]
        self.trials = {trial.trial_id: trial for trial in map(Trial.from_state, state["trials"])}
        running = [name for name, trial in self.trials.items() if trial.status == TrialStatus.RUNNING]
        self.set_state(state | {"ongoing_trials": {}, "retry_queue": running})


class _Hyperband(_Durable, keras_tuner.oracles.HyperbandOracle):
    pass


class _Bayesian(_Durable, keras_tuner.oracles.BayesianOptimizationOracle):
    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """A Gaussian process on so few trials often fits badly, which the user can do nothing about."""
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return super().populate_space(trial_id)


class _Random(_Durable, keras_tuner.oracles.RandomSearchOracle):
    pass


def run_oracle(trials: Trials, method: str, count: int | None, folder: Path) -> list[dict[str, Any]]:
    """Runs a search, or the chief or a worker of one, from where it stopped, and returns the points that were tried."""
    oracle = _create_oracle(trials, method, count)
    oracle.file, oracle.verbose = folder / "oracle.json", 0
    tuner = _Tuner(trials, oracle, folder)
    if tuner.oracle is oracle:  # A worker's is a client of the chief's.
        oracle.reload()
    try:
        tuner.search()
    except keras_tuner.errors.FatalError as fatal:
        raise fatal.args[0] from fatal.args[0].__cause__
    return [draw_values(trials, trial.hyperparameters) for trial in oracle.trials.values()]


def _create_oracle(trials: Trials, method: str, count: int | None) -> _Durable:
    """Hyperband's longest trials have the `epochs` of the settings. `count` is the most trials that are run."""
    space, settings = keras_tuner.HyperParameters(), trials.settings({})
    draw_values(trials, space)
    shared = {"objective": OBJECTIVE, "hyperparameters": space, "seed": settings.seed + 1}  # 0 would mean no seed
    if method == "hyperband":
        oracle = _Hyperband(max_epochs=settings.epochs, **shared)
        oracle.max_trials = count
        return oracle
    count = count or DEFAULT_TRIALS
    if method == "bayesian":  # keras-tuner's default of three random trials for each setting could be all of them.
        return _Bayesian(max_trials=count, num_initial_points=max(min(3 * len(trials.space), count // 3), 2), **shared)
    return _Random(max_trials=count, **shared)


class _Tuner(BaseTuner):
    """Trains what the oracle asks for. It builds no model, and takes no GPU."""

    def __init__(self, trials: Trials, oracle: keras_tuner.Oracle, folder: Path) -> None:
        super().__init__(oracle, directory=str(folder.parent), project_name=folder.name)
        self.trials, self._crashes, self._is_waiting = trials, 0, False

    def pre_create_trial(self) -> None:
        """A worker that waits for the others to end a round would otherwise ask the chief without pause."""
        time.sleep(self._is_waiting)
        self._is_waiting = True

    def run_trial(self, trial: Trial) -> dict[str, float]:
        """A trial's failures stay in its own process, so an error here ends the search. Only a fatal one does that."""
        self._is_waiting = False
        try:
            return {OBJECTIVE.name: self._score(trial)}
        except Exception as error:
            raise keras_tuner.errors.FatalError(error) from None

    def _score(self, trial: Trial) -> float:
        """A failed trial scores 0. Left unscored, it would stall Hyperband's bracket, and Bayes would try it again."""
        values = draw_values(self.trials, trial.hyperparameters)
        outcome = self.trials.train(values, trial.hyperparameters.values.get("tuner/epochs"))
        self._crashes = self._crashes + 1 if outcome.crashed else 0
        if self._crashes == MOST_CRASHES:
            raise TfSegError(
                f"{MOST_CRASHES} trials in a row failed, the last with: {outcome.failure}"
                f" See log.txt in {outcome.folder}, then go on with `resume=True`."
            )
        result = outcome.failure or f"validation mIoU {outcome.miou:.1f} by epoch {outcome.epochs}"
        point = " ".join(f"{key}={value}" for key, value in values.items())
        logger.info(f"Trial {int(trial.trial_id) + 1} ({point}): {result}")
        return 0.0 if outcome.failure else outcome.miou

    def save(self) -> None:
        """The oracle saves itself, and a tuner has no state of its own."""
