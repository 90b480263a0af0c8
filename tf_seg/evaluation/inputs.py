"""What a user hands over to be scored, as sources."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tf_seg.data import Source
from tf_seg.data.files import file_sources
from tf_seg.io import Cloud, ReadOptions
from tf_seg.settings import Settings

Clouds = str | Path | Cloud | Source | Sequence[str | Path | Cloud | Source]


def given_sources(given: Clouds, settings: Settings, options: ReadOptions | None = None) -> list[Source]:
    """Files are read with `options`, and where those say nothing, as the run's training files were."""
    items = [given] if isinstance(given, str | Path | Cloud | Source) else given
    sources = [
        Source(f"cloud {number}", (), partial(list, [item])) if isinstance(item, Cloud) else item
        for number, item in enumerate(items, 1)
        if isinstance(item, Cloud | Source)
    ]
    if paths := [item for item in items if not isinstance(item, Cloud | Source)]:
        chosen = asdict(options or ReadOptions())
        merged = {key: value or settings.dataset_options.get(key) for key, value in chosen.items()}
        merged["columns"] = merged["columns"] and tuple(merged["columns"])
        sources += file_sources(paths, ReadOptions(**merged))
    return sources
