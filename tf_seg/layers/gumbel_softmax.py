"""Sampling a class in a way that gradients can pass through."""

from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.shapes import Shape


@keras.saving.register_keras_serializable("tf_seg")
class GumbelSoftmax(keras.layers.Layer):
    """The straight-through Gumbel-Softmax estimator (AttAN, Eq. 4 and 5; Jang et al., ICLR 2017).

    From `[..., classes]` logits it draws a float32 one-hot sample of their softmax. Its gradient is that of
    `softmax((logits + Gumbel noise) / temperature)`.
    """

    def __init__(self, temperature: float = 1.0, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.temperature = temperature
        self.seeds = keras.random.SeedGenerator(seed)

    def noise(self, shape: tf.Tensor) -> tf.Tensor:
        """Standard Gumbel draws."""
        uniform = keras.random.uniform(shape, minval=1e-20, dtype="float32", seed=self.seeds)
        return -tf.math.log(-tf.math.log(uniform))

    def call(self, logits: tf.Tensor) -> tf.Tensor:
        perturbed = tf.cast(logits, tf.float32) + self.noise(tf.shape(logits))
        soft = tf.nn.softmax(perturbed / self.temperature)
        hard = tf.one_hot(tf.argmax(perturbed, axis=-1), logits.shape[-1])
        return hard + (soft - tf.stop_gradient(soft))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
