"""The parts of a training step that work alike on one device and on many.

Under a strategy XLA cannot compile a step whole. There the gradients are compiled, and are applied outside.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_seg.errors import TfSegError
from tf_seg.models.optimizers import Adam


class BatchShare(NamedTuple):
    """The part of the whole batch, over all replicas, that one micro-batch holds."""

    points: tf.Tensor
    """Of the labelled points."""
    crops: float


def replicas() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def sum_over_replicas(values: Any) -> Any:
    """The sum of a structure of tensors over all replicas, on each of them."""
    if not tf.distribute.has_strategy():
        return values
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


def average_over_replicas(variables: Sequence[keras.Variable]) -> None:
    """Gives every replica the mean of variables that each updates alone, such as batch-norm statistics."""
    variables = [variable for variable in variables if tf.as_dtype(variable.dtype).is_floating]
    if replicas() > 1 and variables:
        # A worker sends a sum to its operand's device, and a variable's bare value has none.
        totals = sum_over_replicas([tf.identity(variable.value) for variable in variables])
        for variable, total in zip(variables, totals, strict=True):
            variable.assign(total / replicas())


class Accumulator:
    """Sums what `function(inputs, labels, weights, share)` returns over the `parts` micro-batches of a batch."""

    def __init__(self, function: Callable[..., Any], parts: int, jit_compile: bool) -> None:
        if parts < 1:
            raise TfSegError(f"accumulate is {parts}. It counts micro-batches, so make it at least 1.")
        self.function, self.parts, self.jit_compile = function, parts, jit_compile
        self._compiled = tf.function(self._one_part, jit_compile=jit_compile, autograph=False)

    def __call__(self, inputs: dict[str, tf.Tensor], labels: tf.Tensor, weights: tf.Tensor | None, eager: bool) -> Any:
        batch = (inputs, labels) if weights is None else (inputs, labels, weights)
        labelled = tf.maximum(sum_over_replicas(_labelled(labels)), 1.0)
        run = self._one_part if eager else self._compiled
        if self.parts == 1:  # Within a graph, one more is worth its tracing only for XLA.
            return (self._one_part if tf.inside_function() and not self.jit_compile else run)(batch, labelled)
        split = tf.nest.map_structure(self._split, batch)

        def part(index: tf.Tensor | int) -> tuple:
            return tf.nest.map_structure(lambda tensor: tensor[index], split)

        if eager:
            return tf.nest.map_structure(lambda *each: sum(each), *(run(part(i), labelled) for i in range(self.parts)))

        def add_part(index: tf.Tensor, total: Any) -> tuple[tf.Tensor, Any]:
            return index + 1, tf.nest.map_structure(tf.add, total, run(part(index), labelled))

        outputs = self._compiled.get_concrete_function(part(0), labelled).structured_outputs
        zeros = tf.nest.map_structure(lambda output: tf.zeros(output.shape, output.dtype), outputs)
        return tf.while_loop(lambda index, _: index < self.parts, add_part, (0, zeros), parallel_iterations=1)[1]

    def _one_part(self, batch: tuple, labelled: tf.Tensor) -> Any:
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(batch)
        share = BatchShare(_labelled(labels) / labelled, 1 / (self.parts * replicas()))
        return self.function(inputs, labels, weights, share)

    def _split(self, tensor: tf.Tensor) -> tf.Tensor:
        size = tensor.shape[0]
        if size is not None and size % self.parts:
            raise TfSegError(
                f"accumulate={self.parts} does not divide a device's batch of {size}. Change it or batch_size."
            )
        return tf.reshape(tensor, tf.concat([[self.parts, -1], tf.shape(tensor)[1:]], axis=0))


def _labelled(labels: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(labels >= 0, tf.float32))


class WeightUpdate:
    """An optimiser, and the network whose trainable variables it alone updates."""

    def __init__(self, optimizer: keras.Optimizer, network: keras.Layer, jit_compile: bool) -> None:
        self.optimizer, self.network = optimizer, network
        if not optimizer.built:
            optimizer.build(network.trainable_variables)
        self._needs_xla = jit_compile and not isinstance(optimizer, Adam)  # Ours has fused kernels.
        self._compiled = tf.function(self._apply, jit_compile=self._needs_xla, autograph=False)

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        """The dense gradients of `loss`, times the optimiser's loss scale if it has one."""
        variables = [variable.value for variable in self.network.trainable_variables]
        gradients = tape.gradient(loss, variables, output_gradients=self.loss_scale(), unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    def loss_scale(self) -> tf.Tensor:
        return self.optimizer.scale_loss(tf.ones(()))

    def apply(self, gradients: list[tf.Tensor], eager: bool) -> None:
        """Takes one step along the sum of the replicas' gradients."""
        if eager or tf.distribute.has_strategy() or (tf.inside_function() and not self._needs_xla):
            self._apply(self._share_overflow(gradients))
        else:
            self._compiled(gradients)

    def apply_if(self, condition: Callable[[], tf.Tensor], gradients: list[tf.Tensor], eager: bool) -> None:
        """Takes a step, or leaves the variables and the optimiser as they are. Replicas must agree on which."""

        # Applying synchronises the replicas, which a replica may not do from inside a branch of its own.
        def branch(strategy: tf.distribute.Strategy, gradients: list[tf.Tensor]) -> None:
            def step() -> None:
                strategy.extended.call_for_each_replica(self.apply, args=(gradients, eager))

            tf.cond(condition(), step, lambda: None)

        tf.distribute.get_replica_context().merge_call(branch, args=(gradients,))

    def _apply(self, gradients: list[tf.Tensor]) -> None:
        self.optimizer.apply(gradients, self.network.trainable_variables)

    def _share_overflow(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        # Keras looks for overflow before it sums the replicas, so one that overflows has to tell the others.
        if not isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            return gradients
        overflows = sum_over_replicas(tf.cast(~self.optimizer.check_finite(gradients), tf.float32))
        return [tf.where(overflows > 0, float("nan"), gradients[0]), *gradients[1:]]
