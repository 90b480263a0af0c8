"""The form of a model's spec, and the checks that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, create_model

from tf_seg.errors import TfSegError
from tf_seg.settings.parsing import validate
from tf_seg.settings.schema import Schema

MOST_CHANNELS = 8192
FirstWidth = Annotated[int, Field(ge=1, le=MOST_CHANNELS // 2), "doubles at each level of `centers`"]

_PAIRS = (("widths", "ratios"), ("centers", "radii"))
"""The options that must have as many values as each other, one for each level."""


@dataclass(frozen=True)
class ModelSpec:
    """A model's options, recipes and search space. Every model class has one as `spec`, which a subclass inherits.

    Attributes:
        options: The type of each of the constructor's options, with its limits, as pydantic takes them.
        paper: The settings and options of the recipe `paper`.
        modern: Those of the recipe `modern`.
        space: The default search space, as `tf_seg.tune` takes one.
        levels: The defaults of `widths` and `ratios`, or of `centers` and `radii`, whose lengths are kept equal.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    paper: Mapping[str, Any] = field(default_factory=dict)
    modern: Mapping[str, Any] = field(default_factory=dict)
    space: Mapping[str, Any] = field(default_factory=dict)
    levels: Mapping[str, Sequence] = field(default_factory=dict)

    def extend(self, **parts: Mapping[str, Any]) -> ModelSpec:
        """Makes the spec of a subclass.

        Args:
            **parts: Entries to add to, or to replace in, any of `options`, `paper`, `modern`, `space` and `levels`.

        Returns:
            A new spec. This one stays as it is.

        Example:
            >>> from tf_seg.models import RandLANet
            >>> spec = RandLANet.spec.extend(options={"strength": float}, modern={"strength": 0.5})
            >>> spec.modern["strength"], spec.modern["optimizer"]
            (0.5, 'muon')
        """
        own = {part.name: getattr(self, part.name) for part in fields(self)}
        return ModelSpec(**own | {name: {**own.get(name, {}), **entries} for name, entries in parts.items()})

    def recipe(self, name: str) -> dict[str, Any]:
        """What the recipe `paper` or `modern` changes in the defaults."""
        return dict(self.modern if name == "modern" else self.paper)

    @property
    def uses_blocks(self) -> bool:
        """Whether the model was published with PointNet's blocks, and not with RandLA-Net's crops."""
        return self.paper.get("crop") == "block"

    @cached_property
    def _schema(self) -> type[Schema]:
        options: dict[str, Any] = {key: (kind, None) for key, kind in self.options.items()}
        return create_model("Options", __base__=Schema, **options)

    def parse(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The options among `values`, each checked alone, as JSON holds them. Other keys are left out."""
        options = validate(self._schema, {key: value for key, value in values.items() if key in self.options})
        return options.model_dump(mode="json", exclude_unset=True)

    def check(self, **options: Any) -> None:
        """Refuses a constructor's arguments where they are out of their limits, or do not fit each other.

        Args:
            **options: Any of the model's options.

        Raises:
            TfSegError: With the name of the first bad option.

        Example:
            >>> from tf_seg.models import RandLANet
            >>> RandLANet.spec.check(neighbors=0)
            Traceback (most recent call last):
            tf_seg.errors.TfSegError: neighbors=0: Input should be greater than or equal to 1.
        """
        self.match_levels(self.parse(options), chosen={})

    def match_levels(self, options: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Where only one of a pair such as `widths` and `ratios` is `chosen`, gives the other its length."""
        options = dict(options)
        for pair in filter(set(self.levels).issuperset, _PAIRS):
            leading, following = sorted(pair, key=lambda key: chosen.get(key) is None)
            lead, follow = (options.get(key, self.levels[key]) for key in (leading, following))
            if len(lead) != len(follow):
                options[following] = _resized(following, follow, len(lead))
                if chosen.get(following) is not None or chosen.get(leading) is None:
                    fitting = ",".join(map(str, options[following]))
                    raise TfSegError(
                        f"{leading} has {len(lead)} levels and {following} has {len(follow)}."
                        f" Give one of each for every level, such as {following}=[{fitting}]."
                    )
            for key, value in options.items():
                if "centers" in pair and self.options[key] is FirstWidth and value * 2 ** len(lead) > MOST_CHANNELS:
                    raise TfSegError(f"{key}={value} doubles past {MOST_CHANNELS} over the levels. Lower it.")
        return options


def _resized(key: str, values: Sequence, levels: int) -> list:
    """Cuts or extends a list. Each further level has twice the radius, a quarter of the centres, or else the same."""
    values = list(values)[:levels]
    while len(values) < levels:
        values.append({"radii": values[-1] * 2, "centers": max(values[-1] // 4, 1)}.get(key, values[-1]))
    return values
