"""A cloud of any size, read once and handed out as overlapping tiles of bounded size."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_seg.data.feature_columns import read_columns, require_features
from tf_seg.data.partition import bounds, route, split
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, color_scale, point_spacing
from tf_seg.scratch import scratch_folder
from tf_seg.settings.features import column_names, column_slices
from tf_seg.settings.schema import VoxelSettings

logger = logging.getLogger(__name__)

TILE_POINTS = 2_000_000
REACH = 2**16
"""Grid cells from a tile's origin within which float32 places a point to better than a hundredth of a cell."""
FARTHEST = 4 * REACH
"""Grid cells from the origin beyond which the grid no longer works."""
LAS_NOISE = (7, 18)
_SAMPLE_POINTS = 2**17
_SPACING_POINTS = 2**15


class Points(NamedTuple):
    """Points fit for the network: float64 metres, float32 columns, their raw label codes and their rows in the file."""

    xyz: np.ndarray
    columns: np.ndarray
    codes: np.ndarray
    rows: np.ndarray

    def take(self, which: np.ndarray | slice) -> Points:
        return Points(*(array[which] for array in self))

    @staticmethod
    def join(parts: Iterable[Points]) -> Points:
        return Points(*(np.concatenate(arrays) if arrays[1:] else arrays[0] for arrays in zip(*parts, strict=True)))


class Tile(NamedTuple):
    """The first `core` points belong to this tile, which owns the box `bounds`; the rest are context from around."""

    points: Points
    core: int
    bounds: np.ndarray


def usable(cloud: Cloud, settings: VoxelSettings) -> np.ndarray:
    """Which points the network sees: not those that are withheld, noise, dropped, or without finite coordinates."""
    keep = cloud.finite
    dropped = set(settings.drop)
    if "withheld" in cloud.fields:  # Only LAS has this flag, and only there do 7 and 18 mean noise.
        keep &= cloud.fields["withheld"] == 0
        dropped |= set(LAS_NOISE) - set(settings.class_table.known)
    if dropped and cloud.labels is not None:
        keep &= ~np.isin(cloud.labels, list(dropped))
    return keep


class TiledCloud(AbstractContextManager):
    """Holds the usable points of one cloud: in memory up to `tile_points`, and in a temporary folder beyond.

    `count` is the number of points in the source, and `invalid` the number without finite coordinates.
    `sample` is a bounded random sample of the coordinates.
    """

    def __init__(
        self, name: str, chunks: Iterable[Cloud], settings: VoxelSettings, tile_points: int = TILE_POINTS
    ) -> None:
        self.name, self.settings, self.tile_points = name, settings, tile_points
        self.count = self.invalid = self.size = 0
        self.labelled = False
        self._undeclared: Counter[int] = Counter()
        self._color = column_slices(settings.features).get("color", slice(0))
        self._peak = 0.0
        self._held: list[Points] = []
        self.sample, self._stride = np.empty((0, 3)), 1
        self._box = _box(self.sample)
        self._random = np.random.default_rng(0)
        self._resources = ExitStack()
        with ExitStack() as stack:
            stack.push(self)
            for chunk in chunks:
                for start in range(0, len(chunk), tile_points):
                    self._add(chunk[start : start + tile_points])
            if self.size and "color" in settings.features and not self._peak:
                require_features(name, settings, column_names(settings.features), has_colors=False)
            stack.pop_all()
        if self.invalid:
            logger.warning(f"{name} has {self.invalid:,} points without finite coordinates; they are left out.")

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    @property
    def is_scattered(self) -> bool:
        """Whether the cloud is too wide for one origin, as one far stray makes it."""
        return bool(np.ptp(self._box, axis=0).max() > FARTHEST * self.settings.grid_size)

    @cached_property
    def outline(self) -> np.ndarray:
        """The sample and the corners of the cloud's box, without the points that are too far from its middle."""
        if not self.is_scattered:
            return np.concatenate([self.sample, self._box])
        middle = self.sample[np.abs(self.sample - np.median(self.sample, axis=0)).max(axis=1).argmin()]

        def near(xyz: np.ndarray) -> np.ndarray:
            return xyz[np.abs(xyz - middle).max(axis=1) <= FARTHEST * self.settings.grid_size]

        boxes = [_box(kept) for part in self.parts() if len(kept := near(part.xyz))]
        return np.concatenate([near(self.sample), _box(np.concatenate(boxes))])

    @cached_property
    def spacing(self) -> float:
        """The typical distance between neighbouring points: that of a sample, scaled as on a surface. 0 if empty."""
        sample = self.sample[:: len(self.sample) // _SPACING_POINTS + 1]
        return point_spacing(sample) * (len(sample) / max(self.size, 1)) ** 0.5

    def check_labels(self) -> list[str]:
        """Refuses a cloud without labels, and returns a warning for each code that the settings do not declare."""
        if self.count and not self.labelled:
            raise TfSegError(f"{self.name} has no labels. Name the field that holds them with label_field.")
        return [
            f"{self.name} has {count:,} points with code {code}, which is not in classes, ignore or drop;"
            " they are ignored."
            for code, count in sorted(self._undeclared.items())
        ]

    def report_labels(self) -> None:
        for warning in self.check_labels():
            logger.warning(warning)

    def parts(self) -> Iterator[Points]:
        """The points in their order, in bounded parts, with colours from 0 to 1."""
        for part in self._load("all") if self.size > self.tile_points else self._held:
            columns = part.columns.copy()
            columns[:, self._color] /= color_scale(self._peak) if self._peak else 1
            yield part._replace(columns=columns)

    def tiles(self, margin: float = 0.0, context: Points | None = None) -> Iterator[Tile]:
        """Every point in the core of one tile, with the points within `margin` metres of that tile's box.

        `context` holds points of adjoining clouds, as their `parts` give them.
        """
        if not self.size:
            return
        tree = split(self.sample, self.tile_points / self._stride, REACH * self.settings.grid_size)
        around = [] if context is None else [context]
        if tree is None:
            yield self._tile(self.parts(), around, bounds(tree, ""))
            return
        leaves: dict[str, None] = {}
        for part in self.parts():
            for leaf, rows, core in route(tree, part.xyz, margin):
                self._store(f"core{leaf}", part.take(rows[core]))
                self._store(f"margin{leaf}", part.take(rows[~core]))
                leaves |= {leaf: None} if core.any() else {}
        for part in around:
            for leaf, rows, _ in route(tree, part.xyz, margin):
                self._store(f"margin{leaf}", part.take(rows))
        for leaf in sorted(leaves):
            yield self._tile(self._load(f"core{leaf}"), self._load(f"margin{leaf}"), bounds(tree, leaf))
        for path in self._folder.glob("[cm]*"):
            path.unlink()

    def _add(self, chunk: Cloud) -> None:
        require_features(self.name, self.settings, chunk.fields, chunk.colors is not None)
        self.labelled = chunk.labels is not None
        codes = np.zeros(len(chunk), np.int64) if chunk.labels is None else chunk.labels
        rows = np.arange(self.count, self.count + len(chunk))
        part = Points(chunk.metres, read_columns(chunk, self.settings.features), codes, rows)
        self.count += len(chunk)
        if not (keep := usable(chunk, self.settings)).all():
            self.invalid += int((~chunk.finite).sum())
            part = part.take(keep)
        self.size += len(part.rows)
        self._peak = max(self._peak, float(part.columns[:, self._color].max(initial=0)))
        self._undeclared.update(self.settings.class_table.undeclared(part.codes))
        low, high = _box(part.xyz)
        self._box = np.array([np.minimum(self._box[0], low), np.maximum(self._box[1], high)])
        self._draw_sample(part.xyz)
        self._held.append(part)
        while self._held and self.size > self.tile_points:
            self._store("all", self._held.pop(0))

    def _draw_sample(self, xyz: np.ndarray) -> None:
        """Keeps about one point in `_stride`, and doubles that whenever the sample grows too large.

        This draw fixes the cloud's origin and tiles, so any other, such as a `RandomSample`, gives a run other labels.
        """
        while self.size / self._stride > _SAMPLE_POINTS:
            self.sample, self._stride = self.sample[::2], self._stride * 2
        drawn = self._random.choice(len(xyz), -(-len(xyz) // self._stride), replace=False, shuffle=False)
        self.sample = np.concatenate([self.sample, xyz[drawn]])

    def _tile(self, core_parts: Iterable[Points], margin_parts: Iterable[Points], box: np.ndarray) -> Tile:
        core = Points.join(core_parts)
        margin, stride = core.take(slice(0)), 1
        for part in margin_parts:  # Next to a scanner the margin can outnumber any tile, so it is thinned evenly.
            margin = Points.join([margin, part.take(slice(None, None, stride))])
            while len(margin.rows) > self.tile_points:
                margin, stride = margin.take(slice(None, None, 2)), stride * 2
        return Tile(Points.join([core, margin]) if len(margin.rows) else core, len(core.rows), box)

    @cached_property
    def _folder(self) -> Path:
        return self._resources.enter_context(scratch_folder())

    def _store(self, name: str, part: Points) -> None:
        with (self._folder / name).open("ab") as file:
            for array in part:
                np.save(file, array)

    def _load(self, name: str) -> Iterator[Points]:
        with (self._folder / name).open("rb") as file:
            while file.peek(1):
                yield Points(*(np.load(file) for _ in Points._fields))


def _box(xyz: np.ndarray) -> np.ndarray:
    return np.array([(axis.min(initial=np.inf), axis.max(initial=-np.inf)) for axis in xyz.T]).T
