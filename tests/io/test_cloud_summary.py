import numpy as np
import pytest
from scipy.spatial import KDTree

from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, color_scale, open_cloud, point_spacing, read_cloud, summarize, write_cloud
from tf_seg.io.spacing import SpacingSample


def grid(step_x, step_y, count_x, count_y):
    x, y = np.meshgrid(np.arange(count_x) * step_x, np.arange(count_y) * step_y)
    return np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size)])


def test_a_cloud_is_cut_and_joined_with_all_its_attributes():
    cloud = Cloud(grid(1, 1, 2, 2), np.eye(4, 3), [1, 2, 3, 4], {"intensity": [5, 6, 7, 8]}, (2, 2, 2))
    joined = Cloud.concatenate([cloud[2:], cloud[cloud.labels == 1]])
    assert (joined.labels.tolist(), joined.fields["intensity"].tolist()) == ([3, 4, 1], [7, 8, 5])
    assert joined.colors.tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0]]
    assert joined.metres.tolist() == [[0, 2, 0], [2, 2, 0], [0, 0, 0]]
    mixed = Cloud.concatenate([cloud[3:], Cloud([[1, 1, 1]])])
    assert (mixed.metres.tolist(), mixed.labels, mixed.fields) == ([[2, 2, 0], [1, 1, 1]], None, {})


@pytest.mark.parametrize("attribute", [{"labels": [1, 2]}, {"colors": np.ones((2, 3))}, {"fields": {"a": [1, 2]}}])
def test_mismatched_lengths_are_refused_with_both_counts(attribute):
    with pytest.raises(TfSegError, match="2 values for 5 points"):
        Cloud(np.zeros((5, 3)), **attribute)


def test_the_colour_scale_is_the_least_that_holds_the_peak():
    assert [color_scale(peak) for peak in (0.4, 1, 2, 255, 256, 65535)] == [1, 1, 255, 255, 65535, 65535]


def test_colour_that_is_all_zero_is_no_colour(tmp_path):
    write_cloud(Cloud(np.ones((2, 3)), np.zeros((2, 3))), tmp_path / "a.las")
    assert open_cloud(tmp_path / "a.las").has_colors
    assert read_cloud(tmp_path / "a.las").colors is None


def test_spacing_is_the_pitch_of_a_grid_on_a_floor_or_a_wall():
    floor = grid(0.02, 0.02, 150, 150)
    assert point_spacing(floor) == pytest.approx(0.02, rel=0.05)
    assert point_spacing(np.vstack([floor, floor[:, ::-1] + 4, floor[:, [0, 2, 1]] - 4])) == pytest.approx(
        0.02, rel=0.05
    )


def test_spacing_follows_density_and_not_the_step_along_a_scan_line():
    assert point_spacing(grid(0.1, 0.4, 400, 100)) == pytest.approx(0.2, rel=0.15)


def test_strays_duplicates_and_map_offsets_leave_the_spacing_alone():
    xyz = np.random.default_rng(0).random((40_000, 3)) * [100, 100, 0]
    dirty = np.vstack([np.tile(xyz + 6e6, (3, 1)), np.zeros((100_000, 3)), [[1e12, 0, 0], [np.nan, 0, np.inf]]])
    assert point_spacing(dirty) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("xyz", [np.empty((0, 3)), np.ones((1, 3)), np.ones((50, 3)), np.full((5, 3), np.nan)])
def test_spacing_is_zero_without_two_distinct_points(xyz):
    assert point_spacing(xyz) == 0


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_bounded_sample_finds_the_spacing_in_any_order(is_shuffled):
    # The file begins with a strip ten times as sparse as the rest.
    xyz = np.vstack([grid(5, 5, 200, 150) - [0, 1000, 0], grid(0.5, 0.5, 1500, 1000)])
    xyz = np.random.default_rng(0).permutation(xyz) if is_shuffled else xyz
    sample = SpacingSample(capacity=100_000)
    for part in np.array_split(xyz, 60):
        sample.add(part)
        assert len(sample.xyz) <= 100_000
    assert sample.spacing() == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    "name", ["lidar-hd/test/town_77050_627760.laz", "formats/autzen_trim.laz", "s3dis-raw-objects/table_1.txt"]
)
def test_spacing_of_real_files_agrees_with_a_full_search(shared, name):
    points = np.unique(read_cloud(shared / "data" / name).metres, axis=0)
    expected = np.median(KDTree(points).query(points[::5], [13])[0]) * np.sqrt(np.pi / 12)
    assert summarize(open_cloud(shared / "data" / name)).spacing == pytest.approx(expected, rel=0.05)


def test_a_summary_spans_all_chunks(tmp_path, monkeypatch):
    xyz = [[0, 1, 2], [np.nan, 99, 99], [-3, 4, 5], [1, 1, np.inf]]
    fields = {"flat": np.ones(4), "late": np.array([1, 1, 2, 2]), "void": np.full(4, np.nan)}
    write_cloud(Cloud(xyz, np.eye(4, 3) * 300, [65, 2, 2, 6], fields), tmp_path / "a.npy")
    reader = open_cloud(tmp_path / "a.npy")
    chunks = list(reader.chunks(2))
    monkeypatch.setattr(reader, "chunks", lambda: chunks)
    summary = summarize(reader)
    assert (summary.count, summary.invalid, summary.color_peak) == (4, 2, 300)
    assert summary.bounds.tolist() == [[-3, 1, 2], [0, 4, 5]]
    assert (summary.fields, summary.constant_fields) == (("flat", "late", "void"), ("flat", "void"))
    assert list(summary.class_counts.items()) == [(2, 2), (6, 1), (65, 1)]
