import laspy
import numpy as np
import pyproj
import pytest

from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, find_clouds, open_cloud, read_cloud, write_cloud, write_labelled

US_FOOT = 1200 / 3937
SUFFIXES = [".laz", ".ply", ".csv", ".npy"]


def patch_of(x, y, z, count=3000, seed=0):
    """Points that fill a box, given its range along each axis."""
    return np.random.default_rng(seed).uniform(*np.array([x, y, z], float).T, (count, 3)).round(3)


def village():
    """60 m of sloping ground, with a house and a tree, 100 m above the sea."""
    xyz = patch_of((0, 60), (0, 60), (100, 100.05), 6000)
    xyz[:, 2] += xyz[:, 0] / 20 + 7 * ((np.abs(xyz[:, :2] - 20) < 8).all(axis=1))
    return np.vstack([xyz, patch_of((40, 48), (40, 48), (105, 115), 600)]).round(3)


def projected(xyz, source, target):
    return np.stack(pyproj.Transformer.from_crs(source, target, always_xy=True).transform(*xyz.T), axis=1)


def saved(path, xyz):
    write_cloud(Cloud(xyz), path)
    return path


def tagged(path, xyz, crs, point_format=6):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.scales = xyz[0].round(), [0.001] * 3
    header.add_crs(pyproj.CRS(crs))
    las = laspy.LasData(header)
    las.xyz = xyz
    las.write(path)
    return path


@pytest.mark.parametrize(
    ("suffix", "zone", "corner"),
    [
        (".laz", 32632, (400e3, 4500e3)),
        (".ply", 32756, (300e3, 6200e3)),
        (".csv", 32631, (293e3, 5700e3)),
        (".npy", 32637, (500e3, 2e3)),
    ],
    ids=["Sardinia", "Sydney", "Greenwich", "the equator"],
)
def test_earth_centred_coordinates_are_refused_with_their_utm_zone(tmp_path, suffix, zone, corner):
    path = saved(tmp_path / f"a{suffix}", projected(village() + np.array([*corner, 0]), zone, 4978).round(3))
    for units in (None, "m"):
        with pytest.raises(TfSegError, match=f"earth-centred.*out_srs=EPSG:{zone}"):
            read_cloud(path, units=units)


@pytest.mark.parametrize("corner", [(0, 0), (770_000, 6_277_000), (700_000, 6_339_500)], ids=["local", "map", "radius"])
def test_a_wrong_geocentric_tag_is_overruled_by_the_coordinates(tmp_path, corner):
    xyz = village() + np.array([*corner, 0])
    np.testing.assert_allclose(read_cloud(tagged(tmp_path / "a.laz", xyz, 4978)).metres, xyz, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("suffix", "unit", "factor", "base"),
    [(".laz", "mm", 1000, 0), (".ply", "mm", 1000, -100), (".csv", "cm", 100, 300)],
)
def test_an_undeclared_small_unit_is_refused_until_it_is_given(tmp_path, suffix, unit, factor, base):
    xyz = village() + np.array([0, 0, base])
    path = saved(tmp_path / f"a{suffix}", (xyz * factor).round(1))
    with pytest.raises(TfSegError, match="units='mm'"):
        read_cloud(path)
    np.testing.assert_allclose(read_cloud(path, units=unit).metres, xyz, atol=1e-6)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("axes", "count"), [([0, 1, 2], None), ([1, 0, 2], None), ([0, 1, 2], 12)])
def test_undeclared_degrees_are_refused(tmp_path, suffix, axes, count):
    xyz = projected(village()[:count] + np.array([300e3, 6200e3, 0]), 32756, 4326)[:, axes]
    with pytest.raises(TfSegError, match=r"degrees\. Reproject"):
        read_cloud(saved(tmp_path / f"a{suffix}", xyz.round(8)))


@pytest.mark.parametrize(
    ("suffix", "up", "signs", "corner"),
    [
        (".ply", "y-up", (1, 1, -1), (0, 0)),
        (".csv", "y-down", (1, -1, 1), (0, 0)),
        (".laz", "y-up", (1, 1, -1), (700_000, 6_339_500)),
    ],
)
def test_heights_in_y_are_refused_until_that_is_stated(tmp_path, suffix, up, signs, corner):
    xyz = village() + np.array([*corner, 0])
    path = saved(tmp_path / f"a{suffix}", (xyz[:, [0, 2, 1]] * signs).round(3))
    for units in (None, "m"):
        with pytest.raises(TfSegError, match="units='m,y-up'"):
            read_cloud(path, units=units)
    np.testing.assert_allclose(read_cloud(path, units=f"m,{up}").metres, xyz, rtol=0, atol=1e-6)
    assert np.array_equal(read_cloud(path, units="m,z-up").metres, read_cloud(path, units=f"m,{up}").xyz)


def test_the_unit_of_height_follows_the_axis_that_is_up(tmp_path):
    path = saved(tmp_path / "a.ply", np.array([[1.0, 2, 3]]))
    np.testing.assert_allclose(read_cloud(path, units="ft, cm, Y-up").metres, [[0.3048, -0.9144, 0.02]])
    for wrong in ("y-up", "m,x-up", "y-up,m"):
        with pytest.raises(TfSegError, match="as in m,y-up"):
            read_cloud(path, units=wrong)


ODD_BUT_RIGHT = {
    "facade": patch_of((0, 80), (0, 0.3), (0, 60)),
    "facade with balconies": np.vstack([patch_of((0, 60), (0, 0), (0, 45)), patch_of((0, 60), (2, 2), (0, 45), 900)]),
    "tower block": np.vstack(
        [
            patch_of(*box, (0, 90), 1000)
            for box in [((0, 50), (0, 0)), ((0, 50), (40, 40)), ((0, 0), (0, 40)), ((50, 50), (0, 40))]
        ]
    ),
    "street": np.vstack([patch_of((0, 90), (y, y), (0, 50)) for y in (0, 20)] + [patch_of((0, 90), (0, 20), (0, 0))]),
    "cliff on a map": patch_of((0, 200), (0, 5), (0, 200)) + np.array([5e5, 5e6, 0]),
    "alps": patch_of((0, 9000), (0, 9000), (0, 20), 9000) @ np.array([[1, 0, 0], [0, 1, 0.45], [0, 0, 1]]),
    "mine grid": village() + np.array([0, 0, 50_000]),
    "stem": patch_of((12, 12.3), (30, 30.3), (0, 25)),
    "pole": patch_of((-0.02, 0.02), (-0.02, 0.02), (0, 9)),
    "plumb line": patch_of((9, 9), (48, 48), (0, 9)),
    "coin": patch_of((9, 9.02), (48, 48.02), (0, 0.002)),
    "lost pulses": np.vstack([village() + np.array([5e5, 5e6, 0]), np.zeros((4000, 3)), [[1e9, 0, 1e9]]]),
}


@pytest.mark.parametrize("name", ODD_BUT_RIGHT)
def test_an_odd_site_in_metres_is_read(tmp_path, name):
    assert np.array_equal(read_cloud(saved(tmp_path / "a.npy", ODD_BUT_RIGHT[name])).metres, ODD_BUT_RIGHT[name])


def test_no_real_site_is_refused(shared):
    patterns = ("airborne/val/*/*.laz", "lidar-hd/train/*.laz", "semantickitti-sample/**/*.bin")
    for path in find_clouds(str(shared / "data" / pattern) for pattern in patterns):
        assert len(next(open_cloud(path).chunks(20_000)))


@pytest.mark.parametrize("scales", [(1e3, 1e3, 1e3), (1e3, 1e-3, 1e-3), (1e-3, 1e-3, 1e30), (1e300, 1e-3, 1e-3)])
@pytest.mark.parametrize("units", [None, "m"])
def test_points_scattered_by_a_corrupt_scale_are_refused_on_reading(tmp_path, scales, units):
    path = saved(tmp_path / "a.las", village()[:5000])
    data = path.read_bytes()
    path.write_bytes(data[:131] + np.array(scales).tobytes() + data[155:])
    with pytest.raises(TfSegError, match=r"a\.las .*scale.* again"):
        read_cloud(path, units=units)


@pytest.mark.parametrize(("crs", "metres"), [("EPSG:2154+5715", 1), ("EPSG:2154+6358", US_FOOT)])
def test_a_depth_is_turned_into_a_height_and_written_back_as_it_was(tmp_path, crs, metres):
    stored = np.array([[7e5, 66e5, 12.5], [7e5 + 1, 66e5, 30]])
    path = tagged(tmp_path / "a.las", stored, crs)
    assert "z is a depth" in open_cloud(path).units_note
    np.testing.assert_allclose(read_cloud(path).metres[:, 2], [-12.5 * metres, -30 * metres])
    np.testing.assert_allclose(read_cloud(path, units="cm").metres[:, 2], [-0.125, -0.3])
    np.testing.assert_allclose(read_cloud(path, units="m,z-up").metres[:, 2], [12.5, 30])
    write_labelled(open_cloud(path), tmp_path / "b.las", np.zeros(2, int))
    assert (tmp_path / "b.las").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("crs", "point_format"),
    [("EPSG:2154", 6), ("EPSG:2154", 1), ("EPSG:2263", 1), ("EPSG:2263+5703", 6), ("EPSG:2154+5715", 6)],
)
def test_a_cloud_that_is_read_and_written_keeps_its_crs(tmp_path, caplog, crs, point_format):
    source = tagged(tmp_path / "a.laz", village()[:50] + np.array([9e5, 2e5, 0]), crs, point_format)
    cloud = read_cloud(source)
    write_cloud(Cloud.concatenate([cloud[:20], cloud[20:]]), tmp_path / "b.laz")
    result = laspy.read(tmp_path / "b.laz")
    assert pyproj.CRS(result.vlrs.get("WktCoordinateSystemVlr")[0].string).equals(crs)
    np.testing.assert_allclose(result.xyz, laspy.read(source).xyz, rtol=0, atol=1e-6)
    np.testing.assert_allclose(read_cloud(tmp_path / "b.laz").metres, cloud.metres, rtol=0, atol=1e-6)
    assert not caplog.records


def test_a_crs_that_no_longer_describes_a_cloud_is_not_written(tmp_path, caplog):
    feet = read_cloud(tagged(tmp_path / "a.laz", village()[:50], 2263))
    write_cloud(Cloud(feet.metres, crs=feet.crs), tmp_path / "b.laz")
    assert "is left out" in caplog.text
    np.testing.assert_allclose(read_cloud(tmp_path / "b.laz").metres, feet.metres, rtol=0, atol=1e-6)
    assert Cloud.concatenate([feet, read_cloud(tagged(tmp_path / "c.laz", village()[:50], 3089))]).crs is None
