import struct

import numpy as np
import pye57
import pypcd4
import pytest
from scipy.spatial.transform import Rotation

from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, default_suffix, open_cloud, read_cloud, write_labelled
from tf_seg.io.formats import ply

XYZ = [[0.5, 1, 2], [3, 4, 5], [6, 7, 8.25], [9, 10, 11]]
FACES = [[0, 1, 2], [0, 1, 3], [0, 1, 2, 3], [1, 2, 3]]
ENCODINGS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}


def mesh(encoding, labels, faces_first=False, score=False):
    """A PLY mesh, as CloudCompare names its fields."""
    order = ENCODINGS[encoding]

    def row(form, values):
        return struct.pack(order + form, *values) if order else " ".join(map(str, values)).encode() + b"\n"

    names = ["x", "y", "z", "scalar_Classification", *["score"] * score]
    vertices = "element vertex 4\n" + "".join(f"property float {name}\n" for name in names)
    rows = [row("f" * len(names), [*xyz, label, *[0.5] * score]) for xyz, label in zip(XYZ, labels, strict=True)]
    faces = [row(f"B{len(face)}i", [len(face), *face]) for face in FACES]
    parts = [(vertices, rows), ("element face 4\nproperty list uchar int vertex_indices\n", faces)]
    (first, first_rows), (second, second_rows) = parts[::-1] if faces_first else parts
    header = f"ply\nformat {encoding} 1.0\ncomment kept\n{first}{second}end_header\n"
    return b"".join([header.encode(), *first_rows, *second_rows])


@pytest.mark.parametrize("faces_first", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_mesh_is_read_with_its_labels_and_written_with_its_faces(tmp_path, encoding, faces_first):
    source, result = tmp_path / "a.ply", tmp_path / "b.ply"
    source.write_bytes(mesh(encoding, [2.0, 6.0, 65.0, np.nan], faces_first))
    cloud = read_cloud(source)
    assert (cloud.xyz.tolist(), cloud.labels.tolist()) == (XYZ, [2, 6, 65, -1])
    write_labelled(open_cloud(source), result, np.array([9, 8, 7, 6]), extra={"score": np.full(4, 0.5, np.float32)})
    assert result.read_bytes() == mesh(encoding, [9, 8, 7, 6], faces_first, score=True)
    with pytest.raises(TfSegError, match="face elements would be lost"):
        write_labelled(open_cloud(source), tmp_path / "b.laz", cloud.labels)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_damaged_ply_is_refused_when_opened(tmp_path, encoding):
    data = mesh(encoding, [1, 1, 1, 1])
    cuts = [data[:size] for size in (0, 60, data.index(b"end_header") + 20, len(data) - 9)]
    for damaged in [*cuts, data.replace(b"vertex 4", b"vertex 4000000000"), data.replace(b"float y", b"real y")]:
        (tmp_path / "a.ply").write_bytes(damaged)
        with pytest.raises(TfSegError, match=r"a\.ply is truncated or corrupt"):
            open_cloud(tmp_path / "a.ply")


@pytest.mark.parametrize(
    ("name", "header"),
    [
        (
            "a.ply",
            "ply|format ascii 1.0|element vertex 2|property float x|property float y|property float z|end_header",
        ),
        ("a.pcd", "FIELDS x y z|SIZE 4 4 4|TYPE F F F|WIDTH 2|HEIGHT 1|POINTS 2|DATA ascii"),
    ],
)
def test_text_declared_as_float32_keeps_map_coordinates_and_its_count_is_checked(tmp_path, name, header):
    row = "|770500.12 6277500.01 20.5 "
    (tmp_path / name).write_bytes(f"{header}{row}{row}|".replace("|", "\r\n").encode())
    assert read_cloud(tmp_path / name).xyz.tolist() == [[770500.12, 6277500.01, 20.5]] * 2
    (tmp_path / name).write_bytes(f"{header}{row}|".replace("|", "\n").encode())
    with pytest.raises(TfSegError, match="promises 2 points, and it holds 1"):
        read_cloud(tmp_path / name)


def seen_from(encoding, labels, score=False):
    """PLY as photogrammetry writes it, with lists between and after the values of each vertex, and a face."""
    order = ENCODINGS[encoding]
    properties = ["float x", "float y", "list uchar int views", "float z", "short label", "list ushort float weights"]
    rows = []
    for index, label in enumerate(labels):
        views, weights = range(index % 4), [0.5] * (index % 3)
        values = [index, 2, len(views), *views, 3, label, len(weights), *weights, *[0.25] * score]
        rows.append((f"ffB{len(views)}ifhH{len(weights) + score}f", values))
    lines = ["ply", f"format {encoding} 1.0", f"element vertex {len(labels)}"]
    lines += [f"property {item}" for item in properties + ["float score"] * score]
    lines += ["element face 1", "property list uchar int vertex_indices", "end_header\n"]
    return "\n".join(lines).encode() + b"".join(
        struct.pack(order + form, *values) if order else " ".join(map(str, values)).encode() + b"\n"
        for form, values in [*rows, ("B3i", [3, 0, 1, 1])]
    )


@pytest.mark.parametrize("count", [2, 50])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_lists_on_vertices_are_passed_over_and_kept(tmp_path, monkeypatch, encoding, count):
    monkeypatch.setattr(ply, "_BLOCK_BYTES", 100)
    source, result, labels = tmp_path / "a.ply", tmp_path / "b.ply", np.arange(count)
    source.write_bytes(seen_from(encoding, labels))
    cloud = read_cloud(source)
    assert (cloud.xyz.tolist(), cloud.labels.tolist()) == ([[x, 2, 3] for x in range(count)], labels.tolist())
    write_labelled(open_cloud(source), result, labels + 300, extra={"score": np.full(count, 0.25, np.float32)})
    assert result.read_bytes() == seen_from(encoding, labels + 300, score=True)
    with pytest.raises(TfSegError, match="would be lost"):
        write_labelled(open_cloud(source), tmp_path / "b.laz", labels)
    source.write_bytes(source.read_bytes()[:-20])
    with pytest.raises(TfSegError, match="truncated"):
        open_cloud(source)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_ply_header_that_counts_too_few_is_refused(tmp_path, encoding):
    cloud = mesh(encoding, [1, 1, 1, 1], faces_first=True)
    meshes = [cloud, mesh(encoding, [1, 1, 1, 1]), seen_from(encoding, [1, 1, 1, 1])]
    for data in meshes:
        (tmp_path / "a.ply").write_bytes(data.replace(b"vertex 4", b"vertex 3"))
        with pytest.raises(TfSegError, match=r"a\.ply is truncated or corrupt"):
            read_cloud(tmp_path / "a.ply")
    (tmp_path / "a.ply").write_bytes(cloud + b"\r\n")
    assert read_cloud(tmp_path / "a.ply").xyz.tolist() == XYZ


@pytest.mark.parametrize("count", [0, 399])
@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_a_pcd_header_that_counts_too_few_is_refused_but_padding_is_not(tmp_path, encoding, count):
    path = tmp_path / "a.pcd"
    pypcd4.PointCloud.from_xyz_points(np.float32(XYZ * 100)).save(path, pypcd4.Encoding(encoding))
    path.write_bytes(path.read_bytes() + (b"\n" if encoding == "ascii" else b"\0") * 4000)
    assert read_cloud(path).xyz.tolist() == XYZ * 100
    path.write_bytes(path.read_bytes().replace(b"POINTS 400", b"POINTS %d" % count))
    with pytest.raises(TfSegError, match=rf"a\.pcd.* {count} points"):
        read_cloud(path)


def test_an_array_that_holds_more_than_it_counts_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", XYZ)
    whole = (tmp_path / "a.npy").read_bytes()
    for data, count in [(whole.replace(b"(4, 3)", b"(3, 3)"), 3), (whole + whole, 4)]:
        (tmp_path / "a.npy").write_bytes(data)
        with pytest.raises(TfSegError, match=f"more than the {count} rows"):
            open_cloud(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["ascii.ply", "binary_big_endian.ply", "ascii.pcd", "binary.pcd", "records.npy"])
def test_any_format_with_names_keeps_missing_labels_and_states_units(tmp_path, name):
    path, names, labels = tmp_path / name, ("x_ft", "y_ft", "z_m", "label"), [0, np.nan, 6, 0]
    columns = list(np.float32([*np.transpose(XYZ), labels]))
    if path.suffix == ".ply":
        data = mesh(path.stem, labels).replace(b"scalar_Classification", b"label")
        path.write_bytes(
            data.replace(b"x\nproperty float y\nproperty float z", b"x_ft\nproperty float y_ft\nproperty float z_m")
        )
    elif path.suffix == ".pcd":
        pypcd4.PointCloud.from_points(columns, names, [np.float32] * 4).save(path, pypcd4.Encoding(path.stem))
    else:
        np.save(path, np.rec.fromarrays(columns, names=names))
    cloud = read_cloud(path)
    assert (cloud.units, cloud.labels.tolist()) == ((0.3048, 0.3048, 1), [0, -1, 6, 0])


def sweep(width, seed=0):
    """400 points in no order, which fill a whole number of records of four or five values."""
    rng = np.random.default_rng(seed)
    xyz = rng.normal(0, [20, 20, 2], (400, 3))
    return np.column_stack([xyz, rng.integers(0, 256, 400), rng.integers(0, 32, 400), rng.random(400)])[:, :width]


@pytest.mark.parametrize(("name", "width"), [("a.pcd.bin", 5), ("a.bin", 4)])
def test_a_sweep_has_the_values_that_its_suffix_stands_for(tmp_path, name, width):
    sweep(width).astype("<f4").tofile(tmp_path / name)
    cloud = read_cloud(tmp_path / name)
    assert np.array_equal(np.column_stack([cloud.xyz, *cloud.fields.values()]), np.float32(sweep(width)))


@pytest.mark.parametrize(("name", "width"), [("a.bin", 3), ("a.bin", 5), ("a.bin", 6), ("a.pcd.bin", 4)])
@pytest.mark.parametrize("seed", range(4))
def test_a_sweep_of_another_width_is_refused_with_columns_that_work(tmp_path, name, width, seed):
    sweep(width, seed).astype("<f4").tofile(tmp_path / name)
    with pytest.raises(TfSegError, match=f"{width} float32 values.*`columns=") as refusal:
        open_cloud(tmp_path / name)
    columns = str(refusal.value).split("'")[-2]
    assert np.array_equal(read_cloud(tmp_path / name, columns=columns).xyz, np.float32(sweep(3, seed)))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_plain_arrays_are_streamed_in_either_order(tmp_path, order, save):
    array = np.asarray(np.hstack([XYZ, np.full((4, 3), 200)]), ">f4", order)
    save(tmp_path / "a", array)
    chunks = list(open_cloud(next(tmp_path.iterdir())).chunks(3))
    cloud = Cloud.concatenate(chunks)
    assert [len(chunk) for chunk in chunks] == [3, 1]
    assert np.array_equal(np.hstack([cloud.xyz, cloud.colors]), array)


def test_an_archive_names_its_attributes(tmp_path):
    colors = np.arange(12, dtype=np.uint8).reshape(4, 3)
    np.savez(tmp_path / "a.npz", colors=colors, points=XYZ, labels=[[1], [2], [3], [4]], Intensity=[5, 6, 7, 8], n=4)
    cloud = read_cloud(tmp_path / "a.npz")
    assert (cloud.xyz.tolist(), cloud.labels.tolist(), list(cloud.fields)) == (XYZ, [1, 2, 3, 4], ["intensity"])
    assert np.array_equal(cloud.colors, colors)
    np.savez(tmp_path / "a.npz", points=XYZ, labels=[1, 2, 3])
    with pytest.raises(TfSegError, match="3 rows in labels for 4 points"):
        open_cloud(tmp_path / "a.npz")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_numpy_never_unpickles(tmp_path, save):
    save(tmp_path / "a", np.full((2, 3), Trap(tmp_path / "ran"), object))
    with pytest.raises(TfSegError, match="pickled"):
        read_cloud(next(tmp_path.iterdir()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_damaged_or_misshapen_arrays_are_refused_when_opened(tmp_path, save):
    save(tmp_path / "a", np.ones((3, 1000)))
    (path,) = tmp_path.iterdir()
    with pytest.raises(TfSegError, match=r"\[3, 1000\]"):
        open_cloud(path)
    for size in (2000, 30, 0):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(TfSegError, match="truncated or corrupt"):
            open_cloud(path)


def test_a_kitti_scan_picks_up_its_labels(shared):
    sequence = shared / "data/semantickitti-sample/sequences/08"
    cloud = read_cloud(sequence / "velodyne/000000.bin")
    scan = np.fromfile(sequence / "velodyne/000000.bin", np.float32).reshape(-1, 4)
    packed = np.fromfile(sequence / "labels/000000.label", np.uint32)
    assert np.array_equal(np.column_stack([cloud.xyz, cloud.fields["intensity"]]), scan)
    assert np.array_equal(cloud.labels, packed & 0xFFFF)
    assert np.array_equal(cloud.fields["instance"], packed >> 16)


def test_kitti_labels_are_optional_but_must_match(tmp_path):
    scan, labels = tmp_path / "velodyne/0.bin", tmp_path / "labels/0.label"
    scan.parent.mkdir()
    labels.parent.mkdir()
    np.ones((5, 4), np.float32).tofile(scan)
    assert read_cloud(scan).labels is None
    assert default_suffix(open_cloud(scan)) == ".ply"
    np.ones(4, np.uint32).tofile(labels)
    with pytest.raises(TfSegError, match="4 labels for the 5 points"):
        open_cloud(scan)


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_packed_pcd_colour_is_unpacked(tmp_path, encoding):
    packed = np.full(400, 0x00C86432, np.uint32)
    columns = [*np.tile(np.float32(XYZ), (100, 1)).T, packed if encoding == "ascii" else packed.view(np.float32)]
    source = pypcd4.PointCloud.from_points(columns, ("X", "Y", "Z", "RGB"), [column.dtype for column in columns])
    source.save(tmp_path / "a.pcd", pypcd4.Encoding(encoding))
    cloud = read_cloud(tmp_path / "a.pcd")
    assert (cloud.xyz.tolist(), cloud.colors.tolist()) == (XYZ * 100, [[200, 100, 50]] * 400)
    (tmp_path / "a.pcd").write_bytes((tmp_path / "a.pcd").read_bytes()[:-20])
    with pytest.raises(TfSegError, match=r"a\.pcd"):
        read_cloud(tmp_path / "a.pcd")


def test_a_compressed_pcd_past_the_limit_is_refused_at_once(tmp_path):
    (tmp_path / "a.pcd").write_text("FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 50000001\nDATA binary_compressed\n")
    with pytest.raises(TfSegError, match=r"limit.*50,000,000"):
        open_cloud(tmp_path / "a.pcd")


def test_posed_e57_scans_become_one_cloud_of_valid_points(tmp_path):
    scan = dict(zip(["cartesianX", "cartesianY", "cartesianZ"], np.array(XYZ).T.copy(), strict=True))
    turn, shift = Rotation.from_euler("zx", [90, 30], degrees=True), np.array([770500.0, 6277500.0, 20.0])
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        file.write_scan_raw(scan | {"cartesianInvalidState": np.int8([0, 2, 0, 0])})
        file.write_scan_raw(
            scan | {"intensity": np.float32([1, 2, 3, 4])}, rotation=np.roll(turn.as_quat(), 1), translation=shift
        )
    cloud = Cloud.concatenate(open_cloud(tmp_path / "a.e57").chunks(3))
    expected = np.vstack([np.delete(XYZ, 1, axis=0), turn.apply(XYZ) + shift])
    np.testing.assert_allclose(cloud.xyz, expected, rtol=0, atol=1e-8)
    assert cloud.fields["intensity"].tolist() == [0, 0, 0, 1, 2, 3, 4]
    (tmp_path / "a.e57").write_bytes((tmp_path / "a.e57").read_bytes()[:-1024])
    with pytest.raises(TfSegError, match=r"a\.e57 is truncated or corrupt"):
        open_cloud(tmp_path / "a.e57")
