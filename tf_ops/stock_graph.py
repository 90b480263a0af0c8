"""What the stock definitions share: tracing, loops, input checks and the distance."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

CLOUDS = tf.TensorSpec([None, None, 3])
LENGTH = tf.TensorSpec([])
COUNT = tf.TensorSpec([], tf.int32)
MAX_COORDINATE = 1e18


def traced(*signature: tf.TensorSpec) -> Callable[[Callable[..., Any]], Any]:
    """Traces a function once for every size, on the CPU, whose sums run in input order."""

    def on_cpu(function: Callable[..., Any], *arguments: tf.Tensor) -> Any:
        with tf.device("CPU:0"):
            return function(*arguments)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        # The graph optimiser would spend seconds on a pyramid if it made a copy for each call. It does so to inline a
        # function, or to specialise one for a constant argument, and it cannot see through GuaranteeConst.
        graph = tf.function(
            functools.partial(on_cpu, function), signature, autograph=False, experimental_attributes={"_noinline": True}
        )
        return lambda *arguments: graph(*(tf.raw_ops.GuaranteeConst(input=argument) for argument in arguments))

    return decorate


def loop(condition: Callable[..., Any], body: Callable[..., Any], *state: Any) -> Any:
    """A `tf.while_loop` whose tensors keep their ranks but may change their sizes."""
    state = tf.nest.map_structure(tf.convert_to_tensor, state)
    ranks = tf.nest.map_structure(lambda tensor: tf.TensorShape([None] * tensor.shape.rank), state)
    return tf.while_loop(condition, body, state, shape_invariants=ranks)


def requiring(*rules: tuple[tf.Tensor, str]) -> Any:
    """A context whose ops run only if every condition holds, and otherwise fail with that condition's message."""
    return tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[message]) for holds, message in rules])


def in_range(cloud: tf.Tensor, name: str) -> tuple[tf.Tensor, str]:
    return tf.reduce_all(tf.abs(cloud) < MAX_COORDINATE), f"{name} must be finite, and smaller than 1e18"


def is_length(length: tf.Tensor, name: str) -> tuple[tf.Tensor, str]:
    return (length > 0) & (length < MAX_COORDINATE), f"{name} must be positive and finite"


def squared_distance(first: Sequence[tf.Tensor], second: Sequence[tf.Tensor]) -> tf.Tensor:
    """(dx² + dy²) + dz², between points that are given as three columns each."""
    x, y, z = map(tf.math.squared_difference, first, second)
    # The abs changes no value. It stops the graph optimiser from reordering the sum, which would change its last bit.
    return tf.abs(x + y) + z
