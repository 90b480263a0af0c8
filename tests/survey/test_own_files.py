import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from town import ORIGIN, SIDE, make_tile, write_las, write_survey

from tf_seg.cli.messages import with_flags
from tf_seg.cli.options import parse_assignments
from tf_seg.data import Source, open_dataset
from tf_seg.data.files import labelled_readers
from tf_seg.errors import TfSegError
from tf_seg.evaluation.sources import given_sources
from tf_seg.io import Cloud, Reader, ReadOptions, write_cloud
from tf_seg.settings import Run
from tf_seg.settings.parsing import read_config
from tf_seg.training.configure import resolve


def settings_for(train, **chosen):
    return resolve({"train": train, **chosen})


def read(sources):
    return Cloud.concatenate(chunk for source in sources for chunk in source.read())


def test_las_classes_get_their_standard_names_and_noise_is_no_class(tmp_path, caplog):
    caplog.set_level("INFO", "tf_seg")
    xyz, codes = make_tile()
    codes[:5] = 0, 7, 18, 65, 1
    settings = settings_for(write_las(tmp_path / "a.laz", xyz, codes))
    assert settings.classes == {
        "unclassified": (1,),
        "ground": (2,),
        "low vegetation": (3,),
        "medium vegetation": (4,),
        "high vegetation": (5,),
        "building": (6,),
        "class 65": (65,),
    }
    assert (settings.ignore, settings.recipe) == ((0,), "modern")
    keys = {line.split()[0] for line in caplog.messages}
    assert keys >= {"label_field", "units", "classes", "ignore", "features", "grid_size", "num_points", "val"}


def test_elsewhere_0_and_7_are_classes_and_a_negative_code_is_not(tmp_path):
    xyz, codes = make_tile()
    write_cloud(Cloud(xyz, labels=np.array([-1, 0, 7])[codes % 3]), tmp_path / "a.ply")
    settings = settings_for(tmp_path)
    assert (settings.classes, settings.ignore) == ({"class 0": (0,), "class 7": (7,)}, (-1,))


def test_the_users_classes_ignore_and_drop_are_respected(tmp_path):
    xyz, codes = make_tile()
    codes[0] = 0
    path = write_las(tmp_path / "a.laz", xyz, codes)
    assert settings_for(path, ignore=[3, 4], drop=5).classes == {"ground": (2,), "building": (6,)}
    merged = settings_for(path, classes={"low": [2, 0], "high": [5, 6]})
    assert (merged.class_table.known, merged.ignore) == ([2, 0, 5, 6], ())


def test_features_are_those_that_all_files_share_and_never_intensity_or_a_leak(tmp_path):
    xyz, codes = make_tile()
    rich = {"intensity": codes, "extra_truth": codes, "return_number": 1, "number_of_returns": codes % 2 + 1}
    full = write_las(tmp_path / "full.laz", xyz, codes, 7, red=codes * 999, **rich)
    black = write_las(tmp_path / "black.laz", xyz, codes, 7, **rich)
    write_cloud(Cloud(xyz, np.ones_like(xyz), codes), tmp_path / "colored.ply")
    assert settings_for(full).features == ("color", "returns")
    assert settings_for([full, black]).features == ("returns",)
    assert settings_for(full, val=tmp_path / "colored.ply").features == ("color",)
    assert settings_for(full, features=["intensity"]).features == ("intensity",)


def test_the_grid_follows_the_spacing_in_metres_and_the_crop_the_size(tmp_path):
    xyz, codes = make_tile(size=10_000)  # a point every 0.2 m
    write_cloud(Cloud(xyz, labels=codes), tmp_path / "metres.npy")
    write_cloud(Cloud(xyz / 0.3048, labels=codes), tmp_path / "feet.npy")
    for settings in (settings_for(tmp_path / "metres.npy"), settings_for(tmp_path / "feet.npy", units="ft")):
        assert (settings.grid_size, settings.num_points) == (0.3, 4096)
    assert settings_for(tmp_path / "feet.npy").grid_size == 1


def test_real_aerial_tiles_get_the_published_grid(shared):
    settings = settings_for(shared / "data/lidar-hd/train")
    assert (settings.grid_size, settings.num_points, settings.features) == (0.3, 8192, ("returns",))


@pytest.mark.parametrize("places", [[(0, 0)], [(0, 0), (0, 1), (1, 0), (1, 1)], [(9 * i, 0) for i in range(20)]])
def test_the_held_out_part_is_separate_and_has_every_class(tmp_path, places):
    for column, row in places:
        write_las(tmp_path / f"{column}_{row}.las", *make_tile(column, row), epsg=None)
    settings = settings_for(tmp_path)
    splits = open_dataset(settings).splits()
    train, held = read(splits.train), read(splits.validation)
    assert len(train) + len(held) == 1600 * len(places)
    assert 0.1 < len(held) / (len(train) + len(held)) < 0.2
    assert set(train.labels) == set(held.labels) == {2, 3, 4, 5, 6}
    for source in splits.validation:
        plan = read([source]).xyz[:, :2]
        assert not ((train.xyz[:, :2] > plan.min(axis=0)) & (train.xyz[:, :2] < plan.max(axis=0))).all(axis=1).any()
    np.testing.assert_array_equal(read(open_dataset(settings).splits().validation).xyz, held.xyz)


def test_a_class_in_one_place_is_shared_between_the_parts(tmp_path):
    xyz, codes = make_tile(size=20_000)
    codes[(xyz[:, 0] < ORIGIN[0] + 4) & (xyz[:, 1] < ORIGIN[1] + SIDE * 0.6)] = 9
    splits = open_dataset(settings_for(write_las(tmp_path / "a.las", xyz, codes))).splits()
    assert 9 in read(splits.train).labels and 9 in read(splits.validation).labels


def test_a_file_is_surveyed_once_until_it_changes(tmp_path, monkeypatch):
    xyz, codes = make_tile()
    path, passes, chunks = write_las(tmp_path / "a.las", xyz, codes), [], Reader.chunks
    monkeypatch.setattr(Reader, "chunks", lambda reader: passes.append(reader) or chunks(reader))
    open_dataset(settings_for(path)).splits()
    settings_for(path, grid_size=1)
    assert len(passes) == 1
    write_las(path, xyz[1:], np.where(codes == 6, 9, codes)[1:])
    assert "water" in settings_for(path).classes


def test_labels_in_a_file_of_their_own_are_never_stale(tmp_path):
    scan, labels = tmp_path / "velodyne/0.bin", tmp_path / "labels/0.label"
    scan.parent.mkdir()
    labels.parent.mkdir()
    np.random.default_rng(0).random((500, 4), np.float32).tofile(scan)
    for codes in ([10, 40], [10, 50]):
        np.resize(codes, 500).astype("<u4").tofile(labels)
        assert settings_for(scan).class_table.known == codes


def test_a_validation_file_is_not_trained_on_and_paths_are_absolute(tmp_path, monkeypatch):
    first, second = write_survey(tmp_path / "tiles", 2, 1)
    monkeypatch.chdir(tmp_path)
    settings = settings_for("tiles/*.laz", val="tiles/1_0.laz")
    monkeypatch.chdir(tmp_path / "tiles")
    splits = open_dataset(settings).splits()
    assert [source.files for source in (*splits.train, *splits.validation)] == [[first], [second]]


def test_empty_files_and_invalid_points_do_no_harm(tmp_path):
    xyz, codes = make_tile()
    write_las(tmp_path / "empty.las", xyz[:0], codes[:0])
    xyz[:3] = [np.nan] * 3, [np.inf] * 3, [0, 0, 0]
    write_cloud(Cloud(xyz, labels=codes), tmp_path / "a.npy")
    settings = settings_for(tmp_path)
    assert settings.grid_size < 1
    assert 150 < len(read(open_dataset(settings).splits().validation)) < 330


def test_columns_and_the_label_field_reach_the_readers(tmp_path):
    xyz, codes = make_tile()
    np.savetxt(tmp_path / "a.txt", np.column_stack([codes, xyz]), "%.2f")
    assert settings_for(tmp_path, columns="kind,x,y,z", label_field="kind").class_table.known == [2, 3, 4, 5, 6]
    sources = [*map(Source.from_reader, labelled_readers([tmp_path], ReadOptions(("label", "x", "y", "z"))))]
    np.testing.assert_array_equal(read(sources).labels, codes)


@pytest.mark.parametrize(
    ("labels", "spread", "message"),
    [
        (None, 1, "has no labels among its fields"),
        (np.ones(1600), 1, "fewer than two classes"),
        (np.arange(1600), 1, "look like instances"),
        (np.arange(1600) % 2, 0, "Give `val`"),
    ],
)
def test_files_that_cannot_train_are_refused(tmp_path, labels, spread, message):
    write_cloud(Cloud(make_tile()[0] * spread, labels=labels), tmp_path / "a.npy")
    with pytest.raises(TfSegError, match=message):
        settings_for(tmp_path)


@pytest.mark.parametrize(("name", "codes"), [("a.laz", [0, 6]), ("a.ply", [-1, 3])])
def test_one_class_among_unlabelled_points_is_refused_with_a_way_out_that_works(tmp_path, name, codes):
    xyz, town = make_tile()
    path, labels = tmp_path / name, np.where(town == 6, codes[1], codes[0])
    write_las(path, xyz, labels) if name == "a.laz" else write_cloud(Cloud(xyz, labels=labels), path)
    with pytest.raises(TfSegError, match="fewer than two classes") as refusal:
        settings_for(path)
    advice = shlex.split(with_flags(refusal.value).partition("--set")[2].removesuffix("."))
    settings = settings_for(path, **parse_assignments(advice))
    assert (settings.class_table.codes.tolist(), settings.ignore) == (codes, ())


def test_classes_that_the_user_left_out_are_blamed_on_ignore_and_drop(tmp_path):
    with pytest.raises(TfSegError, match="fewer codes in ignore"):
        settings_for(write_las(tmp_path / "a.las", *make_tile()), ignore=[3, 4, 5], drop=6)


@pytest.mark.parametrize(
    ("epsg", "given", "metres"), [(2154, None, 1), (2222, None, 0.3048), (None, None, 1), (2154, "in", 0.0254)]
)
def test_a_scored_files_unit_is_the_option_or_its_own_and_never_the_trainings(tmp_path, caplog, epsg, given, metres):
    xyz, codes = make_tile()
    settings = settings_for(write_las(tmp_path / "train.las", xyz * [1, 0.1, 1], codes, epsg=None), units="us-ft")
    path = write_las(tmp_path / "test.las", xyz, codes, epsg=epsg)
    cloud = read(given_sources(path, settings, ReadOptions(units=given))[0])
    np.testing.assert_allclose(cloud.metres, xyz * metres, rtol=1e-12)
    assert ("needed `units='us-ft'`" in caplog.text) == (not given)


def test_a_latin_1_file_name_is_trained_on_and_found_again_by_the_run(tmp_path):
    path = write_las(tmp_path / os.fsdecode(b"for\xeat 100%25.las"), *make_tile())
    Run(tmp_path / "run", resolve(parse_assignments([f"train={path}"]))).save()
    for settings in (Run.open(tmp_path / "run").settings, resolve(read_config(tmp_path / "run/settings.yaml"))):
        assert open_dataset(settings).splits().train[0].files == [path]


def test_a_pattern_without_a_match_says_where_it_looked(cli, tmp_path):
    outcome = cli("train", "--train", tmp_path / "*.laz", "--out", tmp_path / "run")
    assert outcome.status == 1 and f"Nothing matches {tmp_path}/*.laz" in outcome.err
    assert not (tmp_path / "run").exists()


def test_info_describes_each_file_and_names_the_bad_one(cli, tmp_path):
    xyz, codes = make_tile()
    write_las(tmp_path / "good.laz", xyz, codes, intensity=codes)
    (tmp_path / "bad.laz").write_bytes(b"LASF")
    outcome = cli("info", tmp_path)
    assert outcome.status == 1 and outcome.err.startswith(f"error: {tmp_path / 'bad.laz'}")
    text = " ".join(outcome.out.split())
    for fact in ("points 1,600", f"x {xyz[:, 0].min():.3f} to {xyz[:, 0].max():.3f}", "EPSG:2154", "fields intensity"):
        assert fact in text
    assert "spacing 0.5" in text and f"6 building {(codes == 6).sum()} " in text


def test_info_and_refusals_load_no_tensorflow(tmp_path, town_run, altered_run):
    path = write_las(tmp_path / "a.las", *make_tile(), point_format=7)
    commands = [
        ["info", path],
        ["train", "--train", path, "--label-field", "truth", "--out", tmp_path / "run"],
        ["predict", town_run.path, path, "--out", path],
        ["predict", altered_run(features=("color",)).path, path, "--out", tmp_path / "b.las"],
    ]
    script = f"""
import sys
from tf_seg.cli import main
for command in {[list(map(str, command)) for command in commands]}:
    try:
        main(command)
    except SystemExit as stop:
        print("exit", stop.code)
assert "tensorflow" not in sys.modules
"""
    out = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert all(text in out for text in ("exit 0", "has no field 'truth'", "is the input", "has no colour"))
