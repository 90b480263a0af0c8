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
from tf_seg.inference.point_labels import UNSEEN, PointLabels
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
    """What `Segmenter.predict` returns, in the order of the cloud's points.

    A point that the network does not see, such as a withheld one, has zero probabilities and keeps its label. One that
    has no label, or no finite coordinates, is unclassified: 0, or -1 where 0 is a class.

    Attributes:
        labels: `[N]` class codes, as in the training data.
        probabilities: `[N, classes]`, in the order of `Segmenter.classes`.

    Example:
        >>> from tf_seg.inference.segmenter import Prediction
        >>> Prediction(labels=np.array([6]), probabilities=np.array([[0.25, 0.75]])).confidence
        array([0.75])
    """

    labels: np.ndarray
    probabilities: np.ndarray

    @property
    def confidence(self) -> np.ndarray:
        """`[N]`, each point's highest probability."""
        return self.probabilities.max(axis=1)


class LabelledTile(NamedTuple):
    """A tile's own `points`, and for each its `nearest` voxel and the `indices` of its predicted class."""

    points: Points
    nearest: np.ndarray
    indices: np.ndarray


class Segmenter:
    """Labels clouds of any size with a run's model. It compiles once, whatever their sizes. `tf_seg.load` makes one.

    Args:
        run: The run, as `tf_seg.train` returns it.
        weights: `"last"` or `"best"`, in place of the run's default epoch.

    Attributes:
        run: The run.
        settings: Its settings.
        classes: Its classes, with their `names` and `codes`.
        weights: The epoch that is used.
        model: The Keras model.
        crops_run: How many crops the network has seen so far.

    Example:
        >>> tf_seg.load("aerial").classes.codes
        array([2, 5, 6, 1])
    """

    def __init__(self, run: Run, weights: Weights | None = None) -> None:
        self.run, self.settings, self.classes = run, run.settings, run.settings.class_table
        self.weights = weights or run.default_weights
        self.model = load_model(run, self.weights)
        self.crops_run = 0

    def predict(
        self,
        cloud: Cloud | np.ndarray,
        colors: np.ndarray | None = None,
        votes: int = 1,
        seed: int = 0,
        **fields: np.ndarray,
    ) -> Prediction:
        """Labels points that are in memory. `tf_seg.predict_files` takes those that do not fit.

        Args:
            cloud: A cloud, or `[N, 3]` coordinates in metres with z up.
            colors: `[N, 3]` beside an array of coordinates, from 0 to 1, 255 or 65535.
            votes: How many times to cover the cloud with crops.
            seed: Varies the crops.
            **fields: `[N]` beside an array of coordinates, for each other field that the model takes.

        Returns:
            Each point's label and class probabilities.

        Raises:
            TfSegError: If a feature that the model takes is missing, or the points are far too sparse to be in metres.

        Example:
            >>> xyz = np.random.default_rng(0).random((900, 3)) * [30, 30, 0]
            >>> result = tf_seg.load("aerial").predict(xyz)  # doctest: +SKIP
            >>> result.labels[:3], result.probabilities.shape  # doctest: +SKIP
            (array([2, 2, 2]), (900, 4))
        """
        if not isinstance(cloud, Cloud):
            cloud = Cloud(cloud, colors, fields=fields)
        elif colors is not None or fields:
            raise TfSegError("A Cloud carries its own colours and fields. Pass them beside an array of points only.")
        found, unclassified = PointLabels(len(cloud), probabilities=len(self.classes)), self.classes.unclassified
        with TiledCloud("the cloud", [cloud], self.settings) as tiled:
            self.label(tiled, found, votes=votes, seed=seed)
        indices, probabilities = np.asarray(found.indices), np.asarray(found.probabilities).T
        kept = unclassified if cloud.labels is None else np.where(cloud.finite, cloud.labels, unclassified)
        return Prediction(np.where(indices == UNSEEN, kept, self.classes.codes[indices]), probabilities)

    def attention(self, cloud: Cloud) -> dict[str, np.ndarray]:
        """Works out the model's attention maps, which are averaged over the crops as the logits are.

        Args:
            cloud: The points.

        Returns:
            Each map by name, `[N]`, with NaN at points that the network does not see. RandLA-Net has none.

        Example:
            >>> tf_seg.load("runs/ganet").attention(tf_seg.read_cloud("room.ply")).keys()  # doctest: +SKIP
            dict_keys(['global_attention', 'aggregation_weight'])
        """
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

    def label(
        self,
        tiled: TiledCloud,
        labels: PointLabels,
        buffer: Points | None = None,
        votes: int = 1,
        seed: int = 0,
        voting: Voting = "cover",
        on_tile: Callable[[LabelledTile], None] = lambda tile: None,
    ) -> None:
        """Labels a cloud of any size tile by tile. Predicting, evaluating, submitting and viewing all come here.

        Args:
            tiled: The cloud.
            labels: The columns to fill.
            buffer: Points of adjoining clouds, which are context only.
            votes: How many times to cover each tile with crops.
            seed: Varies the crops.
            voting: `"cover"`, or `"regular"` for the original RandLA-Net's.
            on_tile: Is called with each finished tile.

        :meta private:
        """
        check_voting(self.settings, votes, voting)
        self._check_spacing(tiled)
        for core, inputs in self._tiles(tiled, buffer):
            result = self._cover(*inputs, votes, seed) if voting == "cover" else self._regular(inputs, votes, seed)
            self.crops_run += int(result.crops)
            probabilities, nearest = result.values.numpy(), result.nearest.numpy()
            labels.indices[core.rows] = indices = probabilities.argmax(axis=1)[nearest]
            if len(labels.confidence):
                labels.confidence[core.rows] = probabilities.max(axis=1)[nearest]
            for index, column in enumerate(labels.probabilities):
                column[core.rows] = probabilities[:, index].take(nearest)
            on_tile(LabelledTile(core, nearest, indices))

    def graph(self, xla: bool) -> TileGraph:
        """The graph that labels one tile, which is also what is exported.

        :meta private:
        """
        return self._graph(lambda inputs: self.model(inputs, training=False), len(self.classes), tf.nn.softmax, xla)

    @cached_property
    def input_signature(self) -> dict[str, tf.TensorSpec]:
        """What the bare network takes for one crop."""
        size = self.settings.num_points
        geometry = tf.function(lambda xyz: self.model.geometry(xyz, size), autograph=False)
        tensors = geometry.get_concrete_function(tf.TensorSpec([1, size, 3])).structured_outputs
        specs = {name: tf.TensorSpec(tensor.shape, tensor.dtype, name) for name, tensor in tensors.items()}
        return {"features": tf.TensorSpec([1, size, self.settings.num_features], name="features"), **specs}

    def _tiles(self, tiled: TiledCloud, buffer: Points | None = None) -> Iterator[tuple[Points, TileInputs]]:
        """Each tile's own points, and what the graph takes."""
        axes = shared_axes(self.settings)
        if axes.any() and tiled.size:
            cloud_origin(tiled, axes)
        for points, core, _ in tiled.tiles(self.run.margin, buffer):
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
                f"{finding} If its coordinates are not in metres, name their unit, as in `units='mm'`;"
                " or train on similar data."
            )
        if not trained / 5 < tiled.spacing < trained * 3 / (1 - self.settings.thinning) ** 0.5:
            logger.warning(f"{finding} Check the file's units, or train on similar data.")


def load(run: str | Path, weights: Weights | None = None) -> Segmenter:
    """Loads a trained model, to label points that are in memory.

    Args:
        run: A run folder, or the name of a pretrained model such as `"aerial"`.
        weights: `"last"` or `"best"`, in place of the run's default epoch.

    Returns:
        The segmenter, whose `predict` labels a cloud.

    Raises:
        TfSegError: If `run` is no run folder, is damaged, or lacks those weights.

    Example:
        >>> tf_seg.load("aerial").classes.names
        ['ground', 'vegetation', 'building', 'other']
    """
    return Segmenter(Run.open(run), weights)
