"""RandLA-Net's local feature aggregation (Hu et al., CVPR 2020, section 3.3)."""

from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.gather import gather_points
from tf_seg.layers.shapes import Shape
from tf_seg.layers.unit import linear, randla_unit


@keras.saving.register_keras_serializable("tf_seg")
class LocalSpatialEncoding(keras.layers.Layer):
    """Encodes where each neighbour q lies beside its centre p: MLP(|p - q|, p - q, p, q) (RandLA-Net, Eq. 1).

    Takes float32 `xyz` `[batch, points, 3]` in metres and `neighbors` `[batch, points, k]`;
    gives `[batch, points, k, width]`.
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.unit = randla_unit(width, self.dtype_policy, "unit")

    def build(self, xyz_shape: Shape, neighbors_shape: Shape) -> None:
        self.unit.build((*neighbors_shape, 10))

    def call(self, xyz: tf.Tensor, neighbors: tf.Tensor, training: bool = False) -> tf.Tensor:
        offsets = xyz[:, :, None] - gather_points(xyz, neighbors)
        distances = tf.sqrt(tf.reduce_sum(tf.square(offsets), -1, keepdims=True))
        of_distance, of_offset, of_center, of_neighbor = tf.split(self.unit.matrix(training), [1, 3, 3, 3])
        # As q = p - (p - q), q's weights join those of p and of the offset.
        relative = linear(tf.concat([distances, offsets], -1), tf.concat([of_distance, of_offset - of_neighbor], 0))
        return self.unit.finish(relative + linear(xyz, of_center + of_neighbor)[:, :, None], training)


@keras.saving.register_keras_serializable("tf_seg")
class AttentivePooling(keras.layers.Layer):
    """Sums each point's neighbours under learned softmax weights, then applies a unit (RandLA-Net, Eq. 2-3).

    Takes `features` `[batch, points, channels]`, the `encoding` `[batch, points, k, channels]` of each neighbour's
    position, and `neighbors` `[batch, points, k]`; gives `[batch, points, width]`.
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.unit = randla_unit(width, self.dtype_policy, "unit")

    def build(self, features_shape: Shape, encoding_shape: Shape, neighbors_shape: Shape) -> None:
        channels = sum((features_shape[-1], encoding_shape[-1]))
        self.kernel = self.add_weight((channels, channels), "glorot_uniform", name="kernel")
        self.unit.build((*features_shape[:-1], channels))

    def call(self, features: tf.Tensor, encoding: tf.Tensor, neighbors: tf.Tensor, training: bool = False) -> tf.Tensor:
        of_features, of_encoding = tf.split(self.kernel, [features.shape[-1], -1])
        # The product commutes with the gather, so the features' share of the scores is computed once for each point.
        scores = gather_points(linear(features, of_features), neighbors) + linear(encoding, of_encoding)
        values = tf.concat([gather_points(features, neighbors), encoding], -1)
        return self.unit(softmax_sum(scores, values), training=training)


def softmax_sum(scores: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    weights = tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, 2, keepdims=True)))
    return tf.reduce_sum(weights * values, 2) / tf.reduce_sum(weights, 2)


@keras.saving.register_keras_serializable("tf_seg")
class DilatedResidualBlock(keras.layers.Layer):
    """Two rounds of spatial encoding and attentive pooling, and a shortcut (RandLA-Net, Figure 3).

    Takes `features` `[batch, points, channels]`, float32 `xyz` `[batch, points, 3]` and `neighbors`
    `[batch, points, k]`; gives `[batch, points, 2 * width]`.
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        policy = self.dtype_policy
        self.width = width
        self.narrow = randla_unit(width // 2, policy, "narrow")
        self.first_encoding = LocalSpatialEncoding(width // 2, dtype=policy, name="first_encoding")
        self.first_pooling = AttentivePooling(width // 2, dtype=policy, name="first_pooling")
        self.second_encoding = randla_unit(width // 2, policy, "second_encoding")
        self.second_pooling = AttentivePooling(width, dtype=policy, name="second_pooling")
        self.widen = randla_unit(2 * width, policy, "widen", activation=None)
        self.shortcut = randla_unit(2 * width, policy, "shortcut", activation=None)

    def build(self, features_shape: Shape, xyz_shape: Shape, neighbors_shape: Shape) -> None:
        points, edges = (*features_shape[:-1], self.width // 2), (*neighbors_shape, self.width // 2)
        self.narrow.build(features_shape)
        self.first_encoding.build(xyz_shape, neighbors_shape)
        self.first_pooling.build(points, edges, neighbors_shape)
        self.second_encoding.build(edges)
        self.second_pooling.build(points, edges, neighbors_shape)
        self.widen.build((*features_shape[:-1], self.width))
        self.shortcut.build(features_shape)

    def call(self, features: tf.Tensor, xyz: tf.Tensor, neighbors: tf.Tensor, training: bool = False) -> tf.Tensor:
        encoding = self.first_encoding(xyz, neighbors, training=training)
        pooled = self.first_pooling(self.narrow(features, training=training), encoding, neighbors, training=training)
        encoding = self.second_encoding(encoding, training=training)
        pooled = self.second_pooling(pooled, encoding, neighbors, training=training)
        return tf.nn.leaky_relu(self.widen(pooled, training=training) + self.shortcut(features, training=training))
