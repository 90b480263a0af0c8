"""What a user hands over to be scored, as sources."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tf_seg.data import Source
from tf_seg.data.feature_columns import require_features
from tf_seg.data.files import labelled_readers
from tf_seg.inference.survey.plan_stage import announce_units
from tf_seg.io import Cloud, Reader, ReadOptions
from tf_seg.settings import Settings

Clouds = str | Path | Cloud | Source | Sequence[str | Path | Cloud | Source]


def given_sources(
    given: Clouds, settings: Settings, options: ReadOptions | None = None
) -> tuple[list[Source], list[Reader]]:
    """All the sources, with the files last, and the files' readers. Headers are checked as for `predict_files`.

    The truth is where it was in the training files, so the label field and the columns default to theirs.
    """
    items = [given] if isinstance(given, str | Path | Cloud | Source) else given
    sources = [
        Source(f"cloud {number}", (), partial(list, [item])) if isinstance(item, Cloud) else item
        for number, item in enumerate(items, 1)
        if isinstance(item, Cloud | Source)
    ]
    options, trained = options or ReadOptions(), settings.dataset_options
    options = ReadOptions(
        options.columns or trained.get("columns"), options.units, options.label_field or trained.get("label_field")
    )
    readers = labelled_readers([item for item in items if not isinstance(item, Cloud | Source)], options)
    for reader in readers:
        if reader.count != 0:
            require_features(str(reader.path), settings, reader.fields, reader.has_colors)
    announce_units(readers, settings)
    return [*sources, *map(Source.from_reader, readers)], readers
