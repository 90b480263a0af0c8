"""Moving features between the levels of RandLA-Net's pyramid."""

from functools import reduce

import keras
import tensorflow as tf

from tf_seg.layers.gather import as_rows, gather_by_neighbor, gather_points, stacked_indices
from tf_seg.layers.shapes import Shape
from tf_seg.layers.unit import randla_unit


@keras.saving.register_keras_serializable("tf_seg")
class RandomSampling(keras.layers.Layer):
    """Gives each sampled point the channel-wise maximum over its neighbours. The geometry makes the random choice.

    Takes `features` `[batch, points, channels]` and `pool` `[batch, sampled, k]`; gives `[batch, sampled, channels]`.
    """

    def call(self, features: tf.Tensor, pool: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training:
            # This form's gradient is shared equally among ties, as the original's is.
            return tf.reduce_max(gather_points(features, pool), 2)
        return reduce(tf.maximum, gather_by_neighbor(as_rows(features), stacked_indices(pool, features)))


@keras.saving.register_keras_serializable("tf_seg")
class NearestUpsampling(keras.layers.Layer):
    """A unit over each point's own features and those of its nearest coarse point (RandLA-Net's decoder).

    Takes `skip` `[batch, points, channels]`, `coarse` `[batch, sampled, any]` and `parents` `[batch, points]`;
    gives `[batch, points, channels]`.
    """

    def build(self, skip_shape: Shape, coarse_shape: Shape, parents_shape: Shape) -> None:
        channels = sum((skip_shape[-1], coarse_shape[-1]))
        self.unit = randla_unit(skip_shape[-1], self.dtype_policy, "unit", fan=channels)
        self.unit.build((*skip_shape[:-1], channels))

    def call(self, skip: tf.Tensor, coarse: tf.Tensor, parents: tf.Tensor, training: bool = False) -> tf.Tensor:
        # The product commutes with the gather, so the coarse share is computed once for each coarse point.
        inherited = gather_points(self.unit.project(coarse, training, start=skip.shape[-1]), parents)
        return self.unit.finish(self.unit.project(skip, training) + inherited, training)
