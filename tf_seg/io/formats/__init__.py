"""The file formats, one module or package each, and the table that gives each suffix its reader and its writer."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tf_seg.io.formats.e57 import E57Reader
from tf_seg.io.formats.kitti import KittiReader
from tf_seg.io.formats.label_list import LabelListWriter
from tf_seg.io.formats.npy import NumpyReader, NumpyWriter
from tf_seg.io.formats.pcd import PcdReader
from tf_seg.io.formats.ply import PlyReader, ply_writer
from tf_seg.io.formats.text.text_reader import TextReader
from tf_seg.io.formats.text.text_writer import TextWriter
from tf_seg.io.reader import Reader, ReadOptions
from tf_seg.io.writer import Output, Writer


class Format(NamedTuple):
    """A format's reader and writer. Without a writer, a labelled copy gets the suffix `written_as`."""

    reader: Callable[[Path, ReadOptions], Reader] | None
    writer: Callable[[Output], Writer] | None = None
    written_as: str = ".ply"


def _las_reader(path: Path, options: ReadOptions) -> Reader:
    from tf_seg.io.formats.las.las_reader import LasReader  # laspy is slow to import.

    return LasReader(path, options)


def _las_writer(output: Output) -> Writer:
    from tf_seg.io.formats.las.las_copy import LasCopy
    from tf_seg.io.formats.las.las_reader import LasReader
    from tf_seg.io.formats.las.new_las import NewLas

    return LasCopy(output, output.reader) if isinstance(output.reader, LasReader) else NewLas(output)


TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc", ".xyzrgb", ".xyzn")
FORMATS = {
    ".las": Format(_las_reader, _las_writer),
    ".laz": Format(_las_reader, _las_writer),
    ".ply": Format(PlyReader, ply_writer),
    **dict.fromkeys(TEXT_SUFFIXES, Format(TextReader, TextWriter)),
    ".npy": Format(NumpyReader, NumpyWriter),
    ".npz": Format(NumpyReader, written_as=".npy"),
    ".bin": Format(KittiReader),
    ".pcd": Format(PcdReader),
    ".e57": Format(E57Reader),
    ".labels": Format(None, LabelListWriter),
}
READERS = {suffix: reader for suffix, (reader, _, _) in FORMATS.items() if reader}
WRITERS = {suffix: writer for suffix, (_, writer, _) in FORMATS.items() if writer}
WRITABLE_SUFFIXES = tuple(WRITERS)
