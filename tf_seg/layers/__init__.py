"""The papers' blocks as Keras layers.

Each takes `keras.Input`, saves to a `.keras` file, and takes the `name`, `dtype` and `trainable` of any Keras layer.
The batch size and the number of points may be unknown; the numbers of channels and of neighbours may not.
"""

from tf_seg.layers.batch_norm import BatchNorm
from tf_seg.layers.dropout import PointDropout
from tf_seg.layers.feature_propagation import AdditiveAttention, FeaturePropagation
from tf_seg.layers.gather import gather_points, interpolate_points
from tf_seg.layers.global_attention import (
    GroupAttention,
    PointAdaptiveAggregation,
    PointIndependentAttention,
    RandomCrossAttention,
)
from tf_seg.layers.gumbel_softmax import GumbelSoftmax
from tf_seg.layers.local_aggregation import AttentivePooling, DilatedResidualBlock, LocalSpatialEncoding
from tf_seg.layers.sampling import NearestUpsampling, RandomSampling
from tf_seg.layers.set_abstraction import SetAbstraction
from tf_seg.layers.trunk import RandLATrunk, SegmentationHead
from tf_seg.layers.unit import Unit

__all__ = [
    "AdditiveAttention",
    "AttentivePooling",
    "BatchNorm",
    "DilatedResidualBlock",
    "FeaturePropagation",
    "GroupAttention",
    "GumbelSoftmax",
    "LocalSpatialEncoding",
    "NearestUpsampling",
    "PointAdaptiveAggregation",
    "PointDropout",
    "PointIndependentAttention",
    "RandLATrunk",
    "RandomCrossAttention",
    "RandomSampling",
    "SegmentationHead",
    "SetAbstraction",
    "Unit",
    "gather_points",
    "interpolate_points",
]
