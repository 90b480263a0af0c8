"""Shapes that may be known only when the graph runs."""

from typing import Any

import tensorflow as tf

# Each size is an int, or None where it is unknown.
Shape = tuple[Any, ...]


def dimensions(tensor: tf.Tensor) -> list[Any]:
    """The size of each axis: an int where it is known, which adds nothing to the graph, and a tensor elsewhere."""
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]
