"""The settings of each model, so that a bad one is refused before TensorFlow loads. Unset means the model's default."""

import inspect
from importlib.metadata import entry_points
from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from tf_seg.settings.parsing import require_known
from tf_seg.settings.schema import Amount, Count, Fraction, Listed, Positive, Schema

Counts = Annotated[tuple[Count, ...], Listed, Field(min_length=1)]
Lengths = Annotated[tuple[Positive, ...], Listed, Field(min_length=1)]
Neighbors = Annotated[int, Field(ge=1, le=256)]


class RandLANetOptions(Schema):
    widths: Annotated[tuple[Annotated[int, Field(ge=2, multiple_of=2)], ...], Listed, Field(min_length=1)] | None = None
    ratios: Counts | None = None
    neighbors: Neighbors | None = None
    dropout: Fraction | None = None
    stem_width: Count | None = None
    relative: bool | None = None


class GANetOptions(RandLANetOptions):
    global_attention: bool | None = None
    cross_blocks: Annotated[int, Field(ge=0)] | None = None
    aggregation: Literal["adaptive", "sum"] | None = None
    group_size: Count | None = None
    authors_code: bool | None = None


class BallOptions(Schema):
    centers: Counts | None = None
    radii: Lengths | None = None
    group_points: Neighbors | None = None


class PointNet2Options(BallOptions):
    scales: Lengths | None = None
    skip_attention: bool | None = None
    normalize_offsets: bool | None = None
    dropout: Fraction | None = None
    width: Count | None = None
    momentum: Fraction | None = None


class AdversaryOptions(BallOptions):
    label_noise: Amount | None = None
    pretrain_epochs: Annotated[int, Field(ge=0)] | None = None
    adversarial_weight: Amount | None = None
    temperature: Positive | None = None
    adversary_width: Count | None = None


class AttANOptions(PointNet2Options, AdversaryOptions):
    pass


SCHEMAS: dict[str, type[Schema]] = {
    "randlanet": RandLANetOptions,
    "ganet": GANetOptions,
    "pointnet2": PointNet2Options,
    "attan": AttANOptions,
}


def option_defaults(constructor: type) -> dict[str, Any]:
    """The options of a model class, which are its setting keys, with their defaults."""
    parameters = inspect.signature(constructor.__init__).parameters.values()  # type: ignore[misc]
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def network_schema(model: str) -> type[Schema]:
    """A plug-in model has no schema here, so it is imported, and its keys are its constructor's options."""
    if model in SCHEMAS:
        return SCHEMAS[model]
    registered = entry_points(group="tf_seg.models")
    require_known(model, registered.names, f"a model ({', '.join(sorted(registered.names))})")
    fields: dict[str, Any] = dict.fromkeys(option_defaults(registered[model].load()), (Any, None))
    return create_model(model, __base__=Schema, **fields)
