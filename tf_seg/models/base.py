"""What every model shares: the geometry contract, building, serialisation and the training step."""

import inspect
from collections.abc import Callable
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from tf_seg.errors import TfSegError
from tf_seg.models.losses import SegmentationLoss
from tf_seg.models.step import Accumulator, Descent, average_over_replicas, sum_over_replicas
from tf_seg.settings.specs import register
from tf_seg.settings.specs.built_in import ANY_MODEL

if TYPE_CHECKING:
    from tf_seg.models.balls import BallPyramid

Tensors = dict[str, tf.Tensor]

# Building only traces shapes, so this costs nothing. Any pyramid of power-of-two ratios divides it.
BUILD_POINTS = 2**16


def cycle(tensor: tf.Tensor, size: int | None) -> tf.Tensor:
    """Repeats the rows of `[batch, n, ...]` in order up to `[batch, size, ...]`. `n` may be dynamic."""
    if size is None:
        return tensor
    rows = tf.gather(tensor, tf.range(size) % tf.shape(tensor)[1], axis=1)
    return tf.ensure_shape(rows, [tensor.shape[0], size, *tensor.shape[2:]])


class SegmentationModel(keras.Model):
    """A network that labels each point of a crop.

    A subclass implements `geometry` and `call`, and makes its layers in `__init__`. `call` takes
    `{"features": [batch, points, num_features], **geometry}` and returns float32 logits
    `[batch, points, num_classes]`. The features begin with the three coordinates. Inputs reach `call` as float32 under
    mixed precision too. A subclass saves to `.keras` with no code of its own.
    """

    spec = ANY_MODEL
    cycle = staticmethod(cycle)
    # The ball groups in this model's geometry, if it has any. An adversary then shares them.
    balls: BallPyramid | None = None
    # How many of `layers` a built-in model made, where its options vary them. Format 1 held a subclass's after them.
    built_in_layers: int | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> SegmentationModel:
        # keras.Model, unlike a layer, forgets its arguments. Remembering them lets one get_config serve all.
        model = super().__new__(cls)
        bound = inspect.signature(cls.__init__).bind_partial(model, *args, **kwargs)
        bound.apply_defaults()
        names = list(bound.signature.parameters)[1:]
        arguments = {**dict(zip(names, bound.args[1:], strict=False)), **bound.kwargs}
        object.__setattr__(model, "_arguments", MappingProxyType(arguments))
        return model

    def __init__(self, num_classes: int, num_features: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.num_classes = num_classes
        self.num_features = num_features

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        register(cls)
        keras.saving.register_keras_serializable(package=cls.__module__.partition(".")[0])(cls)

    def __dir__(self) -> list[str]:
        # Keras loads weights by walking every attribute, and would follow `segmenter` round in a circle.
        return [name for name in super().__dir__() if name != "segmenter"]

    def geometry(self, xyz: tf.Tensor, size: int | None = None) -> Tensors:
        """All that the network needs and that depends on `[batch, n, 3]` coordinates alone, themselves under "xyz".

        With `size`, `n` may be dynamic, from 1 to `size`: the geometry is built on the real points, and each level is
        then padded to a static size with `cycle`, so that padded rows are exact copies.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement geometry(xyz, size=None).")

    @property
    def segmenter(self) -> SegmentationModel:
        """The network that inference runs."""
        return self

    def attention(self, inputs: Tensors) -> Tensors:
        """Named `[batch, points]` maps of where the network attends."""
        return {}

    def callbacks(self) -> list[keras.callbacks.Callback]:
        """The callbacks that a training loop must drive for this model. `fit` adds them itself."""
        return []

    def build(self, input_shape: Any = None) -> None:
        """Creates the weights by tracing `call`. They do not depend on the input's size, and nothing is computed."""
        self.compute_output_spec(self.symbolic_inputs())

    def symbolic_inputs(self) -> dict[str, keras.KerasTensor]:
        """The shapes and types that `call` receives for one crop."""
        geometry = tf.function(tf.autograph.experimental.do_not_convert(lambda xyz: self.geometry(xyz)))
        outputs = geometry.get_concrete_function(tf.TensorSpec([1, BUILD_POINTS, 3])).structured_outputs
        inputs = {name: keras.KerasTensor(tuple(value.shape), value.dtype.name) for name, value in outputs.items()}
        return {"features": keras.KerasTensor((1, BUILD_POINTS, self.num_features)), **inputs}

    def get_config(self) -> dict[str, Any]:
        return {**self._arguments, **super().get_config()}

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build()

    def compile(
        self,
        optimizer: keras.Optimizer | str = "adam",
        loss: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
        accumulate: int = 1,
        jit_compile: bool = True,
        **kwargs: Any,
    ) -> None:
        """Prepares for training, and builds the optimiser.

        `loss(labels, logits)` is a mean over labelled points, by default `SegmentationLoss()`. Each step splits its
        batch into `accumulate` micro-batches. Under `mixed_float16` the optimiser is given a loss scale.
        """
        if accumulate < 1:
            raise TfSegError(f"accumulate is {accumulate}. It counts micro-batches, so make it at least 1.")
        if not self.built:
            self.build()
        # Keras compiles a step whole, which fails on several replicas. The gradients alone compile anywhere.
        whole = jit_compile and self.distribute_strategy.num_replicas_in_sync == 1
        super().compile(optimizer=optimizer, loss=loss or SegmentationLoss(), jit_compile=whole, **kwargs)
        self._accumulator = Accumulator(self._gradients_and_logs, accumulate, bool(jit_compile))
        self._descent = Descent(self.optimizer, self.trainable_variables, self.jit_compile)

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        config = {"optimizer": self.optimizer, "loss": self.loss, "accumulate": self._accumulator.parts}
        return keras.saving.serialize_keras_object({**config, "jit_compile": self.jit_compile})

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    @property
    def state_variables(self) -> list[keras.Variable]:
        """All that a resumed run needs, in a stable order: weights, seeds and, once compiled, optimiser state."""
        return [*self.variables, *(self.optimizer.variables if self.compiled else [])]

    def fit(self, *args: Any, callbacks: list[keras.callbacks.Callback] | None = None, **kwargs: Any) -> Any:
        """Keras's `fit` on `(inputs, labels)`, with the model's own callbacks added."""
        return super().fit(*args, callbacks=[*self.callbacks(), *(callbacks or [])], **kwargs)

    @tf.autograph.experimental.do_not_convert
    def train_step(self, data: tuple[Tensors, tf.Tensor]) -> Tensors:
        """Trains on inputs and `[batch, points]` labels, where -1 is ignored. The logs cover all replicas."""
        gradients, logs = self._accumulator(*data)
        self._apply_gradients(gradients)
        average_over_replicas(self.non_trainable_weights)
        return sum_over_replicas(logs)

    def _gradients_and_logs(self, inputs: Tensors, labels: tf.Tensor, labelled: tf.Tensor) -> tuple[Any, Tensors]:
        """One micro-batch's share of the gradients and the logs of a global batch with `labelled` points."""
        with tf.GradientTape() as tape:
            logs = self._supervised_logs(labels, self(inputs, training=True), labelled)
        return self._descent.gradients(tape, logs["loss"]), logs

    def _supervised_logs(self, labels: tf.Tensor, logits: tf.Tensor, labelled: tf.Tensor) -> Tensors:
        share = tf.reduce_sum(tf.cast(labels >= 0, tf.float32)) / labelled
        correct = tf.reduce_sum(tf.cast(tf.argmax(logits, axis=-1, output_type=tf.int32) == labels, tf.float32))
        loss = share * self.loss(labels, logits) + self._batch_share() * sum(self.losses)
        return {"loss": loss, "accuracy": correct / labelled}

    def _batch_share(self) -> float:
        """The part of the global batch's crops that one micro-batch holds."""
        return 1 / (self._accumulator.parts * tf.distribute.get_strategy().num_replicas_in_sync)

    def _apply_gradients(self, gradients: Any) -> None:
        self._descent.apply(gradients)
