"""How a run's `features` are laid out as columns."""

from collections.abc import Sequence

HEIGHT_CELLS = (4, 16, 64)
"""The sizes, in grid cells, of the squares in which low points are looked for."""
RELIEF_REACHES = (1, 4, 12, 32)
"""How far each window of the relief reaches from its middle, in squares of two grid cells."""
SHAPES = ("upright", "broad", "thick", "rise")
GROUPS = {"color": ("red", "green", "blue"), "returns": ("return_number", "number_of_returns")}
"""Features that stand for several columns. Any other feature is the field of that name."""


def column_names(features: Sequence[str]) -> list[str]:
    return [column for feature in features for column in GROUPS.get(feature, (feature,))]


def column_slices(features: Sequence[str]) -> dict[str, slice]:
    """Where each feature lies among the columns."""
    ends = [len(column_names(features[:index])) for index in range(len(features) + 1)]
    return {feature: slice(start, end) for feature, start, end in zip(features, ends, ends[1:], strict=False)}
