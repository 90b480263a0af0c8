"""What every model shares: the geometry contract, building and serialisation."""

import inspect
from types import MappingProxyType
from typing import Any

import keras
import tensorflow as tf

from tf_seg.models.balls import BallPyramid
from tf_seg.models.keras_training import PointTraining, Tensors
from tf_seg.models.padding import cycle
from tf_seg.settings.specs import register
from tf_seg.settings.specs.built_in import ANY_MODEL

# Building only traces shapes, so this costs nothing. Any pyramid of power-of-two ratios divides it.
BUILD_POINTS = 2**16


class SegmentationModel(PointTraining):
    """A Keras model that labels each point of a crop. Subclass it, or one of the four networks, for one of your own.

    A subclass implements `geometry` and `call`, and makes its layers in `__init__`. `call` takes
    `{"features": [batch, points, num_features], **geometry}` and returns float32 logits
    `[batch, points, num_classes]`. Inputs reach `call` as float32 under mixed precision too. A subclass saves to
    `.keras` with no code of its own, and each argument of its constructor that has a default is a setting.

    Args:
        num_classes: How many classes it tells apart.
        num_features: The width of `features`, which begin with the three coordinates.
        **kwargs: Those of any `keras.Model`, such as `name` and `dtype`.

    Example:
        >>> class Pointwise(SegmentationModel):
        ...     def __init__(self, num_classes, num_features, **kwargs):
        ...         super().__init__(num_classes, num_features, **kwargs)
        ...         self.logits = keras.layers.Dense(num_classes, name="logits")
        ...
        ...     def geometry(self, xyz, size=None):
        ...         return {"xyz": self.cycle(xyz, size)}
        ...
        ...     def call(self, inputs):
        ...         return self.logits(inputs["features"])
        >>> tf_seg.build_model(Pointwise, num_classes=2, num_features=3).count_params()
        8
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
        super().__init__(num_classes, autocast=False, **kwargs)
        self.num_features = num_features

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        register(cls)
        keras.saving.register_keras_serializable(package=cls.__module__.partition(".")[0])(cls)

    def __dir__(self) -> list[str]:
        # Keras loads weights by walking every attribute, and would follow `segmenter` round in a circle.
        return [name for name in super().__dir__() if name != "segmenter"]

    def geometry(self, xyz: tf.Tensor, size: int | None = None) -> Tensors:
        """Computes all that the network needs and that depends on the coordinates alone, such as neighbours.

        It runs in the input pipeline, on the CPU, so it may use `tf_ops`.

        Args:
            xyz: `[batch, n, 3]` coordinates, in shuffled order.
            size: With it, `n` may be dynamic, from 1 to `size`. The geometry is built on the real points, and each
                level is then padded to a static size with `cycle`, so that padded rows are exact copies.

        Returns:
            Named tensors, with the coordinates under "xyz". With `features` beside them, they are the model's inputs.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement geometry(xyz, size=None).")

    @property
    def segmenter(self) -> SegmentationModel:
        """The network that inference runs."""
        return self

    def attention(self, inputs: Tensors) -> Tensors:
        """Shows where the network attends.

        Args:
            inputs: As for `call`.

        Returns:
            Named `[batch, points]` maps, by which `tf_seg.view` colours a cloud.
        """
        return {}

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
