"""Evaluation is prediction plus a confusion matrix, over every original point."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tf_seg.data import Dataset, Published, open_dataset
from tf_seg.errors import TfSegError
from tf_seg.evaluation.sample import Sample
from tf_seg.evaluation.scores import Scores, shares
from tf_seg.evaluation.sources import Clouds, given_sources
from tf_seg.inference import Voting, check_voting
from tf_seg.inference.survey.file_jobs import Buffer
from tf_seg.inference.survey.footprints import Layout
from tf_seg.io import ReadOptions
from tf_seg.progress import progress_bar
from tf_seg.scratch import scratch_folder
from tf_seg.settings import Run, Settings
from tf_seg.settings.run import Weights


@dataclass(frozen=True)
class Evaluation:
    """What `tf_seg.evaluate` returns.

    Attributes:
        scores: The scores of one confusion matrix over all the clouds.
        clouds: Each cloud's own scores, by name.
        method: How they were made: the data, the weights, the voting and the number of crops.
        tallies: Further scores, such as `noisy_labels`, each as its hits and its total.
        samples: Some points of the worst clouds and of the best, for the report's 3D view.
        published: The papers' figures, where they were measured on the same data.

    Example:
        >>> from tf_seg.evaluation.protocol import Evaluation, Scores
        >>> scores = Scores(["ground", "roof"], np.array([[3, 1], [0, 4]]))
        >>> Evaluation(scores, {"tile.laz": scores}, method={}).to_json()["clouds"]
        {'tile.laz': {'miou': 77.5, 'oa': 87.5, 'points': 8}}
    """

    scores: Scores
    clouds: dict[str, Scores]
    method: dict[str, Any]
    tallies: dict[str, list[float]] = field(default_factory=dict)
    samples: dict[str, Sample] = field(default_factory=dict)
    published: Sequence[Published] = ()

    def to_json(self) -> dict[str, Any]:
        """Everything but the samples as plain values, as `scores.json` holds them."""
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
    """Scores a run on every labelled point of some clouds. Nothing is written.

    Adjoining files are each other's context, as in `tf_seg.predict_files`. Any other cloud is labelled alone.

    Args:
        run: A run folder, or the name of a pretrained model such as `"aerial"`.
        sources: Labelled files, folders, patterns or clouds. The default is the test split of the run's dataset.
        data_root: The folder of that dataset, if it has moved.
        weights: `"last"` or `"best"`, in place of the run's default epoch.
        votes: How many times to cover each cloud with crops.
        voting: `"cover"`, or `"regular"` for the original RandLA-Net's.
        options: How to read the files. The label field and the columns default to those of the training files.

    Returns:
        The scores over all the clouds, and each one's own.

    Raises:
        TfSegError: If a cloud has no labels or lacks a feature, or no point is in one of the run's classes.

    Example:
        >>> xyz = np.random.default_rng(0).random((900, 3)) * [30, 30, 0]
        >>> tf_seg.evaluate("aerial", tf_seg.Cloud(xyz, labels=np.full(900, 2))).scores.miou  # doctest: +SKIP
        100.0
    """
    opened, dataset = Run.open(run), None
    check_voting(opened.settings, votes, voting)
    clouds, readers = given_sources(sources, opened.settings, options)
    if not clouds:
        if opened.settings.dataset == "files" and not opened.settings.dataset_options:
            raise TfSegError(f"{run} has no data of its own. Name labelled files: tf-seg evaluate {run} FILES.")
        dataset = open_dataset(opened.settings, data_root)
        splits = dataset.splits()
        clouds = list(splits.test or splits.validation)
    layout = Layout(readers, opened)
    for error in layout.failed.values():
        raise error
    from tf_seg.evaluation.scorer import Scorer  # TensorFlow loads here.
    from tf_seg.inference.segmenter import Segmenter

    segmenter, title = Segmenter(opened, weights), dataset.title if dataset else "the files given"
    scorer = Scorer(segmenter, votes, voting, dataset)
    with scratch_folder() as scratch, progress_bar("Evaluating", len(clouds), "clouds") as advance:
        buffers = [Buffer()] * (len(clouds) - len(readers))
        buffers += layout.plan_buffers([reader.path for reader in readers], scratch)
        for source, buffer in zip(clouds, buffers, strict=True):
            scorer.add(source, buffer, scratch)
            advance()
    if not scorer.samples:
        raise TfSegError(f"No point of {title} is in one of the run's classes, so there is nothing to score.")
    method = {
        "data": title,
        "split": "test" if dataset else "files",
        "data_id": digest([(Path(name).name, scores.support.tolist()) for name, scores in scorer.clouds.items()]),
        "weights": segmenter.weights,
        "weights_id": weights_id(opened, segmenter.weights),
        "chosen_on_test": segmenter.weights == "best" and opened.validation_is_test,
        "parameters": sum(int(np.prod(weight.shape)) for weight in segmenter.model.trainable_weights),
        "voting": voting,
        "votes": votes,
        "crops": segmenter.crops_run,
        **({"context": True} if any(buffer.pieces for buffer in buffers) else {}),
    }
    pooled = Scores(segmenter.classes.names, np.sum([scores.confusion for scores in scorer.clouds.values()], axis=0))
    tallies = {name: tally.tolist() for name, tally in scorer.tallies.items()}
    published = comparable(dataset, opened.settings) if dataset else ()
    return Evaluation(pooled, scorer.clouds, method, tallies, scorer.samples, published)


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
