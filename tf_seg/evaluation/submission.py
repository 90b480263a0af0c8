"""A benchmark's test clouds, labelled and written as its server wants them."""

from pathlib import Path

import numpy as np

from tf_seg.atomic import replacing
from tf_seg.data import open_dataset
from tf_seg.data.tiling import TiledCloud
from tf_seg.inference import Voting, check_voting
from tf_seg.inference.point_labels import DiskColumn, PointLabels
from tf_seg.occupancy import OutputKind, require_free
from tf_seg.progress import progress_bar
from tf_seg.scratch import scratch_folder
from tf_seg.settings import Run
from tf_seg.settings.run import Weights


def submit(
    run: str | Path,
    folder: Path,
    data_root: Path | None = None,
    weights: Weights | None = None,
    votes: int = 1,
    voting: Voting = "cover",
) -> int:
    """Writes the submission into a new `folder`, which appears only when it is whole. Returns the number of files."""
    opened = Run.open(run)
    require_free(folder, OutputKind("a submission", "whole folder", argument="`submission`"))
    check_voting(opened.settings, votes, voting)
    dataset = open_dataset(opened.settings, data_root)
    sources = dataset.submission_sources()
    from tf_seg.inference.segmenter import Segmenter  # TensorFlow loads here.

    segmenter = Segmenter(opened, weights)
    with replacing(folder.resolve()) as partial, progress_bar("Labelling", len(sources), "clouds") as advance:
        partial.mkdir()
        for source in sources:
            with TiledCloud(source.name, source.read(), opened.settings) as tiled, scratch_folder() as scratch:
                segmenter.label(tiled, labels := PointLabels(tiled.count, scratch), votes=votes, voting=voting)
                codes = DiskColumn(scratch / "codes", np.int32)
                for indices in labels.windows():  # A server wants a class even for a point that the network cannot see.
                    codes.append(segmenter.classes.codes[indices.clip(min=0)])
                dataset.write_submission(partial, source, codes.mapped())
            advance()
    return len(sources)
