"""RandLA-Net's encoder-decoder and its classifier, from which other networks can be made."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.dropout import PointDropout
from tf_seg.layers.local_aggregation import DilatedResidualBlock
from tf_seg.layers.sampling import NearestUpsampling, RandomSampling
from tf_seg.layers.shapes import Shape
from tf_seg.layers.unit import Unit, randla_unit


@keras.saving.register_keras_serializable("tf_seg")
class RandLATrunk(keras.layers.Layer):
    """RandLA-Net up to its classifier (Figure 7), with one level for each of `widths`.

    Takes a dictionary of `features` `[batch, points, channels]` and the tensors of `RandLANet.geometry`;
    gives `[batch, points, 2 * widths[0]]`. With `relative`, it sees offsets between points but never their position,
    and so ignores the three coordinates that the features begin with.
    """

    def __init__(
        self,
        widths: Sequence[int] = (16, 64, 128, 256, 512),
        stem_width: int = 8,
        relative: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        policy = self.dtype_policy
        self.widths = tuple(widths)
        self.relative = relative
        # The features may hold coordinates, so the stem takes them in float32.
        self.stem = Unit(stem_width, epsilon=1e-6, unbiased=False, autocast=False, dtype=policy, name="stem")
        self.encoders = [
            DilatedResidualBlock(width, relative, dtype=policy, name=f"encoder_{i}") for i, width in enumerate(widths)
        ]
        self.sampling = RandomSampling(dtype=policy, name="sampling")
        self.bottleneck = randla_unit(2 * widths[-1], policy, "bottleneck")
        self.decoders = [NearestUpsampling(dtype=policy, name=f"decoder_{i}") for i in range(len(widths))]

    def build(self, input_shape: Mapping[str, Shape]) -> None:
        outputs = [(None, None, 2 * width) for width in self.widths]
        self.stem.build(input_shape["features"])
        for encoder, shape in zip(self.encoders, [(None, None, self.stem.width), *outputs], strict=False):
            encoder.build(shape, (None, None, 3), (None, None, None))
        self.bottleneck.build(outputs[-1])
        for decoder, skip, coarse in zip(self.decoders, [outputs[0], *outputs], outputs, strict=False):
            decoder.build(skip, coarse, (None, None))

    def call(self, inputs: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        features = inputs["features"]
        if self.relative:
            features = tf.pad(features[..., 3:], [[0, 0], [0, 0], [3, 0]])
        features = self.stem(features, training=training)
        skips = []
        for level, encoder in enumerate(self.encoders):
            xyz = inputs[f"xyz_{level}" if level else "xyz"]
            encoded = encoder(features, xyz, inputs[f"neighbors_{level}"], training=training)
            skips.append(features if level else encoded)
            features = self.sampling(encoded, inputs[f"pool_{level}"], training=training)
        features = self.bottleneck(features, training=training)
        for level in reversed(range(len(skips))):
            features = self.decoders[level](skips[level], features, inputs[f"parents_{level}"], training=training)
        return features

    def compute_output_shape(self, input_shape: Mapping[str, Shape]) -> Shape:
        return (*input_shape["features"][:-1], 2 * self.widths[0])


@keras.saving.register_keras_serializable("tf_seg")
class SegmentationHead(keras.layers.Layer):
    """RandLA-Net's classifier: `[batch, points, channels]` to float32 logits `[batch, points, num_classes]`."""

    def __init__(self, num_classes: int, dropout: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first = randla_unit(64, self.dtype_policy, "first")
        self.second = randla_unit(32, self.dtype_policy, "second")
        self.dropout = PointDropout(dropout, dtype=self.dtype_policy, name="dropout")
        self.logits = randla_unit(num_classes, "float32", "logits", activation=None, normalize=False)

    def build(self, input_shape: Shape) -> None:
        for unit in (self.first, self.second, self.logits):
            unit.build(input_shape)
            input_shape = unit.compute_output_shape(input_shape)

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        features = self.second(self.first(features, training=training), training=training)
        return self.logits(self.dropout(features, training=training))
