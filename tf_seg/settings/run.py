"""The run folder: everything needed to label a new file on another machine. Nothing in it is a pickle."""

import csv
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import yaml

from tf_seg.atomic import replacing, write_text
from tf_seg.errors import TfSegError
from tf_seg.settings.parsing import validate
from tf_seg.settings.schema import Schema, Settings

FORMAT_VERSION = 1
PRETRAINED = Path(__file__).parents[1] / "pretrained"

Weights = Literal["last", "best"]


class _Manifest(Schema):
    format_version: int
    versions: dict[str, str]
    settings: Settings
    scaling: dict[str, tuple[float, float]]
    spacing: float | None
    validation_is_test: bool


@dataclass(frozen=True)
class Run:
    """A run folder and its description.

    `scaling` holds the mean and deviation of each field that is used as a feature, and `spacing` the typical distance
    in metres between neighbouring points of the training data.
    """

    path: Path
    settings: Settings
    scaling: dict[str, tuple[float, float]] = field(default_factory=dict)
    spacing: float | None = None
    validation_is_test: bool = True

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / "run.json").is_file()

    @classmethod
    def open(cls, name: str | Path) -> Self:
        """Opens a run folder, or a model that ships with the package."""
        path = next((path for path in (Path(name), PRETRAINED / name) if cls.exists(path)), None)
        if path is None:
            raise TfSegError(
                f"{name} is not a run folder: it has no run.json. Give the --out of a training, or aerial."
            )
        try:
            values = json.loads((path / "run.json").read_bytes())
            newer = values["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise TfSegError(f"{path / 'run.json'} is damaged ({error}). Copy the run again.") from None
        if newer:
            raise TfSegError(f"{path} has run format {values['format_version']}. Upgrade tf-seg to open it.")
        saved = validate(_Manifest, values)
        return cls(path, saved.settings, saved.scaling, saved.spacing, saved.validation_is_test)

    def save(self) -> None:
        """Writes `run.json`, and the same settings as a file that `--config` takes."""
        manifest = _Manifest(
            format_version=FORMAT_VERSION,
            versions={name: version(name) for name in ("tf-seg", "tensorflow", "keras", "numpy")},
            settings=self.settings,
            scaling=self.scaling,
            spacing=self.spacing,
            validation_is_test=self.validation_is_test,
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
        return self.path / "checkpoint.npz"

    @property
    def default_weights(self) -> Weights:
        """The best epoch, unless it would be chosen on the test data."""
        return "last" if self.validation_is_test or not self.weights_file("best").exists() else "best"

    def weights_file(self, which: Weights | None = None) -> Path:
        which = which or self.default_weights
        marked = which == "best" and self.validation_is_test
        return self.path / ("best-chosen-on-test.npz" if marked else f"{which}.npz")

    def read_weights(self, which: Weights | None = None) -> list[np.ndarray]:
        if not (path := self.weights_file(which)).exists():
            raise TfSegError(f"{self.path} has no {path.name}, as no epoch has ended. Train on with --resume.")
        return list(read_arrays(path).values())

    def write_weights(self, which: Weights, weights: Sequence[np.ndarray]) -> None:
        write_arrays(self.weights_file(which), {f"{index:04}": value for index, value in enumerate(weights)})

    def read_history(self) -> list[dict[str, float]]:
        """One row for each epoch; empty for a run that was not trained here."""
        if not (path := self.path / "history.csv").exists():
            return []
        with path.open(newline="", encoding="utf-8") as file:
            return [{key: float(value or "nan") for key, value in row.items()} for row in csv.DictReader(file)]

    def write_history(self, rows: Sequence[Mapping[str, float]]) -> None:
        # Class names follow a prefix in the header, so a spreadsheet never takes one for a formula.
        with replacing(self.path / "history.csv") as path, path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
            writer.writeheader()
            writer.writerows(rows)


def write_config(path: Path, values: Mapping[str, Any]) -> None:
    write_text(path, yaml.safe_dump(dict(values), sort_keys=False, allow_unicode=True, default_flow_style=None))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise TfSegError(f"{path} is damaged, or holds more than plain arrays. Copy the run again.") from None


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as partial:
        np.savez(partial, allow_pickle=False, **arrays)
