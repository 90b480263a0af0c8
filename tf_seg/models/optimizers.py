"""The recipes' optimisers. Any of Keras's own trains a model too, but takes longer to trace and compile."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

_NOT_DECAYED = re.compile("bias|gamma|beta")


@keras.saving.register_keras_serializable("tf_seg")
class Adam(keras.Optimizer):
    """Adam (Kingma and Ba, 2015) by TensorFlow's fused kernel, with the decoupled weight decay of AdamW.

    Args:
        learning_rate: A number or a Keras schedule.
        beta_1: How much of the gradient's running mean a step keeps.
        beta_2: The same for its square.
        epsilon: Is added to the root of that square.
        kernel_decay: The weight decay of all but biases and batch norms. Unlike `exclude_from_weight_decay`, this
            survives a copy of the optimiser, such as the adversary's.
        **kwargs: Those of any `keras.Optimizer`, such as `use_ema` and `clipnorm`.

    Example:
        >>> weight = keras.Variable([1.0])
        >>> Adam(0.1).apply([tf.constant([5.0])], [weight])
        >>> round(float(weight[0]), 4)
        0.9
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        kernel_decay: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon, self.kernel_decay = beta_1, beta_2, epsilon, kernel_decay

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        # `update_step` is given one device's copy of a weight.
        updates: dict[object, tuple] = {}
        for weight in variables:
            decay = 0.0 if _NOT_DECAYED.search(weight.name) else self.kernel_decay
            copies = tf.distribute.get_strategy().experimental_local_results(weight.value)
            updates |= dict.fromkeys((copy.ref() for copy in copies), (decay, self._build_update(weight)))
        self._update_of = updates.__getitem__

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        decay, update = self._update_of(variable.ref())
        rate = tf.cast(tf.convert_to_tensor(learning_rate), variable.dtype)
        if decay:
            tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate * decay, delta=variable)
        update(tf.convert_to_tensor(gradient), variable, rate)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("beta_1", "beta_2", "epsilon", "kernel_decay")}
        return super().get_config() | own

    def _build_update(self, weight: keras.Variable) -> functools.partial:
        moments = (self.add_variable_from_reference(weight, name) for name in ("momentum", "velocity"))
        return functools.partial(self._adam_update, *moments)

    def _adam_update(
        self, momentum: keras.Variable, velocity: keras.Variable, gradient: tf.Tensor, weight: tf.Variable, rate: Any
    ) -> None:
        step = tf.cast(tf.convert_to_tensor(self.iterations) + 1, weight.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=momentum.value.handle,
            v=velocity.value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


@keras.saving.register_keras_serializable("tf_seg")
class Muon(Adam):
    """Orthogonalised Nesterov momentum (Jordan et al., 2024) for the hidden matrices, and `Adam` for all else.

    A matrix whose shorter side is over 128 is left to Adam too: orthogonalising it would cost more than its gradient.
    So are the layers named `stem` and `logits`, which is how a model marks its first and its last.
    The arguments are those of `Adam`, and `beta_1` is the momentum of both rules.

    Example:
        >>> weight = keras.Variable(tf.zeros((8, 8)))
        >>> Muon(0.1).apply([tf.linalg.diag(tf.range(1.0, 9.0))], [weight])
        >>> steps = -tf.linalg.diag_part(weight).numpy()
        >>> bool(steps.max() < 2 * steps.min())  # although the gradients differ eightfold
        True
    """

    def _build_update(self, weight: keras.Variable) -> functools.partial:
        is_hidden = not {"stem", "logits"} & set(weight.path.split("/"))
        if weight.ndim == 2 and 8 <= min(weight.shape) <= 128 and is_hidden:
            return functools.partial(self._muon_update, self.add_variable_from_reference(weight, "momentum"))
        return super()._build_update(weight)

    def _muon_update(self, momentum: keras.Variable, gradient: tf.Tensor, weight: tf.Variable, rate: Any) -> None:
        running = self.beta_1 * momentum.value + gradient
        momentum.value.assign(running)
        # The factor gives every matrix's step the same root mean square, 0.4, whatever its shape.
        direction = _orthogonalize(gradient + self.beta_1 * running) * (0.4 * max(weight.shape) ** 0.5)
        tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=rate, delta=direction)


@tf.function(autograph=False)  # Traced once for each shape.
def _orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    """Brings all singular values near 1, by five Newton-Schulz iterations with the coefficients of Jordan et al."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = (tf.transpose(matrix) if is_tall else matrix) / (tf.norm(matrix) + 1e-7)
    for _ in range(5):
        gram = tf.matmul(wide, wide, transpose_b=True)
        wide = 3.4445 * wide + (-4.775 * gram + 2.0315 * gram @ gram) @ wide
    return tf.transpose(wide) if is_tall else wide
