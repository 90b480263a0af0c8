"""What Keras leaves each layer to write for itself."""

import inspect
from types import MappingProxyType
from typing import Any, Self

import keras


class Block(keras.layers.Layer):
    """A layer whose config holds every argument of its constructor, and whose sublayers follow its settings."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Keras's automatic config gives up at an argument that is an object, such as an initialiser or a dtype policy.
        layer = super().__new__(cls, *args, **kwargs)
        bound = inspect.signature(cls.__init__).bind_partial(layer, *args, **kwargs)
        bound.apply_defaults()
        arguments = dict(zip(list(bound.signature.parameters)[1:], bound.args[1:], strict=False)) | bound.kwargs
        object.__setattr__(layer, "_arguments", MappingProxyType(arguments))
        return layer

    def get_config(self) -> dict[str, Any]:
        arguments = keras.tree.map_structure(keras.saving.serialize_keras_object, dict(self._arguments))
        return arguments | super().get_config()

    def inherited(self, name: str, **options: Any) -> dict[str, Any]:
        """The arguments of a sublayer called `name`: this layer's dtype policy and `trainable`, then `options`."""
        return {"name": name, "dtype": self.dtype_policy, "trainable": self.trainable, **options}
