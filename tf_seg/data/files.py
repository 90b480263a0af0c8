"""A user's own labelled files as a dataset, with settings derived from what they hold."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator

from tf_seg.data import holdout
from tf_seg.data.dataset import AbsolutePath, Dataset, Source, Splits
from tf_seg.data.holdout import Corner
from tf_seg.data.profile import Profile, profiles
from tf_seg.data.tiling import LAS_NOISE
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, Reader, ReadOptions, asprs, describe_units, find_clouds, open_cloud
from tf_seg.settings.schema import Listed, Mark, Settings
from tf_seg.io.fields import split_names

logger = logging.getLogger(__name__)

SCHEDULE = {"epochs": 40, "steps_per_epoch": 50, "batch_size": 4}
_ROUND_SIZES = np.outer(10.0 ** np.arange(-6, 4), [1, 1.5, 2, 3, 4, 5, 6, 8]).ravel()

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
        training = [profile for profile in self._training_profiles if profile.size]
        every = training + [profile for profile in _profiles(self._validation) if profile.size]
        counts = sum((Counter(profile.counts) for profile in training), Counter[int]())
        grid_size = chosen.get("grid_size") or _grid_size(training)
        values = _classes(counts, all(map(asprs.has_standard_classes, self._training)), chosen) | {
            "features": _shared_features(every),
            "grid_size": grid_size,
            "rescale": True,  # With either recipe, radii and blocks grow with the grid.
            "num_points": _crop_size(training, grid_size),
            **SCHEDULE,
        }
        self._print_choices(values | dict(chosen), counts)
        return values

    def splits(self) -> Splits:
        if self.val:
            return Splits([*map(_source, self._training)], [*map(_source, self._validation)])
        train, validation = [], []
        for source, (part, _) in zip(map(_source, self._training), self._held_out, strict=True):
            if isinstance(part, Corner):
                train.append(_part(source, part, inside=False))
                validation.append(_part(source, part, inside=True))
            else:
                (validation if part else train).append(source)
        return Splits(train, validation)

    @cached_property
    def _training(self) -> list[Reader]:
        if self.data_root or not self.train:
            raise TfSegError("Name your labelled files with --train FILES; --data-root goes with --dataset NAME.")
        # `--train tiles --val tiles/north.laz` must not train on the file that validates.
        validating = {reader.path.resolve() for reader in self._validation}
        if readers := [reader for reader in self._open(self.train) if reader.path.resolve() not in validating]:
            return readers
        raise TfSegError("Every file of --train is in --val too. Leave out --val, and a part is held out.")

    @cached_property
    def _validation(self) -> list[Reader]:
        return self._open(self.val)

    def _open(self, paths: Sequence[Path]) -> list[Reader]:
        return _labelled_readers(paths, ReadOptions(self.columns, self.units, self.label_field))

    @cached_property
    def _training_profiles(self) -> list[Profile]:
        found = _profiles(self._training)
        if not any(profile.size for profile in found):
            raise TfSegError(f"{', '.join(map(str, self.train))} holds no points. Name other files with --train.")
        return found

    @cached_property
    def _held_out(self) -> list[tuple[Corner | bool, dict[int, int]]]:
        """For each training file: the corner that validates, or whether all of it does; and that part's codes."""
        offers: list[list[tuple[Corner | bool, dict[int, int]]]]
        offers = [[(False, {}), (True, profile.counts), *profile.corners] for profile in self._training_profiles]
        codes = sorted({code for profile in self._training_profiles for code in profile.counts})
        tables = [np.array([[counts.get(code, 0) for code in codes] for _, counts in file]) for file in offers]
        parts = [file[choice] for file, choice in zip(offers, holdout.choose(tables), strict=True)]
        if not 0 < self._share(parts) < 1:
            raise TfSegError("The training points are too few, or too close together, to hold a part out. Give --val.")
        return parts

    def _share(self, parts: Iterable[tuple[Any, dict[int, int]]]) -> float:
        held = sum(sum(counts.values()) for _, counts in parts)
        return held / sum(profile.size for profile in self._training_profiles)

    def _describe_validation(self) -> str:
        if self.val:
            return count_of(len(self._validation), "file")
        whole = sum(part is True for part, _ in self._held_out)
        cut = sum(isinstance(part, Corner) for part, _ in self._held_out)
        places = [count_of(whole, "whole file")] * bool(whole) + [f"a corner of {count_of(cut, 'file')}"] * bool(cut)
        return f"{self._share(self._held_out):.0%} of the points, held out as {' and '.join(places)}"

    def _print_choices(self, values: Mapping[str, Any], counts: Counter[int]) -> None:
        def codes(group: Sequence[int]) -> str:
            return f"{list(group)} ({sum(counts[code] for code in group):,} points)"

        readers = self._training + self._validation
        rows = {
            "label_field": ", ".join(sorted({str(reader.label_field) for reader in readers})),
            "units": "; ".join(sorted({reader.units_note or describe_units(reader.units) for reader in readers})),
            "classes": f"\n{'':19}".join(f"{name}: {codes(group)}" for name, group in values["classes"].items()),
            **{key: codes(values[key]) if values.get(key) else "[]" for key in ("ignore", "drop")},
            "features": f"[{', '.join(values['features'])}]",
            "grid_size": f"{values['grid_size']:g} m, for a point every {_spacing(self._training_profiles):.2g} m",
            **{key: values[key] for key in ("num_points", *SCHEDULE)},
            "val": self._describe_validation(),
        }
        found = f"{counts.total():,} points in {count_of(len(self._training), 'file')}"
        logger.info(f"Settings for {found}. Change any with --set KEY=VALUE.")
        for key, value in rows.items():
            logger.info(f"  {key:17}{value}")


def file_sources(
    paths: str | Path | Iterable[str | Path], options: ReadOptions, trained: Settings | None = None
) -> list[Source]:
    """The labelled clouds that files, folders and patterns name. Their headers are checked at once.

    Where they are meant for a run with the settings `trained`, their units are announced.
    """
    readers = _labelled_readers(paths, options)
    if trained:
        announce_units(readers, trained)
    return [*map(_source, readers)]


def announce_units(readers: Sequence[Reader], trained: Settings) -> None:
    """Says what is assumed of the files' units. A run's own `--units` were for its files, so they are only recalled."""
    paths = defaultdict(list)
    for reader in readers:
        if reader.units_note:
            paths[reader.units_note].append(reader.path)
    for note, (first, *others) in paths.items():
        logger.info(f"{first}{f' and {len(others):,} more' if others else ''}: {note}.")
    units = trained.dataset_options.get("units")
    if units and not all(reader.options.units for reader in readers):
        logger.warning(f"The training files needed --units {units}. Give it here too if these are like them.")


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _labelled_readers(paths: str | Path | Iterable[str | Path], options: ReadOptions) -> list[Reader]:
    readers = [open_cloud(path, options) for path in find_clouds(paths)]
    for reader in readers:
        if reader.label_field is None:
            raise TfSegError(
                f"{reader.path} has no labels among its fields ({', '.join(reader.dtypes)})."
                " Name the field that holds them with --label-field."
            )
    return readers


def _source(reader: Reader) -> Source:
    return Source(str(reader.path), reader.files, reader.chunks, repr(reader.options))


def _profiles(readers: Sequence[Reader]) -> list[Profile]:
    return profiles([*map(_source, readers)])


def _part(source: Source, corner: Corner, inside: bool) -> Source:
    name = f"{source.name} ({'held-out corner' if inside else 'training part'})"
    read = partial(_read_part, source, corner, inside)
    return replace(source, name=name, read=read, version=f"{source.version} {corner}")


def _read_part(source: Source, corner: Corner, inside: bool) -> Iterator[Cloud]:
    return (cloud[corner.contains(cloud.metres) == inside] for cloud in source.read())


def _classes(counts: Counter[int], is_standard: bool, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """A class for each code that the user has given no place, but for those that mark the lack of one."""
    placed = {code for codes in chosen.get("classes", {}).values() for code in codes}
    placed |= {*chosen.get("ignore", ()), *chosen.get("drop", ()), *(LAS_NOISE if is_standard else ())}
    free = sorted(counts.keys() - placed)
    ignore = [code for code in free if code < 0 or (is_standard and code == asprs.NEVER_CLASSIFIED)]
    names = asprs.NAMES if is_standard else {}
    classes = {names.get(code, f"class {code}"): [code] for code in free if code not in ignore}
    if len(classes) < 2 and not chosen.get("classes"):
        if len(free) > 1:
            listed = ", ".join(f"{names.get(code, f'class {code}')}: {code}" for code in free)
            way_out = f'Those in {ignore} mean no label. To learn them too, add --set "classes={{{listed}}}".'
        elif counts.keys() & {*chosen.get("ignore", ()), *chosen.get("drop", ())}:
            way_out = "Name fewer codes in ignore and drop."
        else:
            way_out = "Train on classified files, or name the field of classes with --label-field."
        raise TfSegError(
            f"The training files have the label codes {sorted(counts)}, which make fewer than two classes. {way_out}"
        )
    return {"classes": classes, "ignore": ignore}


def _shared_features(files: Sequence[Profile]) -> list[str]:
    """Intensity differs from one scanner to the next, and an extra dimension may be derived from the label."""
    returns = [profile.returns for profile in files]
    usable = {"color": all(profile.has_color for profile in files), "returns": min(returns) > 0 and max(returns) > 1}
    return [feature for feature, shared in usable.items() if shared]


def _spacing(files: Sequence[Profile]) -> float:
    return float(np.median([profile.spacing for profile in files if profile.spacing] or [0]))


def _grid_size(files: Sequence[Profile]) -> float:
    """About two points to a cell, but coarser in a dense scan, where a crop would see too little of the scene."""
    coarse = min(float(np.median([profile.diagonal for profile in files])) / 200, 0.1)
    size = max(1.4 * _spacing(files), coarse, _ROUND_SIZES[0])
    return float(f"{_ROUND_SIZES[np.abs(np.log(_ROUND_SIZES / size)).argmin()]:.2g}")


def _crop_size(files: Sequence[Profile], grid_size: float) -> int:
    voxels = max(profile.size * min(profile.spacing / grid_size, 1) ** 2 for profile in files)
    return 2 ** int(np.log2(np.clip(voxels, 512, 8192)))
