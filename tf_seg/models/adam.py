"""A step of Keras's Adam, on its own variables, by TensorFlow's fused kernel.

Keras spells the update out in dozens of ops for each variable, and evaluates the schedule again for each. For a few
hundred variables that takes longer to trace and compile than all the rest of a first step.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf


def is_plain_adam(optimizer: keras.Optimizer, variables: Sequence[keras.Variable]) -> bool:
    """Whether `apply_adam` covers all that this optimiser would do. It has clipping, weight decay and averaging."""
    if type(optimizer) not in (keras.optimizers.Adam, keras.optimizers.AdamW):
        return False
    extras = ("amsgrad", "ema_overwrite_frequency", "gradient_accumulation_steps", "loss_scale_factor")
    return not any(getattr(optimizer, name) for name in extras) and all(
        variable.dtype == "float32" and not variable.constraint and not variable.overwrite_with_gradient
        for variable in variables
    )


def apply_adam(
    optimizer: keras.optimizers.Adam, gradients: list[tf.Tensor], variables: Sequence[keras.Variable]
) -> None:
    """Updates this replica's copy of the variables, given gradients that are already summed over replicas."""
    rate = tf.cast(tf.convert_to_tensor(optimizer.learning_rate), tf.float32)
    step = tf.cast(optimizer.iterations + 1, tf.float32)
    beta_1, beta_2, epsilon = (
        tf.constant(x, tf.float32) for x in (optimizer.beta_1, optimizer.beta_2, optimizer.epsilon)
    )
    coefficients = {"beta1": beta_1, "beta2": beta_2, "beta1_power": beta_1**step, "beta2_power": beta_2**step}
    decay = rate * (optimizer.weight_decay or 0.0)
    averaging = tf.where(step > 1, 1 - float(optimizer.ema_momentum), 1.0)
    for gradient, variable in zip(optimizer._clip_gradients(gradients), variables, strict=True):
        index, handle = optimizer._get_variable_index(variable), variable.value.handle
        if optimizer.weight_decay and optimizer._use_weight_decay(variable):
            tf.raw_ops.ResourceApplyGradientDescent(var=handle, alpha=decay, delta=variable.value)
        tf.raw_ops.ResourceApplyAdam(
            var=handle,
            m=optimizer._momentums[index].value.handle,
            v=optimizer._velocities[index].value.handle,
            lr=rate,
            epsilon=epsilon,
            grad=gradient,
            **coefficients,
        )
        if optimizer.use_ema:
            average = optimizer._model_variables_moving_average[index].value
            gap = tf.raw_ops.Sub(x=average, y=variable.value)
            tf.raw_ops.ResourceApplyGradientDescent(var=average.handle, alpha=averaging, delta=gap)
    optimizer.iterations.assign_add(1)
