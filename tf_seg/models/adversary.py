"""AttAN's adversarial network (section 3.3)."""

from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers import SetAbstraction
from tf_seg.models.balls import BallPyramid
from tf_seg.models.base import Tensors


class Adversary(keras.layers.Layer):
    """Scores how real a labelling looks around each of the coarsest centres: 1 for the truth, 0 for a prediction.

    It is a set abstraction without batch norm for each level of `balls`, then a 1 x 1 convolution. `inputs` are the
    segmenter's, `encoding` is `[batch, points, classes]`, and the float32 scores are `[batch, centres]`.
    """

    def __init__(self, balls: BallPyramid, width: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.balls = balls
        # With no batch norm, offsets in radii and He's initialisation are what keep the signal's size through depth.
        self.encoders = [
            SetAbstraction(
                [width * 2**level, width * 2 ** (level + 1)],
                balls.level_radii(level),
                normalize=False,
                activation="leaky_relu",
                kernel_initializer="he_uniform",
                dtype=self.dtype_policy,
                name=f"encoder_{level}",
            )
            for level in range(len(balls.centers))
        ]
        undecided = keras.initializers.Constant(0.5)
        self.score = keras.layers.Dense(
            1, kernel_initializer="zeros", bias_initializer=undecided, dtype="float32", name="score"
        )

    def call(self, inputs: Tensors, encoding: tf.Tensor) -> tf.Tensor:
        features = tf.concat([encoding, inputs["features"][..., 3:]], axis=-1)
        for level, encoder in enumerate(self.encoders):
            features = encoder(*self.balls.grouping(inputs, level), features)
        return self.score(features)[..., 0]
