"""GA-Net's attention modules (Deng and Dong, IEEE Signal Processing Letters 2021, section II).

Each takes a `gain`, which sets only its initial weights. At 1 they are the authors' program's. Near 0 the module starts
out doing next to nothing, and training opens it as far as it helps.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.block import Block
from tf_seg.layers.shapes import Shape, dimensions
from tf_seg.layers.unit import randla_unit


@keras.saving.register_keras_serializable("tf_seg")
class PointIndependentAttention(Block):
    """Gates every point's channels by one summary of the whole cloud (GA-Net, Eq. 1 and 2).

    With w = softmax(unit(F)) over the points, G = unit(F FC(ReLU(LN(FC(Σ w F))))). The closing unit is the authors'
    program's: the paper leaves it out of Eq. 2, but counts it in Table IV.

    Args:
        gain: How far open the module starts, from near 0 to the authors' 1.

    Call arguments:
        features: F, `[batch, points, channels]`.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        G, `[batch, points, channels]`.

    Example:
        >>> layer, features = PointIndependentAttention(), np.ones((1, 4, 8), np.float32)
        >>> layer(features).shape
        TensorShape([1, 4, 8])
        >>> layer.attention_map(features).numpy().tolist()
        [[0.25, 0.25, 0.25, 0.25]]
    """

    def __init__(self, gain: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gain = gain

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        self.score = randla_unit(1, **self.inherited("score"))
        self.squeeze = keras.layers.Dense(width, use_bias=False, **self.inherited("squeeze", dtype="float32"))
        gamma, beta = keras.initializers.Constant(self.gain), keras.initializers.Constant(1 - self.gain)
        self.norm = keras.layers.LayerNormalization(
            epsilon=1e-12, gamma_initializer=gamma, beta_initializer=beta, **self.inherited("norm", dtype="float32")
        )
        self.excite = keras.layers.Dense(width, use_bias=False, **self.inherited("excite", dtype="float32"))
        self.fuse = randla_unit(width, **self.inherited("fuse"))
        # Near gain 0 the gate is alike for all channels, and too large for a few steps to flip. `fuse` scales it back.
        self.excite.kernel_initializer = self._toward(keras.initializers.Ones(), self.excite.kernel_initializer)
        self.fuse.kernel_initializer = self._toward(keras.initializers.Identity(), self.fuse.kernel_initializer)
        for layer in (self.score, self.squeeze, self.norm, self.excite, self.fuse):
            layer.build((None, None, width))

    def _toward(self, shut: keras.Initializer, usual: keras.Initializer) -> Callable[..., tf.Tensor]:
        return lambda shape, dtype=None: self.gain * usual(shape, dtype) + (1 - self.gain) * shut(shape, dtype)

    def attention_map(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Eq. 1: float32 weights `[batch, points]` that sum to 1 over each cloud."""
        return tf.nn.softmax(tf.cast(self.score(features, training=training)[..., 0], tf.float32))

    def gate(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The factor `[batch, 1, channels]` of Eq. 2."""
        summary = self.attention_map(features, training)[:, None] @ tf.cast(features, tf.float32)
        return tf.cast(self.excite(tf.nn.relu(self.norm(self.squeeze(summary)))), features.dtype)

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.fuse(features * self.gate(features, training), training=training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable("tf_seg")
class GroupAttention(Block):
    """softmax(Q Kᵀ) V within each group, unscaled and with one head: a pass of GA-Net's Eq. 3 or Eq. 4.

    Args:
        gain: How far open the module starts, from near 0 to the authors' 1.

    Call arguments:
        features: `[batch, groups, members, channels]`, of which three units make Q, K and V.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        `[batch, groups, members, channels]`.

    Example:
        >>> layer, alone = GroupAttention(), np.ones((1, 3, 1, 8), np.float32)
        >>> np.allclose(layer(alone), layer.value(alone))
        True
    """

    def __init__(self, gain: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gain = gain

    def build(self, input_shape: Shape) -> None:
        self.query = randla_unit(input_shape[-1], gain=self.gain, **self.inherited("query"))
        self.key = randla_unit(input_shape[-1], **self.inherited("key"))
        self.value = randla_unit(input_shape[-1], gain=self.gain, **self.inherited("value"))
        for unit in (self.query, self.key, self.value):
            unit.build(input_shape)

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        query, key, value = (unit(features, training=training) for unit in (self.query, self.key, self.value))
        return tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable("tf_seg")
class RandomCrossAttention(Block):
    """Lets every point see every other in two passes, along the rows and the columns of a grid (GA-Net, Eq. 3 and 4).

    The points must arrive shuffled: rows of consecutive points are then random subsets, and so are the first points,
    which are repeated to fill the last row.

    Args:
        group_size: The points in a row.
        aligned: If False, the grid is read out by columns, as the authors' program does after its last block, so that
            the rows of the output belong to other points.
        gain: How far open the module starts, from near 0 to the authors' 1.

    Call arguments:
        features: `[batch, points, channels]`.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        `[batch, points, channels]`.

    Example:
        >>> RandomCrossAttention(group_size=4)(np.ones((1, 10, 8))).shape
        TensorShape([1, 10, 8])
    """

    def __init__(self, group_size: int = 256, aligned: bool = True, gain: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.group_size = group_size
        self.aligned = aligned
        self.rows = GroupAttention(gain, **self.inherited("rows"))
        self.columns = GroupAttention(gain, **self.inherited("columns"))

    def build(self, input_shape: Shape) -> None:
        self.rows.build((None, None, None, input_shape[-1]))
        self.columns.build((None, None, None, input_shape[-1]))

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        batch, points, channels = dimensions(features)
        rows = -(-points // self.group_size)
        expanded = rows * self.group_size
        grid = tf.tile(features, [1, -(-expanded // points), 1])[:, :expanded]
        grid = self.rows(tf.reshape(grid, [batch, rows, self.group_size, channels]), training=training)
        grid = self.columns(tf.transpose(grid, [0, 2, 1, 3]), training=training)
        if self.aligned:
            grid = tf.transpose(grid, [0, 2, 1, 3])
        return tf.ensure_shape(tf.reshape(grid, [batch, expanded, channels])[:, :points], features.shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable("tf_seg")
class PointAdaptiveAggregation(Block):
    """Blends two feature maps with weights learned for each point (GA-Net, Eq. 5).

    X = s H + (1 - s) G, where (s, 1 - s) = softmax(unit(H), unit(G)).

    Args:
        authors_code: Weigh H as the authors' program does. It takes G's weight for G's score, so that the two weights
            do not sum to 1.
        gain: How far open the module starts, from near 0 to the authors' 1.

    Call arguments:
        context: H, `[batch, points, channels]`.
        features: G, `[batch, points, channels]`.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        X, `[batch, points, channels]`.

    Example:
        >>> features = np.ones((1, 4, 8))
        >>> np.allclose(PointAdaptiveAggregation()(features, features), features)
        True
    """

    def __init__(self, authors_code: bool = False, gain: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.authors_code = authors_code
        self.context_score = randla_unit(1, gain=gain, **self.inherited("context_score"))
        # Near gain 0, the features start with 98% of the weight.
        self.feature_score = randla_unit(1, gain=gain, offset=4 * (1 - gain), **self.inherited("feature_score"))

    def build(self, context_shape: Shape, features_shape: Shape) -> None:
        self.context_score.build(context_shape)
        self.feature_score.build(features_shape)

    def shares(self, context: tf.Tensor, features: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """The weights `[batch, points, 1]` of the context and of the features."""
        context_score = self.context_score(context, training=training)
        # A softmax over two scores is the sigmoid of their difference.
        share = tf.sigmoid(self.feature_score(features, training=training) - context_score)
        return tf.sigmoid(context_score - share) if self.authors_code else 1 - share, share

    def call(self, context: tf.Tensor, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        context_share, feature_share = self.shares(context, features, training)
        return context_share * context + feature_share * features

    def compute_output_shape(self, context_shape: Shape, features_shape: Shape) -> Shape:
        return features_shape
