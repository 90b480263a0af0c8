"""The settings of each model, so that a bad one is refused before TensorFlow loads. Unset means the model's default."""

import inspect
from collections.abc import Collection, Mapping
from importlib.metadata import entry_points
from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from tf_seg.errors import TfSegError
from tf_seg.settings.parsing import require_known, validate
from tf_seg.settings.schema import Amount, Fraction, Listed, Positive, Schema, Settings

WIDTHS, RATIOS = (16, 64, 128, 256, 512), (4, 4, 4, 4, 2)
CENTERS, RADII, ADVERSARY_RADII = (1024, 256, 64, 16), (0.1, 0.2, 0.4, 0.8), (0.2, 0.4, 0.8, 1.6)
MOST_CHANNELS = 8192

Levels = Field(min_length=1, max_length=16)
Size = Annotated[int, Field(ge=1, le=2**20)]
Width = Annotated[int, Field(ge=1, le=MOST_CHANNELS // 2)]
Counts = Annotated[tuple[Size, ...], Listed, Levels]
Lengths = Annotated[tuple[Positive, ...], Listed, Levels]
Neighbors = Annotated[int, Field(ge=1, le=256)]


class RandLANetOptions(Schema):
    widths: Annotated[tuple[Annotated[Width, Field(multiple_of=2)], ...], Listed, Levels] | None = None
    ratios: Counts | None = None
    neighbors: Neighbors | None = None
    dropout: Fraction | None = None
    stem_width: Width | None = None
    relative: bool | None = None


class GANetOptions(RandLANetOptions):
    global_attention: bool | None = None
    cross_blocks: Annotated[int, Field(ge=0, le=64)] | None = None
    aggregation: Literal["adaptive", "sum"] | None = None
    group_size: Size | None = None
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
    width: Width | None = None
    momentum: Fraction | None = None


class AdversaryOptions(BallOptions):
    label_noise: Amount | None = None
    pretrain_epochs: Annotated[int, Field(ge=0)] | None = None
    adversarial_weight: Amount | None = None
    temperature: Positive | None = None
    adversary_width: Width | None = None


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


def _pyramids(settings: Settings) -> list[dict[str, tuple]]:
    """The defaults of each pair of options that has a value for every level. A plug-in's own are its own affair."""
    schema = SCHEMAS.get(settings.model, Schema)
    pairs: list[dict[str, tuple]] = []
    if issubclass(schema, RandLANetOptions):
        pairs.append({"widths": WIDTHS, "ratios": RATIOS})
    if issubclass(schema, BallOptions):
        pairs.append({"centers": CENTERS, "radii": RADII})
    elif settings.adversarial and settings.model in SCHEMAS:
        pairs.append({"centers": CENTERS, "radii": ADVERSARY_RADII})
    return pairs


def _resized(key: str, values: Collection, levels: int) -> list:
    """Cuts or extends a list. Each further level has twice the radius, a quarter of the centres, or else the same."""
    values = list(values)[:levels]
    while len(values) < levels:
        values.append({"radii": values[-1] * 2, "centers": max(values[-1] // 4, 1)}.get(key, values[-1]))
    return values


def with_matching_levels(settings: Settings, chosen: Mapping[str, Any]) -> Settings:
    """Where only one of `widths` and `ratios`, or of `centers` and `radii`, is `chosen`, the other gets its length."""
    options = dict(settings.model_options)
    for defaults in _pyramids(settings):
        leading, following = sorted(defaults, key=lambda key: chosen.get(key) is None)
        lead, follow = (options.get(key, defaults[key]) for key in (leading, following))
        if len(lead) != len(follow):
            options[following] = _resized(following, follow, len(lead))
            if chosen.get(following) is not None or chosen.get(leading) is None:
                fitting = ",".join(map(str, options[following]))
                raise TfSegError(
                    f"{leading} has {len(lead)} levels and {following} has {len(follow)}."
                    f" Give one of each for every level, such as {following}=[{fitting}]."
                )
        for key in {"width", "adversary_width"} & options.keys() if "centers" in defaults else ():
            if options[key] * 2 ** len(lead) > MOST_CHANNELS:
                raise TfSegError(f"{key}={options[key]} doubles past {MOST_CHANNELS} over the levels. Lower it.")
    return settings.model_copy(update={"model_options": options})


def check_stored_options(settings: Settings) -> None:
    """Checks a run's options as if they had been typed. A plug-in's are not, as it need not be installed."""
    if settings.model not in SCHEMAS:
        return
    schemas: list[type[Schema]] = [SCHEMAS[settings.model], *([AdversaryOptions] if settings.adversarial else [])]
    options = settings.model_options
    checked = validate(create_model("Options", __base__=tuple(schemas)), options).model_dump(mode="json")
    if odd := [key for key, value in options.items() if value is None or value != checked[key]]:
        raise TfSegError(f"{odd[0]} is {options[odd[0]]!r}")
    with_matching_levels(settings, {})
