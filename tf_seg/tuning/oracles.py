"""keras-tuner's oracles, with a state that outlives a kill, and the tuner that trains what they ask for."""

import json
import logging
import time
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial, TrialStatus

from tf_seg.atomic import write_text
from tf_seg.errors import TfSegError
from tf_seg.tuning.hypermodel import OBJECTIVE, draw_values
from tf_seg.tuning.trials import Trials

logger = logging.getLogger(__name__)

DEFAULT_TRIALS = 20
MOST_CRASHES = 3


class _Durable(keras_tuner.Oracle):
    """keras-tuner rewrites its files in place, and one after another, so a kill could leave them broken or at odds."""

    def save(self) -> None:
        write_text(Path(self._get_oracle_fname()), json.dumps(self.get_state()))

    def _save_trial(self, trial: Trial) -> None:
        write_text(Path(self._get_trial_dir(trial.trial_id), "trial.json"), json.dumps(trial.get_state()))

    def reload(self) -> None:
        if not Path(self._get_oracle_fname()).exists():
            return
        # keras-tuner finds the trials by a pattern, which a folder such as `search[1]` would not match.
        paths = Path(self._project_dir).glob("trial_*/trial.json")
        self.trials = {trial.trial_id: trial for trial in map(Trial.load, map(str, paths))}
        super().reload()
        self.trials = {name: self.trials[name] for name in self.start_order}
        self._retry_queue = [name for name, trial in self.trials.items() if trial.status == TrialStatus.RUNNING]


class _Hyperband(_Durable, keras_tuner.oracles.HyperbandOracle):
    pass


class _Bayesian(_Durable, keras_tuner.oracles.BayesianOptimizationOracle):
    pass


class _Random(_Durable, keras_tuner.oracles.RandomSearchOracle):
    pass


def create_oracle(trials: Trials, method: str, count: int | None) -> keras_tuner.Oracle:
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


class Tuner(keras_tuner.Tuner):
    """Runs a search, or the chief or a worker of one, from where it stopped. It builds no model, and takes no GPU."""

    def __init__(self, trials: Trials, oracle: keras_tuner.Oracle, folder: Path) -> None:
        super().__init__(oracle, directory=str(folder.parent), project_name=folder.name)
        self.trials, self._crashes, self._asked = trials, 0, False
        oracle.verbose = 0
        if self.oracle is oracle:  # A worker's is a client of the chief's.
            oracle.reload()

    def run_trial(self, trial: Trial) -> dict[str, float]:
        """A failed trial scores 0. Left unscored, it would stall Hyperband's bracket, and Bayes would try it again."""
        values = draw_values(self.trials, trial.hyperparameters)
        outcome = self.trials.train(values, trial.hyperparameters.values.get("tuner/epochs"))
        self._crashes = self._crashes + 1 if outcome.crashed else 0
        if self._crashes == MOST_CRASHES:
            raise TfSegError(
                f"{MOST_CRASHES} trials in a row failed, the last with: {outcome.failure}"
                f" See log.txt in {outcome.folder}, then go on with --resume."
            )
        result = outcome.failure or f"validation mIoU {outcome.miou:.1f} by epoch {outcome.epochs}"
        point = " ".join(f"{key}={value}" for key, value in values.items())
        logger.info(f"Trial {int(trial.trial_id) + 1} ({point}): {result}")
        return {OBJECTIVE.name: 0.0 if outcome.failure else outcome.miou}

    def _try_run_and_update_trial(self, trial: Trial) -> None:
        """A trial's failures stay in its own process, so an error here ends the search. keras-tuner would go on."""
        self.oracle.update_trial(trial.trial_id, self.run_trial(trial))
        trial.status, self._asked = TrialStatus.COMPLETED, False

    def pre_create_trial(self) -> None:
        """A worker that waits for the others to end a round would otherwise ask the chief without pause."""
        time.sleep(self._asked)
        self._asked = True

    def save(self, *_: Any) -> None:
        """The oracle saves itself, and a tuner has no state of its own."""
