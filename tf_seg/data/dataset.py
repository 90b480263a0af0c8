"""The contract between the core and a dataset."""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import unquote_to_bytes

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from tf_seg.errors import TfSegError
from tf_seg.io import Cloud
from tf_seg.io.formats.text.rows import Dialect, write_rows
from tf_seg.io.reader import CHUNK_SIZE
from tf_seg.settings import Settings
from tf_seg.settings.parsing import require_known, validate
from tf_seg.settings.schema import Mark, Schema

_URI = "file://"


def _read_path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path is needed; put a name that looks like a number in quotes")
    name = os.fsdecode(value)
    if name.startswith(_URI):
        name = os.fsdecode(unquote_to_bytes(name.removeprefix(_URI)))
    return Path(os.path.expanduser(name)).resolve()  # noqa: PTH111 (pathlib's fails on a name such as ~old)


def _write_path(path: Path) -> str:
    """JSON cannot hold a name that is not UTF-8, so that is written as a URI."""
    return path.as_uri() if re.search("[\ud800-\udfff]", str(path)) else str(path)


AbsolutePath = Annotated[Path, PlainValidator(_read_path), PlainSerializer(_write_path, when_used="json")]
"""A path that still means the same when the run is resumed or evaluated from another folder."""


@dataclass(frozen=True)
class Source:
    """One cloud, not yet read. `read()` yields it in chunks, in a fixed order, with the dataset's own label codes.

    It is prepared again when its name, one of its `files` or its `version` changes; put in `version` whatever else
    `read` depends on.
    """

    name: str
    files: Sequence[Path]
    read: Callable[[], Iterable[Cloud]]
    version: str = ""


@dataclass(frozen=True)
class Splits:
    """`validation` is scored after each epoch, and `test` by `evaluate`; with no `test`, validation stands for it.

    `validation_is_test` marks a validation set on which results are reported, so that nothing may be chosen on it.
    """

    train: Sequence[Source]
    validation: Sequence[Source]
    test: Sequence[Source] = ()
    validation_is_test: bool = False


@dataclass(frozen=True)
class Published:
    """One row of a paper's table, in percent. `scores` has the keys of an evaluation, and `iou` the classes' names."""

    name: str
    source: str
    scores: Mapping[str, float]
    iou: Mapping[str, float] = field(default_factory=dict)


class Dataset(Schema):
    """Clouds, classes, splits, a published recipe and a submission writer.

    The fields of a subclass are its settings, which `--set` reaches by name. Register it under the entry-point group
    `tf_seg.datasets`. Importing it should not load TensorFlow.
    """

    title: ClassVar[str]
    default_recipe: ClassVar[str] = "paper"

    data_root: Annotated[AbsolutePath | None, Mark.SCORING] = None

    @abstractmethod
    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """The dataset's settings, `classes` among them. They override the recipe's, and yield to `chosen`.

        `chosen` holds `model`, `recipe`, and every key that the user has set.
        """

    @abstractmethod
    def splits(self) -> Splits:
        """Lists the clouds without reading them, or says what is missing and where to get it."""

    def folds(self) -> dict[str, dict[str, Any]]:
        """The name of each fold of the benchmark's cross-validation, and the settings that select it."""
        raise TfSegError(f"{self.title} has no folds to cross-validate on. Use `tf-seg train`.")

    def published(self, pooled: bool = False) -> Sequence[Published]:
        """The papers' figures for the test split, or for the `pooled` folds; none unless all the data is present."""
        return ()

    def tallies(self, xyz: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> dict[str, tuple[float, float]]:
        """The benchmark's further scores by name, each as (hits, total), which are summed over all clouds.

        The arguments are one cloud's points in order, or one tile's beyond two million, with class indices.
        """
        return {}

    def submission_sources(self) -> Sequence[Source]:
        """The clouds that the benchmark's server scores."""
        raise TfSegError(f"{self.title} has no benchmark server. Use `tf-seg predict` to write labels.")

    def submission_name(self, source: Source) -> str:
        """The path of a cloud's file within the submission."""
        return f"{source.name}.txt"

    def write_submission(self, folder: Path, source: Source, codes: np.ndarray) -> None:
        """Writes one cloud's predicted codes, which may be larger than memory. By default, one to a line."""
        with (folder / self.submission_name(source)).open("wb") as file:
            for start in range(0, len(codes), CHUNK_SIZE):
                write_rows(file, [np.asarray(codes[start : start + CHUNK_SIZE])], Dialect())


def dataset_class(name: str) -> type[Dataset]:
    registered = entry_points(group="tf_seg.datasets")
    require_known(name, registered.names, f"a dataset ({', '.join(sorted(registered.names))})")
    return registered[name].load()


def open_dataset(settings: Settings, data_root: Path | None = None) -> Dataset:
    """The dataset of a run, moved to `data_root` if that is given."""
    moved = {"data_root": data_root} if data_root else {}
    return validate(dataset_class(settings.dataset), settings.dataset_options | moved)


def run_splits(settings: Settings, dataset: Dataset) -> Splits:
    """The dataset's splits; with `validation_share`, that share of the training clouds validates instead."""
    splits = dataset.splits()
    if not settings.validation_share:
        return splits
    if len(splits.train) < 2:
        raise TfSegError("validation_share needs two training clouds or more. Set validation_share=0.")
    from sklearn.model_selection import train_test_split

    # The seed is fixed, so that runs with different seeds are scored on the same clouds.
    held_out = min(max(round(settings.validation_share * len(splits.train)), 1), len(splits.train) - 1)
    train, validation = train_test_split(list(splits.train), test_size=held_out, random_state=0)
    return Splits(train, validation, splits.test or splits.validation)
