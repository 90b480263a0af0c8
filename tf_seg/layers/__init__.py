"""The papers' blocks as Keras layers."""

from tf_seg.layers.batch_norm import BatchNorm
from tf_seg.layers.gather import gather_points
from tf_seg.layers.unit import Unit

__all__ = ["BatchNorm", "Unit", "gather_points"]
