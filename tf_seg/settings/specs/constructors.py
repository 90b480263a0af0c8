"""Which options a model class takes: those that its constructor names, and those that its `**kwargs` pass on."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from tf_seg.errors import TfSegError
from tf_seg.settings.schema import Settings
from tf_seg.settings.specs.built_in import ADVERSARY
from tf_seg.settings.specs.spec import ModelSpec

NO_DEFAULT = inspect.Parameter.empty
"""Stands for the default of an option that has none, or whose default the constructor works out."""
_NOT_OPTIONS = ("num_classes", "num_features", "segmenter")
_probing = threading.RLock()


@functools.cache
def option_defaults(model: Any) -> dict[str, Any]:
    """The options of a model class, which are its setting keys, with their defaults.

    A parent's option is one of them unless a constructor on the way gives it a value itself, or passes nothing on.
    """
    own, *parents = (each for each in model.__mro__ if "__init__" in vars(each) and hasattr(each, "spec"))
    defaults = _named_options(own)
    for parent in parents:
        for key, default in _named_options(parent).items():
            if key not in defaults and _arguments(model, parent, **{key: default}).get(key, ...) is default:
                defaults[key] = NO_DEFAULT if key in _arguments(model, parent) else default
    return defaults


def network_options(model: type, settings: Settings) -> dict[str, Any]:
    """Those of a run's `model_options` that go to the constructor of `model`, and not to an adversary alone."""
    if not settings.adversarial:
        return settings.model_options
    options, taken = settings.model_options, option_defaults(model)
    # A stored run spells out every option that its network was given. Where it lacks some of a parent's, none was
    # passed on in its training, and its `radii` and their like are the adversary's.
    if options.keys() >= ADVERSARY.options.keys() and any(
        key not in options for key, default in taken.items() if default is not NO_DEFAULT
    ):
        taken = _named_options(model)
    return {key: value for key, value in options.items() if key in taken or key not in ADVERSARY.options}


def _named_options(model: Any) -> dict[str, Any]:
    """The options that stand in the signature of a class's constructor, with their defaults."""
    _, *parameters = inspect.signature(model.__init__).parameters.values()
    return {
        each.name: each.default
        for each in parameters
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and each.name not in _NOT_OPTIONS
    }


def _arguments(model: Any, parent: Any, **options: Any) -> dict[str, Any]:
    """What the constructor of `parent` receives when `model` is given `options`; nothing, if the call fails before.

    No signature tells this, so the call is tried. It is stopped at the parent, which therefore makes no layers.
    """
    options |= {"num_classes": 13, "num_features": 6}
    received: dict[str, Any] = {}

    def stop(self: Any, *args: Any, **kwargs: Any) -> None:
        if self is not probe:
            return constructor(self, *args, **kwargs)
        received.update(inspect.signature(constructor).bind(self, *args, **kwargs).arguments)
        raise RuntimeError

    with _probing, contextlib.suppress(Exception):
        probe, constructor = model.__new__(model, **options), parent.__init__
        parent.__init__ = functools.wraps(constructor)(stop)
        try:
            probe.__init__(**options)
        finally:
            parent.__init__ = constructor
    return received


def fitted_spec(model: Any) -> ModelSpec:
    """A class's `spec`, with the options that its constructor takes, and nothing about those that it does not."""
    spec, defaults = model.spec, option_defaults(model)

    def applies(key: str) -> bool:
        """A default that the spec would refuse shows that the class means something else by the name."""
        if key in spec.options and key not in defaults:
            return False
        try:
            spec.parse({} if (default := defaults.get(key)) is None or default is NO_DEFAULT else {key: default})
        except TfSegError:
            return False
        return True

    def kept(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if applies(key)}

    limits = kept(spec.options)
    return ModelSpec(
        options={key: limits.get(key, Any) for key in defaults},
        paper=kept(spec.paper),
        modern=kept(spec.modern),
        space=kept(spec.space),
        levels={key: defaults[key] for key in kept(spec.levels) if isinstance(defaults[key], Sequence)},
    )
