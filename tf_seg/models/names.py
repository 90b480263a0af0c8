"""The names under which a model's variables are stored, such as `trunk/encoder_0/narrow/kernel`.

A name is the path of the `name=` arguments from the model down to the variable. `variable.path` will not do: it holds
the names that Keras makes from a class and a counter, and it depends on where a layer was first built.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras

from tf_seg.models.base import SegmentationModel

Variables = dict[str, keras.Variable]
Parts = dict[str, keras.Layer | keras.Variable]

SLOTS = ("average", "momentum", "velocity")
"""What an optimiser may keep for each weight."""


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers that `layer` has been given, in that order, with any that it has since replaced."""
    return layer._flatten_layers(include_self=False, recursive=False)  # Keras has a public list only for a Model.


def named_parts(layer: keras.Layer) -> Parts:
    """A layer's own variables, then its sublayers that hold any, in Keras's order.

    A plug-in's part that has no name of its own takes that of its attribute, or failing that, its place.
    """
    parts = [*_own_variables(layer), *(each for each in sublayers(layer) if each.variables)]
    uses = Counter(part.name for part in parts)
    attributes = {id(value): name for name, value in sorted(_attributes(vars(layer)), key=lambda pair: pair[0])}
    is_built_in = type(layer).__module__.startswith("tf_seg.")

    def name(place: int, part: keras.Layer | keras.Variable) -> str:
        if part is getattr(layer, "segmenter", None):
            return "segmenter"
        if uses[part.name] == 1 and (is_built_in or not _has_automatic_name(part)):
            return part.name
        if (attribute := attributes.get(id(part))) is None:
            return f"#{place}"
        is_taken = attribute in uses and attribute != part.name
        return f".{attribute}" if is_taken else attribute

    return {name(place, part): part for place, part in enumerate(parts)}


def named_variables(layer: keras.Layer, parts: Callable[[keras.Layer], Parts] = named_parts) -> Variables:
    """The weights and seeds of a layer, in the order of `parts`. A shared variable has the least of its names."""

    def walk(layer: keras.Layer, prefix: str) -> Iterator[tuple[str, keras.Variable]]:
        for name, part in parts(layer).items():
            yield from walk(part, f"{prefix}{name}/") if isinstance(part, keras.Layer) else [(prefix + name, part)]

    found = list(walk(layer, ""))
    least = {id(variable): name for name, variable in sorted(found, key=lambda pair: pair[0], reverse=True)}
    return {least[id(variable)]: variable for _, variable in found}


def named_weights(layer: keras.Layer) -> Variables:
    """`layer.weights` by name."""
    names = {id(variable): name for name, variable in named_variables(layer).items()}
    return {names[id(weight)]: weight for weight in layer.weights}


def named_state(model: SegmentationModel) -> Variables:
    """`model.state_variables` by name: a weight's momentum is `<weight>:momentum`, and a counter `iteration:0`."""
    names = {id(variable): name for name, variable in named_variables(model).items()}
    # Keras names an optimiser's variable after its weight's path. Where paths repeat, they come in the same order.
    of_optimizers = defaultdict(list)
    for variable in model.state_variables:
        if id(variable) not in names:
            of_optimizers[variable.name, tuple(variable.shape)].append(variable)
    for weight in model.variables:
        for slot in SLOTS if weight.trainable else ():
            if waiting := of_optimizers[f"{weight.path.replace('/', '_')}_{slot}", tuple(weight.shape)]:
                names[id(waiting.pop(0))] = f"{names[id(weight)]}:{slot}"
    counters: Counter[str] = Counter()
    for variable in model.state_variables:
        if id(variable) not in names:
            name = "variable" if _has_automatic_name(variable) or variable.name.endswith(SLOTS) else variable.name
            names[id(variable)] = f"{name}:{counters[name]}"
            counters[name] += 1
    return {names[id(variable)]: variable for variable in model.state_variables}


def _own_variables(layer: keras.Layer) -> list[keras.Variable]:
    """Keras lists them first, and does not repeat one that a sublayer holds too."""
    variables = {id(variable): variable for variable in layer.variables}
    below = {id(variable): variable for sublayer in sublayers(layer) for variable in sublayer.variables}
    own: list[keras.Variable] = []
    while variables and list(variables) != list(below):
        own.append(variables.pop(next(iter(variables))))
        below.pop(id(own[-1]), None)
    return own


def _has_automatic_name(part: keras.Layer | keras.Variable) -> bool:
    kind = re.sub(r"[\W_]", "", type(part).__name__.lower())
    return bool(re.fullmatch(rf"{kind}\d*", part.name.replace("_", "")))


def _attributes(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """What the public attributes hold, with the items of lists and dictionaries as `blocks.0`."""
    for key, value in values.items():
        if str(key).startswith("_"):
            continue
        if isinstance(value, Mapping | list | tuple):
            yield from _attributes(value if isinstance(value, Mapping) else dict(enumerate(value)), f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value.state if isinstance(value, keras.random.SeedGenerator) else value
