"""A plug-in dataset: rows of fruit trees, scanned each year and kept as `<year>/<row>.npz`.

Each archive holds `points` `[N, 3]` in metres, `reflectance` `[N]` and `part` `[N]`, the class codes.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tf_seg import Cloud, TfSegError
from tf_seg.data import Dataset, Source, Splits


class Orchard(Dataset):
    """Each field is a setting. `data_root` is inherited."""

    title: ClassVar[str] = "the orchard"
    default_recipe: ClassVar[str] = "modern"

    test_year: int = 2024

    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "classes": {"ground": [1], "wood": [2, 3], "leaves": [4]},  # 2 is a trunk, and 3 a branch
            "ignore": [0],
            "features": ["reflectance"],
            "grid_size": 0.03,
        }

    def splits(self) -> Splits:
        test = self._rows(self.test_year)
        train = [row for year in self._years() if year != self.test_year for row in self._rows(year)]
        if not train or not test:
            raise TfSegError(f"{self._root} must hold {self.test_year}/*.npz and another year. Check `data_root`.")
        return Splits(train, test, validation_is_test=True)

    def folds(self) -> dict[str, dict[str, Any]]:
        """Optional: lets `tf-seg cross-validate` test on each year in turn."""
        return {str(year): {"test_year": year} for year in self._years()}

    @property
    def _root(self) -> Path:
        return self.data_root or Path("data/orchard")

    def _years(self) -> list[int]:
        return sorted(int(folder.name) for folder in self._root.glob("[0-9]" * 4))

    def _rows(self, year: int) -> list[Source]:
        paths = sorted(self._root.glob(f"{year}/*.npz"))
        return [Source(f"{year}/{path.stem}", [path], partial(read_row, path)) for path in paths]


def read_row(path: Path) -> Iterator[Cloud]:
    """A cloud too large for memory would be yielded in several chunks."""
    with np.load(path) as row:
        yield Cloud(row["points"], labels=row["part"], fields={"reflectance": row["reflectance"]})
