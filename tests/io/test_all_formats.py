import pickle
import subprocess
import sys
import tracemalloc

import laspy
import numpy as np
import pye57
import pypcd4
import pytest

from tf_seg.errors import TfSegError
from tf_seg.io import (
    Cloud,
    default_suffix,
    find_clouds,
    open_cloud,
    read_cloud,
    summarize,
    write_cloud,
    write_labelled,
)
from tf_seg.io.formats.text import rows as text_rows

WRITTEN = [".las", ".laz", ".ply", ".xyz", ".csv", ".pts", ".npy"]


def by_laspy(path):
    return laspy.read(path).xyz


def by_pypcd4(path):
    return pypcd4.PointCloud.from_path(path).numpy()[:, :3]


def by_pye57(path):
    with pye57.E57(str(path)) as file:
        scans = [file.read_scan(index, ignore_missing_fields=True) for index in range(file.scan_count)]
    return np.vstack([np.column_stack([scan[f"cartesian{axis}"] for axis in "XYZ"]) for scan in scans])


def by_loadtxt(skip, delimiter=None, rows=None):
    return lambda path: np.loadtxt(path, delimiter=delimiter, skiprows=skip, usecols=range(3), max_rows=rows, ndmin=2)


def by_bytes(dtype, count):
    return lambda path: np.frombuffer(path.read_bytes().split(b"end_header\n")[1], dtype, 3 * count).reshape(-1, 3)


# Each file's count, and another reader of its coordinates.
FORMATS = {
    "1_4_w_evlr.las": (1000, by_laspy),
    "autzen_trim.laz": (110_000, by_laspy),
    "extrabytes.las": (1065, by_laspy),
    "simple.copc.laz": (1065, by_laspy),
    "simple.las": (1065, by_laspy),
    "test1_4.las": (1000, by_laspy),
    "A_moved_B.e57": (6, by_pye57),
    "bunnyInt32.e57": (30_571, by_pye57),
    "tinyCartesianFloatRgb.e57": (2090, by_pye57),
    "tiny_spherical.e57": (180, by_pye57),
    "autzen-utm.pcd": (1065, by_pypcd4),
    "lamppost.pcd": (1771, by_loadtxt(11)),
    "table_scene_mug_stereo_textured.pcd": (307_200, by_pypcd4),
    "crlf_test.txt": (10, by_loadtxt(1, ",")),
    "quoted.txt": (9, by_loadtxt(1, ",")),
    "utm17_1.txt": (10, by_loadtxt(1, ",")),
    "diamond.xyz": (6, by_loadtxt(0)),
    "site_56_8.pts": (8, by_loadtxt(1)),
    "test.pts": (19, by_loadtxt(1)),
    "platonic_shelf_ascii.ply": (50, by_loadtxt(60)),
    "platonic_shelf_big_endian.ply": (50, by_bytes(">f8", 50)),
    "simple_binary.ply": (3, by_bytes("<f4", 3)),
    "text_extradim.ply": (1, by_loadtxt(18)),
}


def assert_same_but_for_labels(found, expected):
    assert np.array_equal(found.xyz, expected.xyz, equal_nan=True)
    assert np.array_equal(found.colors, expected.colors)
    assert list(found.fields) == list(expected.fields)
    for name, values in expected.fields.items():
        assert np.array_equal(found.fields[name].astype(values.dtype), values, equal_nan=True), name


def sample(count):
    rng = np.random.default_rng(0)
    xyz = (rng.random((count, 3)) * 100 + [770500, 6277500, 0]).round(2)
    return Cloud(xyz, rng.integers(0, 65536, (count, 3)), rng.integers(0, 70, count), {"depth": rng.random(count)})


def test_every_sample_file_is_covered(shared):
    assert {path.name for path in find_clouds([shared / "data/formats"])} == {*FORMATS, "epsg_4326.las"}


@pytest.mark.parametrize("name", FORMATS)
def test_every_sample_file_is_read_and_labelled(shared, tmp_path, name):
    path, (count, other_reader) = shared / "data/formats" / name, FORMATS[name]
    reader, expected = pickle.loads(pickle.dumps(open_cloud(path))), other_reader(path)
    cloud, summary = read_cloud(path), summarize(reader)
    np.testing.assert_allclose(cloud.xyz, expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(summary.bounds, [np.nanmin(expected, 0), np.nanmax(expected, 0)], rtol=0, atol=1e-12)
    assert summary.count == count
    assert summary.invalid == (97_920 if name.startswith("table") else 0)
    assert reader.count in (None, count)
    if reader.bounds is not None:
        np.testing.assert_allclose(reader.bounds, summary.bounds, rtol=0, atol=0.01)
    result = tmp_path / f"out{default_suffix(reader)}"
    write_labelled(reader, result, np.arange(count) % 32)
    assert np.array_equal(read_cloud(result).labels, np.arange(count) % 32)
    assert_same_but_for_labels(read_cloud(result), cloud)


@pytest.mark.parametrize("suffix", WRITTEN[2:])
@pytest.mark.parametrize("name", ["extrabytes.las", "test1_4.las", "autzen-utm.pcd", "test.pts", "A_moved_B.e57"])
def test_a_conversion_keeps_every_field_and_exact_coordinates(shared, tmp_path, caplog, name, suffix):
    path, result = shared / "data/formats" / name, tmp_path / f"out{suffix}"
    cloud = read_cloud(path)
    write_labelled(open_cloud(path), result, np.full(len(cloud), 300))
    assert set(read_cloud(result).labels) == {300}
    assert_same_but_for_labels(read_cloud(result), cloud)
    assert ("does not record the CRS" in caplog.text) == (name == "test1_4.las")


@pytest.mark.parametrize("suffix", WRITTEN)
@pytest.mark.parametrize("count", [0, 1, 50])
def test_a_new_field_keeps_the_existing_classes(tmp_path, suffix, count):
    cloud, source, result = sample(count), tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    write_cloud(cloud, source)
    write_labelled(open_cloud(source), result, cloud.labels + 1000, field="Predicted")
    assert np.array_equal(read_cloud(result).labels, cloud.labels)
    assert np.array_equal(read_cloud(result, label_field="Predicted").labels, cloud.labels + 1000)
    assert np.array_equal(read_cloud(result).fields["depth"], cloud.fields["depth"])
    with pytest.raises(TfSegError, match=r"no field 'truth'.*depth, predicted"):
        read_cloud(result, label_field="truth")


@pytest.mark.parametrize("suffix", WRITTEN)
def test_fields_of_any_numeric_type_and_any_script_survive(tmp_path, suffix):
    fields = {"水": np.array([True, False]), "é": np.float16([0.5, 2]), "big": np.array([2**40, -1])}
    write_cloud(Cloud(np.eye(2, 3), fields=fields), tmp_path / f"a{suffix}")
    found = read_cloud(tmp_path / f"a{suffix}").fields
    assert all(np.array_equal(found[name], values) for name, values in fields.items())
    if suffix == ".npy":
        assert np.load(tmp_path / "a.npy").dtype.names == ("x", "y", "z", *fields)


def test_a_bare_list_is_written_from_a_memory_map(tmp_path):
    write_cloud(sample(3), tmp_path / "a.xyz")
    labels = np.memmap(tmp_path / "map", np.int16, "w+", shape=3)
    labels[:] = 2, 65, 6
    write_labelled(open_cloud(tmp_path / "a.xyz"), tmp_path / "a.labels", labels)
    assert (tmp_path / "a.labels").read_text() == "2\n65\n6\n"


@pytest.mark.parametrize("count", [9, 11])
@pytest.mark.parametrize("names", ["a.laz b.laz", "a.xyz b.xyz", "a.xyz b.ply", "a.xyz b.las", "a.xyz b.labels"])
def test_labels_of_the_wrong_length_are_refused_and_the_old_result_stays(tmp_path, names, count):
    source, result = (tmp_path / name for name in names.split())
    write_cloud(sample(10), source)
    result.write_text("old")
    with pytest.raises(TfSegError, match=f"10 points, but {count} values"):
        write_labelled(open_cloud(source), result, np.ones(count, int))
    assert sorted(tmp_path.iterdir()) == [source, result]
    assert result.read_text() == "old"


@pytest.mark.parametrize("suffix", [".laz", ".ply", ".xyz", ".npy"])
def test_reading_in_chunks_holds_a_small_part_of_the_file(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(text_rows, "BLOCK_BYTES", 1 << 16)
    cloud = sample(200_000)
    write_cloud(cloud, tmp_path / f"a{suffix}")
    reader = open_cloud(tmp_path / f"a{suffix}")
    tracemalloc.start()
    sizes = [len(chunk) for chunk in reader.chunks(2000)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sizes == [2000] * 100
    assert peak < cloud.xyz.nbytes / 4


def test_a_folder_gives_its_clouds_and_nothing_else(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ["b.LAZ", "a[1].txt", ".hidden.laz", "README.txt", "b.prj", "deep/c.ply"]:
        (tmp_path / name).write_text("1 2 3\n")
    (tmp_path / "notes.txt").write_text("Flown in May.\n")
    assert [path.name for path in find_clouds([tmp_path, tmp_path / "a[1].txt"])] == ["a[1].txt", "b.LAZ"]
    assert find_clouds(f"{tmp_path}/**/*.ply") == [tmp_path / "deep/c.ply"]
    for source in (tmp_path / "*.e57", tmp_path / "missing", tmp_path / "*.prj"):
        with pytest.raises(TfSegError, match=str(tmp_path)):
            find_clouds([source])


def test_only_the_libraries_that_a_format_needs_are_imported(tmp_path):
    write_cloud(sample(20), tmp_path / "a.ply")
    write_cloud(sample(20), tmp_path / "a.laz")
    script = """
import sys, tf_seg.io as io
for path in sys.argv[1:]:
    io.summarize(io.open_cloud(path))
    print(sorted({"tensorflow", "pandas", "pyarrow", "pydantic", "laspy"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", script, tmp_path / "a.ply", tmp_path / "a.laz"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n['laspy']\n"
