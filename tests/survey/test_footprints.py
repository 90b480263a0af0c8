import struct

import laspy
import numpy as np
import pyproj
import pytest

from tf_seg.inference.survey import footprints
from tf_seg.io import Cloud, ReadOptions, open_cloud, write_cloud

LAMBERT = pyproj.CRS(2154).to_wkt("WKT1_GDAL")


def points(column):
    return np.random.default_rng(column).random((900, 3)).round(3) * [20, 20, 5] + [7e5 + 20 * column, 66e5, 100]


def tile(path, xyz, crs=LAMBERT):
    """A LAS file under a WKT, under GeoTIFF keys for an EPSG code, or under neither."""
    header = laspy.LasHeader(point_format=1)
    header.scales, header.offsets = [0.01] * 3, [7e5, 66e5, 0]
    if isinstance(crs, int):
        header.add_crs(pyproj.CRS(crs))
    elif crs:
        header.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", crs.encode()))
    las = laspy.LasData(header)
    las.xyz = xyz
    las.write(path)
    return path


def neighbors(*paths, units=None):
    return footprints.find_neighbors(
        [footprints.footprint(open_cloud(path, ReadOptions(units=units))) for path in paths], 5
    )


def wkt(definition, version="WKT1_GDAL"):
    return pyproj.CRS(definition).to_wkt(version)


@pytest.mark.parametrize(
    ("first", "second", "adjoin"),
    [
        (LAMBERT, LAMBERT.replace("RGF93 v1", "RGF93"), True),
        (LAMBERT, wkt(2154, "WKT1_ESRI"), True),
        (LAMBERT, wkt(pyproj.CRS(2154).to_json(), "WKT2_2019"), True),
        (
            LAMBERT,
            wkt("+proj=lcc +lat_0=46.5 +lon_0=3 +lat_1=44 +lat_2=49 +x_0=7e5 +y_0=66e5 +ellps=GRS80 +towgs84=0,0,0"),
            True,
        ),
        (wkt(2263, "WKT1_ESRI"), 2263, True),
        (LAMBERT, wkt("EPSG:2154+5720"), True),
        (wkt("EPSG:2154+5720", "WKT2_2019"), wkt("EPSG:2154+5720"), True),
        (LAMBERT, None, True),
        (wkt("EPSG:2154+5720"), wkt("EPSG:2154+5773"), False),
        (32631, 32632, False),
        (32631, 32731, False),
    ],
    ids=range(11),
)
def test_tiles_are_neighbours_unless_their_frames_differ(tmp_path, first, second, adjoin):
    paths = tile(tmp_path / "a.las", points(0), first), tile(tmp_path / "b.las", points(1), second)
    assert neighbors(*paths) == ([[1], [0]] if adjoin else [[], []])


@pytest.mark.parametrize("box", [[0] * 6, [np.nan] * 6, [20, 0, 20, 0, 5, 0], [8e5, 6e5, 67e5, 65e5, 200, 0]])
def test_a_header_with_a_wrong_box_does_not_misplace_its_tile(tmp_path, box):
    paths = [tile(tmp_path / f"{column}.las", points(column)) for column in range(3)]
    data = bytearray(paths[1].read_bytes())
    struct.pack_into("<6d", data, 179, *box)
    paths[1].write_bytes(data)
    assert neighbors(*paths) == [[1], [0, 2], [1]]


@pytest.mark.parametrize("suffix", [".laz", ".ply"])
@pytest.mark.parametrize(
    "strays", [[[0, 0, 0]], [[0, 0, 0]] * 2000, [[7e5 - 40, 66e5 + 9, 0], [7e5 + 300, 66e5 + 90, 0]]]
)
def test_strays_are_no_part_of_a_footprint(tmp_path, suffix, strays):
    paths = [tmp_path / f"{column}{suffix}" for column in range(3)]
    for column, path in enumerate(paths):
        xyz = np.vstack([points(column), *[strays] * (column == 2)])
        tile(path, xyz) if suffix == ".laz" else write_cloud(Cloud(xyz), path)
    assert neighbors(*paths) == [[1], [0, 2], [1]]
    found = footprints.footprint(open_cloud(paths[2]))
    np.testing.assert_allclose(found.box, [points(2).min(axis=0)[:2], points(2).max(axis=0)[:2]], rtol=0, atol=1e-6)
    assert found.size == 900 + len(strays)


def test_a_far_shore_is_part_of_its_tile(tmp_path):
    paths = tmp_path / "lake.ply", tmp_path / "beyond.ply"
    write_cloud(Cloud(np.vstack([points(column) for column in (0, 1, 2, 3, 20)])), paths[0])
    write_cloud(Cloud(points(21)), paths[1])
    assert neighbors(*paths) == [[1], [0]]


def test_tiles_with_y_up_are_placed_by_their_plan(tmp_path):
    paths = [tmp_path / f"{column}.las" for column in range(3)]
    for column, path in enumerate(paths):
        write_cloud(Cloud(points(column)[:, [1, 2, 0]].round(2)), path)
    assert neighbors(*paths, units="m,y-up") == [[1], [0, 2], [1]]
