"""Chooses between the compiled ops and their stock-TensorFlow definitions."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tf_ops.build import library_path

_portable = contextvars.ContextVar("portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Makes this thread's calls use stock TensorFlow ops alone, so that a saved graph loads without this package.

    A `tf.function` keeps the ops that it was traced with, so make a new one inside the block.

    Returns:
        A context manager.

    Example:
        >>> import tf_ops
        >>> with tf_ops.portable():
        ...     tf_ops.farthest_point_sample([[[0, 0, 0], [1, 0, 0], [3, 0, 0]]], 2).numpy().tolist()
        [[0, 2]]
    """
    token = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(token)


@tf.autograph.experimental.do_not_convert
def implementation(stock: Callable[..., Any]) -> Callable[..., Any]:
    """The compiled op that has the name and arguments of `stock`, or else `stock` itself."""
    library = None if _portable.get() else _library()
    return stock if library is None else getattr(library, f"tf_seg_{stock.__name__}")


@functools.cache
def _library() -> Any:
    path = library_path()
    try:
        return None if path is None else tf.load_op_library(str(path))
    except tf.errors.NotFoundError as error:
        logging.getLogger(__name__).warning(
            "The C++ ops could not be loaded (%s), so slower stock TensorFlow ops will run. "
            "Name another folder in TF_SEG_CACHE.",
            error.message,
        )
        return None
