"""RandLA-Net's local feature aggregation (Hu et al., CVPR 2020, section 3.3)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_seg.layers.gather import as_rows, gather_points, stacked_indices
from tf_seg.layers.shapes import Shape, dimensions
from tf_seg.layers.softmax_pool import softmax_pool
from tf_seg.layers.unit import linear, randla_unit

# As q = p - (p - q), Eq. 1's ten inputs are (|p - q|, p - q, p, 1) @ TO_RELATIONS, and eight fill a vector register.
TO_RELATIONS = np.eye(8, 10, dtype=np.float32)
TO_RELATIONS[1:, 7:] = [*-np.eye(3), *np.eye(3), np.zeros(3)]


@keras.saving.register_keras_serializable("tf_seg")
class LocalSpatialEncoding(keras.layers.Layer):
    """Encodes where each neighbour q lies beside its centre p: MLP(|p - q|, p - q, p, q) (RandLA-Net, Eq. 1).

    Takes float32 `xyz` `[batch, points, 3]` in metres and `neighbors` `[batch, points, k]`;
    gives `[batch, points, k, width]`. With `relative` it leaves out p and q, which are far larger than their
    difference, and drown it early in training.
    """

    def __init__(self, width: int, relative: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.to_relations = TO_RELATIONS[:, :4] if relative else TO_RELATIONS
        self.unit = randla_unit(width, self.dtype_policy, "unit")

    def build(self, xyz_shape: Shape, neighbors_shape: Shape) -> None:
        self.unit.build((*neighbors_shape, self.to_relations.shape[1]))

    def call(self, xyz: tf.Tensor, neighbors: tf.Tensor, training: bool = False) -> tf.Tensor:
        offsets = xyz[:, :, None] - gather_points(xyz, neighbors)
        distances = tf.sqrt(tf.add_n([tf.square(axis) for axis in tf.split(offsets, 3, -1)]))
        matrix = tf.constant(self.to_relations) @ self.unit.matrix(training)
        if self.unit.norm and self.unit.norm.uses_batch(training):
            # About the batch's centre, the second moments of the positions lose no digits.
            origin = tf.reduce_mean(xyz, [0, 1])
            bias = self.unit.bias + tf.reduce_sum(origin[:, None] * tf.stop_gradient(matrix[4:7]), 0)
            relations = _relations(distances, offsets, xyz - origin)
            encoding = self.unit.activate(self.unit.norm.normalize_product(relations, matrix, bias))
        else:
            encoding = self.unit.finish(_relations(distances, offsets, xyz) @ matrix, training)
        return tf.reshape(tf.cast(encoding, self.compute_dtype), [*dimensions(neighbors), self.unit.width])


def _relations(distances: tf.Tensor, offsets: tf.Tensor, centers: tf.Tensor) -> tf.Tensor:
    """A row (|p - q|, p - q, p, 1) for each neighbour of each point."""
    centers = tf.broadcast_to(centers[:, :, None], dimensions(offsets))
    return as_rows(tf.concat([distances, offsets, centers, tf.ones_like(distances)], -1))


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
        batch, points, k = dimensions(neighbors)
        neighbors = as_rows(stacked_indices(neighbors, features))
        features, encoding = as_rows(features), tf.reshape(encoding, [-1, k, encoding.shape[-1]])
        sizes = [features.shape[-1], encoding.shape[-1]]
        # Each channel has a softmax of its own, so the two halves of [features, encoding] are pooled apart.
        halves = []
        for values, kernel in zip((features, encoding), tf.split(self.kernel, sizes, 1), strict=True):
            of_features, of_encoding = tf.split(kernel, sizes)
            # The product commutes with the gather, so the features' share of the scores is computed once a point.
            scores = features @ of_features, linear(encoding, of_encoding)
            halves.append(softmax_pool(values, *scores, neighbors, training))
        projected = self.unit.project(halves[0], training) + self.unit.project(halves[1], training, start=sizes[0])
        pooled = self.unit.finish(projected, training)
        return tf.reshape(pooled, [batch, points, self.unit.width])


@keras.saving.register_keras_serializable("tf_seg")
class DilatedResidualBlock(keras.layers.Layer):
    """Two rounds of spatial encoding and attentive pooling, and a shortcut (RandLA-Net, Figure 3).

    Takes `features` `[batch, points, channels]`, float32 `xyz` `[batch, points, 3]` and `neighbors`
    `[batch, points, k]`; gives `[batch, points, 2 * width]`. `relative` is that of `LocalSpatialEncoding`.
    """

    def __init__(self, width: int, relative: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        policy = self.dtype_policy
        self.width = width
        self.narrow = randla_unit(width // 2, policy, "narrow")
        self.first_encoding = LocalSpatialEncoding(width // 2, relative, dtype=policy, name="first_encoding")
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
