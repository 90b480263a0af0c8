"""What is asked for: a run and the options, checked. Together they decide the contents of each labelled file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from tf_seg.io import ReadOptions
from tf_seg.io.fields import split_names
from tf_seg.io.units import parse_units
from tf_seg.settings import Run
from tf_seg.settings.parsing import require_known, validate
from tf_seg.settings.run import Weights
from tf_seg.settings.schema import Count, Listed, Schema

_Commas = BeforeValidator(lambda text: [word.strip() for word in text.split(",")] if isinstance(text, str) else text)


class PredictOptions(Schema):
    """The options that change what is written. `predict_files` explains each."""

    weights: Weights | None = None
    votes: Count = 1
    seed: int = Field(default=0, ge=0, lt=2**31)
    context: bool = True
    relabel_all: bool = False
    only_classes: Annotated[tuple[str, ...], Listed, _Commas] = ()
    field: str | None = None
    confidence: bool = False
    probabilities: bool = False
    format: str | None = None
    label_field: str | None = None
    units: str | None = None
    columns: Annotated[tuple[str, ...] | None, BeforeValidator(split_names)] = None


@dataclass(frozen=True)
class Request:
    """A run with the options that it labels by.

    Attributes:
        run: The run.
        options: The options, with the run's default filled in for `weights`.
        digest: What identifies the model.
        reading: How the files are read.
        only_codes: The codes of `only_classes`.
        added_fields: The names of the confidence and of each class's probability, where they are asked for.
    """

    run: Run
    options: PredictOptions
    digest: str
    reading: ReadOptions
    only_codes: tuple[int, ...]
    added_fields: list[str]

    @classmethod
    def open(cls, name: str | Path, given: Mapping[str, Any]) -> Self:
        for key in given:
            require_known(key, PredictOptions.model_fields, "an option of predict")
        options, run = validate(PredictOptions, given), Run.open(name)
        options = options.model_copy(update={"weights": options.weights or run.default_weights})
        if options.units:
            parse_units(options.units)
        probabilities = [f"probability_{code}" for code in run.settings.class_table.codes]
        return cls(
            run,
            options,
            run.digest(options.weights),
            ReadOptions(options.columns, options.units, options.label_field),
            tuple(code for word in options.only_classes for code in _codes(word, run)),
            ["confidence"] * options.confidence + probabilities * options.probabilities,
        )


def _codes(word: str, run: Run) -> tuple[int, ...]:
    if word.removeprefix("-").isdecimal():
        return (int(word),)
    require_known(word, run.settings.classes, f"a code, or a class of {run.path}, as `only_classes` needs")
    return run.settings.classes[word]
