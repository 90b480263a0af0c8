"""RandLA-Net's local feature aggregation (Hu et al., CVPR 2020, section 3.3)."""

from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.block import Block
from tf_seg.layers.fast_forms import Gathered, lengths, neighbor_scores, softmax_sum, unit_over, unit_over_positions
from tf_seg.layers.gather import gather_points
from tf_seg.layers.shapes import Shape, dimensions
from tf_seg.layers.unit import randla_unit


@keras.saving.register_keras_serializable("tf_seg")
class LocalSpatialEncoding(Block):
    """Encodes where each neighbour q lies beside its centre p (RandLA-Net, Eq. 1).

    r = unit([‖p - q‖, p - q, p, q])

    Args:
        width: The channels of r.
        relative: Leave out p and q, which are far larger than their difference, and drown it early in training.

    Call arguments:
        xyz: `[batch, points, 3]`, in metres, and float32 under any precision.
        neighbors: The indices of each point's k neighbours, `[batch, points, k]`.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        r, `[batch, points, k, width]`.

    Example:
        >>> xyz, neighbors = np.float32([[[0, 0, 0], [1, 0, 0]]]), np.int32([[[0, 1], [1, 0]]])
        >>> encoding = LocalSpatialEncoding(8, relative=True)
        >>> encoding(xyz, neighbors).shape
        TensorShape([1, 2, 2, 8])
        >>> np.allclose(encoding(xyz + 5, neighbors), encoding(xyz, neighbors))
        True
    """

    def __init__(self, width: int, relative: bool = False, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.relative = relative
        self.unit = randla_unit(width, **self.inherited("unit"))

    def build(self, xyz_shape: Shape, neighbors_shape: Shape) -> None:
        self.unit.build((*neighbors_shape, 4 if self.relative else 10))

    def call(self, xyz: tf.Tensor, neighbors: tf.Tensor, training: bool = False) -> tf.Tensor:
        p, q = xyz[:, :, None], gather_points(xyz, neighbors)
        offsets = p - q
        # q is p - offsets, so the fast form does without it.
        return unit_over_positions(self.unit, lengths(offsets), offsets, p, training)

    def compute_output_shape(self, xyz_shape: Shape, neighbors_shape: Shape) -> Shape:
        return (*neighbors_shape, self.unit.width)


@keras.saving.register_keras_serializable("tf_seg")
class AttentivePooling(Block):
    """Sums each point's neighbours under learned softmax weights (RandLA-Net, Eq. 2 and 3).

    With z = [a neighbour's features, its encoding], Eq. 2 is s = softmax(z W) over the neighbours, and Eq. 3 is Σ s z.
    A unit follows.

    Args:
        width: The channels of the output.

    Call arguments:
        features: `[batch, points, channels]`.
        encoding: That of each neighbour's position, `[batch, points, k, any channels]`.
        neighbors: The indices of each point's k neighbours, `[batch, points, k]`.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        `[batch, points, width]`.

    Example:
        >>> features, encoding = np.ones((1, 2, 4)), np.ones((1, 2, 3, 4))
        >>> AttentivePooling(16)(features, encoding, np.zeros((1, 2, 3), np.int32)).shape
        TensorShape([1, 2, 16])
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.unit = randla_unit(width, **self.inherited("unit"))

    def build(self, features_shape: Shape, encoding_shape: Shape, neighbors_shape: Shape) -> None:
        channels = sum((features_shape[-1], encoding_shape[-1]))
        self.kernel = self.add_weight((channels, channels), "glorot_uniform", name="kernel")
        self.unit.build((*features_shape[:-1], channels))

    def call(self, features: tf.Tensor, encoding: tf.Tensor, neighbors: tf.Tensor, training: bool = False) -> tf.Tensor:
        z = Gathered(features, neighbors), encoding
        scores = neighbor_scores(z, self.kernel)
        pooled = softmax_sum(scores, z, training)
        return tf.reshape(unit_over(self.unit, pooled, training), [*dimensions(neighbors)[:2], self.unit.width])

    def compute_output_shape(self, features_shape: Shape, encoding_shape: Shape, neighbors_shape: Shape) -> Shape:
        return (*neighbors_shape[:2], self.unit.width)


@keras.saving.register_keras_serializable("tf_seg")
class DilatedResidualBlock(Block):
    """Two rounds of spatial encoding and attentive pooling, and a shortcut (RandLA-Net, Figure 3).

    Args:
        width: Half the channels of the output.
        relative: As for `LocalSpatialEncoding`.

    Call arguments:
        features: `[batch, points, channels]`.
        xyz: `[batch, points, 3]`, in metres, and float32 under any precision.
        neighbors: The indices of each point's k neighbours, `[batch, points, k]`.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        `[batch, points, 2 * width]`.

    Example:
        >>> features, xyz = keras.Input((None, 8)), keras.Input((None, 3))
        >>> DilatedResidualBlock(16)(features, xyz, keras.Input((None, 16), dtype="int32")).shape
        (None, None, 32)
    """

    def __init__(self, width: int, relative: bool = False, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.width = width
        self.narrow = randla_unit(width // 2, **self.inherited("narrow"))
        self.first_encoding = LocalSpatialEncoding(width // 2, relative, **self.inherited("first_encoding"))
        self.first_pooling = AttentivePooling(width // 2, **self.inherited("first_pooling"))
        self.second_encoding = randla_unit(width // 2, **self.inherited("second_encoding"))
        self.second_pooling = AttentivePooling(width, **self.inherited("second_pooling"))
        self.widen = randla_unit(2 * width, activation=None, **self.inherited("widen"))
        self.shortcut = randla_unit(2 * width, activation=None, **self.inherited("shortcut"))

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

    def compute_output_shape(self, features_shape: Shape, xyz_shape: Shape, neighbors_shape: Shape) -> Shape:
        return (*features_shape[:-1], 2 * self.width)
