import os
import pickle

import numpy as np
import pytest
from benchmark_files import python2_pickle, scene, write_scannet

import tf_seg
from tf_seg.evaluation.submission import submit
from tf_seg.training.configure import resolve
from tf_seg_datasets.pickles import read_array_lists
from tf_seg_datasets.scannet import ScanNet, voxel_tally


@pytest.fixture
def root(tmp_path):
    for number in range(3):
        write_scannet(tmp_path / "scans" / f"scene000{number}_00", 1200, number)
    (tmp_path / "scannetv2_train.txt").write_text("scene0002_00\nscene0000_00\n")
    (tmp_path / "scannetv2_val.txt").write_text("scene0001_00\r\n")
    return tmp_path


def test_colours_come_from_the_mesh_and_ids_from_its_labelled_twin(root):
    splits = ScanNet(data_root=root).splits()
    assert [source.name for source in splits.train] == ["scene0000_00", "scene0002_00"]
    (cloud,) = splits.validation[0].read()
    xyz, colors, codes = write_scannet(root / "again", 1200, 1)
    np.testing.assert_array_equal(cloud.xyz, xyz.astype(np.float32))
    np.testing.assert_array_equal(cloud.colors, colors)
    np.testing.assert_array_equal(cloud.labels, codes)


def test_the_papers_figures_need_every_scene_of_the_official_lists(shared, root):
    dataset = ScanNet(data_root=root, scene_lists=shared / "data/scannet-splits")
    for split in ("train", "val"):
        for name in (dataset.scene_lists / f"scannetv2_{split}.txt").read_text().split():
            (root / "scans" / name).mkdir(exist_ok=True)
            for suffix in (".ply", ".labels.ply"):
                (root / "scans" / name / f"{name}_vh_clean_2{suffix}").touch()
    assert dataset.published()[-1].scores == {"miou": 51.18}
    (root / "scans/scene0568_00").rename(root / "elsewhere")
    assert not ScanNet(data_root=root, scene_lists=dataset.scene_lists).published()


def test_the_pickles_give_nyu40_ids_in_pointnet2s_order_of_classes(tmp_path):
    clouds = [scene(21, seed)[0].astype(np.float32) for seed in range(2)]
    data = python2_pickle(clouds) + python2_pickle([np.arange(21, dtype=np.uint8)] * 2)
    np.testing.assert_array_equal(pickle.loads(data, encoding="latin1")[1], clouds[1])
    for split in ("train", "test"):
        (tmp_path / f"scannet_{split}.pickle").write_bytes(data)
    (cloud,) = ScanNet(data_root=tmp_path, pickles=True).splits().validation[1].read()
    np.testing.assert_array_equal(cloud.xyz, clouds[1])
    assert cloud.labels.tolist() == [0, 1, 2, 5, 7, 14, 4, 10, 6, 34, 36, 33, 16, 12, 8, 9, 28, 24, 11, 3, 39]
    classes = resolve({"dataset": "scannet", "pickles": True}).class_table
    assert classes.encode(cloud.labels).tolist() == list(range(-1, 20))


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_arrays_are_read_in_any_layout(tmp_path, protocol):
    arrays = [np.asfortranarray(np.arange(6.0).reshape(2, 3)), np.arange(4, dtype=">i4")]
    (tmp_path / "arrays").write_bytes(pickle.dumps(arrays, protocol))
    assert [array.tolist() for array in read_array_lists(tmp_path / "arrays", 1)[0]] == [a.tolist() for a in arrays]


def test_a_pickle_runs_no_code_and_builds_no_objects(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for data in (pickle.dumps([MakesAFolder()]), pickle.dumps([np.array([None])]), python2_pickle([np.ones(9)])[:-20]):
        (tmp_path / "scannet_train.pickle").write_bytes(data * 2)
        with pytest.raises(tf_seg.TfSegError, match="is not 2 lists of plain arrays"):
            ScanNet(data_root=tmp_path, pickles=True).splits()
    assert not (tmp_path / "made").exists()


def test_the_first_point_of_each_voxel_decides_per_voxel_accuracy():
    points = [
        # x, y, truth, predicted. With voxels of 1, the cell is the ceiling of x and y.
        (0.0, 0.0, 1, 1),  # (0, 0): right
        (0.2, 0.0, 1, 2),  # (1, 0): wrong, though most of its points are right
        (0.5, 0.0, 1, 1),
        (1.0, 0.0, 1, 1),
        (2.0, 0.0, 0, 0),  # (2, 0): right
        (0.0, 0.5, 2, 2),  # (0, 1): right; the original's key would merge it with (2, 0)
        (1.5, 0.5, -1, 0),  # (2, 1): no truth
        (1.6, 0.5, 0, 0),
    ]
    x, y, truth, predicted = np.array(points).T
    assert voxel_tally(np.c_[x + 8, y - 4, 0 * x], truth, predicted, 1.0) == (3, 4)


@pytest.mark.usefixtures("one_segmenter")
def test_attan_trains_on_columns_and_submits_an_id_for_each_vertex(root, tmp_path_factory):
    out = tmp_path_factory.mktemp("scannet")
    walls = {f"scene07{n}_00": write_scannet(root / f"scans_test/scene07{n}_00", 700 + n, n, False) for n in (10, 11)}
    network = {"centers": [32], "radii": [0.4], "group_points": 8, "width": 8, "adversary_width": 4, "xla": False}
    short = {"num_points": 512, "batch_size": 2, "epochs": 1, "steps_per_epoch": 40, "validation_steps": 1}
    quick = {"features": ["color"], "learning_rate": 0.02, "weight_average": 0, "refresh_steps": 0}
    run = tf_seg.train(out / "run", dataset="scannet", data_root=root, model="attan", **network, **short, **quick)
    result = tf_seg.evaluate(run.path).to_json()
    assert np.sum(result["confusion"]) == 1080
    assert result["voxel_accuracy"] == pytest.approx(result["oa"], abs=3)
    assert result["tallies"]["voxel_accuracy"][1] < result["tallies"]["voxel_accuracy_2cm"][1] <= 1080
    assert result["published"] == []

    submit(run.path, out / "submission")
    assert sorted(path.name for path in (out / "submission").iterdir()) == ["scene0710_00.txt", "scene0711_00.txt"]
    for name, (_, colors, _) in walls.items():
        written = np.loadtxt(out / "submission" / f"{name}.txt", int)
        assert written.shape == (len(colors),)
        assert np.mean(written == np.where(colors[:, 0] == 200, 39, 2)) > 0.9
