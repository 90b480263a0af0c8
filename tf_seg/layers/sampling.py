"""Moving features between the levels of RandLA-Net's pyramid."""

import keras
import tensorflow as tf

from tf_seg.layers.block import Block
from tf_seg.layers.fast_forms import Gathered, max_over_neighbors, unit_over
from tf_seg.layers.shapes import Shape
from tf_seg.layers.unit import randla_unit


@keras.saving.register_keras_serializable("tf_seg")
class RandomSampling(Block):
    """Gives each sampled point the channel-wise maximum over its neighbours. The geometry makes the random choice.

    Call arguments:
        features: `[batch, points, channels]`.
        pool: The indices of each sampled point's k neighbours among the points, `[batch, sampled, k]`.
        training: Share the gradient equally among neighbours that tie.

    Returns:
        `[batch, sampled, channels]`.

    Example:
        >>> RandomSampling()(np.float32([[[1, 9], [5, 2], [7, 7]]]), np.int32([[[0, 1]]])).numpy().tolist()
        [[[5.0, 9.0]]]
    """

    def call(self, features: tf.Tensor, pool: tf.Tensor, training: bool = False) -> tf.Tensor:
        return max_over_neighbors(Gathered(features, pool), training)

    def compute_output_shape(self, features_shape: Shape, pool_shape: Shape) -> Shape:
        return (*pool_shape[:2], features_shape[-1])


@keras.saving.register_keras_serializable("tf_seg")
class NearestUpsampling(Block):
    """RandLA-Net's decoder: unit([a point's own features, those of its nearest coarse point]).

    Call arguments:
        skip: The points' own features, `[batch, points, channels]`.
        coarse: `[batch, sampled, any channels]`.
        parents: The index of each point's nearest coarse point, `[batch, points]`.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        `[batch, points, channels]`.

    Example:
        >>> NearestUpsampling()(np.ones((1, 4, 8)), np.ones((1, 2, 32)), np.int32([[0, 1, 1, 0]])).shape
        TensorShape([1, 4, 8])
    """

    def build(self, skip_shape: Shape, coarse_shape: Shape, parents_shape: Shape) -> None:
        channels = sum((skip_shape[-1], coarse_shape[-1]))
        self.unit = randla_unit(skip_shape[-1], fan=channels, **self.inherited("unit"))
        self.unit.build((*skip_shape[:-1], channels))

    def call(self, skip: tf.Tensor, coarse: tf.Tensor, parents: tf.Tensor, training: bool = False) -> tf.Tensor:
        return unit_over(self.unit, [skip, Gathered(coarse, parents)], training)

    def compute_output_shape(self, skip_shape: Shape, coarse_shape: Shape, parents_shape: Shape) -> Shape:
        return skip_shape
