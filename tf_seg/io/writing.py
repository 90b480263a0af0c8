"""Writes labels back: chooses the field and the writer, and refuses beforehand what would be lost."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from tf_seg.atomic import replacing
from tf_seg.errors import TfSegError
from tf_seg.io.cloud import Cloud
from tf_seg.io.columns import AXES, COLORS, plain_name
from tf_seg.io.formats import TEXT_SUFFIXES
from tf_seg.io.output import Output, Span
from tf_seg.io.ply import PlyReader
from tf_seg.io.reader import Reader, ReadOptions
from tf_seg.io.units import METRES, describe_units
from tf_seg.io.writers import LabelList, NewPly, Numpy, PlyCopy, Text

logger = logging.getLogger(__name__)

_LAS_SUFFIXES = (".las", ".laz")
WRITABLE_SUFFIXES = (*_LAS_SUFFIXES, ".ply", *TEXT_SUFFIXES, ".npy", ".labels")


class Writer(Protocol):
    """A checked output, ready to be written."""

    def write(self, path: Path) -> None: ...


def default_suffix(reader: Reader) -> str:
    """The source's own suffix where that type can be written, and otherwise one that keeps its coordinates exact."""
    suffix = reader.path.suffix
    return suffix if suffix.lower() in WRITABLE_SUFFIXES else ".npy" if suffix.lower() == ".npz" else ".ply"


def check_writable(
    reader: Reader, destination: str | Path, codes: Iterable[int], field: str | None = None, extra: Iterable[str] = ()
) -> None:
    """Refuses what `write_labelled` would refuse, given the class codes and the names of the extra dimensions."""
    codes = [int(code) for code in codes]
    _writer(_plan(reader, Path(destination), Span(min(codes, default=0), max(codes, default=0)), field, list(extra)))


def write_labelled(
    reader: Reader,
    destination: str | Path,
    labels: np.ndarray,
    field: str | None = None,
    extra: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Streams the source to `destination`, in the format of its suffix, with new labels. The file appears whole.

    Args:
        labels: an integer class code for each point; a memory map will do.
        field: where they go, if not to the source's label field. It is created if it is new.
        extra: float32 values for each point, to add under these names. They replace those of an earlier labelling.
            Any other field of the same name stays, and they are then named after the labels too, as in
            `classification_confidence`.
    """
    labels, extra = np.asarray(labels), extra or {}
    if labels.ndim != 1 or (labels.dtype.kind not in "iu" and len(labels)):
        raise TfSegError(f"The labels are {labels.dtype} of shape {list(labels.shape)}. Give integers of shape [N].")
    output = _plan(reader, Path(destination), _span(labels), field, list(extra))
    for name, place in zip(extra, output.scores, strict=True):
        if place in output.added and place != name:
            logger.warning("%s keeps its own field %s; the new values are in %s", reader.path, name, place)
    _write(
        replace(output, values=dict(zip([str(output.label), *output.scores], [labels, *extra.values()], strict=True)))
    )


def write_cloud(cloud: Cloud, path: str | Path) -> None:
    """Writes a cloud in the format of the suffix, with its labels as `classification`. The file appears whole.

    The coordinates stay in the cloud's units, and LAS or LAZ records its CRS.
    """
    reader = _CloudReader(cloud)
    if cloud.labels is None:
        _write(Output(reader, Path(path), None, Span(), {}, {}))
    else:
        write_labelled(reader, path, cloud.labels)


def _span(labels: np.ndarray) -> Span:
    return Span(int(labels.min()), int(labels.max())) if len(labels) else Span()


def _plan(reader: Reader, destination: Path, codes: Span, field: str | None, extra: list[str]) -> Output:
    existing = reader.find(field) if field else reader.label_field
    label = existing or field or "classification"
    added = {} if existing else {label: codes.narrowest("u1", "u2", "i4") or np.dtype(np.float64)}
    # A list of labels carries no field of the source, so it has none to replace.
    is_list = destination.suffix.lower() == ".labels"
    places = [(name, True) if is_list else _place(reader, name, label) for name in extra]
    new = [name for name, is_new in places if is_new]
    scores = [name for name, _ in places]
    output = Output(reader, destination, label, codes, added | dict.fromkeys(new, np.dtype(np.float32)), {}, scores)
    if existing and (existing in (*AXES, *COLORS) or reader.dtypes[existing].kind not in "biuf"):
        raise output.refuse(f"the labels would overwrite {existing}", "Name a new field with --field")
    names = [*added, *new]
    for index, name in enumerate(names):
        if not plain_name(name) or not name.isprintable():
            raise output.refuse(f"{name!r} is no name for a field", "Use letters or digits")
        if (reader.find(name) and not is_list) or plain_name(name) in map(plain_name, [*names[:index], existing or ""]):
            raise output.refuse(f"there is already a field named {name}", "Name a new field with --field")
    return output


def _place(reader: Reader, name: str, label: str) -> tuple[str, bool]:
    """The column for extra values that go with the labels in `label`, and whether it is a new one."""
    qualified = f"{label}_{name}"
    found = reader.find(qualified) or reader.find(name)
    if found is None:
        return name, True
    is_outdated = label in reader.dtypes and found in reader.fields and found != label and reader.holds_scores(found)
    return (found, False) if is_outdated else (qualified, True)


def _writer(output: Output) -> Writer:
    reader, destination = output.reader, output.destination
    suffix = destination.suffix.lower()
    if suffix not in WRITABLE_SUFFIXES:
        raise output.refuse("its type is not one that is written", f"End its name in {', '.join(WRITABLE_SUFFIXES)}")
    if destination.is_dir():
        raise output.refuse("it is a folder", "Name a file")
    if destination.exists() and reader.path.exists() and destination.samefile(reader.path):
        raise output.refuse("they are the same file", "Choose another destination")
    if suffix == ".labels":
        return LabelList(output)
    if isinstance(reader, PlyReader):
        if suffix == ".ply":
            return PlyCopy(output, reader)
        if reader.other_elements:
            raise output.refuse(f"its {reader.other_elements[0].name} elements would be lost", "Write .ply or .labels")
    return _table_writer(output, suffix)


def _table_writer(output: Output, suffix: str) -> Writer:
    if suffix in TEXT_SUFFIXES:
        return Text(output)
    words = [name for name, dtype in output.dtypes.items() if dtype.kind not in "biuf"]
    if suffix == ".npy" and not any(output.dtypes[name].hasobject for name in words):
        return Numpy(output)
    if words:
        raise output.refuse(f"its column of text, {words[0]}, would be lost", "Write text or .labels")
    return NewPly(output) if suffix == ".ply" else _las_writer(output)


def _las_writer(output: Output) -> Writer:
    # Only LAS should pay for importing laspy.
    from tf_seg.io.las.copying import LasCopy
    from tf_seg.io.las.new import NewLas
    from tf_seg.io.las.reader import LasReader

    return LasCopy(output, output.reader) if isinstance(output.reader, LasReader) else NewLas(output)


def _write(output: Output) -> None:
    writer = _writer(output)
    if output.reader.count is not None:
        output.check_count(output.reader.count)
    _warn_of_lost_reference(output)
    try:
        with replacing(output.destination) as partial:
            writer.write(partial)
    except (OSError, RuntimeError) as error:  # lazrs reports a full disk as a RuntimeError.
        finding = getattr(error, "strerror", None) or str(error)
        raise output.refuse(finding, "Check the folder's permissions and free space") from error


def _warn_of_lost_reference(output: Output) -> None:
    reader, suffix = output.reader, output.destination.suffix.lower()
    if suffix in ("" if isinstance(reader, _CloudReader) else reader.path.suffix.lower(), ".labels"):
        return
    if (reader.is_las or reader.reference) and suffix in _LAS_SUFFIXES:
        return
    if reader.crs or reader.units != METRES or reader.up != "z-up":
        lost = ", ".join(filter(None, (reader.crs, describe_units(reader.units), reader.up * (reader.up != "z-up"))))
        logger.warning("%s does not record the CRS and units of its coordinates (%s)", output.destination, lost)


class _CloudReader(Reader):
    """A cloud in memory, as a source for the writers."""

    def __init__(self, cloud: Cloud) -> None:
        self.count, self.units, self.up = len(cloud), cloud.units, cloud.up
        if cloud.crs and (cloud.crs.units, cloud.crs.up) == (tuple(cloud.units), cloud.up):
            self.reference = cloud.crs
        elif cloud.crs:
            logger.warning("The CRS %s is left out, since the cloud is not in its units", cloud.crs.name)
        self.columns = list(zip(AXES, cloud.xyz.T, strict=True))
        if cloud.colors is not None:
            self.columns += zip(COLORS, cloud.colors.T, strict=True)
        label = "label" if "classification" in cloud.fields else "classification"
        if cloud.labels is not None:
            self.columns.append((label, cloud.labels))
        self.columns += cloud.fields.items()
        super().__init__(Path("the cloud"), ReadOptions(label_field=None if cloud.labels is None else label))

    def _open(self) -> list[tuple[str, np.dtype]]:
        return [(name, values.dtype) for name, values in self.columns]

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        yield [values for _, values in self.columns]
