"""Sampling a class in a way that gradients can pass through."""

from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.block import Block
from tf_seg.layers.shapes import Shape


@keras.saving.register_keras_serializable("tf_seg")
class GumbelSoftmax(Block):
    """The straight-through Gumbel-Softmax estimator (AttAN, Eq. 4 and 5; Jang et al., ICLR 2017).

    It draws a class from the softmax of the logits, in training and at inference alike. Its gradient is that of
    softmax((logits + Gumbel noise) / temperature).

    Args:
        temperature: The lower it is, the closer that softmax lies to the sample.
        seed: Makes the draws repeatable.

    Call arguments:
        logits: `[..., classes]`.

    Returns:
        One-hot samples `[..., classes]`, in float32 under any precision.

    Example:
        >>> GumbelSoftmax()(np.float32([[0, 100, 0]])).numpy().tolist()
        [[0.0, 1.0, 0.0]]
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

    def compute_output_spec(self, logits: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(logits.shape, "float32")
