"""Reads E57 (ASTM E2807): the valid points of every scan, in the file's frame."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.cloud import COLOR_SCALES
from tf_seg.io.fields import AXES, LABEL_NAMES, plain_name
from tf_seg.io.reader import Reader, Table, damaged, missing_extra

_SYSTEMS = {
    "cartesianInvalidState": ("cartesianX", "cartesianY", "cartesianZ"),
    "sphericalInvalidState": ("sphericalRange", "sphericalAzimuth", "sphericalElevation"),
}
_GEOMETRY = {name for state, names in _SYSTEMS.items() for name in (state, *names)}
_RENAMED = {
    **{"rowIndex": "row", "columnIndex": "column", "timeStamp": "time"},
    **{"returnIndex": "return_number", "returnCount": "number_of_returns"},
}
_COLORS = ("colorRed", "colorGreen", "colorBlue")
_DEPTHS = [2**bits - 1 for bits in range(8, 17)]

Limits = tuple[float, float]


class E57Reader(Reader):
    """Streams through libE57 into float64, since pye57's own buffers hold a whole scan, and colour in 8 bits.

    Each scan states the limits of its colours and intensities, and all are brought to one scale for the file.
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
            self.scales = _scales([_limits(scan) for scan in scans if scan.point_count])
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
        limits, (rotation, translation) = _limits(scan), _pose(scan)
        buffers = libe57.VectorSourceDestBuffer()
        for name, array in values.items():
            buffers.append(libe57.SourceDestBuffer(image, name, array, size, True, True))
        reader = scan.points.reader(buffers)
        try:
            while count := reader.read():
                valid = np.flatnonzero(values[state][:count] == 0) if state in values else np.arange(count)
                xyz = np.stack([values[name][valid] for name in _SYSTEMS[state]])
                xyz = _from_spherical(*xyz) if state.startswith("spherical") else xyz
                xyz = rotation @ xyz + translation[:, None] if scan.has_pose() else xyz
                columns = {name: values[name][valid] for name in self.attributes if name in values}
                yield [*xyz, *(self._attribute(name, columns, limits, len(valid)) for name in self.attributes)]
        finally:
            reader.close()

    def _attribute(self, name: str, columns: Table, limits: Mapping[str, Limits], count: int) -> np.ndarray:
        """A column of one scan in the file's terms. A scan that lacks it has single returns, blank labels, or 0."""
        if name not in columns:
            is_label = plain_name(name) in (*LABEL_NAMES, self.label_field)
            return np.full(count, np.nan if is_label else float(name in ("returnIndex", "returnCount")))
        if name == "returnIndex":  # E57 counts from 0, and every other format from 1.
            return columns[name] + 1
        if name not in limits or limits[name] == self.scales[name]:
            return columns[name]
        scaled = np.interp(columns[name], limits[name], self.scales[name])
        return scaled.round() if name in _COLORS else scaled


def _child(node: Any, *names: str) -> Any:
    """The element at the end of a path of names, or None."""
    for name in names:
        if not node.isDefined(name):
            return None
        node = node[name]
    return node


def _number(node: Any, default: float) -> float:
    from pye57 import libe57

    if node is None:
        return default
    return float(node.scaledValue() if isinstance(node, libe57.ScaledIntegerNode) else node.value())


def _pose(scan: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rotation matrix and the translation. pye57 would take their parts by position, which is not fixed."""
    w, *vector = (_number(_child(scan.node, "pose", "rotation", name), 0) for name in "wxyz")
    cross = np.cross(np.eye(3), vector)
    rotation = np.eye(3) + 2 * (w * cross + cross @ cross) / (w * w + np.dot(vector, vector) or 1)
    return rotation, np.array([_number(_child(scan.node, "pose", "translation", name), 0) for name in "xyz"])


def _limits(scan: Any) -> dict[str, Limits]:
    """The least and the greatest value that the sensor gives, for those fields of a scan that state them."""
    from pye57 import libe57

    prototype, found = libe57.StructureNode(scan.points.prototype()), {}
    for name in {*_COLORS, "intensity"} & set(scan.point_fields):
        group, field = "colorLimits" if name in _COLORS else "intensityLimits", prototype[name]
        # Without limits, a colour of whole numbers is as deep as its field.
        depth = field.maximum() if name in _COLORS and isinstance(field, libe57.IntegerNode) else 0
        low = _number(_child(scan.node, group, f"{name}Minimum"), 0)
        high = _number(_child(scan.node, group, f"{name}Maximum"), depth if depth in _DEPTHS else 0)
        if 0 < high - low < np.inf:
            found[name] = low, high
    return found


def _scales(scans: Sequence[Mapping[str, Limits]]) -> dict[str, Limits]:
    """The file's limits: for intensity the widest of any scan, and for colour 16 bits unless all have a usual scale."""
    colors = {limits[name] for limits in scans for name in _COLORS if name in limits}
    usual = next((scale for scale in COLOR_SCALES if colors == {(0, scale)}), COLOR_SCALES[-1])
    intensities = [limits["intensity"] for limits in scans if "intensity" in limits]
    widest = max(intensities, key=lambda limits: limits[1] - limits[0], default=(0, 1))
    return {**dict.fromkeys(_COLORS, (0, usual)), "intensity": widest}


def _numeric_fields(scan: Any) -> list[str]:
    from pye57 import libe57

    prototype = libe57.StructureNode(scan.points.prototype())
    numeric = libe57.IntegerNode | libe57.ScaledIntegerNode | libe57.FloatNode
    return [name for name in scan.point_fields if isinstance(prototype[name], numeric)]


def _from_spherical(distance: np.ndarray, azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    level = distance * np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)])
