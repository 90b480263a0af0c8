import subprocess
import sys

import pytest

import tf_seg
from tf_seg.data import dataset_class
from tf_seg.evaluation.protocol import comparable
from tf_seg.training.configure import resolve
from tf_seg_datasets.s3dis import S3DIS

BENCHMARKS = {"s3dis": 13, "semantic3d": 8, "scannet": 20, "semantickitti": 19}


@pytest.mark.parametrize("dataset", BENCHMARKS)
def test_every_model_has_settings_in_both_recipes(dataset):
    for model in ("randlanet", "ganet", "pointnet2", "attan"):
        for recipe in ("paper", "modern"):
            assert len(resolve({"dataset": dataset, "model": model, "recipe": recipe}).classes) == BENCHMARKS[dataset]


@pytest.mark.parametrize(
    ("dataset", "model", "expected"),
    [
        ("s3dis", "ganet", (40960, 0.04, 6, 6, 500)),
        ("semantic3d", "ganet", (65536, 0.06, 6, 4, 500)),
        ("semantickitti", "randlanet", (45056, 0.06, 3, 6, None)),
        ("scannet", "ganet", (40960, 0.02, 3, 6, 500)),
        ("scannet", "pointnet2", (8192, 0.02, 3, 32, None)),
    ],
)
def test_the_default_recipe_is_the_published_one(dataset, model, expected):
    found = resolve({"dataset": dataset, "model": model})
    assert (found.num_points, found.grid_size, found.num_features, found.batch_size, found.steps_per_epoch) == expected


@pytest.mark.parametrize("dataset", BENCHMARKS)
def test_a_missing_download_says_where_it_looked_and_where_to_get_it(dataset, tmp_path):
    with pytest.raises(tf_seg.TfSegError, match=rf"{tmp_path}.*http"):
        dataset_class(dataset)(data_root=tmp_path).splits()


def test_the_papers_figures_need_the_whole_of_s3dis_and_its_own_classes(tmp_path):
    for area, rooms in enumerate((44, 40, 23, 49, 68, 48), 1):
        for room in range(rooms):
            (tmp_path / f"Area_{area}/office_{room}/Annotations").mkdir(parents=True)
    whole, settings = S3DIS(data_root=tmp_path), resolve({"dataset": "s3dis"})
    *_, ganet, attan = comparable(whole, settings)
    assert (ganet.scores["miou"], attan.iou["chair"], attan.iou["sofa"]) == (63.7, 73.28, 56.28)
    assert comparable(whole, settings, pooled=True)[0].scores["miou"] == 72.39
    assert list(whole.folds().values()) == [{"test_area": area} for area in range(1, 7)]
    assert not comparable(S3DIS(data_root=tmp_path, test_area=6), settings)
    assert not comparable(whole, settings.model_copy(update={"classes": {"flat": (0, 1), "wall": (2,)}}))
    (tmp_path / "Area_1/office_0/Annotations").rmdir()
    assert not comparable(whole, settings)


def test_datasets_and_results_load_no_tensorflow():
    modules = [f"tf_seg_datasets.{name}" for name in BENCHMARKS] + ["tf_seg.evaluation.comparison, tf_seg.report.view"]
    subprocess.run(
        [sys.executable, "-c", f"import sys, {', '.join(modules)}; assert 'tensorflow' not in sys.modules"], check=True
    )
