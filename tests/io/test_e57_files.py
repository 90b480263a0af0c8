import numpy as np
import pye57
import pytest
from pye57 import libe57
from scipy.spatial.transform import Rotation

from tf_seg.io import color_peak, color_scale, read_cloud

COLORS = ("colorRed", "colorGreen", "colorBlue")


def node(image, value):
    if not isinstance(value, dict):
        return libe57.IntegerNode(image, value) if isinstance(value, int) else libe57.FloatNode(image, value)
    structure = libe57.StructureNode(image)
    for name, child in value.items():
        structure.set(name, node(image, child))
    return structure


def read_scans(path, *scans):
    """Writes scans of the point (1, 2, 3), each given as its fields and its header, and reads them back.

    A field is a list of floats, or a pair of a list of integers and the largest that it could hold.
    """
    with pye57.E57(str(path), mode="w") as file:
        image = file.image_file
        for fields, header in scans:
            scan, prototype = node(image, header), libe57.StructureNode(image)
            values = {
                name: np.array(field[0] if type(field) is tuple else field, float) for name, field in fields.items()
            }
            count = max(map(len, values.values()), default=1)
            values |= {f"cartesian{axis}": np.full(count, place + 1.0) for place, axis in enumerate("XYZ")}
            buffers = libe57.VectorSourceDestBuffer()
            for name, array in values.items():
                is_whole = type(fields.get(name)) is tuple
                prototype.set(name, libe57.IntegerNode(image, 0, 0, fields[name][1]) if is_whole else node(image, 0.0))
                buffers.append(libe57.SourceDestBuffer(image, name, array, count, True, True))
            points = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
            scan.set("points", points)
            file.data3d.append(scan)
            writer = points.writer(buffers)
            writer.write(count)
            writer.close()
    return read_cloud(path)


def grey(values, low, high, depth=65535):
    limits = {f"{name}{end}": limit for name in COLORS for end, limit in (("Minimum", low), ("Maximum", high))}
    return dict.fromkeys(COLORS, (values, depth) if depth else values), {"colorLimits": limits} if high else {}


@pytest.mark.parametrize("order", ["wxyz", "xyzw", "zwyx"])
@pytest.mark.parametrize("turn", [(0, 0, 0), (0.3, -1.1, 2.0)])
def test_the_parts_of_a_pose_are_taken_by_name(tmp_path, order, turn):
    rotation = Rotation.from_rotvec(turn)
    parts = dict(zip("xyzw", rotation.as_quat().tolist(), strict=True))
    pose = {"rotation": {name: parts[name] for name in order}, "translation": {"z": 30.0, "x": 10.0, "y": 20.0}}
    cloud = read_scans(tmp_path / "a.e57", ({}, {"pose": pose}))
    np.testing.assert_allclose(cloud.xyz[0], rotation.apply([1, 2, 3]) + np.array([10, 20, 30]), atol=1e-12)


def test_a_pose_may_lack_either_part(tmp_path):
    shifted, turned = {"translation": dict.fromkeys("xyz", 5.0)}, {"rotation": {"w": 0.0, "x": 0.0, "y": 0.0, "z": 1.0}}
    cloud = read_scans(tmp_path / "a.e57", ({}, {"pose": shifted}), ({}, {"pose": turned}))
    np.testing.assert_allclose(cloud.xyz, [[6, 7, 8], [-1, -2, 3]], atol=1e-12)


@pytest.mark.parametrize(
    "scans",
    [
        [grey([0, 819, 4095], 0, 4095)],
        [grey([0, 819, 4095], 0, None, depth=4095)],
        [grey([0, 51], 0, 255), grey([65535], 0, 65535)],
        [grey([0.0, 0.2], 0.0, 1.0, depth=None), grey([255], 0, 255)],
        [grey([100, 300, 1100], 100, 1100)],
        [grey([0, 51, 255], 0, 255)],
    ],
)
def test_colours_span_their_scans_limits(tmp_path, scans):
    colors = read_scans(tmp_path / "a.e57", *scans).colors
    np.testing.assert_allclose(colors / color_scale(color_peak(colors)), np.repeat([[0], [0.2], [1]], 3, axis=1))


def test_the_intensities_of_all_scans_share_one_scale(tmp_path):
    def scan(values, low, high):
        return {"intensity": values}, {"intensityLimits": {"intensityMinimum": low, "intensityMaximum": high}}

    cloud = read_scans(tmp_path / "a.e57", scan([0, 0.25, 1], 0.0, 1.0), scan([-2000, -1000, 2000], -2000, 2000))
    assert cloud.fields["intensity"].tolist() == [-2000, -1000, 2000] * 2


def test_returns_are_counted_from_1(tmp_path):
    fields = {"returnIndex": ([0, 0, 1], 3), "returnCount": ([1, 2, 2], 4)}
    cloud = read_scans(tmp_path / "a.e57", (fields, {}), ({}, {}))
    assert cloud.fields["return_number"].tolist() == [1, 1, 2, 1]
    assert cloud.fields["number_of_returns"].tolist() == [1, 2, 2, 1]


def test_a_scan_without_labels_is_blank_beside_one_that_has_them(tmp_path):
    assert read_scans(tmp_path / "a.e57", ({"classification": ([0, 2], 9)}, {}), ({}, {})).labels.tolist() == [0, 2, -1]
