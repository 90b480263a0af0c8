"""Reads E57 (ASTM E2807): the valid points of every scan, in the file's frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.columns import AXES
from tf_seg.io.reader import Reader, damaged, missing_extra

_SYSTEMS = {
    "cartesianInvalidState": ("cartesianX", "cartesianY", "cartesianZ"),
    "sphericalInvalidState": ("sphericalRange", "sphericalAzimuth", "sphericalElevation"),
}
_GEOMETRY = {name for state, names in _SYSTEMS.items() for name in (state, *names)}
_RENAMED = {"rowIndex": "row", "columnIndex": "column", "timeStamp": "time", "returnCount": "number_of_returns"}


class E57Reader(Reader):
    """Streams through libE57 into float64, since pye57's own buffers hold a whole scan, and colour in 8 bits.

    A field that only some scans have is 0 in the others.
    """

    units_note = None

    @contextmanager
    def _scans(self) -> Iterator[tuple[Any, list[Any]]]:
        try:
            import pye57
        except ImportError as error:
            raise missing_extra(self.path, "e57") from error
        try:
            # pye57.E57 is not used, as it can delete a file that it fails to set up.
            image = pye57.libe57.ImageFile(str(self.path), "r")
            try:
                scans = image.root()["data3D"]
                yield image, [pye57.ScanHeader(scans[index]) for index in range(len(scans))]
            finally:
                image.close()
        except pye57.libe57.E57Exception as error:
            raise damaged(self.path, f"libE57 reports {str(error).strip().splitlines()[0]!r}") from error

    def _open(self) -> list[tuple[str, np.dtype]]:
        with self._scans() as (_, scans):
            fields = dict.fromkeys(name for scan in scans for name in _numeric_fields(scan))
            total = sum(scan.point_count for scan in scans)
        if total > 8 * self.path.stat().st_size:
            raise damaged(self.path, f"it claims {total:,} points, which is more than it has bits")
        self.count = None if fields.keys() & _SYSTEMS.keys() else total
        self.attributes = [name for name in fields if name not in _GEOMETRY]
        return [(_RENAMED.get(name, name), np.dtype(np.float64)) for name in (*AXES, *self.attributes)]

    def _read(self, size: int) -> Iterator[list[np.ndarray]]:
        with self._scans() as (image, scans):
            for scan in scans:
                if scan.point_count:
                    yield from self._read_scan(image, scan, min(size, scan.point_count))

    def _read_scan(self, image: Any, scan: Any, size: int) -> Iterator[list[np.ndarray]]:
        from pye57 import libe57

        values = {name: np.empty(size) for name in _numeric_fields(scan)}
        state = next((state for state, names in _SYSTEMS.items() if values.keys() >= set(names)), None)
        if state is None:
            raise TfSegError(f"{self.path} has a scan with no coordinates. Export it again without that scan.")
        buffers = libe57.VectorSourceDestBuffer()
        for name, array in values.items():
            buffers.append(libe57.SourceDestBuffer(image, name, array, size, True, True))
        reader = scan.points.reader(buffers)
        try:
            while count := reader.read():
                valid = np.flatnonzero(values[state][:count] == 0) if state in values else np.arange(count)
                xyz = np.stack([values[name][valid] for name in _SYSTEMS[state]])
                xyz = _from_spherical(*xyz) if state.startswith("spherical") else xyz
                xyz = scan.rotation_matrix @ xyz + scan.translation[:, None] if scan.has_pose() else xyz
                yield [
                    *xyz,
                    *(values[name][valid] if name in values else np.zeros(len(valid)) for name in self.attributes),
                ]
        finally:
            reader.close()


def _numeric_fields(scan: Any) -> list[str]:
    from pye57 import libe57

    prototype = libe57.StructureNode(scan.points.prototype())
    numeric = libe57.IntegerNode | libe57.ScaledIntegerNode | libe57.FloatNode
    return [name for name in scan.point_fields if isinstance(prototype[name], numeric)]


def _from_spherical(distance: np.ndarray, azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    level = distance * np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)])
