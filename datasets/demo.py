"""Synthetic furnished rooms, generated from a seed, so that the demo needs no download."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from tf_seg.data import Dataset, Source, Splits
from tf_seg.io import Cloud
from tf_seg.settings.specs import model_spec

COLORS = {
    "ceiling": (215, 215, 205),
    "floor": (140, 125, 110),
    "wall": (200, 195, 180),
    "door": (130, 85, 50),
    "table": (175, 135, 90),
    "chair": (70, 80, 110),
    "bookcase": (140, 100, 75),
}
DENSITY = 600  # points on a square metre

Box = tuple[str, np.ndarray, np.ndarray]  # class, centre, size


class Demo(Dataset):
    """`rooms` rooms to train on, and a quarter as many each to validate and to test."""

    title: ClassVar[str] = "synthetic rooms"
    default_recipe: ClassVar[str] = "modern"

    rooms: int = Field(default=12, ge=1, le=10_000)

    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = {
            "classes": {name: [code] for code, name in enumerate(COLORS)},
            "features": ["color"],
            "grid_size": 0.06,
            "num_points": 4096,
            "batch_size": 4,
            "epochs": 6,
            "steps_per_epoch": 50,
        }
        return values | ({"origin": "corner"} if model_spec(chosen["model"]).uses_blocks else {})

    def splits(self) -> Splits:
        def sources(first: int, count: int) -> list[Source]:
            seeds = range(first, first + count)
            return [Source(f"synthetic room {seed}", [Path(__file__)], partial(_read, seed)) for seed in seeds]

        held_out = -(-self.rooms // 4)
        return Splits(sources(0, self.rooms), sources(10_000, held_out), sources(20_000, held_out))


def generate_room(seed: int) -> Cloud:
    """A room of random size with a door, a bookcase, and tables with chairs. Each object has a shade of its own."""
    random = np.random.default_rng(seed)
    parts = []
    for name, center, size in _furnish(random):
        xyz = center + size * _on_unit_cube(size, random)
        colors = COLORS[name] + random.normal(0, 18, 3) + random.normal(0, 8, xyz.shape)
        labels = np.full(len(xyz), list(COLORS).index(name))
        parts.append(Cloud(xyz + random.normal(0, 0.004, xyz.shape), colors.clip(0, 255).astype(np.uint8), labels))
    return Cloud.concatenate(parts)


def _read(seed: int) -> Iterator[Cloud]:
    yield generate_room(seed)


def _box(name: str, center: tuple[float, float, float], size: tuple[float, float, float]) -> Box:
    return name, np.array(center), np.array(size)


def _furnish(random: np.random.Generator) -> Iterator[Box]:
    width, depth, height = random.uniform((4, 3.5, 2.5), (6.5, 5, 3))
    for name, z in (("floor", 0), ("ceiling", height)):
        yield _box(name, (width / 2, depth / 2, z), (width, depth, 0))
    for x in (0, width):
        yield _box("wall", (x, depth / 2, height / 2), (0, depth, height))
    yield _box("wall", (width / 2, depth, height / 2), (width, 0, height))
    door = random.uniform(0.3, width - 1.2)
    yield _box("door", (door + 0.45, -0.08, 1), (0.9, 0, 2))
    for left, right, bottom in ((0, door, 0), (door, door + 0.9, 2), (door + 0.9, width, 0)):
        yield _box("wall", ((left + right) / 2, 0, (bottom + height) / 2), (right - left, 0, height - bottom))

    x, tall = random.uniform(0.8, width - 0.8), random.uniform(1.4, 2.1)
    for z in np.arange(0.1, tall, 0.35):
        yield _box("bookcase", (x, depth - 0.25, z), (1.2, 0.35, 0))
    for side in (-0.6, 0.6):
        yield _box("bookcase", (x + side, depth - 0.25, tall / 2), (0, 0.35, tall))

    for x in np.arange(1.1, width - 0.9, 1.9):
        y = random.uniform(1.4, depth - 1.7)
        yield from _on_legs("table", x, y, random.uniform(0.7, 0.8), (random.uniform(1, 1.5), 0.8))
        for side in (-1, 1):
            seat = x + random.uniform(-0.3, 0.3)
            yield from _on_legs("chair", seat, y + 0.75 * side, 0.45, (0.45, 0.45))
            yield _box("chair", (seat, y + 0.97 * side, 0.7), (0.45, 0.03, 0.5))


def _on_legs(name: str, x: float, y: float, height: float, top: tuple[float, float]) -> Iterator[Box]:
    yield _box(name, (x, y, height), (*top, 0.03))
    for across, along in ((-0.45, -0.45), (-0.45, 0.45), (0.45, -0.45), (0.45, 0.45)):
        yield _box(name, (x + across * top[0], y + along * top[1], height / 2), (0.04, 0.04, height))


def _on_unit_cube(size: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Points on the faces of a centred cube, spread so that they are even once it is stretched to `size`."""
    areas = np.roll(size, 1) * np.roll(size, 2)
    count = int(DENSITY * areas.sum() * (2 if size.all() else 1))
    points = random.uniform(-0.5, 0.5, (count, 3))
    points[np.arange(count), random.choice(3, count, p=areas / areas.sum())] = random.choice([-0.5, 0.5], count)
    return points
