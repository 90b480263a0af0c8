import numpy as np
import pytest
from benchmark_files import write_semantic3d

import tf_seg
from tf_seg.evaluation.submission import submit
from tf_seg.io import Cloud
from tf_seg.io.formats.text import rows as text_rows
from tf_seg_datasets.semantic3d import Semantic3D, read_scan

SERVER_NAMES = {
    "birdfountain_station1_xyz_intensity_rgb": "birdfountain1",
    "castleblatten_station1_intensity_rgb": "castleblatten1",
    "castleblatten_station5_xyz_intensity_rgb": "castleblatten5",
    **{f"marketplacefeldkirch_station{n}_intensity_rgb": f"marketsquarefeldkirch{n}" for n in (1, 4, 7)},
    **{f"sg27_station{n}_intensity_rgb": f"sg27_{n}" for n in (3, 6, 8, 10)},
    "sg28_station2_intensity_rgb": "sg28_2",
    "sg28_station5_xyz_intensity_rgb": "sg28_5",
    **{f"stgallencathedral_station{n}_intensity_rgb": f"stgallencathedral{n}" for n in (1, 3, 6)},
    "MarketplaceFeldkirch_Station4_rgb_intensity-reduced": "marketsquarefeldkirch4-reduced",
    "StGallenCathedral_station6_rgb_intensity-reduced": "stgallencathedral6-reduced",
    "sg27_station10_rgb_intensity-reduced": "sg27_10-reduced",
    "sg28_Station2_rgb_intensity-reduced": "sg28_2-reduced",
}


@pytest.fixture
def root(tmp_path):
    for seed, name in enumerate(("bildstein_station3_xyz", "sg27_station2", "sg27_station1", "station1_xyz")):
        write_semantic3d(tmp_path / f"{name}_intensity_rgb.txt", 1500, seed)
    labels = tmp_path / "station1_xyz_intensity_rgb.labels"
    labels.rename(tmp_path / f"neugasse_{labels.name}")
    for seed, name in enumerate(SERVER_NAMES):
        write_semantic3d(tmp_path / f"{name}.txt", 600 + seed, seed, labelled=False)
    return tmp_path


def test_the_splits_are_the_originals_and_neugasse_needs_no_renaming(root):
    splits = Semantic3D(data_root=root).splits()
    assert [source.name for source in splits.train] == ["neugasse_station1", "sg27_station1"]
    assert [source.name for source in splits.validation] == ["bildstein_station3", "sg27_station2"]


def test_a_training_scan_without_labels_is_not_taken_for_a_test_scan(root):
    (root / "sg27_station1_intensity_rgb.labels").unlink()
    with pytest.raises(tf_seg.TfSegError, match="lacks the labels of sg27_station1"):
        Semantic3D(data_root=root).splits()


def test_points_keep_their_millimetres_and_their_labels_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text_rows, "BLOCK_BYTES", 700)
    xyz, colors, codes = write_semantic3d(tmp_path / "scan.txt", 1000)
    cloud = Cloud.concatenate(read_scan(tmp_path / "scan.txt", tmp_path / "scan.labels"))
    np.testing.assert_allclose(cloud.xyz, xyz, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(cloud.colors, colors)
    np.testing.assert_array_equal(cloud.labels, codes)


@pytest.mark.parametrize("count", [90, 110])
def test_labels_of_another_length_are_refused_with_both_counts(tmp_path, count):
    write_semantic3d(tmp_path / "scan.txt", 100)
    (tmp_path / "scan.labels").write_text("1\n" * count)
    with pytest.raises(tf_seg.TfSegError, match=f"{count} labels for the 100 points"):
        list(read_scan(tmp_path / "scan.txt", tmp_path / "scan.labels"))


@pytest.mark.usefixtures("one_segmenter")
def test_the_submission_gives_each_point_of_both_challenges_its_label_in_order(root, tmp_path_factory, tiny):
    out = tmp_path_factory.mktemp("semantic3d")
    longer = {"steps_per_epoch": 30, "validation_steps": 1, "vote_threshold": 0.1}
    run = tf_seg.train(out / "run", dataset="semantic3d", data_root=root, model="randlanet", **tiny | longer)
    scores = tf_seg.evaluate(run.path, voting="regular").scores
    assert scores.support.sum() == 2 * 1350
    assert scores.oa > 90

    submit(run.path, out / "submission")
    assert {path.name for path in (out / "submission").iterdir()} == {f"{n}.labels" for n in SERVER_NAMES.values()}
    for scan, name in SERVER_NAMES.items():
        red = np.loadtxt(root / f"{scan}.txt")[:, 4] == 200
        written = np.array((out / "submission" / f"{name}.labels").read_text().splitlines(), int)
        assert written.shape == red.shape
        assert set(written) <= set(range(1, 9))
        assert np.mean(written == np.where(red, 5, 2)) > 0.9
    with pytest.raises(tf_seg.TfSegError, match="not an empty folder"):
        submit(run.path, out / "submission")
