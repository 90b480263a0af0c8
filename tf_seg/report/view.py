"""Any cloud as a 3D view in one HTML file, with a run's labels and attention if there is one."""

import logging
from collections import deque
from pathlib import Path

import numpy as np

from tf_seg.data.feature_columns import require_features
from tf_seg.data.tiling import TiledCloud
from tf_seg.errors import TfSegError
from tf_seg.evaluation.sample import Sample
from tf_seg.io import Cloud, Reader, ReadOptions, asprs, open_cloud
from tf_seg.report.page import write_page
from tf_seg.report.scene import scene
from tf_seg.settings import Run

logger = logging.getLogger(__name__)

VIEW_POINTS = 600_000
ATTENTION_POINTS = 10_000_000
"""Attention is worked out with the whole cloud in memory, and is left out beyond this."""


def write_view(
    file: Path, out: Path, run: str | Path | None = None, options: ReadOptions | None = None, attention: bool = True
) -> None:
    """Writes a page of under 20 MB, which shows a random sample of the cloud."""
    reader, sample = open_cloud(file, options or ReadOptions()), Sample(VIEW_POINTS)
    opened = Run.open(run) if run else None
    if opened:
        reader = _with_training_labels(reader, opened)
        _paint(reader, sample, opened, attention)
    else:
        deque(sample.watch(reader.chunks()), maxlen=0)
    if not len(sample.cloud):
        raise TfSegError(f"{file} has no point with finite coordinates, so there is nothing to show.")
    code_names = asprs.NAMES if asprs.has_standard_classes(reader) else None
    scenes = [scene(file.name, sample, opened.settings.class_table if opened else None, code_names)]
    write_page(out, file.name, {"scenes": scenes}, ['document.body.append(viewer(DATA.scenes, "whole"));'])


def _with_training_labels(reader: Reader, run: Run) -> Reader:
    """The truth is in the field that the run was trained on, if the file has it."""
    options, field = reader.options, run.settings.dataset_options.get("label_field")
    if options.label_field or not field or not reader.find(field):
        return reader
    return open_cloud(reader.path, ReadOptions(options.columns, options.units, field))


def _paint(reader: Reader, sample: Sample, run: Run, attention: bool) -> None:
    require_features(str(reader.path), run.settings, reader.fields, reader.has_colors)
    from tf_seg.inference.segmenter import Segmenter

    segmenter = Segmenter(run)
    with TiledCloud(str(reader.path), sample.watch(reader.chunks()), run.settings) as tiled:
        for tile in segmenter.label(tiled):
            sample.paint("prediction", tile.points.rows, tile.indices)
            sample.paint("confidence", tile.points.rows, tile.values.max(axis=1)[tile.nearest])
    if attention and sample.count > ATTENTION_POINTS:
        logger.warning(f"{reader.path} has over {ATTENTION_POINTS:,} points, so its attention maps are left out.")
    elif attention and tiled.size:
        for name, values in segmenter.attention(Cloud.concatenate(reader.chunks())).items():
            sample.paint(name, np.arange(len(values)), values)
