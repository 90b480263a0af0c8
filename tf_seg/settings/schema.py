"""Every setting that does not belong to one model or one dataset, in groups.

`Settings` inherits from every group, so its keys are flat. A function is annotated with the group that it reads.
"""

from collections import Counter
from enum import Enum, auto
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tf_seg.settings.classes import Classes
from tf_seg.settings.features import HEIGHT_CELLS, RELIEF_REACHES, SHAPES, column_names


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list | tuple | range) else () if value is None else (value,)


def _feature_name(name: Any) -> str:
    name = str(name).lower()
    return {"colour": "color", "colors": "color", "colours": "color", "rgb": "color"}.get(name, name)


Listed = BeforeValidator(_listed)
Codes = Annotated[tuple[Annotated[int, Field(ge=-(2**63), lt=2**63)], ...], Listed]
Features = Annotated[tuple[Annotated[str, BeforeValidator(_feature_name)], ...], Listed]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

MOST_METRES = 1e6
REFERENCE_GRID = 0.04
"""With `rescale`, the network sees every cloud as if this were its grid, in metres."""


class Mark(Enum):
    """Singles a setting out across the groups, as in `height: Annotated[bool, Mark.INHERITED]`."""

    INHERITED = auto()
    """Trained weights mean something only with its value, so a run that starts from them takes that as its default."""
    SCORING = auto()
    """It decides what is scored, so the trials of a search must agree on it."""


class Schema(BaseModel):
    """A frozen set of keys that refuses any other."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def marked(cls, mark: Mark) -> list[str]:
        """The keys that bear `mark`."""
        return [key for key, field in cls.model_fields.items() if mark in field.metadata]


class ExperimentSettings(Schema):
    """Which model is trained on which dataset, each with its own options, and by which recipe and seed."""

    model: Annotated[str, Mark.INHERITED] = "ganet"
    model_options: dict[str, Any] = Field(default_factory=dict)
    dataset: Annotated[str, Mark.SCORING] = "files"
    dataset_options: dict[str, Any] = Field(default_factory=dict)
    recipe: Literal["paper", "modern"] = "paper"
    seed: int = Field(default=0, ge=0, lt=2**31)


class ClassSettings(Schema):
    """What each label code in the data stands for."""

    classes: Annotated[dict[str, Annotated[Codes, Field(min_length=1)]], Mark.SCORING] = Field(default_factory=dict)
    ignore: Annotated[Codes, Mark.SCORING] = ()
    drop: Annotated[Codes, Mark.SCORING] = ()

    @model_validator(mode="after")
    def _check_codes(self) -> Self:
        uses = Counter([*self.class_table.known, *self.ignore, *self.drop])
        if repeated := [code for code, count in uses.items() if count > 1]:
            raise ValueError(f"code {repeated[0]} stands twice in classes, ignore and drop; give it one place")
        return self

    @property
    def class_table(self) -> Classes:
        """The map between label codes and the network's outputs."""
        return Classes(self.classes, self.ignore, self.drop)


class ColumnSettings(Schema):
    """The grid, and the columns of each voxel: the fields that are read, then the descriptors that are computed."""

    grid_size: float = Field(default=0.04, ge=1e-6, le=MOST_METRES)
    features: Features = ()
    optional_features: Features = ()
    height: Annotated[bool, Mark.INHERITED] = False
    relief: Annotated[bool, Mark.INHERITED] = False
    shape: Annotated[bool, Mark.INHERITED] = False

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        if len(set(self.features)) < len(self.features):
            raise ValueError(f"features names a field twice: {list(self.features)}")
        return self

    @property
    def descriptors(self) -> list[str]:
        """The columns that are computed from the coordinates. They follow those of `features`."""
        heights = [f"height {cells}" for cells in HEIGHT_CELLS] * self.height
        return heights + [f"relief {reach}" for reach in RELIEF_REACHES] * self.relief + [*SHAPES] * self.shape

    @property
    def num_columns(self) -> int:
        """How many columns a voxel has."""
        return len(column_names(self.features)) + len(self.descriptors)


class FeatureSettings(ColumnSettings):
    """The features that the network takes of each voxel."""

    room_position: Annotated[bool, Mark.INHERITED] = False

    @property
    def num_features(self) -> int:
        """The network's input width: coordinates, columns, and the position in the room."""
        return 3 + self.num_columns + 3 * self.room_position


class VoxelSettings(ColumnSettings, ClassSettings):
    """All that a cloud's labelled voxels depend on, and therefore the key of their cache."""

    origin: Annotated[Literal["median", "corner", "absolute"], Mark.INHERITED] = "median"


class InputSettings(VoxelSettings, FeatureSettings):
    """All that the network sees of a voxel: its features, and its coordinates in the frame of its crop."""

    centering: Annotated[Literal["xyz", "xy", "none"], Mark.INHERITED] = "xyz"
    rescale: Annotated[bool, Mark.INHERITED] = False

    @property
    def unit(self) -> float:
        """Metres in one of the network's units, which radii, block sizes, noise and jitter are given in."""
        return self.grid_size / REFERENCE_GRID if self.rescale else 1.0


class CropSettings(InputSettings):
    """The size and shape of a crop, the part of a cloud that the network sees at once."""

    num_points: int = Field(default=40960, ge=16, le=2**20)
    crop: Annotated[Literal["ball", "block"], Mark.INHERITED] = "ball"
    block_size: Annotated[float, Mark.INHERITED] = Field(default=1.0, gt=0, le=MOST_METRES)
    block_margin: float = Field(default=0.0, ge=0, le=MOST_METRES)
    pad_first: bool = False

    @model_validator(mode="after")
    def _check_block(self) -> Self:
        if self.crop == "block" and self.block_size < (voxel := self.grid_size / self.unit) / 10:
            raise ValueError(f"block_size={self.block_size} is far less than one voxel; make it many times {voxel:g}")
        return self


class SamplerSettings(CropSettings, ExperimentSettings):
    """Where the training crops lie."""

    sampler: Literal["regular", "random", "scans", "lattice"] = "regular"
    center_noise: Amount = 0.35
    class_balance: Share = 0.0
    min_labelled: Share = 0.0


class AugmentationSettings(ColumnSettings):
    """Random changes to the coordinates and columns of a training crop."""

    rotate: bool = False
    flip: bool = False
    scale: Fraction = 0.0
    jitter: Amount = 0.0
    thinning: float = Field(default=0.0, ge=0, le=0.99)
    augment_geometry: bool = True
    color_contrast: Share = 0.0
    feature_dropout: Share = 0.0


class LossSettings(ClassSettings):
    """What training minimises."""

    class_weighting: Literal["inverse", "log", "sqrt", "none"] = "inverse"
    class_counts: tuple[Amount, ...] | None = None
    label_smoothing: Fraction = 0.0
    lovasz: Amount = 0.0
    adversarial: bool = False

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if self.class_counts and self.classes and len(self.class_counts) != len(self.classes):
            raise ValueError(
                f"class_counts has {len(self.class_counts)} entries for {len(self.classes)} classes;"
                " set class_counts=null to count them in the data"
            )
        return self


class OptimizationSettings(Schema):
    """The length of the training, its batches, its optimiser and its arithmetic."""

    epochs: Count = 100
    steps_per_epoch: Count | None = 500
    batch_size: Count = 6
    accumulate: Count = 1
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: Positive = 0.01
    schedule: Literal["staircase", "exponential", "cosine", "constant"] = "staircase"
    decay_rate: float = Field(default=0.95, gt=0, le=1)
    decay_epochs: Positive = 1.0
    warmup: Fraction = 0.0
    beta_1: Fraction = 0.9
    weight_decay: Amount = 0.0
    weight_average: Fraction = 0.0
    refresh_steps: int = Field(default=30, ge=0)
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    xla: bool = True

    @model_validator(mode="after")
    def _check_micro_batches(self) -> Self:
        if self.batch_size % self.accumulate:
            raise ValueError(f"accumulate={self.accumulate} must divide batch_size={self.batch_size}")
        return self


class ValidationSettings(Schema):
    """What is scored after each epoch."""

    validation_steps: Count | None = None
    validation_share: Annotated[Fraction, Mark.SCORING] = 0.0


class VotingSettings(CropSettings):
    """How the crops that cover a cloud vote on its labels."""

    overlap: float = Field(default=3.0, ge=1, le=100)
    vote_smoothing: Fraction = 0.95
    vote_threshold: Positive = 0.5


# Keys are listed from the last base to the first. The digests in stored searches and surveys depend on that order.
class Settings(
    VotingSettings, ValidationSettings, OptimizationSettings, LossSettings, AugmentationSettings, SamplerSettings
):
    """One run's settings, as `Run.settings` holds them. The manual's page on settings explains each.

    Each is an attribute, and none can be changed. The options of the model and of the dataset are in the dictionaries
    `model_options` and `dataset_options`. The defaults are RandLA-Net's published recipe.

    Example:
        >>> from tf_seg.settings import Settings
        >>> settings = Settings(features="color", rescale=True, grid_size=0.2)
        >>> settings.num_features, settings.unit
        (6, 5.0)
    """

    def flat(self) -> dict[str, Any]:
        """Every key side by side, as `tf_seg.train` and a settings file take them.

        Returns:
            Plain values that JSON and YAML can hold, with the model's and the dataset's options among the others.

        Example:
            >>> from tf_seg.settings import Settings
            >>> Settings(model_options={"neighbors": 8}).flat()["neighbors"]
            8
        """
        values = self.model_dump(mode="json")
        return {
            "model": values.pop("model"),
            **values.pop("model_options"),
            "dataset": values.pop("dataset"),
            **values.pop("dataset_options"),
            **values,
        }
