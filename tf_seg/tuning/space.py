"""Search spaces as data: for each setting, a list of values or a range. Nothing here imports TensorFlow."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from tf_seg.errors import TfSegError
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
