"""A user's own labelled files as a dataset, with settings derived from what they hold."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from tf_seg.data import holdout
from tf_seg.data.dataset import AbsolutePath, Dataset, Source, Splits
from tf_seg.data.derived_settings import SCHEDULE, code_counts, derive_settings, typical_spacing
from tf_seg.data.profile import Profile, profiles
from tf_seg.errors import TfSegError, count_of
from tf_seg.io import Reader, ReadOptions, asprs, describe_units, find_clouds, open_cloud
from tf_seg.io.fields import split_names
from tf_seg.settings.schema import Listed, Mark

logger = logging.getLogger(__name__)


Paths = Annotated[tuple[AbsolutePath, ...], Listed]
ColumnNames = Annotated[tuple[str, ...] | None, BeforeValidator(split_names)]


class Files(Dataset):
    """Labelled clouds in any format that is read. `train` and `val` name files, folders or patterns.

    With no `val`, corners of files or whole files are held out.
    """

    title: ClassVar[str] = "your files"
    default_recipe: ClassVar[str] = "modern"

    train: Annotated[Paths, Mark.SCORING] = ()
    val: Annotated[Paths, Mark.SCORING] = ()
    label_field: Annotated[str | None, Mark.SCORING] = None
    units: str | None = None
    columns: ColumnNames = None

    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        is_standard = all(map(asprs.has_standard_classes, self._training))
        values = derive_settings(self._training_profiles, profiles(self._validation), is_standard, chosen)
        self._log_settings(values | dict(chosen))
        return values

    def splits(self) -> Splits:
        sources = [*map(Source.from_reader, self._training)]
        if self.val:
            return Splits(sources, [*map(Source.from_reader, self._validation)])
        return holdout.hold_out(sources, self._held_out)

    @cached_property
    def _training(self) -> list[Reader]:
        if self.data_root or not self.train:
            raise TfSegError("Name your labelled files with `train=FILES`; `data_root` goes with `dataset=NAME`.")
        # `val` may name a file in a folder of `train`, which must not be trained on then.
        validating = {reader.path.resolve() for reader in self._validation}
        if readers := [reader for reader in self._open(self.train) if reader.path.resolve() not in validating]:
            return readers
        raise TfSegError("Every file of `train` is in `val` too. Leave out `val`, and a part is held out.")

    @cached_property
    def _validation(self) -> list[Reader]:
        return self._open(self.val)

    def _open(self, paths: Sequence[Path]) -> list[Reader]:
        return labelled_readers(paths, ReadOptions(self.columns, self.units, self.label_field))

    @cached_property
    def _training_profiles(self) -> list[Profile]:
        found = profiles(self._training)
        if not any(profile.size for profile in found):
            raise TfSegError(f"{', '.join(map(str, self.train))} holds no points. Name other files with `train`.")
        return found

    @cached_property
    def _held_out(self) -> list[holdout.Part]:
        """The part of each training file that validates."""
        parts = holdout.choose([profile.parts for profile in self._training_profiles])
        if not 0 < self._share(parts) < 1:
            raise TfSegError("The training points are too few, or too close together, to hold a part out. Give `val`.")
        return parts

    def _share(self, parts: Iterable[holdout.Part]) -> float:
        return sum(sum(part.counts.values()) for part in parts) / code_counts(self._training_profiles).total()

    def _describe_validation(self) -> str:
        if self.val:
            return count_of(len(self._validation), "file")
        whole = sum(part.region is True for part in self._held_out)
        cut = sum(isinstance(part.region, holdout.Corner) for part in self._held_out)
        places = [count_of(whole, "whole file")] * bool(whole) + [f"a corner of {count_of(cut, 'file')}"] * bool(cut)
        return f"{self._share(self._held_out):.0%} of the points, held out as {' and '.join(places)}"

    def _log_settings(self, values: Mapping[str, Any]) -> None:
        counts, spacing = code_counts(self._training_profiles), typical_spacing(self._training_profiles)

        def codes(group: Sequence[int]) -> str:
            return f"{list(group)} ({sum(counts[code] for code in group):,} points)"

        readers = self._training + self._validation
        rows = {
            "label_field": ", ".join(sorted({str(reader.label_field) for reader in readers})),
            "units": "; ".join(sorted({reader.units_note or describe_units(reader.units) for reader in readers})),
            "classes": f"\n{'':19}".join(f"{name}: {codes(group)}" for name, group in values["classes"].items()),
            **{key: codes(values[key]) if values.get(key) else "[]" for key in ("ignore", "drop")},
            "features": f"[{', '.join(values['features'])}]",
            "grid_size": f"{values['grid_size']:g} m, for a point every {spacing:.2g} m",
            **{key: values[key] for key in ("num_points", *SCHEDULE)},
            "val": self._describe_validation(),
        }
        found = f"{counts.total():,} points in {count_of(len(self._training), 'file')}"
        logger.info(f"Settings for {found}. Change any with `key=value`.")
        for key, value in rows.items():
            logger.info(f"  {key:17}{value}")


def labelled_readers(paths: str | Path | Iterable[str | Path], options: ReadOptions) -> list[Reader]:
    """The labelled clouds that files, folders and patterns name. Their headers are checked at once."""
    readers = [open_cloud(path, options) for path in find_clouds(paths)]
    for reader in readers:
        if reader.label_field is None:
            raise TfSegError(
                f"{reader.path} has no labels among its fields ({', '.join(reader.dtypes)})."
                " Name the field that holds them with `label_field`."
            )
    return readers
