"""Cross-validation: one run for each of a dataset's folds, scored from their pooled confusion matrix."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tf_seg.data import open_dataset
from tf_seg.errors import TfSegError
from tf_seg.evaluation.protocol import comparable, evaluate
from tf_seg.evaluation.results import Result, kept_results, pool, write_json
from tf_seg.inference import Voting, check_voting
from tf_seg.report.scores_page import EvaluationFiles, write_report
from tf_seg.settings import Run
from tf_seg.training.configure import resolve, resolve_resumed
from tf_seg.training.entry import run_training
from tf_seg.training.folder import busy, require_unused

logger = logging.getLogger(__name__)


def cross_validate(out: Path, chosen: Mapping[str, Any], votes: int = 1, voting: Voting = "cover") -> Result:
    """Trains and scores each fold in `out/<fold>`, and writes the pooled `scores.json` and `report.html` in `out`.

    Called again, it goes on where it stopped, with the settings that it began with.
    """
    begun = _begun(out)
    settings = resolve_resumed(Run.open(begun[0]), chosen) if begun else resolve(chosen)
    dataset = open_dataset(settings)
    folds = dataset.folds()
    if not begun or {path.name for path in begun} - folds.keys():
        require_unused(out)
    if fixed := [key for fold in folds.values() for key in fold if key in chosen]:
        raise TfSegError(f"{fixed[0]} changes from fold to fold, so it cannot be set. Leave it out.")
    check_voting(settings, votes, voting)
    from tf_seg.training.cluster import claimed

    with claimed(out):
        if not begun and (Run.exists(out) or _begun(out)):
            raise busy(out)
        results = {}
        for number, (name, fold) in enumerate(folds.items(), 1):
            logger.info(f"Fold {number}/{len(folds)}: {name}")
            run = _trained(out / name, settings.flat() | fold)
            results[name] = _scored(run, votes, voting)
        pooled = pool(results) | {
            "weights": " or ".join(sorted({result["weights"] for result in results.values()})),
            "published": [asdict(row) for row in comparable(dataset, settings, pooled=True)],
        }
        write_json(out / "scores.json", pooled)
        write_report(out / "report.html", pooled, run, {})
    return pooled


def _begun(out: Path) -> list[Path]:
    return sorted(path.parent for path in out.glob("*/run.json"))


def _trained(out: Path, chosen: Mapping[str, Any]) -> Run:
    if Run.exists(out) and len((run := Run.open(out)).read_history()) >= resolve_resumed(run, chosen).epochs:
        return run
    return run_training(out, chosen, resume=True, init_from=None)


def _scored(run: Run, votes: int, voting: Voting) -> Result:
    for result in kept_results(run):
        if (result["split"], result["votes"], result["voting"]) == ("test", votes, voting):
            return result
    evaluation = evaluate(run.path, votes=votes, voting=voting)
    EvaluationFiles().save(run, evaluation)
    return evaluation.to_json()
