"""RandLA-Net's encoder-decoder and its classifier, from which other networks can be made."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_seg.layers.block import Block
from tf_seg.layers.dropout import PointDropout
from tf_seg.layers.local_aggregation import DilatedResidualBlock
from tf_seg.layers.sampling import NearestUpsampling, RandomSampling
from tf_seg.layers.shapes import Shape
from tf_seg.layers.unit import Unit, randla_unit


@keras.saving.register_keras_serializable("tf_seg")
class RandLATrunk(Block):
    """RandLA-Net up to its classifier (Figure 7).

    Args:
        widths: Half the channels of each level.
        stem_width: The channels that the features are first mapped to.
        relative: See offsets between points but never their position, and so ignore the three coordinates that the
            features begin with.

    Call arguments:
        inputs: A dictionary of `features` `[batch, points, channels]` and the tensors of `RandLANet.geometry`.
        training: Whether batch norm uses the batch's statistics, and updates its own.

    Returns:
        `[batch, points, 2 * widths[0]]`.

    Example:
        >>> shapes = {"neighbors_0": (None, 16), "pool_0": (None, 16), "parents_0": (None,)}
        >>> inputs = {name: keras.Input(shape, dtype="int32") for name, shape in shapes.items()}
        >>> RandLATrunk([16])({"features": keras.Input((None, 6)), "xyz": keras.Input((None, 3)), **inputs}).shape
        (None, None, 32)
    """

    def __init__(
        self,
        widths: Sequence[int] = (16, 64, 128, 256, 512),
        stem_width: int = 8,
        relative: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.widths = tuple(widths)
        self.relative = relative
        # The features may hold coordinates, so the stem takes them in float32.
        self.stem = Unit(stem_width, epsilon=1e-6, unbiased=False, autocast=False, **self.inherited("stem"))
        self.encoders = [
            DilatedResidualBlock(width, relative, **self.inherited(f"encoder_{i}")) for i, width in enumerate(widths)
        ]
        self.sampling = RandomSampling(**self.inherited("sampling"))
        self.bottleneck = randla_unit(2 * widths[-1], **self.inherited("bottleneck"))
        self.decoders = [NearestUpsampling(**self.inherited(f"decoder_{i}")) for i in range(len(widths))]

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
class SegmentationHead(Block):
    """RandLA-Net's classifier: units of 64 and 32 channels, dropout, and a linear map.

    Args:
        num_classes: The number of logits.
        dropout: The rate before the linear map.

    Call arguments:
        features: `[batch, points, channels]`.
        training: Whether dropout acts, and batch norm uses the batch's statistics.

    Returns:
        Logits `[batch, points, num_classes]`, in float32 under any precision.

    Example:
        >>> logits = SegmentationHead(13, dtype="mixed_float16")(keras.Input((None, 32)))
        >>> logits.shape, logits.dtype
        ((None, None, 13), 'float32')
    """

    def __init__(self, num_classes: int, dropout: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first = randla_unit(64, **self.inherited("first"))
        self.second = randla_unit(32, **self.inherited("second"))
        self.dropout = PointDropout(dropout, **self.inherited("dropout"))
        self.logits = randla_unit(
            num_classes, activation=None, normalize=False, **self.inherited("logits", dtype="float32")
        )

    def build(self, input_shape: Shape) -> None:
        for unit in (self.first, self.second, self.logits):
            unit.build(input_shape)
            input_shape = unit.compute_output_shape(input_shape)

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        features = self.second(self.first(features, training=training), training=training)
        return self.logits(self.dropout(features, training=training))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.logits.compute_output_shape(input_shape)

    def compute_output_spec(self, features: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(features.shape), "float32")
