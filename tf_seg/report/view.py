"""Any cloud as a 3D view, in a notebook or in one HTML file, with a run's labels and attention if there is one."""

import html
import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tf_seg.atomic import write_text
from tf_seg.data.feature_columns import require_features
from tf_seg.data.tiling import TiledCloud
from tf_seg.errors import TfSegError
from tf_seg.evaluation.sample import Sample
from tf_seg.inference.point_labels import UNSEEN, PointLabels
from tf_seg.io import Cloud, Reader, ReadOptions, asprs, open_cloud
from tf_seg.occupancy import file_kind, require_free
from tf_seg.report.page import render_page
from tf_seg.report.scene import scene
from tf_seg.scratch import scratch_folder
from tf_seg.settings import Run

if TYPE_CHECKING:
    from tf_seg.inference.segmenter import Segmenter

logger = logging.getLogger(__name__)

VIEW_POINTS = 600_000
ATTENTION_POINTS = 10_000_000
"""Attention is worked out with the whole cloud in memory, and is left out beyond this."""


@dataclass(frozen=True)
class View:
    """A 3D view of a cloud, as `tf_seg.view` returns it. A notebook shows it inline.

    Attributes:
        layers: What the points can be coloured by.
        html: The whole page, which needs no network and is under 20 MB.

    Example:
        >>> tf_seg.view(tf_seg.Cloud(np.eye(3))).layers
        ['height']
    """

    layers: list[str]
    html: str = field(repr=False)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Writes the page.

        Args:
            path: The HTML file.
            overwrite: Whether to replace an earlier page. A file of another type is never replaced.

        Example:
            >>> tf_seg.view(tf_seg.Cloud(np.eye(3))).save("three.html")
            >>> from pathlib import Path
            >>> Path("three.html").read_text("utf-8")[:15]
            '<!doctype html>'
        """
        require_free(Path(path), file_kind(".html"), overwrite)
        write_text(Path(path), self.html)

    def _repr_html_(self) -> str:
        # The sandbox keeps the page's scripts and styles apart from the notebook's.
        return (
            '<iframe title="3D view" sandbox="allow-scripts" style="width: 100%; height: 560px; border: 0"'
            f' srcdoc="{html.escape(self.html)}"></iframe>'
        )


def view(
    cloud: Cloud | str | Path,
    run: "str | Path | Segmenter | None" = None,  # noqa: UP037 (Segmenter is imported only when it is needed)
    out: str | Path | None = None,
    *,
    attention: bool = True,
    overwrite: bool = False,
    columns: str | Sequence[str] | None = None,
    units: str | None = None,
    label_field: str | None = None,
) -> View:
    """Shows up to 600,000 random points of a cloud of any size in 3D.

    Args:
        cloud: A cloud, with or without labels, or a point cloud file.
        run: A run folder, the name of a pretrained model, or a `Segmenter`. It adds the prediction, its confidence,
            and its errors where the cloud has labels.
        out: An HTML file to save the view in.
        attention: Whether to add the attention maps of the run's model, which take a second pass.
        overwrite: Whether `out` may replace an earlier page.
        columns: For a file, as in `tf_seg.read_cloud`.
        units: For a file, as in `tf_seg.read_cloud`.
        label_field: For a file, as in `tf_seg.read_cloud`. The default is the run's, if the file has that field.

    Returns:
        The view, which a notebook shows inline.

    Example:
        >>> cloud = tf_seg.Cloud(np.random.default_rng(0).random((900, 3)) * [30, 30, 0], labels=np.full(900, 2))
        >>> tf_seg.view(cloud, out="field.html").layers
        ['height', 'labels']
        >>> tf_seg.view(cloud, run="aerial", attention=False).layers  # doctest: +SKIP
        ['height', 'truth', 'prediction', 'errors', 'confidence']
    """
    if out:
        require_free(Path(out), file_kind(".html"), overwrite)
    model = Run.open(run) if isinstance(run, str | Path) else run
    opened = model if model is None or isinstance(model, Run) else model.run
    chunks: Callable[[], Iterable[Cloud]]
    if isinstance(cloud, Cloud):
        if columns or units or label_field:
            raise TfSegError("`columns`, `units` and `label_field` say how to read a file. Leave them out for a Cloud.")
        name, chunks, code_names = "the cloud", lambda: [cloud], None
    else:
        reader = _open(Path(cloud), ReadOptions(columns, units, label_field), opened)
        name, chunks = str(cloud), reader.chunks
        code_names = asprs.NAMES if asprs.has_standard_classes(reader) else None
    sample = Sample(VIEW_POINTS)
    if model:
        _label(name, chunks, sample, model, attention)
    else:
        deque(sample.watch(chunks()), maxlen=0)
    if not len(sample.cloud):
        raise TfSegError(f"{name} has no point with finite coordinates, so there is nothing to show.")
    shown = scene(Path(name).name, sample, opened.settings.class_table if opened else None, code_names)
    page = render_page(shown["name"], {"scenes": [shown]}, ['document.body.append(viewer(DATA.scenes, "whole"));'])
    result = View([layer["name"] for layer in shown["layers"]], page)
    if out:
        result.save(out, overwrite)
    return result


def _open(path: Path, options: ReadOptions, run: Run | None) -> Reader:
    """With a run, the truth is in the field that it was trained on, if the file has that."""
    reader = open_cloud(path, options)
    if run:
        trained = run.settings.dataset_options.get("label_field")
        if trained and not options.label_field and reader.find(trained):
            reader = open_cloud(path, replace(options, label_field=trained))
        require_features(str(path), run.settings, reader.fields, reader.has_colors)
    return reader


def _label(
    name: str, chunks: Callable[[], Iterable[Cloud]], sample: Sample, model: Run | Segmenter, attention: bool
) -> None:
    """Draws the sample, and adds the model's layers to it."""
    from tf_seg.inference.segmenter import Segmenter  # TensorFlow loads here.

    segmenter = Segmenter(model) if isinstance(model, Run) else model
    with TiledCloud(name, sample.watch(chunks()), segmenter.settings) as tiled, scratch_folder() as scratch:
        segmenter.label(tiled, labels := PointLabels(tiled.count, scratch, confidence=True))
        sample.layers["prediction"] = indices = labels.indices[sample.rows]
        sample.layers["confidence"] = np.where(indices == UNSEEN, np.nan, labels.confidence[sample.rows])
    if attention and sample.count > ATTENTION_POINTS:
        logger.warning(f"{name} has over {ATTENTION_POINTS:,} points, so its attention maps are left out.")
    elif attention and tiled.size:
        maps = segmenter.attention(Cloud.concatenate(chunks()))
        sample.layers |= {layer: values[sample.rows] for layer, values in maps.items()}
