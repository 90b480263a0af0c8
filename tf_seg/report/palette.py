"""Colours for classes."""

import colorsys
from collections.abc import Sequence

_FAMILIAR = {
    **{"ground": "#c9a26b", "vegetation": "#4caf62", "building": "#e5604d", "water": "#4a90e2", "other": "#f2d04b"},
    **{"low vegetation": "#b5d96a", "medium vegetation": "#77c464", "high vegetation": "#2f9459"},
    **{"buildings": "#e5604d", "unclassified": "#aab2c0", "wall": "#aec7e8", "floor": "#c9a26b", "road": "#8c86b8"},
}
_DISTINCT = (
    *("#4a90e2", "#ff9f40", "#4caf62", "#e5604d", "#a77be0", "#2ec4c4", "#f28cc4", "#f2d04b", "#9c6b4e", "#b5d96a"),
    *("#3358c4", "#c2408a", "#ffd0a0", "#1f7f78", "#d9c2f5", "#8f9a2c", "#8fe8d0", "#a02c2c", "#6d3fa8", "#f5f0c0"),
)


def class_colors(names: Sequence[str]) -> list[str]:
    """The colour that people expect where a name has one, and otherwise one that no other class has."""
    chosen = {name: _FAMILIAR[name] for name in names if name in _FAMILIAR}
    spare = [color for color in _DISTINCT if color not in chosen.values()]
    spare += [_hue(index * 0.382) for index in range(len(names))]
    unused = iter(spare)
    return [chosen.get(name) or next(unused) for name in names]


def _hue(turns: float) -> str:
    return "#" + bytes(round(255 * part) for part in colorsys.hls_to_rgb(turns % 1, 0.6, 0.6)).hex()
