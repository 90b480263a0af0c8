import os
from pathlib import Path

import numpy as np
import pytest

import tf_seg
from tf_seg.cli import main
from tf_seg.pipeline.cache import prepare
from tf_seg.pipeline.samplers import ScanSampler
from tf_seg.training.configure import resolve
from tf_seg_datasets.semantickitti import SemanticKITTI

WRITTEN = [10, 11, 15, 18, 20, 30, 31, 32, 40, 44, 48, 49, 50, 51, 70, 71, 72, 80, 81]


def write_scans(root, sequence, count):
    random = np.random.default_rng(0)
    for kind in ("velodyne", "labels"):
        (root / "sequences" / sequence / kind).mkdir(parents=True)
    for number in range(count):
        random.random((20, 4), np.float32).tofile(root / f"sequences/{sequence}/velodyne/{number:06}.bin")
        np.full(20, 252 | 7 << 16, "<u4").tofile(root / f"sequences/{sequence}/labels/{number:06}.label")


def test_a_moving_car_with_an_instance_number_is_a_car(tmp_path):
    write_scans(tmp_path / "dataset", "08", 1)
    (cloud,) = SemanticKITTI(data_root=tmp_path).splits().validation[0].read()
    classes = resolve({"dataset": "semantickitti"}).class_table
    assert set(classes.encode(cloud.labels)) == {classes.names.index("car")}
    assert classes.codes.tolist() == WRITTEN


def test_the_submission_is_of_the_test_sequences_or_else_of_08(tmp_path, caplog):
    write_scans(tmp_path, "08", 1)
    dataset = SemanticKITTI(data_root=tmp_path)
    assert [source.name for source in dataset.submission_sources()] == ["08/000000"]
    assert "Sequence 08 is written instead" in caplog.text
    write_scans(tmp_path, "21", 2)
    assert [source.name for source in dataset.submission_sources()] == ["21/000000", "21/000001"]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="counts open files in /proc")
def test_many_scans_hold_few_files_open_and_few_mapped(tmp_path):
    write_scans(tmp_path, "08", 200)
    settings = resolve({"dataset": "semantickitti"})
    before = len(list(Path("/proc/self/fd").iterdir()))
    clouds = prepare(SemanticKITTI(data_root=tmp_path).splits().validation, settings)
    plan = list(ScanSampler(clouds, settings).plan(200, np.random.default_rng(0)))
    assert sorted(entry.cloud for entry in plan) == list(range(200))
    assert len(list(Path("/proc/self/fd").iterdir())) - before < 120
    assert Path("/proc/self/maps").read_text().count(os.environ["TF_SEG_DATA_CACHE"]) < 120


@pytest.mark.usefixtures("one_segmenter")
def test_real_scans_go_from_training_to_submission(shared, tmp_path, tiny):
    root = shared / "data/semantickitti-sample"
    coarse = {"grid_size": 2.0, "num_points": 1024, "steps_per_epoch": None, "epochs": 8, "overlap": 1}
    run = tf_seg.train(tmp_path / "run", dataset="semantickitti", data_root=root, model="randlanet", **tiny | coarse)
    scores = tf_seg.evaluate(run.path).scores
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["evaluate", str(run.path), "--submission", str(tmp_path / "submission")])

    names = sorted(str(path.relative_to(tmp_path / "submission")) for path in tmp_path.rglob("*.label"))
    assert names == ["sequences/08/predictions/000000.label", "sequences/08/predictions/000009.label"]
    written = np.concatenate([np.fromfile(tmp_path / "submission" / name, "<u4") for name in names])
    truth = np.concatenate([np.fromfile(root / name.replace("predictions", "labels"), "<u4") for name in names])
    truth &= 0xFFFF
    assert written.shape == truth.shape
    assert len(set(written)) > 1
    assert set(written) <= set(WRITTEN)
    assert scores.support.sum() == np.isin(truth, [0, 1, 52, 99], invert=True).sum()
    for index, code in ((12, 50), (14, 70)):  # Building and vegetation have one raw id each.
        assert [np.sum((truth == code) & (written == each)) for each in WRITTEN] == scores.confusion[index].tolist()
