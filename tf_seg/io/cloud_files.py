"""Opens, reads and writes a cloud in the format of its suffix."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tf_seg.atomic import replacing
from tf_seg.errors import TfSegError
from tf_seg.io.cloud import Cloud, color_peak
from tf_seg.io.formats import FORMATS, READERS, WRITERS
from tf_seg.io.reader import MemoryReader, Reader, ReadOptions
from tf_seg.io.units import METRES, describe_units
from tf_seg.io.writer import Output, Span, Writer, plan_output

logger = logging.getLogger(__name__)


def open_cloud(path: str | Path, options: ReadOptions = ReadOptions()) -> Reader:  # noqa: B008
    """Reads and checks the header of a cloud, but not its points.

    Args:
        path: A file in a format that is read, which its suffix names.
        options: What the file does not say about itself.

    Returns:
        A reader, which yields the points in chunks of bounded size.

    Raises:
        TfSegError: If the file is missing, of no known type, truncated or corrupt.

    Example:
        >>> from tf_seg.io import ReadOptions, open_cloud
        >>> tf_seg.write_cloud(tf_seg.Cloud(np.eye(3), labels=[2, 2, 6]), "tile.ply")
        >>> reader = open_cloud("tile.ply", ReadOptions(units="mm"))
        >>> reader.count, reader.label_field, reader.units
        (3, 'classification', (0.001, 0.001, 0.001))
    """
    path = Path(path)
    if path.is_symlink() and not path.exists():
        raise TfSegError(f"{path} is a link to {path.readlink()}, which does not exist. Mend or remove the link.")
    if not path.is_file():
        raise TfSegError(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. Name a point cloud file.")
    if path.suffix.lower() not in READERS:
        raise TfSegError(f"{path} is of no known type. Convert it to one of {', '.join(READERS)}.")
    try:
        return READERS[path.suffix.lower()](path, options)
    except OSError as error:
        raise TfSegError(f"{path} cannot be read: {error.strerror}. Check the file and its permissions.") from error


def read_cloud(
    path: str | Path,
    *,
    columns: Sequence[str] | None = None,
    units: str | None = None,
    label_field: str | None = None,
) -> Cloud:
    """Reads a whole file into memory.

    Args:
        path: A LAS, LAZ, PLY, text, NumPy, KITTI, PCD or E57 file.
        columns: The names of the columns of a text file or a plain array, as a list or as in `"x,y,z,_,label"`.
        units: The unit of the coordinates, such as `"ft"`, or `"ft,m"` for plan and height; then what is up, if it is
            not z, as in `"m,y-up"`. By default the file's own, or else metres.
        label_field: The field that holds the classes, where it has none of the usual names.

    Returns:
        The points in their order, and in the file's units. Colour that is all zero counts as none.

    Raises:
        TfSegError: If the file is missing, corrupt or ambiguous, or its coordinates are not lengths with z up.

    Example:
        >>> np.savetxt("scan.txt", [[0, 0, 0, 2], [1, 0, 3, 6]])
        >>> cloud = tf_seg.read_cloud("scan.txt", columns="x,y,z,label")
        >>> cloud.xyz.shape, cloud.labels
        ((2, 3), array([2, 6]))
    """
    reader = open_cloud(path, ReadOptions(columns, units, label_field))
    cloud = Cloud.concatenate([reader.empty(), *reader.chunks()])
    if color_peak(cloud.colors) == 0:
        cloud.colors = None
    return cloud


def default_suffix(reader: Reader) -> str:
    """The source's own suffix where that type can be written, and otherwise one that keeps its coordinates exact."""
    suffix = reader.path.suffix
    return suffix if suffix.lower() in WRITERS else FORMATS[suffix.lower()].written_as


def check_writable(
    reader: Reader, destination: str | Path, codes: Iterable[int], field: str | None = None, extra: Iterable[str] = ()
) -> None:
    """Refuses what `write_labelled` would refuse, given the class codes and the names of the extra dimensions."""
    codes = [int(code) for code in codes]
    _writer(
        plan_output(reader, Path(destination), Span(min(codes, default=0), max(codes, default=0)), field, list(extra))
    )


def write_labelled(
    reader: Reader,
    destination: str | Path,
    labels: np.ndarray,
    field: str | None = None,
    extra: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Copies a file with new labels, in bounded memory. The copy appears whole or not at all.

    Args:
        reader: The source, as `open_cloud` returns it.
        destination: The copy, whose suffix chooses its format.
        labels: An integer class code for each point; a memory map will do.
        field: Where they go, if not to the source's label field. It is created if it is new.
        extra: float32 values for each point, to add under these names. They replace those of an earlier labelling.
            Any other field of the same name stays, and they are then named after the labels too, as in
            `classification_confidence`.

    Raises:
        TfSegError: If the format cannot hold the labels or the source, or there is not one label for each point.

    Example:
        >>> from tf_seg.io import open_cloud, write_labelled
        >>> tf_seg.write_cloud(tf_seg.Cloud(np.eye(3), labels=[1, 1, 1]), "tile.laz")
        >>> write_labelled(open_cloud("tile.laz"), "labelled.laz", np.array([2, 2, 6]), field="predicted")
        >>> cloud = tf_seg.read_cloud("labelled.laz")
        >>> cloud.labels.tolist(), cloud.fields["predicted"].tolist()
        ([1, 1, 1], [2, 2, 6])
    """
    labels, extra = np.asarray(labels), extra or {}
    if labels.ndim != 1 or (labels.dtype.kind not in "iu" and len(labels)):
        raise TfSegError(f"The labels are {labels.dtype} of shape {list(labels.shape)}. Give integers of shape [N].")
    output = plan_output(reader, Path(destination), _span(labels), field, list(extra))
    for name, place in zip(extra, output.scores, strict=True):
        if place in output.added and place != name:
            logger.warning("%s keeps its own field %s; the new values are in %s", reader.path, name, place)
    _write(
        replace(output, values=dict(zip([str(output.label), *output.scores], [labels, *extra.values()], strict=True)))
    )


def write_cloud(cloud: Cloud, path: str | Path) -> None:
    """Writes a cloud, with its labels as `classification`. The file appears whole or not at all.

    Args:
        cloud: The points. Their coordinates stay in its units, and LAS or LAZ records its CRS.
        path: A LAS, LAZ, PLY, text, `.npy` or `.labels` file, whose suffix chooses its format.

    Raises:
        TfSegError: If the format cannot hold the cloud.

    Example:
        >>> from pathlib import Path
        >>> tf_seg.write_cloud(tf_seg.Cloud([[0.5, 0, 3]], labels=[6]), "roof.csv")
        >>> print(Path("roof.csv").read_text(), end="")
        x,y,z,classification
        0.5,0,3,6
    """
    reader = MemoryReader(cloud)
    if cloud.labels is None:
        _write(Output(reader, Path(path), None, Span(), {}, {}))
    else:
        write_labelled(reader, path, cloud.labels)


def _span(labels: np.ndarray) -> Span:
    return Span(int(labels.min()), int(labels.max())) if len(labels) else Span()


def _writer(output: Output) -> Writer:
    reader, destination = output.reader, output.destination
    suffix = destination.suffix.lower()
    if suffix not in WRITERS:
        raise output.refuse("its type is not one that is written", f"End its name in {', '.join(WRITERS)}")
    if destination.is_dir():
        raise output.refuse("it is a folder", "Name a file")
    if destination.exists() and reader.path.exists() and destination.samefile(reader.path):
        raise output.refuse("they are the same file", "Choose another destination")
    return WRITERS[suffix](output)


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
    if suffix in ("" if isinstance(reader, MemoryReader) else reader.path.suffix.lower(), ".labels"):
        return
    if (reader.is_las or reader.reference) and suffix in (".las", ".laz"):
        return
    if reader.crs or reader.units != METRES or reader.up != "z-up":
        lost = ", ".join(filter(None, (reader.crs, describe_units(reader.units), reader.up * (reader.up != "z-up"))))
        logger.warning("%s does not record the CRS and units of its coordinates (%s)", output.destination, lost)
