"""Search spaces as data: for each setting, a list of values or a range. Nothing here imports TensorFlow."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from tf_seg.errors import TfSegError
from tf_seg.settings import Settings
from tf_seg.settings.parsing import validate
from tf_seg.settings.schema import Schema


class Range(Schema):
    """Every number from `min` to `max`, or every whole one if the setting is a count."""

    min: int | float
    max: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.min >= self.max or (self.log and self.min <= 0):
            raise ValueError("min must be below max, and with log above 0")
        return self


Space = dict[str, Range | list[Any]]

_ANY_MODEL: Space = {
    "learning_rate": Range(min=3e-4, max=3e-2, log=True),
    "weight_decay": [0.0, 0.01, 0.1],
    "class_weighting": ["none", "log", "sqrt", "inverse"],
    "lovasz": [0.0, 1.0],
}
_RANDLANET: Space = _ANY_MODEL | {"learning_rate": Range(min=1e-3, max=5e-2, log=True), "dropout": [0.0, 0.2, 0.5]}
_POINTNET2: Space = _ANY_MODEL | {"learning_rate": Range(min=2e-4, max=3e-2, log=True), "dropout": [0.0, 0.2, 0.5]}
_FAMILIES: dict[str, Space] = {
    "randlanet": _RANDLANET,
    "ganet": _RANDLANET | {"cross_blocks": [1, 2]},
    "pointnet2": _POINTNET2,
    "attan": _POINTNET2,
}
_ADVERSARY: Space = {"adversarial_weight": Range(min=0.01, max=1.0, log=True), "label_noise": [0.0, 0.1, 0.2]}


def default_space(settings: Settings) -> Space:
    """The settings that usually matter most to this model."""
    adversarial = settings.adversarial or settings.model == "attan"
    return _FAMILIES.get(settings.model, _ANY_MODEL) | (_ADVERSARY if adversarial else {})


def parse_space(values: Mapping[str, Any]) -> Space:
    """Checks a space as it is written in YAML."""
    return {key: _parse_dimension(key, value) for key, value in values.items()}


def extremes(dimension: Range | list[Any]) -> list[Any]:
    """The values that, if a setting takes them, show that it takes the whole dimension."""
    return [dimension.min, dimension.max] if isinstance(dimension, Range) else dimension


def _parse_dimension(key: str, value: Any) -> Range | list[Any]:
    if isinstance(value, list | tuple) and value:
        return list(value)
    try:
        return validate(Range, value)
    except TfSegError as error:
        cause = f" ({str(error).rstrip('.')})" if isinstance(value, Mapping) else ""
        raise TfSegError(
            f"The search space gives {key} as {value}{cause}. Write a list, such as [8, 16], or a range, such as"
            " {min: 0.001, max: 0.1, log: true}."
        ) from None
