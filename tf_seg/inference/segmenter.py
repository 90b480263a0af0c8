"""The Segmenter: a trained run that gives every point of a cloud a label."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_seg.data.tiling import Points, TiledCloud
from tf_seg.errors import TfSegError
from tf_seg.inference import Voting, check_voting
from tf_seg.inference.regular_voting import plan_regular
from tf_seg.inference.tile_graph import WHOLE, TileGraph, Votes
from tf_seg.io import Cloud
from tf_seg.models.saved import load_model
from tf_seg.pipeline.origin import cloud_origin, shared_axes
from tf_seg.settings import Run
from tf_seg.settings.features import column_names
from tf_seg.settings.run import Weights

logger = logging.getLogger(__name__)

TileInputs = tuple[np.ndarray, np.ndarray, np.ndarray, int]
_SPARSEST = 200
"""A spacing of this many times the training data's is a mistake of units."""


@dataclass(frozen=True)
class Prediction:
    """`labels` `[N]` in the user's own codes, and `probabilities` `[N, classes]` in the order of `Segmenter.classes`.

    A point that the network does not see has zero probabilities. It keeps its label, or is unclassified.
    """

    labels: np.ndarray
    probabilities: np.ndarray

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=1)


class LabelledTile(NamedTuple):
    """The core `points` of a tile, the class probabilities `values` of its voxels, and each point's `nearest` voxel."""

    points: Points
    values: np.ndarray
    nearest: np.ndarray

    @property
    def indices(self) -> np.ndarray:
        """Each point's class index."""
        return self.values.argmax(axis=1)[self.nearest]


class Segmenter:
    """Labels clouds of any size with a run's model. It compiles once, whatever their sizes.

    ```python
    result = tf_seg.load("runs/town").predict(tf_seg.read_cloud("tile.laz"))
    ```
    """

    def __init__(self, run: Run, weights: Weights | None = None) -> None:
        self.run, self.settings, self.classes = run, run.settings, run.settings.class_table
        self.weights = weights or run.default_weights
        self.model = load_model(run, self.weights)
        self.crops_run = 0

    def graph(self, xla: bool) -> TileGraph:
        """The graph that labels one tile, which is also what is exported."""
        return self._graph(lambda inputs: self.model(inputs, training=False), len(self.classes), tf.nn.softmax, xla)

    def predict(
        self,
        cloud: Cloud | np.ndarray,
        colors: np.ndarray | None = None,
        votes: int = 1,
        seed: int = 0,
        **fields: np.ndarray,
    ) -> Prediction:
        """Labels a cloud, or `[N, 3]` coordinates in metres with their `colors` and other fields by name."""
        if not isinstance(cloud, Cloud):
            cloud = Cloud(cloud, colors, fields=fields)
        elif colors is not None or fields:
            raise TfSegError("A Cloud carries its own colours and fields. Pass them beside an array of points only.")
        labels = np.full(len(cloud), self.classes.unclassified) if cloud.labels is None else cloud.labels.copy()
        probabilities = np.zeros((len(cloud), len(self.classes)), np.float32)
        with TiledCloud("the cloud", [cloud], self.settings) as tiled:
            for tile in self.label(tiled, votes=votes, seed=seed):
                labels[tile.points.rows] = self.classes.codes[tile.indices]
                probabilities[tile.points.rows] = tile.values.take(tile.nearest, axis=0)
            if tiled.invalid:
                labels[~np.isfinite(cloud.xyz).all(axis=1)] = self.classes.unclassified
        return Prediction(labels, probabilities)

    def label(
        self, tiled: TiledCloud, context: Points | None = None, votes: int = 1, seed: int = 0, voting: Voting = "cover"
    ) -> Iterator[LabelledTile]:
        """Labels a cloud tile by tile. `context` holds points of adjoining clouds within `margin` of it."""
        check_voting(self.settings, votes, voting)
        self._check_spacing(tiled)
        for core, inputs in self._tiles(tiled, context):
            result = self._cover(*inputs, votes, seed) if voting == "cover" else self._regular(inputs, votes, seed)
            self.crops_run += int(result.crops)
            yield LabelledTile(core, result.values.numpy(), result.nearest.numpy())

    def attention(self, cloud: Cloud) -> dict[str, np.ndarray]:
        """The model's attention maps, `[N]` each, averaged over crops as logits are; NaN at unseen points."""
        names = list(tf.function(self.model.attention).get_concrete_function(self.input_signature).structured_outputs)
        if not names:
            return {}

        def maps(inputs: dict[str, tf.Tensor]) -> tf.Tensor:
            found = self.model.attention(inputs)
            return tf.stack([found[name] for name in names], axis=-1)

        label = self._trace(self._graph(maps, len(names), tf.identity, False))
        values = np.full((len(cloud), len(names)), np.nan)
        with TiledCloud("the cloud", [cloud], self.settings) as tiled:
            for core, inputs in self._tiles(tiled):
                result = label(*inputs, 1, 0)
                values[core.rows] = result.values.numpy()[result.nearest]
        return dict(zip(names, values.T, strict=True))

    @property
    def margin(self) -> float:
        return self.run.margin

    @cached_property
    def input_signature(self) -> dict[str, tf.TensorSpec]:
        """What the bare network takes for one crop."""
        size = self.settings.num_points
        geometry = tf.function(lambda xyz: self.model.geometry(xyz, size), autograph=False)
        tensors = geometry.get_concrete_function(tf.TensorSpec([1, size, 3])).structured_outputs
        specs = {name: tf.TensorSpec(tensor.shape, tensor.dtype, name) for name, tensor in tensors.items()}
        return {"features": tf.TensorSpec([1, size, self.settings.num_features], name="features"), **specs}

    def _tiles(self, tiled: TiledCloud, context: Points | None = None) -> Iterator[tuple[Points, TileInputs]]:
        """Each tile's own points, and what the graph takes."""
        axes = shared_axes(self.settings)
        if axes.any() and tiled.size:
            cloud_origin(tiled, axes)
        for points, core, _ in tiled.tiles(self.margin, context):
            is_whole = core == len(points.rows) == tiled.size and not tiled.is_scattered
            outline = tiled.outline if (axes.any() or self.settings.room_position) and not is_whole else WHOLE
            yield points.take(slice(core)), (points.xyz, points.columns, outline, core)

    def _graph(self, network: Callable, width: int, activation: Callable, xla: bool) -> TileGraph:
        network = tf.function(network, jit_compile=xla or None, autograph=False)  # False would be saved in the graph.
        return TileGraph(self.run, self.model.geometry, network, width, activation)

    def _trace(self, graph: Callable, counts: int = 3) -> Callable:
        columns = tf.TensorSpec([None, len(column_names(self.settings.features))])
        xyz = tf.TensorSpec([None, 3], tf.float64)
        signature = [xyz, columns, xyz, *[tf.TensorSpec([], tf.int32)] * counts]
        return tf.function(lambda *arguments: graph(*arguments), input_signature=signature, autograph=False)

    @cached_property
    def _tile_graph(self) -> TileGraph:
        return self.graph(self.settings.xla)

    @cached_property
    def _cover(self) -> Callable:
        return self._trace(self._tile_graph)

    @cached_property
    def _regular_steps(self) -> tuple[Callable, Callable]:
        vote = tf.function(self._tile_graph.vote, reduce_retracing=True, autograph=False)
        return self._trace(self._tile_graph.reduce, counts=1), vote

    def _regular(self, inputs: TileInputs, votes: int, seed: int) -> Votes:
        reduce, vote = self._regular_steps
        voxels, nearest, room = reduce(*inputs)
        plan = plan_regular(voxels.xyz, votes, seed, self.settings)
        values = vote(voxels, room, plan, self.settings.vote_smoothing)
        return Votes(values, nearest, len(plan.seeds))

    def _check_spacing(self, tiled: TiledCloud) -> None:
        """Warns of a density unlike the training data's, and refuses one that only a mistake of units explains."""
        trained = self.run.spacing
        if not trained or tiled.size <= 1000:
            return
        finding = f"{tiled.name} has a point every {tiled.spacing:.3g} m, but the model was trained at {trained:.2g} m."
        if tiled.spacing > _SPARSEST * trained:
            raise TfSegError(
                f"{finding} If its coordinates are not in metres, name their unit, as in --units mm;"
                " or train on similar data."
            )
        if not trained / 5 < tiled.spacing < trained * 3 / (1 - self.settings.thinning) ** 0.5:
            logger.warning(f"{finding} Check the file's units, or train on similar data.")


def load(run: str | Path, weights: Weights | None = None) -> Segmenter:
    """Opens a run folder, or a model that ships with the package. `weights` is "last" or "best"."""
    return Segmenter(Run.open(run), weights)
