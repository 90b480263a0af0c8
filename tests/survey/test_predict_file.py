import struct
import tempfile
from functools import partial

import laspy
import numpy as np
import pytest
from town import classes_of, make_tile, write_las

import tf_seg
from tf_seg.data.tiling import TiledCloud
from tf_seg.inference import point_labels
from tf_seg.inference.survey import read_stage
from tf_seg.io import Cloud, Reader, find_clouds, read_cloud, write_cloud


@pytest.fixture
def label(predict, tmp_path):
    """Labels the tile with these codes, and returns the new ones."""

    def run(codes, *options, **fields):
        source = write_las(tmp_path / "in.laz", make_tile()[0], codes, **fields)
        outcome = predict(source, "--out", tmp_path / "out.laz", "--overwrite", *options)
        assert outcome.status == 0, outcome.err
        return classes_of(tmp_path / "out.laz")

    return run


@pytest.fixture
def fresh(label):
    """The network's own answer for the tile."""
    return label(np.zeros(1600, int))


def test_a_trained_run_labels_in_the_users_codes_as_it_labels_arrays(fresh, town_run, tmp_path):
    truth = make_tile()[1]
    assert set(fresh) == {2, 5, 6}
    assert (fresh == np.where(np.isin(truth, [3, 4]), 5, truth)).mean() > 0.9
    np.testing.assert_array_equal(tf_seg.load(town_run.path).predict(read_cloud(tmp_path / "in.laz")).labels, fresh)


def test_unknown_and_ignored_classes_are_kept_unless_all_are_relabelled(label, fresh):
    codes = np.resize([0, 1, 9, 17, 6], 1600)
    np.testing.assert_array_equal(label(codes), np.where(np.isin(codes, [9, 17]), codes, fresh))
    np.testing.assert_array_equal(label(codes, "--relabel-all"), fresh)


def test_a_point_keeps_its_own_code_within_the_predicted_class(label, fresh):
    codes = np.full(1600, 3)
    np.testing.assert_array_equal(label(codes), np.where(fresh == 5, 3, fresh))
    np.testing.assert_array_equal(label(codes, "--relabel-all"), fresh)


def test_only_classes_narrows_what_changes(label, fresh):
    codes = np.resize([0, 1, 9, 2, 6], 1600)
    changed = label(codes, "--only-classes", "1,9,building")
    np.testing.assert_array_equal(changed, np.where(np.isin(codes, [1, 9, 6]), fresh, codes))


def test_withheld_noise_and_dropped_points_keep_their_class_and_are_not_seen(label, predict, tmp_path):
    codes = np.resize([7, 18, 65, 1, *[0] * 12], 1600)
    result = label(codes, "--relabel-all", withheld=codes == 1)
    np.testing.assert_array_equal(result[codes > 0], codes[codes > 0])
    predict(
        write_las(tmp_path / "clean.las", make_tile()[0][codes == 0], codes[codes == 0]), "--out", tmp_path / "c.las"
    )
    np.testing.assert_array_equal(result[codes == 0], classes_of(tmp_path / "c.las"))


def test_the_table_shows_old_classes_against_new(predict, fresh, town_run, tmp_path):
    codes = np.resize([9, 2], 1600)
    source = write_las(tmp_path / "a.las", make_tile()[0], codes)
    text = " ".join(predict(source, "--out", tmp_path / "b.las").out.split())
    counts = np.bincount(fresh[codes == 2])
    assert f"2 ground 800 {counts[2]} 6 building: {counts[6]}; 5 vegetation: {counts[5]} 9 800 800" in text
    changes = tf_seg.predict_files(town_run.path, source, tmp_path / "c.las").changes
    assert changes == {(9, 9): 800, (2, 2): counts[2], (2, 5): counts[5], (2, 6): counts[6]}


def test_another_field_and_probabilities_are_added_beside_the_old_classes(label, fresh, tmp_path):
    assert (label(np.ones(1600, int), "--field", "predicted", "--confidence", "--probabilities") == 1).all()
    las = laspy.read(tmp_path / "out.laz")
    probabilities = np.column_stack([las[f"probability_{code}"] for code in (2, 5, 6)])
    np.testing.assert_array_equal(las.predicted, fresh)
    np.testing.assert_array_equal(np.array([2, 5, 6])[probabilities.argmax(axis=1)], fresh)
    np.testing.assert_array_equal(las.confidence, probabilities.max(axis=1))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_the_same_seed_gives_the_same_bytes_and_votes_and_seeds_reach_the_network(label, tmp_path):
    def written(*options):
        label(np.zeros(1600, int), "--confidence", *options)
        return (tmp_path / "out.laz").read_bytes()

    assert written() == written("--seed", 0)
    assert len({written(), written("--seed", 1), written("--votes", 2)}) == 3


def test_feet_and_a_shift_change_no_label_and_the_coordinates_come_back_untouched(predict, fresh, tmp_path):
    feet = (make_tile()[0] - [770_000, 6_277_000, 0]) / 0.3048
    np.savetxt(tmp_path / "feet.txt", feet[:, ::-1])
    assert "metres are assumed" in predict(tmp_path / "feet.txt", "--out", tmp_path / "assumed.txt").out
    predict(tmp_path / "feet.txt", "--out", tmp_path / "out.npy", "--units", "ft", "--columns", "z,y,x")
    cloud = read_cloud(tmp_path / "out.npy")
    np.testing.assert_array_equal(cloud.xyz, feet)
    assert (cloud.labels == fresh).mean() >= 0.995


@pytest.mark.parametrize("old", [None, np.full(1602, 6)])
def test_rows_without_finite_coordinates_keep_their_place_unclassified(predict, fresh, tmp_path, old):
    xyz = np.insert(make_tile()[0], [3, 9], [[np.nan, 0, 0], [0, 0, np.inf]], axis=0)
    write_cloud(Cloud(xyz, labels=old), tmp_path / "a.ply")
    outcome = predict(tmp_path / "a.ply", "--out", tmp_path / "a.labels")
    assert "2 points without finite coordinates" in outcome.err
    labels = np.loadtxt(tmp_path / "a.labels")
    assert labels[3] == labels[10] == 0
    assert (np.delete(labels, [3, 10]) == fresh).mean() >= 0.995


@pytest.mark.parametrize("size", [0, 1, 5])
def test_tiny_and_empty_files_are_labelled(predict, tmp_path, loads, size):
    source = write_las(tmp_path / "a.laz", make_tile()[0][:size], np.zeros(size, int))
    assert predict(source, "--out", tmp_path / "b.laz", "--confidence").status == 0
    labels = classes_of(tmp_path / "b.laz")
    assert len(labels) == size and set(labels) <= {2, 5, 6}
    assert len(loads) == (size > 0)


def test_a_file_streamed_through_disk_comes_back_in_order(label, fresh, monkeypatch, tmp_path):
    chunks = Reader.chunks
    monkeypatch.setattr(Reader, "chunks", lambda reader: chunks(reader, 170))
    monkeypatch.setattr(point_labels, "WINDOW", 130)
    monkeypatch.setattr(read_stage, "TiledCloud", partial(TiledCloud, tile_points=500))
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    codes = np.resize([0, 0, 0, 9], 1600)
    labels = label(codes, "--probabilities")
    assert (labels == np.where(codes == 9, 9, fresh)).mean() > 0.97
    las = laspy.read(tmp_path / "out.laz")
    best = np.array([2, 5, 6])[np.argmax([las[f"probability_{code}"] for code in (2, 5, 6)], axis=0)]
    np.testing.assert_array_equal(labels, np.where(codes == 9, 9, best))
    assert not list(tmp_path.glob("tmp*/*"))


def test_a_column_on_disk_acts_as_an_array(tmp_path, monkeypatch):
    monkeypatch.setattr(point_labels, "WINDOW", 10)
    column, array = point_labels.DiskColumn(tmp_path / "column", "i2", 45, -1), np.full(45, -1)
    rows = np.array([0, 9, 10, 31, 38, 44])
    column[rows] = array[rows] = 2 * rows
    assert np.concatenate([*column.windows()]).tolist() == array.tolist()
    assert column[np.arange(8, 40)].tolist() == array[8:40].tolist()


def test_a_code_above_31_is_settled_before_any_work(cli, altered_run, tmp_path, loads):
    run = altered_run(classes={"ground": (2,), "vegetation": (5,), "building": (64,)})
    source = write_las(tmp_path / "old.las", make_tile()[0], np.zeros(1600, int), point_format=3)
    outcome = cli("predict", run.path, source, "--out", tmp_path / "out.las")
    assert outcome.status == 1 and "code 64 does not fit" in outcome.err and "--field" in outcome.err
    assert not loads and not (tmp_path / "out.las").exists()


@pytest.mark.parametrize(("feature", "point_format"), [("color", 6), ("color", 7), ("nir", 7)])
def test_a_missing_feature_is_refused_before_the_model_loads(cli, altered_run, tmp_path, loads, feature, point_format):
    source = write_las(tmp_path / "a.las", *make_tile(), point_format)
    outcome = cli("predict", altered_run(features=(feature,)).path, source, "--out", tmp_path / "b.las")
    assert outcome.status == 1 and outcome.err.count("\n") == 1
    assert f"a.las has no {feature.replace('color', 'colour')}" in outcome.err
    assert not loads and not (tmp_path / "b.las").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only-classes", "bilding"], "The nearest is building"),
        (["--seed", "-1"], "seed=-1"),
        (["--units", "yards"], "--units yards is not known"),
        (["--format", "obj"], "--format obj is not written"),
        (["--format", "ply"], "contradicts"),
        (["--field", "z"], "would overwrite z"),
    ],
)
def test_bad_options_are_refused_in_one_line(predict, tmp_path, loads, options, message):
    outcome = predict(write_las(tmp_path / "a.las", *make_tile()), "--out", tmp_path / "b.las", *options)
    assert outcome.status == 1 and message in outcome.err and outcome.err.count("\n") == 1
    assert not loads


def test_the_input_and_an_existing_result_are_replaced_only_on_request(predict, fresh, tmp_path):
    source = write_las(tmp_path / "a.laz", make_tile()[0], np.zeros(1600, int))
    (result := tmp_path / "b.laz").write_bytes(b"mine")
    (link := tmp_path / "link.laz").symlink_to(source)
    for out, message in (
        (source, "is the input"),
        (link, "is the input"),
        (tmp_path, "is the input"),
        (result, "exists"),
    ):
        outcome = predict(source, "--out", out)
        assert outcome.status == 1 and message in outcome.err
    assert result.read_bytes() == b"mine" and not classes_of(source).any()
    for out in (result, source):
        assert predict(source, "--out", out, "--overwrite").status == 0
        np.testing.assert_array_equal(classes_of(out), fresh)


def test_a_run_whose_files_needed_units_recalls_them(cli, altered_run, tmp_path):
    run, source = altered_run(dataset_options={"units": "ft"}), write_las(tmp_path / "a.las", *make_tile())
    assert "needed --units ft" in cli("predict", run.path, source, "--out", tmp_path / "b.las").err
    assert not cli("predict", run.path, source, "--out", tmp_path / "c.las", "--units", "m").err


def test_weights_are_chosen_and_must_not_change_under_a_running_job(cli, altered_run, tmp_path, monkeypatch):
    run, source = altered_run(seed=5), write_las(tmp_path / "a.las", *make_tile())
    run.weights_file("last").unlink()
    assert "has no last.npz" in cli("predict", run.path, source, "--out", tmp_path / "b.las", "--weights", "last").err

    def read_while_training(*arguments):
        run.write_weights("best", [array + 1 for array in run.read_weights("best")])
        return TiledCloud(*arguments)

    monkeypatch.setattr(read_stage, "TiledCloud", read_while_training)
    assert "have just changed" in cli("predict", run.path, source, "--out", tmp_path / "b.las").err


def test_only_the_class_bytes_of_a_real_tile_change(predict, shared, tmp_path):
    source = shared / "data/lidar-hd/test/town_77050_627760.laz"
    assert predict(source, "--out", tmp_path / "out.laz").status == 0
    before, after = (path.read_bytes() for path in (source, tmp_path / "out.laz"))
    (points_start,) = struct.unpack_from("<I", before, 96)
    assert after[:points_start] == before[:points_start]  # the header and every VLR
    old, new = (laspy.read(path).points.array for path in (source, tmp_path / "out.laz"))
    assert (old["classification"] != new["classification"]).any()
    new["classification"] = old["classification"]
    assert new.tobytes() == old.tobytes()


def test_every_sample_format_is_labelled_but_the_one_in_degrees(town_run, shared, tmp_path, monkeypatch):
    monkeypatch.setattr("tf_seg.inference.segmenter._SPARSEST", np.inf)  # Some samples have a point every 120 m.
    folder = shared / "data/formats"
    assert len(find_clouds(folder)) == len(list(folder.iterdir()))
    report = tf_seg.predict_files(town_run.path, folder, tmp_path, relabel_all=True)
    assert [(path.name, "degrees" in str(error)) for path, error in report.failed.items()] == [("epsg_4326.las", True)]
    assert len(report.written) == len(find_clouds(folder)) - 1
    for source, destination in report.written.items():
        before, after = read_cloud(source), read_cloud(destination)
        np.testing.assert_array_equal(after.xyz, before.xyz, source.name)
        assert set(after.labels[np.isfinite(before.xyz).all(axis=1)]) <= {2, 5, 6}, source.name
