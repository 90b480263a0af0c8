"""The run folder: everything needed to label a new file on another machine. Nothing in it is a pickle."""

import csv
import hashlib
import json
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import yaml
from pydantic import Field

from tf_seg.atomic import replacing, write_text
from tf_seg.errors import TfSegError
from tf_seg.settings.features import GROUPS
from tf_seg.settings.parsing import validate
from tf_seg.settings.schema import MOST_METRES, Count, Positive, Schema, Settings
from tf_seg.settings.specs import model_spec
from tf_seg.settings.specs.built_in import BUILT_IN

FORMAT_VERSION = 2
PRETRAINED = Path(__file__).parents[1] / "pretrained"

Weights = Literal["last", "best"]


class _Manifest(Schema):
    format_version: Count
    versions: dict[str, str]
    settings: Settings
    scaling: dict[str, tuple[float, Positive]]
    spacing: Annotated[float, Field(ge=0, le=MOST_METRES)] | None
    validation_is_test: bool
    preferred: Weights = "best"

    def check(self) -> None:
        """Refuses what no training can have written."""
        if self.settings.model in BUILT_IN:  # A plug-in need not be installed.
            spec, options = model_spec(self.settings.model, self.settings.adversarial), self.settings.model_options
            parsed = spec.parse(options)
            if odd := [key for key, value in options.items() if key not in parsed or value != parsed[key]]:
                raise TfSegError(f"{odd[0]} is {options[odd[0]]!r}")
            spec.check(**options)
        if len(self.settings.classes) < 2:
            raise TfSegError("it has fewer than two classes")
        if unscaled := set(self.settings.features) - GROUPS.keys() - self.scaling.keys():
            raise TfSegError(f"it has no scaling for {min(unscaled)}")


@dataclass(frozen=True)
class Run:
    """A run folder and its description, as `tf_seg.train` returns it.

    Attributes:
        path: The folder.
        settings: Every setting that the model was trained with.
        scaling: The mean and deviation of each field that is used as a feature.
        spacing: The typical distance in metres between neighbouring points of the training data, if it is known.
        validation_is_test: Whether it was validated on the test data, so that no epoch may be chosen by its score.
        preferred: The epoch that validation has chosen, `"last"` or `"best"`.

    Example:
        >>> from tf_seg.settings import Run
        >>> run = Run.open("aerial")
        >>> run.settings.model, list(run.settings.classes)
        ('randlanet', ['ground', 'vegetation', 'building', 'other'])
    """

    path: Path
    settings: Settings
    scaling: dict[str, tuple[float, float]] = field(default_factory=dict)
    spacing: float | None = None
    validation_is_test: bool = True
    preferred: Weights = "best"

    @staticmethod
    def exists(path: Path) -> bool:
        """Whether the folder holds a run."""
        return (path / "run.json").is_file()

    @classmethod
    def open(cls, name: str | Path) -> Self:
        """Reads a run's description. Neither TensorFlow nor the model's class is needed for that.

        Args:
            name: A run folder, or the name of a model that ships with the package: `"aerial"`.

        Returns:
            The run. Its weights are read only when they are asked for.

        Raises:
            TfSegError: If there is no such run, or it is damaged or of a newer format.
        """
        path = next((path for path in (Path(name), PRETRAINED / name) if cls.exists(path)), None)
        if path is None:
            raise TfSegError(
                f"{name} is not a run folder: it has no run.json. Give the `out` of a training, or aerial."
            )
        try:
            values = json.loads((path / "run.json").read_bytes())
            if not (newer := values["format_version"] > FORMAT_VERSION):
                saved = validate(_Manifest, values)
                saved.check()
        except (ValueError, KeyError, TypeError, RecursionError, TfSegError) as error:
            cause = textwrap.shorten(str(error).rstrip("."), 200)
            raise TfSegError(f"{path / 'run.json'} is damaged ({cause}). Copy the run again.") from None
        if newer:
            raise TfSegError(f"{path} has run format {values['format_version']}. Upgrade tf-seg to open it.")
        return cls(path, saved.settings, saved.scaling, saved.spacing, saved.validation_is_test, saved.preferred)

    def save(self) -> None:
        """Writes `run.json`, and the same settings as `settings.yaml`."""
        manifest = _Manifest(
            format_version=FORMAT_VERSION,
            versions={name: version(name) for name in ("tf-seg", "tensorflow", "keras", "numpy")},
            settings=self.settings,
            scaling=self.scaling,
            spacing=self.spacing,
            validation_is_test=self.validation_is_test,
            preferred=self.preferred,
        )
        write_text(self.path / "run.json", manifest.model_dump_json(indent=1) + "\n")
        write_config(self.path / "settings.yaml", self.settings.flat())

    @property
    def margin(self) -> float:
        """The metres of context that a tile borrows: about the radius of a crop of flat ground."""
        settings = self.settings
        if settings.crop == "block":
            return (settings.block_size / 2 + settings.block_margin) * settings.unit
        return max(settings.grid_size, self.spacing or 0) * (settings.num_points / np.pi) ** 0.5

    @property
    def checkpoint(self) -> Path:
        """The file that a resumed training goes on from."""
        return self.path / "checkpoint.npz"

    @property
    def default_weights(self) -> Weights:
        """The preferred epoch, but never one that was chosen on the test data. A copy may hold just one file."""
        if self.validation_is_test or not self.weights_file("best").exists():
            return "last"
        return self.preferred if self.weights_file("last").exists() else "best"

    def epoch_logs(self) -> dict[str, float]:
        """The row of the history that belongs to the default weights; empty where there is none."""
        rows = self.read_history() or [{}]
        return rows[-1] if self.default_weights == "last" else best_epoch(rows)

    def weights_file(self, which: Weights | None = None) -> Path:
        """The file of the `"last"` or the `"best"` epoch; by default, of `default_weights`."""
        which = which or self.default_weights
        marked = which == "best" and self.validation_is_test
        return self.path / ("best-chosen-on-test.npz" if marked else f"{which}.npz")

    def read_named_weights(self, which: Weights | None = None) -> dict[str, np.ndarray]:
        """Reads one epoch's weights.

        Args:
            which: `"last"` or `"best"`; by default, `default_weights`.

        Returns:
            The arrays by name, or from a file of format 1 by number.

        Raises:
            TfSegError: If the file is absent or damaged, or holds numbers that are not finite.
        """
        if not (path := self.weights_file(which)).exists():
            raise TfSegError(f"{self.path} has no {path.name}, as no epoch has ended. Train on with `resume=True`.")
        weights = read_arrays(path)
        if not weights:
            raise TfSegError(f"{path} holds no weights. Copy the run again.")
        _require_numbers(path, weights, np.isfinite, "Copy the run again.")
        return weights

    def read_weights(self, which: Weights | None = None) -> list[np.ndarray]:
        """The arrays of `read_named_weights`, in the order of the file."""
        return list(self.read_named_weights(which).values())

    def digest(self, which: Weights | None = None) -> str:
        """A checksum of all that the run's predictions depend on. The manifests of surveys store it."""
        # Where the training data lies, how long training is to go on, and keys that the run lacks change no prediction.
        settings = self.settings.model_dump_json(exclude={"dataset_options", "epochs"}, exclude_unset=True)
        digest = hashlib.sha256(f"{settings} {self.scaling} {self.spacing}".encode())
        for array in self.read_weights(which):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def write_weights(self, which: Weights, weights: Mapping[str, np.ndarray] | Sequence[np.ndarray]) -> None:
        """Replaces one epoch's weights. Arrays without names are numbered, as in format 1."""
        if not isinstance(weights, Mapping):
            weights = {f"{index:04}": value for index, value in enumerate(weights)}
        write_arrays(self.weights_file(which), weights)

    def read_checkpoint(self) -> tuple[list[dict[str, float]], dict[str, np.ndarray]]:
        """The history up to the checkpoint, and its arrays."""
        advice = f"Copy the run again, or train on from its weights with `init_from={self.path}` and another `out`."
        arrays = read_arrays(self.checkpoint, advice)
        try:
            history = json.loads(arrays.pop("history").item())
            best_epoch(history or [{}])
        except KeyError, ValueError, TypeError, AttributeError, RecursionError:
            raise TfSegError(f"{self.checkpoint} holds no history. {advice}") from None
        # The sampler's scores, the only float64 arrays, are infinite where there is no voxel.
        _require_numbers(
            self.checkpoint, arrays, lambda a: np.isfinite(a) | ((a == np.inf) & (a.dtype == float)), advice
        )
        return history, arrays

    def write_checkpoint(self, history: Sequence[Mapping[str, float]], arrays: Mapping[str, np.ndarray]) -> None:
        """Replaces the checkpoint."""
        write_arrays(self.checkpoint, {"history": np.array(json.dumps(history)), **arrays})

    def read_history(self) -> list[dict[str, float]]:
        """Reads `history.csv`.

        Returns:
            For each epoch its logs, such as `loss` and `val_miou`. A run without that file has none.
        """
        if not (path := self.path / "history.csv").exists():
            return []
        try:
            with path.open(newline="", encoding="utf-8") as file:
                return [{key: float(value or "nan") for key, value in row.items()} for row in csv.DictReader(file)]
        except ValueError, TypeError, csv.Error:
            raise TfSegError(f"{path} is damaged. Delete it: training writes it again after each epoch.") from None

    def write_history(self, rows: Sequence[Mapping[str, float]]) -> None:
        """Replaces `history.csv`."""
        # Class names follow a prefix in the header, so a spreadsheet never takes one for a formula.
        with replacing(self.path / "history.csv") as path, path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
            writer.writeheader()
            writer.writerows(rows)


def best_epoch(history: Sequence[dict[str, float]]) -> dict[str, float]:
    """The first row with the highest validation mIoU."""
    return max(history, key=lambda row: row.get("val_miou", 0))


def write_config(path: Path, values: Mapping[str, Any]) -> None:
    write_text(path, yaml.safe_dump(dict(values), sort_keys=False, allow_unicode=True, default_flow_style=None))


def read_arrays(path: Path, advice: str = "Copy the run again.") -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            return dict(np.load(file, allow_pickle=False).items())
        except Exception:  # Damage surfaces as a dozen kinds of error, from zipfile, zlib, the parser or the allocator.
            raise TfSegError(f"{path} is damaged, or holds more than plain arrays. {advice}") from None


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as partial:
        np.savez(partial, allow_pickle=False, **arrays)


def _require_numbers(path: Path, arrays: Mapping[str, np.ndarray], is_valid: Callable, advice: str) -> None:
    for name, array in arrays.items():
        if np.asarray(array).dtype.kind not in "biuf" or not is_valid(array).all():
            raise TfSegError(
                f"{path} is damaged: its array {name!r} holds values that are not finite numbers. {advice}"
            )
