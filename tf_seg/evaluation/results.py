"""Evaluations as JSON: kept in the run folder, found again, and pooled over folds."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_seg.atomic import write_text
from tf_seg.errors import TfSegError
from tf_seg.evaluation.protocol import Evaluation, digest, weights_id
from tf_seg.evaluation.scores import Scores, shares
from tf_seg.settings import Run
from tf_seg.settings.run import PRETRAINED

logger = logging.getLogger(__name__)

Result = dict[str, Any]
"""What `Evaluation.to_json` gives."""


def write_json(path: Path, values: Any) -> None:
    write_text(path, json.dumps(values, indent=1) + "\n")


def holds_scores(path: Path) -> bool:
    """Whether `path` is a file that `write_json` wrote a `Result` to."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10) == b'{\n "miou":'


def keep(run: Run, evaluation: Evaluation) -> Path | None:
    """Saves the scores in the run, and returns their folder, or None where it cannot be written.

    The folder is named for the scores, so no evaluation replaces a different one.
    """
    if run.path.resolve().is_relative_to(PRETRAINED.resolve()):
        return None
    result = evaluation.to_json()
    folder = run.path / "evaluations" / f"{result['split']}-{digest(result)}"
    try:
        write_json(folder / "scores.json", result)
    except OSError as error:
        logger.warning(f"The results cannot be saved in {run.path}: {error.strerror}.")
        return None
    return folder


def kept_results(run: Run) -> list[Result]:
    """The saved evaluations of the weights that the run now uses, newest first."""
    paths = sorted(run.path.glob("evaluations/*/scores.json"), key=lambda path: -path.stat().st_mtime_ns)
    current, results = weights_id(run), []
    for path in paths:
        try:
            result = json.loads(path.read_bytes())
            results += [result] if result["weights_id"] == current else []
        except ValueError, KeyError, TypeError:
            raise TfSegError(f"{path} is damaged. Delete its folder, and evaluate the run again.") from None
    return results


def result_scores(result: Mapping[str, Any]) -> Scores:
    return Scores(list(result["iou"]), np.array(result["confusion"], np.int64))


def pool(folds: Mapping[str, Result]) -> Result:
    """The scores of the folds' summed confusion matrix, which are not the means of their scores."""
    results = list(folds.values())
    first = results[0]
    scores = Scores(list(first["iou"]), np.sum([result["confusion"] for result in results], axis=0))
    tallies = {name: np.sum([each["tallies"][name] for each in results], axis=0).tolist() for name in first["tallies"]}
    return {
        **scores.to_json(),
        **shares(tallies),
        "data": f"{first['data']}, {len(folds)} folds pooled",
        **{key: first[key] for key in ("weights", "chosen_on_test", "parameters", "voting", "votes")},
        "tallies": tallies,
        "folds": {name: result_scores(result).summary() for name, result in folds.items()},
        "clouds": {name: summary for result in results for name, summary in result["clouds"].items()},
    }
