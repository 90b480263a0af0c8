"""Evaluation is prediction plus a confusion matrix, over every original point."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_seg.data import Source, open_dataset
from tf_seg.data.spool import Spool
from tf_seg.errors import TfSegError
from tf_seg.evaluation.scores import Scores, confusion_matrix
from tf_seg.progress import progress_bar
from tf_seg.settings import Run
from tf_seg.settings.run import Weights

if TYPE_CHECKING:
    from tf_seg.inference.segmenter import Segmenter, Voting


@dataclass(frozen=True)
class Evaluation:
    """The pooled `scores`, each cloud's own by name, and how they were made."""

    scores: Scores
    clouds: dict[str, Scores]
    method: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        clouds = {name: {key: scores.to_json()[key] for key in ("miou", "oa")} for name, scores in self.clouds.items()}
        return self.scores.to_json() | self.method | {"clouds": clouds}


def evaluate(
    run: str | Path,
    sources: Sequence[Source] = (),
    data_root: Path | None = None,
    weights: Weights | None = None,
    votes: int = 1,
    voting: "Voting" = "cover",
) -> Evaluation:
    """Scores a run on `sources`, or on its dataset's test split."""
    opened = Run.open(run)
    title = "the files given"
    if not sources:
        dataset = open_dataset(opened.settings, data_root)
        splits, title = dataset.splits(), dataset.title
        sources = splits.test or splits.validation
    from tf_seg.inference.segmenter import Segmenter

    return score(Segmenter(opened, weights), sources, title, votes, voting)


def score(
    segmenter: "Segmenter", sources: Sequence[Source], title: str, votes: int = 1, voting: "Voting" = "cover"
) -> Evaluation:
    classes = segmenter.classes
    clouds, crops = {}, segmenter.crops_run
    with progress_bar("Evaluating", len(sources), "clouds") as advance:
        for source in sources:
            confusion = np.zeros((len(classes), len(classes)), np.int64)
            with Spool(source.name, source.read(), segmenter.settings) as spool:
                spool.report_labels()
                for tile in segmenter.label(spool, votes=votes, voting=voting):
                    confusion += confusion_matrix(classes.encode(tile.points.codes), tile.indices, len(classes))
            clouds[source.name] = Scores(classes.names, confusion)
            advance()
    pooled = Scores(classes.names, np.sum([scores.confusion for scores in clouds.values()], axis=0))
    if not pooled.support.any():
        raise TfSegError(f"No point of {title} is in one of the run's classes, so there is nothing to score.")
    method = {
        "data": title,
        "weights": segmenter.weights,
        "chosen_on_test": segmenter.weights == "best" and segmenter.run.validation_is_test,
        "voting": voting,
        "votes": votes,
        "crops": segmenter.crops_run - crops,
    }
    return Evaluation(pooled, clouds, method)
