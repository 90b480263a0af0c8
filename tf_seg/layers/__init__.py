"""The papers' blocks as Keras layers."""

from tf_seg.layers.batch_norm import BatchNorm
from tf_seg.layers.gather import gather_points
from tf_seg.layers.global_attention import (
    GroupAttention,
    PointAdaptiveAggregation,
    PointIndependentAttention,
    RandomCrossAttention,
)
from tf_seg.layers.local_aggregation import AttentivePooling, DilatedResidualBlock, LocalSpatialEncoding
from tf_seg.layers.sampling import NearestUpsampling, RandomSampling
from tf_seg.layers.trunk import RandLATrunk, SegmentationHead
from tf_seg.layers.unit import Unit

__all__ = [
    "AttentivePooling",
    "BatchNorm",
    "DilatedResidualBlock",
    "GroupAttention",
    "LocalSpatialEncoding",
    "NearestUpsampling",
    "PointAdaptiveAggregation",
    "PointIndependentAttention",
    "RandLATrunk",
    "RandomCrossAttention",
    "RandomSampling",
    "SegmentationHead",
    "Unit",
    "gather_points",
]
