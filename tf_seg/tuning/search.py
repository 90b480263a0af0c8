"""A search from start to end: its folder, its tuner, and the best settings."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from tf_seg.atomic import write_text
from tf_seg.errors import TfSegError
from tf_seg.occupancy import OutputKind, require_free
from tf_seg.settings.parsing import require_known
from tf_seg.settings.run import write_config
from tf_seg.training.folder import exclusive
from tf_seg.tuning.trials import HELD_OUT, Outcome, Trials

logger = logging.getLogger(__name__)

Method = Literal["hyperband", "bayesian", "random"]
BEST = "best.yaml"
_DESCRIPTION = "search.json"
_SEARCH = OutputKind("a search", "folder", lambda out: (out / _DESCRIPTION).exists(), "Go on with it by `resume=True`")
_PATIENCE = 600
"""The seconds that a worker waits for its chief to begin."""


def tune(
    out: str | Path,
    method: Method = "hyperband",
    space: Mapping[str, Any] | None = None,
    trials: int | None = None,
    resume: bool = False,
    **chosen: Any,
) -> list[Outcome]:
    """Searches `space` in the folder `out`, writes `best.yaml`, and returns the outcomes, best first.

    Every other argument is a setting. A worker of a shared search returns nothing, since its chief reports.

    ```python
    tf_seg.tune("search", "bayesian", {"neighbors": [8, 16]}, trials=10, dataset="s3dis", data_root="S3DIS")
    ```
    """
    return run_search(Path(out), chosen, method, space, trials, resume)


def run_search(
    out: Path, chosen: Mapping[str, Any], method: str, space: Mapping[str, Any] | None, count: int | None, resume: bool
) -> list[Outcome]:
    require_known(method, get_args(Method), "a search method")
    worker = _is_worker()
    if not worker:
        require_free(out, _SEARCH, resume)
    trials = Trials(out / "runs", chosen, space)
    if method == "hyperband" and "epochs" in trials.space:
        raise TfSegError("Hyperband decides each trial's epochs. Give the most with --set, or use --method bayesian.")
    with contextlib.nullcontext() if worker else exclusive(out):
        if not worker:
            require_free(out, _SEARCH, resume)
        return _search(out, trials, method, count, worker)


def _search(out: Path, trials: Trials, method: str, count: int | None, worker: bool) -> list[Outcome]:
    _join(out, _describe(trials, method), worker)
    if trials.holds_out:
        logger.info(f"The test split plays no part: {HELD_OUT:.0%} of the training clouds validate the trials.")
    from tf_seg.tuning.hypermodel import draw_values
    from tf_seg.tuning.oracles import Tuner, create_oracle

    oracle = create_oracle(trials, method, count)
    Tuner(trials, oracle, out / "oracle").search()
    if worker:
        return []
    points = [draw_values(trials, trial.hyperparameters) for trial in oracle.trials.values()]
    outcomes = [trials.outcome(values) for values in {json.dumps(values): values for values in points}.values()]
    outcomes.sort(key=lambda outcome: (bool(outcome.failure), -outcome.miou))
    if outcomes[0].failure:
        raise TfSegError(f"Every trial in {out} failed. One said: {outcomes[0].failure}")
    write_config(out / BEST, trials.settings(outcomes[0].values).flat())
    return outcomes


def _is_worker() -> bool:
    """keras-tuner's own rule, which cannot be imported without TensorFlow."""
    if "KERASTUNER_ORACLE_IP" not in os.environ:
        return False
    for name in ("KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID"):
        if name not in os.environ:
            raise TfSegError(f"KERASTUNER_ORACLE_IP is set, but {name} is not. A shared search needs both.")
    return "chief" not in os.environ["KERASTUNER_TUNER_ID"]


def _describe(trials: Trials, method: str) -> dict[str, Any]:
    """All that must stay the same for the trials of a search to be comparable, as it reads back from JSON."""
    description = {"method": method, "space": trials.space, **trials.trial_settings({}).flat()}
    return json.loads(json.dumps(description, default=dict))


def _join(out: Path, description: Mapping[str, Any], worker: bool) -> None:
    """Begins a search, or checks that it is the one in `out`. A worker writes nothing until its chief has begun."""
    path, deadline = out / _DESCRIPTION, time.monotonic() + _PATIENCE
    if not worker and not path.exists():
        write_text(path, json.dumps(description, indent=1) + "\n")
    while not path.exists():
        if time.monotonic() > deadline:
            raise TfSegError(f"No chief has begun a search in {out}. Start one, with an --out that all machines share.")
        time.sleep(0.5)
    before = json.loads(path.read_bytes())
    for key in before | dict(description):
        if before.get(key) != description.get(key):
            raise TfSegError(
                f"{out} was started with {key}={before.get(key)}, so it cannot go on with {description.get(key)}."
                " Repeat the first command, or choose another --out."
            )
