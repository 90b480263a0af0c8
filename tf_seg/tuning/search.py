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
    """Searches for the settings with the best validation mIoU, and writes them to `best.yaml`.

    Each trial trains in a process of its own, into a run folder under `out`. The test split plays no part.

    Args:
        out: The search's folder.
        method: `"hyperband"`, `"bayesian"` or `"random"`.
        space: For each setting, a list of values or a range such as `{"min": 0.001, "max": 0.1, "log": True}`. The
            default is the model's own space, without the settings that are given.
        trials: The most trials. The default is 20, or all of Hyperband's.
        resume: Go on with the search in `out`.
        **chosen: Settings that all trials share, as for `tf_seg.train`. A model of one's own must be installed.

    Returns:
        An outcome for each point that was tried, best first. A worker of a shared search returns none.

    Raises:
        TfSegError: If a setting or the space is bad, if `out` is in use, or if every trial fails.

    Example:
        >>> small = {"dataset": "demo", "rooms": 2, "widths": [8], "num_points": 512, "epochs": 1, "steps_per_epoch": 5}
        >>> best, _ = tf_seg.tune("search", "random", {"neighbors": [4, 8]}, trials=2, **small)  # doctest: +SKIP
        >>> list(best.values), best.epochs  # doctest: +SKIP
        (['neighbors'], 1)
    """
    return run_search(Path(out), chosen, method, space, trials, resume)


def run_search(
    out: Path, chosen: Mapping[str, Any], method: str, space: Mapping[str, Any] | None, count: int | None, resume: bool
) -> list[Outcome]:
    """`tune`, with the settings apart from the arguments, so that no key of a settings file can pass for one."""
    require_known(method, get_args(Method), "a search method")
    worker = _is_worker()
    if not worker:
        require_free(out, _SEARCH, resume)
    trials = Trials(out / "runs", chosen, space)
    if method == "hyperband" and "epochs" in trials.space:
        raise TfSegError(
            "Hyperband decides each trial's epochs. Give the most, as in `epochs=9`, or `method='bayesian'`."
        )
    with contextlib.nullcontext() if worker else exclusive(out):
        if not worker:
            require_free(out, _SEARCH, resume)
        return _search(out, trials, method, count, worker)


def _search(out: Path, trials: Trials, method: str, count: int | None, worker: bool) -> list[Outcome]:
    _join(out, _describe(trials, method), worker)
    if trials.holds_out:
        logger.info(f"The test split plays no part: {HELD_OUT:.0%} of the training clouds validate the trials.")
    from tf_seg.tuning.oracles import run_oracle  # loads TensorFlow

    points = run_oracle(trials, method, count, out / "oracle")
    if worker:
        return []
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
            raise TfSegError(f"No chief has begun a search in {out}. Start one, with an `out` that all machines share.")
        time.sleep(0.5)
    before = json.loads(path.read_bytes())
    for key in before | dict(description):
        if before.get(key) != description.get(key):
            raise TfSegError(
                f"{out} was started with {key}={before.get(key)}, so it cannot go on with {description.get(key)}."
                " Repeat its first settings, or choose another `out`."
            )
