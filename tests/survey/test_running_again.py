"""A second run labels what is missing or out of date, and erases nothing that only the user could make."""

import json
import os
import shutil
import stat
from functools import partial

import laspy
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from town import classes_of, contents, make_tile, names, write_las

import tf_seg
from tf_seg.errors import TfSegError
from tf_seg.inference.survey import in_process
from tf_seg.inference.survey.snapshot import Snapshot
from tf_seg.io import Cloud, write_cloud


def correct(path):
    """Reclassifies ten points as a user would, and returns the file's bytes."""
    las = laspy.read(path)
    las.classification[800:810] = 9
    las.write(path)
    return path.read_bytes()


def with_times_of(before, path):
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def interrupt_at(name, monkeypatch, job):
    label_file = in_process.label_file

    def interrupt(file, *arguments):
        if file.job.source.name == name:
            raise KeyboardInterrupt
        return label_file(file, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(in_process, "label_file", interrupt)
        job()


@pytest.fixture
def raw(tmp_path):
    """Three adjoining tiles that nobody has classified, but for some water."""
    for column in range(3):
        write_las(tmp_path / f"raw/{column}.laz", make_tile(column)[0], np.resize([0, 1, 1, 9], 1600))
    return tmp_path / "raw"


@pytest.mark.parametrize("format", ["laz", "las", "ply", "csv", "xyz"])
def test_an_output_that_was_cut_short_is_labelled_again(town_run, tiles, tmp_path, format):
    out = tmp_path / "out"
    tf_seg.predict_files(town_run.path, tiles, out, format=format)
    whole = contents(out)
    os.truncate(out / f"0_0.{format}", whole[f"0_0.{format}"].index(b"\n", 1000) + 5)
    os.truncate(out / f"2_0.{format}", 0)
    report = tf_seg.predict_files(town_run.path, tiles, out, format=format)
    assert names(report.written) == ["0_0.laz", "2_0.laz"] and contents(out) == whole


@pytest.mark.parametrize("folder", ["first", "second"])
def test_another_source_of_the_same_name_size_and_time_is_labelled_again(label, tmp_path, folder):
    before = write_las(tmp_path / "first/a.las", *make_tile()).stat()
    label(tmp_path / "first", tmp_path / "out")
    with_times_of(before, write_las(tmp_path / folder / "a.las", *make_tile(1)))
    assert names(label(tmp_path / folder, tmp_path / "out").written) == ["a.las"]
    np.testing.assert_allclose(laspy.read(tmp_path / "out/a.las").x, make_tile(1)[0][:, 0], atol=1e-6, rtol=0)


def test_copied_tiles_are_read_once_and_untouched_ones_not_at_all(label, tiles, tmp_path, monkeypatch):
    label(tiles, tmp_path / "out")
    for name in ("tiles", "out"):
        shutil.copytree(tmp_path / name, tmp_path / "copy" / name, copy_function=shutil.copyfile)
    read, take = [], Snapshot.take
    monkeypatch.setattr(Snapshot, "take", lambda path: read.append(path) or take(path))
    for folder, total in ((tmp_path, 0), (tmp_path / "copy", 6), (tmp_path / "copy", 6)):
        assert len(label(folder / "tiles", folder / "out").skipped) == 3 and len(read) == total


def test_an_edited_result_is_kept_and_named_and_the_rest_goes_on(predict, cli, altered_run, tiles, tmp_path):
    out, other = tmp_path / "out", altered_run(seed=9).path
    predict(tiles, "--out", out)
    edited = correct(out / "2_0.laz")
    write_las(tiles / "3_0.laz", *make_tile(3))
    for run, wrote in (
        (lambda: predict(tiles, "--out", out), 1),
        (lambda: predict(tiles, "--out", out, "--overwrite"), 3),
        (lambda: cli("predict", other, tiles / "[013]_0.laz", "--out", out, "--overwrite"), 3),
        (lambda: cli("predict", other, tiles, "--out", out, "--overwrite", "--confidence"), 3),
        (lambda: cli("predict", other, tiles, "--out", out, "--confidence"), 0),
    ):
        outcome = run()
        assert (outcome.status, outcome.out.count("Wrote"), (out / "2_0.laz").read_bytes()) == (0, wrote, edited)
        assert "2_0.laz may have been changed" in outcome.err and "move it away" in outcome.err
    (out / "2_0.laz").rename(tmp_path / "mine.laz")
    assert f"Wrote {out / '2_0.laz'}" in cli("predict", other, tiles, "--out", out, "--confidence").out


def test_edits_that_shorten_a_file_or_keep_its_size_and_time_are_kept(label, tmp_path):
    out = tmp_path / "out"
    for index, name in enumerate(("fewer.laz", "same.las", "cut.las", "rows.csv", "newline.csv", "joined.csv")):
        write_cloud(Cloud(make_tile(3 * index)[0]), tmp_path / "in" / name)
    label(tmp_path / "in", out)
    laspy.read(out / "fewer.laz")[:1500].write(out / "fewer.laz")
    before, data = (out / "same.las").stat(), bytearray((out / "same.las").read_bytes())
    data[-1000] ^= 1
    (out / "same.las").write_bytes(data)
    with_times_of(before, out / "same.las")
    (out / "cut.las").write_bytes(correct(out / "cut.las")[:-100])
    (out / "rows.csv").write_text("".join((out / "rows.csv").read_text().splitlines(keepends=True)[:-1]))
    (out / "newline.csv").write_text((out / "newline.csv").read_text().replace(",6,", ",9,", 1).rstrip())
    (out / "joined.csv").write_text("\n".join((out / "joined.csv").read_text().splitlines()[:-100]))
    edited = contents(out)
    assert len(label(tmp_path / "in", out, overwrite=True).edited) == 6 and contents(out) == edited


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.binary(min_size=2, max_size=3000), st.data())
def test_every_beginning_of_a_file_is_cut_short_unless_its_first_half_differs(tmp_path, whole, data):
    (path := tmp_path / "a.laz").write_bytes(whole)
    snapshot, size = Snapshot.take(path), data.draw(st.integers(1, len(whole) - 1))
    assert not snapshot.was_cut_to(path)
    path.write_bytes(part := bytearray(whole[:size]))
    assert snapshot.was_cut_to(path)
    part[data.draw(st.integers(0, size // 2))] ^= 1
    path.write_bytes(part)
    assert not snapshot.was_cut_to(path)


def test_a_result_that_is_edited_while_its_replacement_is_pending_is_kept(label, tiles, tmp_path, monkeypatch):
    out = tmp_path / "out"
    label(tiles, out)
    interrupt_at("1_0.laz", monkeypatch, lambda: label(tiles, out, overwrite=True))
    edited = correct(out / "2_0.laz")
    report = label(tiles, out)
    assert (names(report.written), names(report.edited)) == (["1_0.laz"], ["2_0.laz"])
    assert (out / "2_0.laz").read_bytes() == edited


def test_a_file_that_comes_where_a_result_is_pending_is_kept(label, tiles, tmp_path, monkeypatch):
    out = tmp_path / "out"
    interrupt_at("1_0.laz", monkeypatch, lambda: label(tiles, out))
    label(tiles / "2_0.laz", out / "2_0.laz")
    edited = correct(out / "2_0.laz")
    for written, overwrite in ((["1_0.laz"], False), (["0_0.laz", "1_0.laz"], True)):
        report = label(tiles, out, overwrite=overwrite)
        assert (names(report.written), names(report.edited)) == (written, ["2_0.laz"])
        assert (out / "2_0.laz").read_bytes() == edited


def test_a_surveys_edited_result_is_not_replaced_when_it_is_named_alone(label, tiles, tmp_path):
    out = tmp_path / "out"
    label(tiles, out)
    edited = correct(out / "2_0.laz")
    with pytest.raises(TfSegError, match="move it away"):
        label(tiles / "2_0.laz", out / "2_0.laz", overwrite=True, seed=1)
    assert (out / "2_0.laz").read_bytes() == edited
    assert label(tiles / "1_0.laz", out / "1_0.laz", overwrite=True, seed=1).written


def test_an_edit_in_place_is_remembered_across_a_run_into_another_field(label, raw):
    label(raw, raw, overwrite=True, relabel_all=True)
    correct(raw / "0.laz")
    assert len(label(raw, raw, overwrite=True, field="second").written) == 3
    assert len(label(raw, raw, overwrite=True, field="second").skipped) == 3
    assert names(label(raw, raw, overwrite=True, relabel_all=True).edited) == ["0.laz"]
    assert set(classes_of(raw / "0.laz")[800:810]) == {9}


def test_classes_are_not_erased_in_place_until_the_user_says_which(predict, label, raw, loads):
    source = write_las(raw / "3.laz", make_tile(3)[0], np.resize([1, 6], 1600))
    before = contents(raw)
    for files in (source, raw):
        outcome = predict(files, "--out", files, "--overwrite")
        assert outcome.status == 1 and outcome.err.count("\n") == 1
        assert all(words in outcome.err for words in ("3.laz is already classified", "--only-classes", "--relabel-all"))
        with pytest.raises(TfSegError, match="already classified"):
            label(files, files, overwrite=True)
    assert contents(raw) == before and not loads
    assert predict(source, "--out", source, "--overwrite", "--only-classes", "1").status == 0
    assert set(classes_of(source)[1::2]) == {6} and set(classes_of(source)[::2]) == {2, 5, 6}
    assert predict(source, "--out", source, "--overwrite", "--relabel-all").status == 0
    assert set(classes_of(source)[1::2]) == {2, 5, 6}


def test_a_field_of_classes_is_guarded_in_place_whatever_its_name_and_codes(label, altered_run, tmp_path):
    source = write_las(tmp_path / "a.laz", *make_tile(), extra_mine=40)
    assert label(source, source, overwrite=True, field="guess").written
    for field in ("guess", "extra_mine"):
        with pytest.raises(TfSegError, match="already classified"):
            label(source, source, overwrite=True, field=field)
    write_cloud(Cloud(make_tile()[0], labels=np.resize([0, 1], 1600)), binary := tmp_path / "b.ply")
    run = altered_run(classes={"floor": (0,), "plant": (1,), "wall": (2,)})
    with pytest.raises(TfSegError, match="already classified"):
        tf_seg.predict_files(run.path, binary, binary, overwrite=True)


@pytest.mark.parametrize(("mode", "probabilities"), [(0o400, False), (0o660, True)])
def test_an_interrupted_run_in_place_finishes_and_modes_stay(label, raw, tmp_path, monkeypatch, mode, probabilities):
    label = partial(label, probabilities=probabilities)
    label(raw, tmp_path / "elsewhere")
    for path in raw.iterdir():
        path.chmod(mode)
    interrupt_at("1.laz", monkeypatch, lambda: label(raw, raw, overwrite=True))
    report = label(raw, raw, overwrite=True)
    assert (names(report.skipped), names(report.written)) == (["0.laz"], ["1.laz", "2.laz"])
    assert contents(raw) == contents(tmp_path / "elsewhere")
    assert {stat.S_IMODE(path.stat().st_mode) for path in raw.glob("*.laz")} == {mode}


def test_in_place_an_edit_is_kept_and_a_new_delivery_is_labelled(predict, raw):
    command = (raw, "--out", raw, "--overwrite", "--relabel-all")
    predict(*command)
    edited = correct(raw / "0.laz")
    write_las(raw / "2.laz", make_tile(2, size=900)[0], np.ones(900, int))
    outcome = predict(*command)
    assert outcome.status == 0 and "0.laz may have been changed" in outcome.err and "give it alone" in outcome.err
    assert (raw / "0.laz").read_bytes() == edited and set(classes_of(raw / "2.laz")) == {2, 5, 6}
    predict(raw / "0.laz", "--out", raw / "0.laz", "--overwrite", "--relabel-all")
    assert set(classes_of(raw / "0.laz")) == {2, 5, 6}


def test_a_tile_that_fails_late_is_not_deleted_as_another_models_result(predict, tmp_path):
    for column in range(2):
        write_cloud(Cloud(make_tile(column, size=9000)[0]), tmp_path / f"in/{column}.xyz")
    predict(tmp_path / "in", "--out", tmp_path / "in", "--overwrite")
    with (tmp_path / "in/0.xyz").open("a") as file:
        file.write("1 2 oops 2\n")
    before = (tmp_path / "in/0.xyz").read_bytes()
    assert predict(tmp_path / "in", "--out", tmp_path / "in", "--overwrite", "--relabel-all").status == 1
    assert (tmp_path / "in/0.xyz").read_bytes() == before


def test_a_manifest_of_the_first_layout_is_taken_up(label, tiles, tmp_path):
    def stamp(path):
        return f"{path.name}: {path.stat().st_size} bytes at {path.stat().st_mtime_ns}"

    out = tmp_path / "out"
    write_las(tiles / "3_0.laz", *make_tile(3))
    label(tiles, out)
    manifest = json.loads((out / "manifest.json").read_bytes())
    manifest["tiles"] = {
        path.name: {"source": str(path), "stamp": stamp(path), "context": [*map(stamp, tiles.iterdir())]}
        | {"outcome": "done", "error": None, "result": stamp(out / path.name), "changes": [[2, 2, 7]]}
        for path in tiles.iterdir()
    }
    manifest["tiles"]["3_0.laz"] |= {"outcome": "pending", "result": None}
    (out / "manifest.json").write_text(json.dumps(manifest))
    correct(out / "0_0.laz")
    os.truncate(out / "2_0.laz", 0)
    for skipped, written in ((["1_0.laz"], ["2_0.laz", "3_0.laz"]), (["1_0.laz", "2_0.laz", "3_0.laz"], [])):
        report = label(tiles, out)
        assert (names(report.edited), names(report.skipped), names(report.written)) == (["0_0.laz"], skipped, written)
