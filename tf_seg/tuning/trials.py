"""The trials of a search: their settings, their run folders and their training. Nothing here imports TensorFlow."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from tf_seg.atomic import write_text
from tf_seg.data import open_dataset
from tf_seg.data.dataset import run_splits
from tf_seg.errors import TfSegError
from tf_seg.settings import Run, Settings
from tf_seg.settings.schema import Mark
from tf_seg.settings.specs import is_installed, model_name, model_spec
from tf_seg.training.configure import assemble, resolve
from tf_seg.training.folder import LOCK
from tf_seg.tuning.space import extremes, parse_space

HELD_OUT = 0.2
"""The share of the training clouds that validates, where the dataset would validate on its test split."""
DIVERGED = 3
"""The exit status of a trial whose loss is not finite."""
_FAILURE = "failure.txt"


@dataclass(frozen=True)
class Outcome:
    """What became of one point of a search space.

    Attributes:
        values: The point: a value for each setting that is searched.
        folder: Its run folder; None where the values clash, so that no run can have them.
        epochs: How many epochs it was trained for.
        miou: The validation mIoU of the epoch that its run uses, in percent.
        failure: Why it failed; empty if it did not.
        crashed: Whether the failure was neither a divergence nor a clash, and so may strike every trial.
    """

    values: Mapping[str, Any]
    folder: Path | None
    epochs: int
    miou: float
    failure: str = ""
    crashed: bool = False


class Trials:
    """Trains points of a search space, each in a run folder that is named for its settings.

    A point that is asked for again, because Hyperband promotes it or the search was interrupted, therefore goes on
    from its checkpoint, under the schedule that it began with.
    """

    def __init__(self, folder: Path, chosen: Mapping[str, Any], space: Mapping[str, Any] | None = None) -> None:
        self.folder, self._chosen = folder.absolute(), dict(chosen)
        self._resolved: dict[str, Settings] = {}
        self._held_out: dict[str, float] = {}
        base = self.settings({})
        dataset = open_dataset(base)
        if run_splits(base, dataset).validation_is_test:
            self._held_out = {"validation_share": HELD_OUT}
        if space is None:
            usual = model_spec(base.model, base.adversarial).space
            space = {key: dimension for key, dimension in usual.items() if key not in chosen}
        self.space = parse_space(space)
        if isinstance(models := self.space.get("model"), list):
            self.space["model"] = [*map(model_name, models)]
        if not self.space:
            raise TfSegError("There is no setting left to search. Name some in `space`.")
        for key, dimension in self.space.items():
            if key in base.marked(Mark.SCORING) + dataset.marked(Mark.SCORING):
                raise TfSegError(
                    f"{key} changes what is scored, so trials could not be compared. Set it outside the space."
                )
            for value in extremes(dimension):
                self.settings({key: value})

    @property
    def holds_out(self) -> bool:
        """Whether training clouds validate in place of the test split."""
        return bool(self._held_out)

    def settings(self, values: Mapping[str, Any]) -> Settings:
        """The settings at a point of the space, for a full training. What the data decides is worked out once."""
        family = {key: values[key] for key in ("model", "recipe") if key in values}
        if (name := json.dumps(family)) not in self._resolved:
            self._resolved[name] = resolve(self._chosen | family)
            if not is_installed(model := self._resolved[name].model):
                raise TfSegError(
                    f"Trials train in processes of their own, which cannot find the class {model}. Install it with an"
                    " entry point, or search with any tuner of keras_tuner on the batches of tf_seg.prepare."
                )
        return assemble(self._resolved[name].flat(), values)

    def trial_settings(self, values: Mapping[str, Any]) -> Settings:
        """The same, never validating on the test split."""
        return self.settings({**values, **self._held_out})

    def train(self, values: Mapping[str, Any], until: int | None = None) -> Outcome:
        """Trains a point up to epoch `until`, by default the last. A trial that fails is an outcome like any other."""
        if (folder := self.outcome(values).folder) is None:
            return self.outcome(values)
        settings = self.trial_settings(values)
        until = min(until or settings.epochs, settings.epochs)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):  # Two workers can be given the same point.
            is_done = self.outcome(values).epochs >= until
            status, failure = (0, "") if is_done else _train_in_child(folder, settings, until)
            if status:
                write_text(folder / _FAILURE, failure)
            else:
                (folder / _FAILURE).unlink(missing_ok=True)
        return replace(self.outcome(values), crashed=status not in (0, DIVERGED))

    def outcome(self, values: Mapping[str, Any]) -> Outcome:
        """What a point's run folder holds so far."""
        try:
            settings = self.trial_settings(values)
        except TfSegError as clash:
            return Outcome(values, None, 0, 0.0, str(clash))
        digest = hashlib.sha256(json.dumps(settings.flat()).encode()).hexdigest()
        folder = self.folder / digest[:10]
        run = Run.open(folder) if Run.exists(folder) else Run(folder, settings)
        failure = (folder / _FAILURE).read_text(encoding="utf-8") if (folder / _FAILURE).exists() else ""
        return Outcome(values, folder, len(run.read_history()), run.epoch_logs().get("val_miou", 0.0), failure)


def _train_in_child(folder: Path, settings: Settings, until: int) -> tuple[int, str]:
    """TensorFlow never frees what it has traced and compiled, so each trial gets a process of its own."""
    # Each tuner worker trains alone, also where `srun` started several.
    alone = {name: value for name, value in os.environ.items() if name not in ("TF_CONFIG", "SLURM_STEP_NUM_TASKS")}
    command = [sys.executable, "-P", "-m", "tf_seg.tuning.worker", str(folder), settings.model_dump_json(), str(until)]
    with (
        (folder / "log.txt").open("ab") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=alone, process_group=0) as child,
    ):
        status = child.wait()
    lines = (folder / "log.txt").read_text(errors="replace").strip().splitlines()
    return status, lines[-1] if status > 0 and lines else f"Killed by signal {-status}, perhaps for want of memory."
