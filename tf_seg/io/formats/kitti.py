"""Reads the scans of KITTI and nuScenes, and SemanticKITTI's labels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.fields import AXES
from tf_seg.io.formats.records import read_records
from tf_seg.io.reader import Reader

_SCAN_WIDTHS = range(3, 8)
_SCAN_SAMPLE = 10_000
_NEAR_TIE = 1.1  # Two points apart, values are about as alike as one point apart.


class KittiReader(Reader):
    """Reads bare float32 values: x, y, z and remission as in KITTI, and in nuScenes's .pcd.bin the ring too.

    The classes and instances are those of `../labels/NAME.label`, if it exists.
    """

    units_note = None

    def _open(self) -> list[tuple[str, np.dtype]]:
        names = self.options.columns or self._usual_columns()
        self._read_units(names)
        self.record = np.dtype(("<f4", (len(names),)))
        self.count, rest = divmod(self.path.stat().st_size, self.record.itemsize)
        if rest:
            raise TfSegError(
                f"{self.path} is truncated, or does not have {len(names)} float32 values a point. "
                "Copy it again, or name each value with `columns`."
            )
        columns = [(name, self.record.base) for name in names]
        labels = self.path.absolute().parent.parent / "labels" / f"{self.path.stem}.label"
        self.label_path = labels if labels.is_file() else None
        if self.label_path is None:
            return columns
        if labels.stat().st_size != 4 * self.count:
            raise TfSegError(
                f"{labels} has {labels.stat().st_size // 4:,} labels for the {self.count:,} points of {self.path}. "
                "Copy both again."
            )
        return [*columns, ("label", np.dtype("<u2")), ("instance", np.dtype("<u2"))]

    @property
    def files(self) -> list[Path]:
        return [self.path, self.label_path] if self.label_path else [self.path]

    def _usual_columns(self) -> tuple[str, ...]:
        """The columns that the suffix stands for, unless the values show that a point has another number of them."""
        names = (*AXES, "intensity", "ring")[: 5 if self.path.name.lower().endswith(".pcd.bin") else 4]
        values = np.fromfile(self.path, "<f4", _SCAN_SAMPLE)
        remission = values[3 :: len(names)]
        if len(values) < 2 * max(_SCAN_WIDTHS) or ((remission >= 0) & (remission <= 1)).all():
            return names
        # Values are most alike at the distance of one point, where each is compared with its own kind.
        values = np.where(np.isfinite(values), values, 0).astype(np.float64)
        gaps = {step: np.abs(values[step:] - values[:-step]).mean() for step in (len(names), *_SCAN_WIDTHS)}
        width = next(step for step, gap in gaps.items() if gap <= _NEAR_TIE * min(gaps.values()))
        if width != len(names):
            example = ",".join((*AXES, "intensity", "_", "_", "_")[:width])
            raise TfSegError(
                f"{self.path} seems to have {width} float32 values a point, not {len(names)}. "
                f"Name them in order, with _ for any that do not matter, as in `columns={example!r}`."
            )
        return names

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        files = [(self.path, self.record)] + ([(self.label_path, np.dtype("<2u2"))] if self.label_path else [])
        for parts in zip(*(read_records(path, 0, dtype, self.count or 0, size) for path, dtype in files), strict=True):
            yield [column for rows in parts for column in rows.T]
