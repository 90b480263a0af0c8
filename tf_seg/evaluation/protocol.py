"""Evaluation is prediction plus a confusion matrix, over every original point."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_seg.data import Dataset, Published, Source, open_dataset
from tf_seg.data.tiling import TiledCloud
from tf_seg.errors import TfSegError
from tf_seg.evaluation.sample import Sample
from tf_seg.evaluation.scores import Scores, confusion_matrix, shares
from tf_seg.evaluation.sources import Clouds, given_sources
from tf_seg.inference import Voting
from tf_seg.io import ReadOptions
from tf_seg.progress import progress_bar
from tf_seg.settings import Run, Settings
from tf_seg.settings.run import Weights

if TYPE_CHECKING:
    from tf_seg.inference.segmenter import LabelledTile, Segmenter

SAMPLE_POINTS = 170_000
WORST_SAMPLES = 3


@dataclass(frozen=True)
class Evaluation:
    """The pooled `scores`, each cloud's own by name, and the `method` that made them.

    `tallies` holds further scores as (hits, total), `samples` the worst clouds and the best to look at, and
    `published` the papers' figures, where they were measured on the same data.
    """

    scores: Scores
    clouds: dict[str, Scores]
    method: dict[str, Any]
    tallies: dict[str, list[float]] = field(default_factory=dict)
    samples: dict[str, Sample] = field(default_factory=dict)
    published: Sequence[Published] = ()

    def to_json(self) -> dict[str, Any]:
        clouds = {name: scores.summary() for name, scores in self.clouds.items()}
        details = {"tallies": self.tallies, "published": [asdict(row) for row in self.published], "clouds": clouds}
        return self.scores.to_json() | shares(self.tallies) | self.method | details


def evaluate(
    run: str | Path,
    sources: Clouds = (),
    data_root: Path | None = None,
    weights: Weights | None = None,
    votes: int = 1,
    voting: Voting = "cover",
    options: ReadOptions | None = None,
) -> Evaluation:
    """Scores a run on labelled files, folders, patterns or clouds; by default on its dataset's test split.

    ```python
    tf_seg.evaluate("runs/town", "test/*.laz").scores.miou
    ```
    """
    opened = Run.open(run)
    dataset = None
    if not (clouds := given_sources(sources, opened.settings, options)):
        if opened.settings.dataset == "files" and not opened.settings.dataset_options:
            raise TfSegError(f"{run} has no data of its own. Name labelled files: tf-seg evaluate {run} FILES.")
        dataset = open_dataset(opened.settings, data_root)
        splits = dataset.splits()
        clouds = list(splits.test or splits.validation)
    from tf_seg.inference.segmenter import Segmenter

    title = dataset.title if dataset else "the files given"
    return score(Segmenter(opened, weights), clouds, title, votes, voting, dataset)


def score(
    segmenter: Segmenter,
    sources: Sequence[Source],
    title: str,
    votes: int = 1,
    voting: Voting = "cover",
    dataset: Dataset | None = None,
) -> Evaluation:
    """Scores `sources`. Where they are the test split of a `dataset`, that adds its own scores and the papers'."""
    classes, crops = segmenter.classes, segmenter.crops_run
    clouds: dict[str, Scores] = {}
    samples: dict[str, Sample] = {}
    tallies: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    with progress_bar("Evaluating", len(sources), "clouds") as advance:
        for source in sources:
            confusion, sample = np.zeros((len(classes), len(classes)), np.int64), Sample(SAMPLE_POINTS)
            with TiledCloud(source.name, sample.watch(source.read()), segmenter.settings) as tiled:
                tiled.report_labels()
                for tile in segmenter.label(tiled, votes=votes, voting=voting):
                    truth, predicted = classes.encode(tile.points.codes), tile.indices
                    confusion += confusion_matrix(truth, predicted, len(classes))
                    sample.paint("prediction", tile.points.rows, predicted)
                    for name, tally in _tallies(tile, truth, predicted, dataset).items():
                        tallies[name] += tally
            clouds[source.name] = Scores(classes.names, confusion)
            if confusion.any():
                samples = _extremes(samples | {source.name: sample}, clouds)
            advance()
    if not samples:
        raise TfSegError(f"No point of {title} is in one of the run's classes, so there is nothing to score.")
    method = {
        "data": title,
        "split": "test" if dataset else "files",
        "data_id": digest([(Path(name).name, scores.support.tolist()) for name, scores in clouds.items()]),
        "weights": segmenter.weights,
        "weights_id": weights_id(segmenter.run, segmenter.weights),
        "chosen_on_test": segmenter.weights == "best" and segmenter.run.validation_is_test,
        "parameters": sum(int(np.prod(weight.shape)) for weight in segmenter.model.trainable_weights),
        "voting": voting,
        "votes": votes,
        "crops": segmenter.crops_run - crops,
    }
    pooled = Scores(classes.names, np.sum([scores.confusion for scores in clouds.values()], axis=0))
    result = Evaluation(pooled, clouds, method, {name: tally.tolist() for name, tally in tallies.items()}, samples)
    return replace(result, published=comparable(dataset, segmenter.settings)) if dataset else result


def comparable(dataset: Dataset, settings: Settings, pooled: bool = False) -> Sequence[Published]:
    """The papers' figures, unless the run has classes of its own."""
    if not (published := dataset.published(pooled)):
        return ()
    classes = dataset.defaults(settings.flat())["classes"]
    return published if {name: tuple(codes) for name, codes in classes.items()} == settings.classes else ()


def digest(values: Any) -> str:
    """A short name for plain values."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:10]


def weights_id(run: Run, weights: Weights | None = None) -> str:
    """A short name for a run's weights, which changes when it trains on."""
    return digest([hashlib.sha256(array.tobytes()).hexdigest() for array in run.read_weights(weights)])


def _tallies(
    tile: LabelledTile, truth: np.ndarray, predicted: np.ndarray, dataset: Dataset | None
) -> dict[str, tuple[float, float]]:
    from tf_seg.evaluation.noise import noise_tally

    # The points of a voxel share a label, so noise is measured on one point of each.
    rows = np.full(len(tile.values), -1)
    rows[tile.nearest] = np.arange(len(tile.nearest))
    rows = rows[rows >= 0]
    xyz = tile.points.xyz
    return (dataset.tallies(xyz, truth, predicted) if dataset else {}) | {
        "noisy_labels": noise_tally(xyz[rows], predicted[rows]),
        "noisy_truth": noise_tally(xyz[rows], truth[rows]),
    }


def _extremes(samples: Mapping[str, Sample], clouds: Mapping[str, Scores]) -> dict[str, Sample]:
    ranked = sorted(samples, key=lambda name: clouds[name].miou)
    return {name: samples[name] for name in (*ranked[:WORST_SAMPLES], ranked[-1])}
