"""What a user hands over to be scored, as sources."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tf_seg.data import Source
from tf_seg.data.files import file_sources
from tf_seg.io import Cloud, ReadOptions
from tf_seg.settings import Settings

Clouds = str | Path | Cloud | Source | Sequence[str | Path | Cloud | Source]


def given_sources(given: Clouds, settings: Settings, options: ReadOptions | None = None) -> list[Source]:
    """Files are read with `options`. The columns and the label field default to the training's, but never the units."""
    items = [given] if isinstance(given, str | Path | Cloud | Source) else given
    sources = [
        Source(f"cloud {number}", (), partial(list, [item])) if isinstance(item, Cloud) else item
        for number, item in enumerate(items, 1)
        if isinstance(item, Cloud | Source)
    ]
    if paths := [item for item in items if not isinstance(item, Cloud | Source)]:
        options, trained = options or ReadOptions(), settings.dataset_options
        columns = options.columns or tuple(trained.get("columns") or ()) or None
        label_field = options.label_field or trained.get("label_field")
        sources += file_sources(paths, replace(options, columns=columns, label_field=label_field), settings)
    return sources
