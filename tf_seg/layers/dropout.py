"""Dropout that draws one random number for each point, not for each of its channels."""

import keras
import tensorflow as tf

from tf_seg.layers.shapes import dimensions


@keras.saving.register_keras_serializable("tf_seg")
class PointDropout(keras.layers.Dropout):
    """Ordinary dropout, at a fraction of the cost of XLA's random numbers on a CPU.

    Each entry's number is the product, modulo 2³², of a random word of its point and a random odd word of its channel.
    That is multiply-shift hashing: the products are uniform, and independent in pairs to a close approximation.

    Args:
        rate: The share of the entries that become 0. The others are divided by `1 - rate`.
        noise_shape: The shape of a mask to broadcast, with which this is Keras's own dropout.
        seed: Makes the masks repeatable.

    Call arguments:
        inputs: `[..., channels]`.
        training: Whether anything is dropped.

    Returns:
        `[..., channels]`.

    Example:
        >>> np.unique(PointDropout(0.5)(np.ones((100, 8)), training=True)).tolist()
        [0.0, 2.0]
    """

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or not self.rate or self.noise_shape is not None:
            return super().call(inputs, training)
        *points, channels = dimensions(inputs)
        count = tf.reduce_prod(points)
        words = tf.random.stateless_uniform([count + channels], self.seed_generator.next(), None, None, tf.int32)
        numbers = tf.reshape(words[:count], [*points, 1]) * tf.bitwise.bitwise_or(words[count:], 1)
        return tf.where(numbers >= int(self.rate * 2**32) - 2**31, inputs / (1 - self.rate), 0)
