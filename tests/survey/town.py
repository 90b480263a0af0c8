"""A generated town in LAS files: ground, flat roofs, and vegetation in three codes."""

import laspy
import numpy as np
import pyproj

ORIGIN = np.array([770_500.0, 6_277_500.0, 20.0])
SIDE = 20
CLASSES = {"ground": [2], "vegetation": [5, 3, 4], "building": [6]}


def make_tile(column=0, row=0, size=1600):
    """The coordinates and codes of one square, in random order."""
    random = np.random.default_rng([column, row])
    plan = (random.random((size, 2)) + np.array([column, row])) * SIDE
    roof = (plan % 10 < 5).all(axis=1)
    tree = (plan % 10 > 6).all(axis=1)
    height = np.where(roof, 8, np.where(tree, random.uniform(1, 5, size), 0)) + random.normal(0, 0.02, size)
    codes = np.where(roof, 6, np.where(tree, np.digitize(height, [2, 3]) + 3, 2))
    return (np.column_stack([plan, height]) + ORIGIN).round(2), codes


def write_las(path, xyz, codes, point_format=6, epsg=2154, **fields):
    las = laspy.create(point_format=point_format)
    las.header.scales, las.header.offsets = [0.01] * 3, xyz[0].round() if len(xyz) else ORIGIN
    if epsg:
        las.header.add_crs(pyproj.CRS(epsg))
    las.add_extra_dims([laspy.ExtraBytesParams(name, "u1") for name in fields if name.startswith("extra")])
    las.x, las.y, las.z = xyz.T
    las.classification = codes
    for name, values in fields.items():
        las[name] = np.broadcast_to(values, len(xyz))
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


def write_survey(folder, columns, rows, **options):
    places = [(column, row) for column in range(columns) for row in range(rows)]
    return [write_las(folder / f"{column}_{row}.laz", *make_tile(column, row), **options) for column, row in places]


def classes_of(path):
    return np.array(laspy.read(path).classification)


def names(paths):
    return sorted(path.name for path in paths)


def contents(folder):
    """The bytes of every file but the manifest."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != "manifest.json"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
