"""The parts of a training step that work alike on one device and on many.

Under a strategy XLA cannot compile a step whole. So the gradients are compiled, and are applied outside.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_seg.errors import TfSegError
from tf_seg.models.optimizers import apply_fused, can_fuse


def sum_over_replicas(values: Any) -> Any:
    """The sum of a structure of tensors over all replicas, on each of them."""
    if not tf.distribute.has_strategy():
        return values
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


def average_over_replicas(variables: Sequence[keras.Variable]) -> None:
    """Gives every replica the mean of variables that each updates alone, such as batch-norm statistics."""
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    variables = [variable for variable in variables if tf.as_dtype(variable.dtype).is_floating]
    if replicas > 1 and variables:
        # A worker sends a sum to its operand's device, and a variable's bare value has none.
        totals = sum_over_replicas([tf.identity(variable.value) for variable in variables])
        for variable, total in zip(variables, totals, strict=True):
            variable.assign(total / replicas)


class Accumulator:
    """Sums what `function(inputs, labels, labelled)` returns over the micro-batches of a batch, compiling it once.

    `labelled` is the count of labelled points in the whole batch of all replicas, and at least 1.
    """

    def __init__(self, function: Callable[..., Any], parts: int, jit_compile: bool) -> None:
        self.function = tf.function(function, jit_compile=jit_compile, autograph=False)
        self.parts = parts

    def __call__(self, inputs: dict[str, tf.Tensor], labels: tf.Tensor) -> Any:
        labels = tf.cast(labels, tf.int32)
        labelled = tf.maximum(sum_over_replicas(tf.reduce_sum(tf.cast(labels >= 0, tf.float32))), 1.0)
        if self.parts == 1:
            return self.function(inputs, labels, labelled)
        batches = tf.nest.map_structure(self._split, (inputs, labels))

        def arguments(index: tf.Tensor | int) -> tuple[Any, ...]:
            return *tf.nest.map_structure(lambda tensor: tensor[index], batches), labelled

        def add_part(index: tf.Tensor, total: Any) -> tuple[tf.Tensor, Any]:
            return index + 1, tf.nest.map_structure(tf.add, total, self.function(*arguments(index)))

        outputs = self.function.get_concrete_function(*arguments(0)).structured_outputs
        zeros = tf.nest.map_structure(lambda output: tf.zeros(output.shape, output.dtype), outputs)
        return tf.while_loop(lambda index, _: index < self.parts, add_part, (0, zeros), parallel_iterations=1)[1]

    def _split(self, tensor: tf.Tensor) -> tf.Tensor:
        size = tensor.shape[0]
        if size is not None and size % self.parts:
            raise TfSegError(
                f"accumulate={self.parts} does not divide a device's batch of {size}. Change it or batch_size."
            )
        return tf.reshape(tensor, tf.concat([[self.parts, -1], tf.shape(tensor)[1:]], axis=0))


class Descent:
    """An optimiser with the variables that it alone updates."""

    def __init__(self, optimizer: keras.Optimizer, variables: Sequence[keras.Variable], jit_compile: bool) -> None:
        self.optimizer = optimizer
        self.variables = list(variables)
        if not optimizer.built:
            optimizer.build(self.variables)
        self._apply_alone = tf.function(self._apply, jit_compile=jit_compile, autograph=False)

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        """The dense gradients of `loss`, times the optimiser's loss scale if it has one."""
        gradients = tape.gradient(
            loss,
            [variable.value for variable in self.variables],
            output_gradients=self.loss_scale(),
            unconnected_gradients="zero",
        )
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    def loss_scale(self) -> tf.Tensor:
        return self.optimizer.scale_loss(tf.ones(()))

    def apply(self, gradients: list[tf.Tensor]) -> None:
        """Takes one step along the sum of the replicas' gradients."""
        if can_fuse(self.optimizer, self.variables):
            apply_fused(self.optimizer, sum_over_replicas(gradients), self.variables)
        elif tf.distribute.has_strategy():
            self._apply(self._share_overflow(gradients))
        else:
            self._apply_alone(gradients)

    def apply_if(self, condition: Callable[[], tf.Tensor], gradients: list[tf.Tensor]) -> None:
        """Takes a step, or leaves the variables and the optimiser as they are. Replicas must agree on which."""

        # Applying synchronises the replicas, which a replica may not do from inside a branch of its own.
        def branch(strategy: tf.distribute.Strategy, gradients: list[tf.Tensor]) -> None:
            def step() -> None:
                strategy.extended.call_for_each_replica(self.apply, args=(gradients,))

            tf.cond(condition(), step, lambda: None)

        tf.distribute.get_replica_context().merge_call(branch, args=(gradients,))

    def _apply(self, gradients: list[tf.Tensor]) -> None:
        self.optimizer.apply(gradients, self.variables)

    def _share_overflow(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        # Keras looks for overflow before it sums the replicas, so one that overflows has to tell the others.
        if not isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            return gradients
        overflows = sum_over_replicas(tf.cast(~self.optimizer.check_finite(gradients), tf.float32))
        return [tf.where(overflows > 0, float("nan"), gradients[0]), *gradients[1:]]
