"""A step of Keras's Adam or Muon, on its own variables, by TensorFlow's fused kernels.

Keras spells the update out in dozens of ops for each variable, and evaluates the schedule again for each. For a few
hundred variables that takes longer to trace and compile than all the rest of a first step.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("tf_seg")
class Muon(keras.optimizers.Muon):
    """Orthogonalised momentum (Jordan et al., 2024) for the hidden matrices, and Adam for all else.

    A matrix whose shorter side is over 128 is left to Adam too: orthogonalising it would cost more than its gradient.
    """

    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        is_hidden = not {"stem", "logits"} & set(variable.path.split("/"))
        return not (variable.ndim == 2 and 8 <= min(variable.shape) <= 128 and is_hidden)


def can_fuse(optimizer: keras.Optimizer, variables: Sequence[keras.Variable]) -> bool:
    """Whether `apply_fused` covers all that this optimiser would do. It has clipping, weight decay and averaging."""
    if type(optimizer) is Muon:
        is_plain = optimizer.nesterov and optimizer.adam_lr_ratio == 1
        is_plain = is_plain and optimizer.adam_weight_decay == optimizer.weight_decay
    else:
        is_plain = type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not optimizer.amsgrad
    extras = ("ema_overwrite_frequency", "gradient_accumulation_steps", "loss_scale_factor")
    return (
        is_plain
        and not any(getattr(optimizer, name) for name in extras)
        and all(each.dtype == "float32" and not (each.constraint or each.overwrite_with_gradient) for each in variables)
    )


def apply_fused(optimizer: keras.Optimizer, gradients: list[tf.Tensor], variables: Sequence[keras.Variable]) -> None:
    """Updates this replica's copy of the variables, given gradients that are already summed over replicas."""
    if isinstance(optimizer, Muon):
        betas = optimizer.adam_beta_1, optimizer.adam_beta_2
        momentums, velocities = optimizer.momentums, optimizer.adam_velocities
    else:
        betas, momentums, velocities = (optimizer.beta_1, optimizer.beta_2), optimizer._momentums, optimizer._velocities
    rate = tf.cast(tf.convert_to_tensor(optimizer.learning_rate), tf.float32)
    step = tf.cast(optimizer.iterations + 1, tf.float32)
    beta_1, beta_2, epsilon = (tf.constant(x, tf.float32) for x in (*betas, optimizer.epsilon))
    coefficients = {"beta1": beta_1, "beta2": beta_2, "beta1_power": beta_1**step, "beta2_power": beta_2**step}
    decay = rate * (optimizer.weight_decay or 0.0)
    averaging = tf.where(step > 1, 1 - float(optimizer.ema_momentum), 1.0)

    @tf.function(autograph=False)  # Traced once for each shape.
    def orthogonalize(gradient: tf.Tensor, before: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        after = optimizer.momentum * before + gradient
        direction = optimizer.zeropower_via_newtonschulz5(gradient + optimizer.momentum * after, optimizer.ns_steps)
        return optimizer.lr_adjust(direction), after

    for gradient, variable in zip(optimizer._clip_gradients(gradients), variables, strict=True):
        index, handle = optimizer._get_variable_index(variable), variable.value.handle
        momentum, velocity = momentums[index].value, velocities[index]
        if optimizer.weight_decay and optimizer._use_weight_decay(variable):
            tf.raw_ops.ResourceApplyGradientDescent(var=handle, alpha=decay, delta=variable.value)
        if velocity is None:
            direction, after = orthogonalize(gradient, tf.convert_to_tensor(momentum))
            tf.raw_ops.AssignVariableOp(resource=momentum.handle, value=after)
            tf.raw_ops.ResourceApplyGradientDescent(var=handle, alpha=rate, delta=direction)
        else:
            slots = {"var": handle, "m": momentum.handle, "v": velocity.value.handle}
            tf.raw_ops.ResourceApplyAdam(**slots, lr=rate, epsilon=epsilon, grad=gradient, **coefficients)
        if optimizer.use_ema:
            average = optimizer._model_variables_moving_average[index].value
            gap = tf.raw_ops.Sub(x=average, y=variable.value)
            tf.raw_ops.ResourceApplyGradientDescent(var=average.handle, alpha=averaging, delta=gap)
    optimizer.iterations.assign_add(1)
