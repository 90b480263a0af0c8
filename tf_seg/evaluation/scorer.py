"""Labelling clouds one after another, and counting the results against their truth."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from tf_seg.data import Dataset, Source
from tf_seg.data.tiling import TiledCloud
from tf_seg.evaluation.noise import noise_tally
from tf_seg.evaluation.sample import Sample
from tf_seg.evaluation.scores import Scores, confusion_matrix
from tf_seg.inference import Voting
from tf_seg.inference.point_labels import PointLabels
from tf_seg.inference.segmenter import LabelledTile, Segmenter
from tf_seg.inference.survey.file_jobs import Buffer
from tf_seg.inference.survey.label_stage import load_buffer
from tf_seg.inference.survey.read_stage import cut_buffers

SAMPLE_POINTS = 170_000
WORST_SAMPLES = 3


class Scorer:
    """Gathers the `clouds`, `tallies` and `samples` of an `Evaluation`. A `dataset` adds its own tallies."""

    def __init__(self, segmenter: Segmenter, votes: int, voting: Voting, dataset: Dataset | None) -> None:
        self.segmenter, self.votes, self.voting, self.dataset = segmenter, votes, voting, dataset
        self.clouds: dict[str, Scores] = {}
        self.tallies: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self.samples: dict[str, Sample] = {}

    def add(self, source: Source, buffer: Buffer, scratch: Path) -> None:
        """Scores one cloud, with the points of its `buffer` as context."""
        segmenter, classes = self.segmenter, self.segmenter.classes
        scores, sample = Scores(classes.names, np.zeros((len(classes),) * 2, np.int64)), Sample(SAMPLE_POINTS)

        def count(tile: LabelledTile) -> None:
            truth = classes.encode(tile.points.codes)
            scores.confusion[:] += confusion_matrix(truth, tile.indices, len(classes))
            self._tally(tile, truth)

        for cut in buffer.cuts:
            cut_buffers(cut, segmenter.settings)
        with TiledCloud(source.name, sample.watch(source.read()), segmenter.settings) as tiled:
            tiled.report_labels()
            labels = PointLabels(tiled.count, scratch)
            segmenter.label(tiled, labels, load_buffer(buffer), self.votes, voting=self.voting, on_tile=count)
        for piece in buffer.pieces.values():
            piece.unlink()
        self.clouds[source.name] = scores
        if scores.confusion.any():
            sample.layers["prediction"] = labels.indices[sample.rows]
            self.samples[source.name] = sample
            ranked = sorted(self.samples, key=lambda name: self.clouds[name].miou)
            self.samples = {name: self.samples[name] for name in (*ranked[:WORST_SAMPLES], ranked[-1])}

    def _tally(self, tile: LabelledTile, truth: np.ndarray) -> None:
        # The points of a voxel share a label, so noise is measured on one point of each.
        rows = np.full(tile.nearest.max() + 1, -1)
        rows[tile.nearest] = np.arange(len(tile.nearest))
        rows, xyz = rows[rows >= 0], tile.points.xyz
        tallies = (self.dataset.tallies(xyz, truth, tile.indices) if self.dataset else {}) | {
            "noisy_labels": noise_tally(xyz[rows], tile.indices[rows]),
            "noisy_truth": noise_tally(xyz[rows], truth[rows]),
        }
        for name, tally in tallies.items():
            self.tallies[name] += tally
