"""From a model's name to its class and spec, and back.

An installed class is named by its entry point in the group `tf_seg.models`, and any other by its bare class name.
No name ever imports anything but an entry point, so a run cannot bring code with it.
"""

import sys
from importlib.metadata import EntryPoint
from typing import Any

from tf_seg.errors import TfSegError
from tf_seg.settings.parsing import require_known
from tf_seg.settings.plugins import installed
from tf_seg.settings.specs.built_in import BUILT_IN, with_adversary
from tf_seg.settings.specs.constructors import fitted_spec
from tf_seg.settings.specs.spec import ModelSpec

_GROUP = "tf_seg.models"
_unpackaged: dict[str, type] = {}


def register(model: type) -> None:
    """Makes a class of one's own known by its bare name, in place of any earlier one of that name."""
    path = f"{model.__module__}:{model.__qualname__}"
    if not _is_built_in(path) and all(point.value != path for point in installed(_GROUP)):
        _unpackaged[model.__name__] = model


def model_name(model: str | type) -> str:
    """The name that a run gives a class, which then leads back to this very class. A name is returned as it is."""
    if isinstance(model, str):
        return model
    if not isinstance(model, type) or not hasattr(model, "spec"):
        raise TfSegError(f"model={model} is neither the name of a model nor a subclass of SegmentationModel.")
    points = installed(_GROUP)
    if point := next((point for point in points if point.module in sys.modules and point.load() is model), None):
        return point.name
    if _is_built_in(model.__module__):
        raise TfSegError(f"{model.__name__} is no network by itself. Give a subclass, or the name of a model.")
    if model.__name__ in points.names:
        raise TfSegError(f"A run could not tell the class {model.__name__} from the installed model. Rename it.")
    _unpackaged[model.__name__] = model
    return model.__name__


def model_class(name: str) -> Any:
    """The class of an entry point, or one of that bare name that has been imported or installed."""
    point = _entry_point(name)
    return point.load() if point else _unpackaged[name]


def is_installed(name: str) -> bool:
    """Whether another process would find the same class by this name."""
    return _entry_point(name) is not None


def model_spec(name: str, adversarial: bool = False) -> ModelSpec:
    """The spec of the model `name`, with the adversary's if `adversarial`. A built-in model is not imported."""
    spec = BUILT_IN.get(name) or fitted_spec(model_class(name))
    return with_adversary(spec) if adversarial else spec


def _entry_point(name: str) -> EntryPoint | None:
    """The entry point that serves `name`, or None where an unpackaged class does."""
    points = installed(_GROUP)
    if name in points.names:
        return points[name]
    if name in _unpackaged:
        return None
    # A run holds a bare name only for a class of the user's, so a built-in class of that name must not serve.
    namesakes = {point.value: point for point in points if point.attr == name and not _is_built_in(point.value)}
    if len(namesakes) != 1:
        require_known(
            name,
            {*points.names, *_unpackaged},
            f"a model ({', '.join(sorted(points.names))})",
            "A class of your own must be imported first; for the command line, install it with an entry point in the"
            f" group {_GROUP}.",
        )
    return namesakes.popitem()[1]


def _is_built_in(path: str) -> bool:
    return path.startswith("tf_seg.")
