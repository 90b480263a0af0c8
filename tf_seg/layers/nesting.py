"""Finding the layers inside a layer, which Keras lists only for a model."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers that `layer` holds directly, in the order of `layer.variables`."""
    if isinstance(layer, keras.Model):
        return layer.layers
    places = {id(variable): place for place, variable in enumerate(layer.variables)}
    found = {id(value): value for _, value in attributes(layer) if isinstance(value, keras.Layer)}
    variables = {key: [id(variable) for variable in each.variables] for key, each in found.items()}
    # A layer whose variables are not among its holder's is only referred to.
    held = [key for key in found if places.keys() >= set(variables[key])]
    return [found[key] for key in sorted(held, key=lambda key: max(map(places.__getitem__, variables[key]), default=0))]


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and the layers inside it at any depth, each once."""
    inside = (each for sublayer in sublayers(layer) for each in all_layers(sublayer))
    return list({id(each): each for each in (layer, *inside)}.values())


def attributes(layer: keras.Layer) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value in a layer's attributes and their containers, after its path, such as `("blocks", "0")`."""

    def walk(path: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
        if isinstance(value, Mapping | list | tuple):
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from walk((*path, str(key)), item)
        else:
            yield path, value.state if isinstance(value, keras.random.SeedGenerator) else value

    return walk((), vars(layer))
