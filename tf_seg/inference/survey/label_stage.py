"""Stage 3: running the network over a file and its buffer."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tf_seg.data.tiling import Points
from tf_seg.errors import TfSegError
from tf_seg.inference.point_labels import PointLabels
from tf_seg.inference.survey.file_jobs import Buffer, ModelError
from tf_seg.inference.survey.read_stage import ReadFile
from tf_seg.inference.survey.request import Request
from tf_seg.settings.run import read_arrays

if TYPE_CHECKING:
    from tf_seg.inference.segmenter import Segmenter


def label_file(
    file: ReadFile, request: Request, loaded: dict[str, Segmenter], advance: Callable[[int], None] = lambda points: None
) -> PointLabels:
    """`loaded` keeps the model between calls, under its digest. It is loaded only if there is a point to label."""
    options, tiled = request.options, file.tiled
    probabilities = len(request.run.settings.classes) * options.probabilities
    labels = PointLabels(tiled.count, file.scratch, options.confidence, probabilities)
    advance(tiled.count - tiled.size)
    if tiled.size:
        if request.digest not in loaded:
            loaded.clear()
            loaded[request.digest] = load_segmenter(request)
        loaded[request.digest].label(
            tiled,
            labels,
            load_buffer(file.job.buffer),
            options.votes,
            options.seed,
            on_tile=lambda tile: advance(len(tile.nearest)),
        )
    return labels


def load_buffer(buffer: Buffer) -> Points | None:
    """The points of a buffer whose pieces have been cut."""
    return Points.join(Points(**read_arrays(path)) for path in buffer.pieces.values()) if buffer.pieces else None


def load_segmenter(request: Request) -> Segmenter:
    from tf_seg.inference.segmenter import Segmenter  # TensorFlow loads here.

    run, weights = request.run, request.options.weights
    try:
        segmenter, digest = Segmenter(run, weights), run.digest(weights)
    except TfSegError as error:
        raise ModelError(*error.args) from None
    if digest != request.digest:
        raise ModelError(f"The weights in {run.path} have just changed. Let training end, or copy the run.")
    return segmenter
