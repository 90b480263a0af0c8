"""The graph of an export: the tile graph behind a signature that takes raw points, and its check."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tf_ops
from tf_seg.data.feature_columns import read_columns
from tf_seg.data.tiling import FARTHEST, REACH
from tf_seg.errors import TfSegError
from tf_seg.inference.segmenter import Segmenter
from tf_seg.inference.tile_graph import WHOLE, TileGraph
from tf_seg.io import Cloud
from tf_seg.io.cloud import COLOR_SCALES
from tf_seg.settings import Run
from tf_seg.settings.features import column_names, column_slices
from tf_seg.settings.run import Weights
from tf_seg.settings.schema import ColumnSettings, ExperimentSettings, VoxelSettings

MAX_POINTS = 5_000_000
MIN_AGREEMENT = 0.995
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}

Tensors = Mapping[str, tf.Tensor]


def write_saved_model(run: Run, folder: Path, weights: Weights | None, votes: int, custom_ops: bool) -> float:
    """Writes and checks the SavedModel, and returns the share of a probe cloud that it labels as the Segmenter does."""
    segmenter = Segmenter(run, weights)
    with contextlib.nullcontext() if custom_ops else tf_ops.portable():
        _write_graph(segmenter, folder, votes)
    _finish_graph(folder, run.settings)
    return _check_results(folder, segmenter, votes)


def input_columns(settings: ColumnSettings) -> dict[str, int | slice]:
    """Each input of the serving signature beside `xyz`, and where it lies among the raw columns."""
    inputs: dict[str, int | slice] = {}
    for feature, where in column_slices(settings.features).items():
        fields = {name: where.start + offset for offset, name in enumerate(column_names([feature]))}
        for field, columns in ({"colors": where} if feature == "color" else fields).items():
            name = re.sub(r"^(?![a-z])", "field_", re.sub(r"\W", "_", field, flags=re.ASCII))
            if name in ("xyz", *inputs):
                raise TfSegError(f"The field {field} would be the input {name}, which is taken. Rename it and retrain.")
            inputs[name] = columns
    return inputs


def serving_inputs(cloud: Cloud, settings: ColumnSettings) -> dict[str, np.ndarray]:
    """A cloud as the arguments of the serving signature."""
    columns = read_columns(cloud, settings.features)
    return {"xyz": cloud.metres} | {name: columns[:, where] for name, where in input_columns(settings).items()}


def _write_graph(segmenter: Segmenter, folder: Path, votes: int) -> None:
    graph = segmenter.graph(xla=False)
    empty = serving_inputs(Cloud(np.empty((0, 3))), segmenter.settings)
    raw = {name: tf.TensorSpec([None, *array.shape[1:]], array.dtype, name) for name, array in empty.items()}
    archive = keras.export.ExportArchive()
    archive.add_endpoint("serving_default", lambda inputs: _serve(graph, inputs, votes), [raw])
    archive.add_endpoint(
        "network", lambda inputs: {"logits": segmenter.model(inputs, training=False)}, [segmenter.input_signature]
    )
    archive.write_out(str(folder), verbose=False)


def _serve(graph: TileGraph, inputs: Tensors, votes: int) -> Tensors:
    """What the Segmenter does around the graph of one tile, for points that are all in memory."""
    settings = graph.run.settings
    classes, count = settings.class_table, tf.shape(inputs["xyz"], tf.int64)[0]
    with _requiring(_size_rules(inputs)):
        rows = tf.where(tf.reduce_all(tf.math.is_finite(inputs["xyz"]), axis=1))

    def label() -> tuple[tf.Tensor, tf.Tensor]:
        xyz, columns = _usable_points({name: tf.gather_nd(each, rows) for name, each in inputs.items()}, settings)
        result = graph(xyz, columns, tf.constant(WHOLE), tf.shape(xyz)[0], tf.constant(votes), tf.constant(0))
        codes = tf.gather(classes.codes, tf.argmax(result.values, axis=1))
        return tf.gather(codes, result.nearest), tf.gather(result.values, result.nearest)

    codes, values = tf.cond(tf.size(rows) > 0, label, lambda: (tf.zeros([0], tf.int64), tf.zeros([0, len(classes)])))
    unclassified = tf.fill([count], tf.constant(classes.unclassified, tf.int64))
    return {
        "labels": tf.tensor_scatter_nd_update(unclassified, rows, codes),
        "probabilities": tf.tensor_scatter_nd_update(tf.zeros([count, len(classes)]), rows, values),
    }


def _size_rules(inputs: Tensors) -> dict[str, tf.Tensor]:
    count = tf.shape(inputs["xyz"])[0]
    rules = {f"{name} must have one row for each point.": tf.shape(each)[0] == count for name, each in inputs.items()}
    return rules | {f"xyz has more than {MAX_POINTS:,} points. Send the cloud in tiles.": count <= MAX_POINTS}


def _usable_points(inputs: Tensors, settings: VoxelSettings) -> tuple[tf.Tensor, tf.Tensor]:
    """The coordinates and columns of finite points, with colours from 0 to 1 and 0 for a value that is not finite."""
    xyz, widest = inputs["xyz"], REACH * settings.grid_size
    extent = tf.reduce_max(tf.reduce_max(xyz, axis=0) - tf.reduce_min(xyz, axis=0))
    rules = {f"xyz spans more than {widest:,.0f} m. Drop stray points, or send the cloud in tiles.": extent <= widest}
    if settings.origin == "absolute":
        reach = FARTHEST * settings.grid_size
        advice = "Subtract the scanner's place, or train with origin=median."
        rules[f"xyz lies more than {reach:,.0f} m from (0, 0, 0). {advice}"] = tf.reduce_max(tf.abs(xyz)) <= reach
    columns = [tf.zeros([tf.shape(xyz)[0], 0])]
    for name, where in input_columns(settings).items():
        values = tf.where(tf.math.is_finite(inputs[name]), inputs[name], 0.0)
        if isinstance(where, slice):
            peak, scales = tf.reduce_max(values), tf.constant(COLOR_SCALES, tf.float32)
            values /= tf.reduce_min(tf.where(peak <= scales, scales, scales[-1]))
            if "color" not in settings.optional_features:
                rules["colors are all zero, but the model was trained with colour."] = peak > 0
        columns.append(values if isinstance(where, slice) else values[:, None])
    with _requiring(rules):
        return tf.identity(xyz), tf.concat(columns, axis=1)


def _requiring(rules: Tensors) -> contextlib.AbstractContextManager:
    """The ops of this context run only if every rule holds, and otherwise fail with that rule's message."""
    return tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[text]) for text, holds in rules.items()])


def _finish_graph(folder: Path, settings: ExperimentSettings) -> None:
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    nodes = [node for function in saved.meta_graphs[0].graph_def.library.function for node in function.node_def]
    for node in nodes:
        if node.op in _PYTHON_OPS:  # It would pass the check of the results, since its function lives in this process.
            raise TfSegError(
                f"The model {settings.model} calls Python ({node.op}), which a SavedModel cannot hold."
                " Write its geometry and layers in TensorFlow ops and tf_ops."
            )
        # In a session, as in TensorFlow Serving, a loop in a lowered branch fails with "inputs from different frames".
        if node.op in ("If", "StatelessIf"):
            node.attr["_lower_using_switch_merge"].b = False
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    (folder / "fingerprint.pb").unlink()  # It is optional, and describes the graph as it was.


def _check_results(folder: Path, segmenter: Segmenter, votes: int) -> float:
    cloud = _probe(segmenter.run)
    expected = segmenter.predict(cloud, votes=votes)
    loaded = tf.saved_model.load(str(folder))
    served = loaded.signatures["serving_default"](**serving_inputs(cloud, segmenter.settings))
    close = np.abs(served["probabilities"].numpy() - expected.probabilities).max(axis=1) < 0.01
    agreement = float(np.mean(close & (served["labels"].numpy() == expected.labels)))
    if agreement < MIN_AGREEMENT:
        raise TfSegError(
            f"The export of {segmenter.run.path} agrees with predict on {agreement:.1%} of a probe cloud, below"
            f" {MIN_AGREEMENT:.1%}, and is not kept. Check that the model draws no random numbers at inference."
        )
    return agreement


def _probe(run: Run) -> Cloud:
    """Terraces with random features, at the spacing of the training data, and too large for one crop."""
    settings, random = run.settings, np.random.default_rng(0)
    count = settings.num_points * 3 // 2
    side = (run.spacing or settings.grid_size) * count**0.5
    xyz = random.uniform(0, side, (count, 3))
    xyz[:, 2] = side / 20 * (np.floor(3 * xyz[:, 0] / side) + np.floor(2 * xyz[:, 1] / side)) + xyz[:, 2] / 1000
    fields: dict[str, np.ndarray] = {name: random.integers(1, 4, count) for name in column_names(["returns"])}
    fields |= {name: random.normal(mean, deviation, count) for name, (mean, deviation) in run.scaling.items()}
    return Cloud(xyz, random.integers(0, 256, (count, 3)), fields=fields)
