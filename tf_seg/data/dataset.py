"""The contract between the core and a dataset."""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import unquote_to_bytes

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, Reader
from tf_seg.io.formats.text.rows import Dialect, write_rows
from tf_seg.io.reader import CHUNK_SIZE
from tf_seg.settings.parsing import require_known, validate
from tf_seg.settings.plugins import installed
from tf_seg.settings.schema import ExperimentSettings, Mark, Schema, ValidationSettings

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
    """One cloud, not yet read. It is prepared again when its name, one of its `files` or its `version` changes.

    Args:
        name: What messages, scores and submissions call it.
        files: Every file that `read` opens.
        read: Yields the cloud in chunks, in a fixed order, with the dataset's own label codes.
        version: Whatever else `read` depends on.

    Example:
        >>> from tf_seg.data import Source
        >>> source = Source("corner", files=[], read=lambda: [tf_seg.Cloud(np.eye(3), labels=[1, 1, 2])])
        >>> sum(len(chunk) for chunk in source.read())
        3
    """

    name: str
    files: Sequence[Path]
    read: Callable[[], Iterable[Cloud]]
    version: str = ""

    @staticmethod
    def from_reader(reader: Reader) -> Source:
        """The source of a file in a known format, named by its path.

        Args:
            reader: The file, as `tf_seg.io.open_cloud` returns it.

        Returns:
            A source that is prepared again when the file or the options of reading it change.

        Example:
            >>> from tf_seg.data import Source
            >>> from tf_seg.io import open_cloud
            >>> tf_seg.write_cloud(tf_seg.Cloud(np.eye(3), labels=[1, 1, 2]), "row.ply")
            >>> Source.from_reader(open_cloud("row.ply")).name
            'row.ply'
        """
        return Source(str(reader.path), reader.files, reader.chunks, repr(reader.options))


@dataclass(frozen=True)
class Splits:
    """A dataset's clouds, by their use.

    Args:
        train: The clouds that are learned from.
        validation: Those that are scored after each epoch.
        test: Those that `tf_seg.evaluate` scores. With none, `validation` stands for them.
        validation_is_test: Whether results are reported on `validation`, so that nothing may be chosen on it.

    Example:
        >>> from tf_seg_datasets.demo import Demo
        >>> splits = Demo(rooms=8).splits()
        >>> len(splits.train), len(splits.validation), len(splits.test)
        (8, 2, 2)
    """

    train: Sequence[Source]
    validation: Sequence[Source]
    test: Sequence[Source] = ()
    validation_is_test: bool = False


@dataclass(frozen=True)
class Published:
    """One row of a paper's table, which an evaluation shows beside its own scores.

    Args:
        name: The method.
        source: The paper and its table.
        scores: Percentages under the keys of an evaluation, such as `miou` and `oa`.
        iou: Each class's intersection over union in percent, under its name.

    Example:
        >>> from tf_seg_datasets.s3dis import AREA_5
        >>> row = AREA_5[1]
        >>> row.name, row.source, row.scores["miou"], row.iou["floor"]
        ('GA-Net', 'GA-Net, Table II', 63.7, 97.8)
    """

    name: str
    source: str
    scores: Mapping[str, float]
    iou: Mapping[str, float] = field(default_factory=dict)


class Dataset(Schema):
    """Clouds, classes, splits, a published recipe and a submission writer.

    A subclass defines `defaults` and `splits`. Its fields are settings, which are set by name like any other. Register
    it under the entry-point group `tf_seg.datasets`. Importing it should not load TensorFlow.

    Attributes:
        title: What messages and reports call the dataset.
        default_recipe: `"paper"` or `"modern"`.
        data_root: The folder of the data, if the user has named one.

    Example:
        >>> from tf_seg.data import Dataset, Source, Splits
        >>> from tf_seg.io import find_clouds, open_cloud
        >>> class Orchard(Dataset):
        ...     title = "the orchard"
        ...     test_rows: int = 1
        ...
        ...     def defaults(self, chosen):
        ...         return {"classes": {"ground": [1], "tree": [2]}, "grid_size": 0.03}
        ...
        ...     def splits(self):
        ...         rows = [Source.from_reader(open_cloud(path)) for path in find_clouds(self.data_root)]
        ...         return Splits(train=rows[self.test_rows :], validation=rows[: self.test_rows])
        >>> for row in range(5):
        ...     tf_seg.write_cloud(tf_seg.Cloud(np.eye(3), labels=[1, 1, 2]), f"orchard/{row}.ply")
        >>> len(Orchard(data_root="orchard", test_rows=2).splits().train)
        3
    """

    title: ClassVar[str]
    default_recipe: ClassVar[str] = "paper"

    data_root: Annotated[AbsolutePath | None, Mark.SCORING] = None

    @abstractmethod
    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """The dataset's settings. They override the recipe's, and yield to the user's.

        Args:
            chosen: `model`, `recipe`, and every key that the user has set.

        Returns:
            Settings by name, `classes` among them.
        """

    @abstractmethod
    def splits(self) -> Splits:
        """Lists the clouds without reading them.

        Returns:
            The clouds that train, validate and test.

        Raises:
            TfSegError: If data is missing, with where to get it.
        """

    def folds(self) -> dict[str, dict[str, Any]]:
        """Optional: the benchmark's cross-validation.

        Returns:
            The name of each fold, and the settings that select it.
        """
        raise TfSegError(f"{self.title} has no folds to cross-validate on. Use `tf-seg train`.")

    def published(self, pooled: bool = False) -> Sequence[Published]:
        """Optional: the papers' figures.

        Args:
            pooled: Whether those of the pooled folds are wanted, and not those of the test split.

        Returns:
            Their rows; none unless all the data is present.
        """
        return ()

    def tallies(self, xyz: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> dict[str, tuple[float, float]]:
        """Optional: the benchmark's further scores. It is called for each cloud, or for each tile of a large one.

        Args:
            xyz: `[N, 3]`, the points in order, in metres.
            truth: `[N]` class indices, negative where a point is ignored.
            predicted: `[N]` class indices.

        Returns:
            Each score by name, as (hits, total). Both are summed over all the calls.
        """
        return {}

    def submission_sources(self) -> Sequence[Source]:
        """Optional: what the benchmark's server scores.

        Returns:
            The clouds, which need no labels.
        """
        raise TfSegError(f"{self.title} has no benchmark server. Use `tf-seg predict` to write labels.")

    def submission_name(self, source: Source) -> str:
        """Optional: where a cloud's labels go.

        Args:
            source: One of `submission_sources`.

        Returns:
            The path of its file within the submission; by default its name with `.txt`.
        """
        return f"{source.name}.txt"

    def write_submission(self, folder: Path, source: Source, codes: np.ndarray) -> None:
        """Optional: writes one cloud's labels. By default, one code to a line.

        Args:
            folder: The submission, in which the file is called `submission_name(source)`.
            source: One of `submission_sources`.
            codes: The predicted code of each point, which may be larger than memory.
        """
        with (folder / self.submission_name(source)).open("wb") as file:
            for start in range(0, len(codes), CHUNK_SIZE):
                write_rows(file, [np.asarray(codes[start : start + CHUNK_SIZE])], Dialect())


def dataset_class(name: str) -> type[Dataset]:
    """The class that is registered under a name."""
    registered = installed("tf_seg.datasets")
    require_known(name, registered.names, f"a dataset ({', '.join(sorted(registered.names))})")
    return registered[name].load()


def open_dataset(settings: ExperimentSettings, data_root: Path | None = None) -> Dataset:
    """The dataset of a run, moved to `data_root` if that is given."""
    moved = {"data_root": data_root} if data_root else {}
    return validate(dataset_class(settings.dataset), settings.dataset_options | moved)


def run_splits(settings: ValidationSettings, dataset: Dataset) -> Splits:
    """The dataset's splits; with `validation_share`, that share of the training clouds validates instead."""
    splits = dataset.splits()
    if not settings.validation_share:
        return splits
    if len(splits.train) < 2:
        raise TfSegError("validation_share needs two training clouds or more. Give `validation_share=0`.")
    from sklearn.model_selection import train_test_split  # It is slow to import.

    # The seed is fixed, so that runs with different seeds are scored on the same clouds.
    held_out = min(max(round(settings.validation_share * len(splits.train)), 1), len(splits.train) - 1)
    train, validation = train_test_split(list(splits.train), test_size=held_out, random_state=0)
    return Splits(train, validation, splits.test or splits.validation)
