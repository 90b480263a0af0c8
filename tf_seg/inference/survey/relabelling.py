"""What decides the contents of a labelled file: the model, the user's options, and the rules for existing classes."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field

from tf_seg.data.files import ColumnNames
from tf_seg.errors import TfSegError
from tf_seg.io import ReadOptions, asprs
from tf_seg.settings import Run
from tf_seg.settings.parsing import require_known
from tf_seg.settings.run import Weights
from tf_seg.settings.schema import Count, Listed, Schema

if TYPE_CHECKING:
    from tf_seg.inference.segmenter import Segmenter

_Commas = BeforeValidator(lambda text: [word.strip() for word in text.split(",")] if isinstance(text, str) else text)


class PredictOptions(Schema):
    """The options of `tf-seg predict` that change what is written; `docs/own-data.md` explains each."""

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
    columns: ColumnNames = None

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.columns, self.units, self.label_field)


@dataclass(frozen=True)
class Method:
    """A run with the options that it labels by. `digest` identifies the model, and `only` the codes that may change."""

    run: Run
    options: PredictOptions
    digest: str
    only: tuple[int, ...]

    @classmethod
    def open(cls, name: str | Path, options: PredictOptions) -> Self:
        run = Run.open(name)
        options = options.model_copy(update={"weights": options.weights or run.default_weights})
        only = tuple(code for word in options.only_classes for code in _codes(word, run))
        return cls(run, options, _digest(run, options.weights), only)

    def load(self) -> Segmenter:
        """The model. This is where TensorFlow loads."""
        from tf_seg.inference.segmenter import Segmenter

        segmenter = Segmenter(self.run, self.options.weights)
        if _digest(self.run, self.options.weights) != self.digest:
            raise TfSegError(f"The weights in {self.run.path} have just changed. Let training end, or copy the run.")
        return segmenter

    @property
    def extra_names(self) -> list[str]:
        """The dimensions that are added, in the order of `extra_values`."""
        probabilities = [f"probability_{code}" for code in self.run.settings.class_table.codes]
        return ["confidence"] * self.options.confidence + probabilities * self.options.probabilities

    def extra_values(self, probabilities: np.ndarray) -> list[np.ndarray]:
        confidence = [probabilities.max(axis=1)] if self.options.confidence else []
        return confidence + (list(probabilities.T) if self.options.probabilities else [])

    def may_change(self, codes: np.ndarray) -> np.ndarray:
        """Which of the points' present codes the network may replace."""
        if self.only:
            return np.isin(codes, self.only)
        known = np.isin(codes, self.run.settings.class_table.known)
        return known | (codes <= asprs.UNCLASSIFIED) | self.options.relabel_all

    def relabel(self, codes: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The new codes of points with these `codes` and `predicted` class indices."""
        classes = self.run.settings.class_table
        # Where a class merges several codes, a point's own code says more than the prediction does.
        differs = (classes.encode(codes) != predicted) | self.options.relabel_all
        return np.where(self.may_change(codes) & differs, classes.codes[predicted], codes)


def _codes(word: str, run: Run) -> tuple[int, ...]:
    if word.removeprefix("-").isdecimal():
        return (int(word),)
    require_known(word, run.settings.classes, f"a code, or a class of {run.path}, as --only-classes needs")
    return run.settings.classes[word]


def _digest(run: Run, weights: Weights | None) -> str:
    # Where the training data lies, how long training is to go on, and keys that the run lacks change no prediction.
    settings = run.settings.model_dump_json(exclude={"dataset_options", "epochs"}, exclude_unset=True)
    digest = hashlib.sha256(f"{settings} {run.scaling} {run.spacing}".encode())
    for array in run.read_weights(weights):
        digest.update(array.tobytes())
    return digest.hexdigest()
