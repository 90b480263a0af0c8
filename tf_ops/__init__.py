"""Point-cloud geometry as TensorFlow ops: C++ kernels compiled on first use, and stock-TensorFlow definitions."""

from tf_ops.backend import portable
from tf_ops.build import library_path
from tf_ops.ops import (
    Voxels,
    ball_query,
    farthest_point_sample,
    grid_subsample,
    knn,
    knn_level,
    three_interpolate,
    three_nn,
)

__all__ = [
    "Voxels",
    "ball_query",
    "farthest_point_sample",
    "grid_subsample",
    "knn",
    "knn_level",
    "library_path",
    "portable",
    "three_interpolate",
    "three_nn",
]
