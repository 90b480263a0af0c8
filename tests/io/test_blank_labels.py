import laspy
import numpy as np
import pytest

from tf_seg.data.files import Files
from tf_seg.io import open_cloud, read_cloud, write_cloud, write_labelled
from tf_seg.settings import IGNORED, Classes

ROWS = ["0 0 0 0", "1 0 0 0", "0 1 0 1", "1 1 0 nan"]
PLY = "ply\nformat ascii 1.0\nelement vertex 4\n" + "".join(
    f"property float {name}\n" for name in ("x", "y", "z", "scalar_Classification")
)
PCD = "VERSION .7\nFIELDS x y z label\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH 4\nHEIGHT 1\nPOINTS 4\n"
TEXTS = {
    "a.ply": f"{PLY}end_header\n" + "\n".join(ROWS) + "\n",
    "a.pcd": f"{PCD}DATA ascii\n" + "\n".join(ROWS) + "\n",
    "a.csv": "x,y,z,class\n" + "\n".join(ROWS).replace(" ", ",").replace("nan", "") + "\n",
}


def with_blank(folder, name):
    """A file whose labels are 0, 0, 1 and a blank."""
    path, table = folder / name, np.loadtxt(ROWS)
    if name in TEXTS:
        path.write_text(TEXTS[name])
    elif name == "a.npz":
        np.savez(path, xyz=table[:, :3], label=table[:, 3])
    else:
        las = laspy.create(point_format=6)
        las.add_extra_dim(laspy.ExtraBytesParams("class", "u1", no_data=[200]))
        las.xyz, las["class"] = table[:, :3], [0, 0, 1, 200]
        las.write(path)
    return path


@pytest.mark.parametrize("name", [*TEXTS, "a.npz", "a.las"])
def test_a_blank_beside_a_class_0_is_neither_learned_nor_scored(tmp_path, name):
    labels = read_cloud(with_blank(tmp_path, name), label_field="class" if name == "a.las" else None).labels
    classes = Classes({"floor": [0], "wall": [1]})
    assert classes.encode(labels).tolist() == [0, 0, 1, IGNORED]
    assert classes.undeclared(labels) == {}


def test_a_blank_is_not_made_a_class_in_training(tmp_path):
    (tmp_path / "b.csv").write_text(TEXTS["a.csv"])
    values = Files(train=[with_blank(tmp_path, "a.ply")], val=[tmp_path / "b.csv"]).defaults({})
    assert values["classes"] == {"class 0": [0], "class 1": [1]}
    assert values["ignore"] == [-1]


def test_a_blank_that_stays_is_written_as_the_format_marks_one(tmp_path):
    source = with_blank(tmp_path, "a.ply")
    write_cloud(read_cloud(source), tmp_path / "b.csv")
    assert read_cloud(tmp_path / "b.csv").labels.tolist() == [0, 0, 1, -1]
    write_cloud(read_cloud(source), tmp_path / "b.las")
    write_labelled(open_cloud(source), tmp_path / "c.las", np.array([2, 2, 6, -1]))
    assert list(laspy.read(tmp_path / "b.las").classification) == [0, 0, 1, 0]
    assert list(laspy.read(tmp_path / "c.las").classification) == [2, 2, 6, 0]
    write_labelled(open_cloud(with_blank(tmp_path, "a.las")), tmp_path / "d.las", np.array([-1, 3, 3, -1]), "class")
    assert laspy.read(tmp_path / "d.las").points.array["class"].tolist() == [200, 3, 3, 200]
