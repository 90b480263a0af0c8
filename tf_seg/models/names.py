"""The names under which a model's variables are stored, such as `trunk/encoder_0/narrow/kernel`.

A name is the path of the `name=` arguments from the model down to the variable. `variable.path` will not do: it holds
the names that Keras makes from a class and a counter, and it depends on where a layer was first built.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import keras

from tf_seg.layers.nesting import attributes, sublayers
from tf_seg.models.base import SegmentationModel

Variables = dict[str, keras.Variable]
Parts = dict[str, keras.Layer | keras.Variable]

SLOTS = ("average", "momentum", "velocity")
"""What an optimiser may keep for each weight."""


def named_parts(layer: keras.Layer) -> Parts:
    """A layer's own variables, then its sublayers that hold any, in Keras's order.

    A plug-in's part that has no name of its own takes that of its attribute, or failing that, its place.
    """
    children, held = sublayers(layer), sorted(attributes(layer), key=lambda pair: ".".join(pair[0]))
    # A variable that is an attribute of this layer is its own, even if a sublayer holds it too.
    below = {id(variable) for child in children for variable in child.variables} - {id(value) for _, value in held}
    own = {id(variable): variable for variable in layer.variables if id(variable) not in below}
    parts = [*own.values(), *(child for child in children if child.variables)]
    uses = Counter(part.name for part in parts)
    public = {id(value): ".".join(path) for path, value in held if not any(key.startswith("_") for key in path)}
    is_built_in = type(layer).__module__.startswith("tf_seg.")

    def name(place: int, part: keras.Layer | keras.Variable) -> str:
        if part is getattr(layer, "segmenter", None):
            return "segmenter"
        if uses[part.name] == 1 and (is_built_in or not _has_automatic_name(part)):
            return part.name
        if (attribute := public.get(id(part))) is None:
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


def _has_automatic_name(part: keras.Layer | keras.Variable) -> bool:
    kind = re.sub(r"[\W_]", "", type(part).__name__.lower())
    return bool(re.fullmatch(rf"{kind}\d*", part.name.replace("_", "")))
