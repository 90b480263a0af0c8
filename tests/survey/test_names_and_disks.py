"""Folders as users have them, names of any kind, and disks that fill up."""

import errno
import io
import json
import os
import re
import shutil
import sys
import tempfile
from types import SimpleNamespace

import laspy
import numpy as np
import pytest
from town import classes_of, make_tile, names, write_las

from tf_seg import progress
from tf_seg.cli.predict import print_changes
from tf_seg.inference.point_labels import DiskColumn
from tf_seg.inference.survey.file_jobs import Changes
from tf_seg.io import find_clouds
from tf_seg.io.formats.las.las_copy import LasCopy
from tf_seg.scratch import scratch_folder

ODD, SHOWN = os.fsdecode(b"Li\xe8ge\n\x1b[2J"), r"Li\xe8ge\n\x1b[2J"


def test_a_cloud_is_labelled_whatever_its_name_and_a_dead_link_fails_by_name(predict, tmp_path):
    folder = tmp_path / "in"
    write_las(folder / "Licence_area_12.laz", *make_tile())
    np.savetxt(folder / "readme_hill.txt", make_tile(5)[0])
    (folder / "gone.laz").symlink_to("unmounted.laz")
    (folder / "loop.csv").symlink_to("loop.csv")
    for files in (folder, folder / "*"):
        outcome = predict(files, "--out", tmp_path / "out")
        assert outcome.status == 1 and "2 of 4 files failed" in outcome.err
        assert "gone.laz is a link to unmounted.laz" in outcome.err and "loop.csv is a link" in outcome.err
    assert names((tmp_path / "out").iterdir()) == ["Licence_area_12.laz", "manifest.json", "readme_hill.txt"]


@pytest.mark.parametrize("command", ["info", "view", "evaluate", "train"])
def test_every_command_names_a_dead_link(cli, town_run, tiles, tmp_path, command):
    (tiles / "gone.laz").symlink_to("unmounted.laz")
    arguments = {
        "info": [tiles],
        "view": [tiles / "gone.laz", "--out", tmp_path / "a.html"],
        "evaluate": [town_run.path, tiles],
        "train": ["--train", tiles, "--out", tmp_path / "run"],
    }
    outcome = cli(command, *arguments[command])
    assert outcome.status == 1 and "unmounted.laz" in outcome.err and outcome.err.count("\n") == 1


def test_whatever_is_passed_over_is_listed(tmp_path, caplog):
    (tmp_path / "north.laz").mkdir()
    sidecars = [f"{number:02}.lax" for number in range(11)]
    for name in ("a.laz", ".b.laz", "c.zip", "LICENSE.txt", "north.laz/d.laz", ".DS_Store", *sidecars):
        (tmp_path / name).write_text("1 2 3\n")
    (tmp_path / "notes.txt").write_text("Flown in May.\n")
    (tmp_path / "twin.laz").symlink_to("a.laz")
    assert names(find_clouds(tmp_path)) == ["a.laz"]
    listed, twin = caplog.messages
    assert listed == f"Passed over in {tmp_path}: .b.laz, 11 like 00.lax, LICENSE.txt, notes.txt, c.zip, north.laz/."
    assert "twin.laz, which is the same file as" in twin
    caplog.clear()
    assert names(find_clouds(tmp_path / "north.laz/**")) == ["d.laz"] and not caplog.messages


def test_odd_file_names_are_accepted_and_stay_text(predict, cli, tmp_path):
    source, out = write_las(tmp_path / "in" / f"{ODD}.laz", *make_tile()), tmp_path / ODD
    (tmp_path / "in" / f"{ODD}.zip").touch()
    (tmp_path / "in" / f"{ODD}.las").write_text("broken")
    for outcome, lines in (
        (predict(source.parent, "--out", out), 3),
        (cli("info", source.parent), 2),
        (predict(out / "missing.laz", "--out", out), 1),
    ):
        assert outcome.err.count("\n") == lines and SHOWN in outcome.err and "\x1b" not in outcome.out + outcome.err
    assert set(classes_of(out / source.name)) == {2, 3, 4, 5, 6}
    assert json.loads((out / "manifest.json").read_bytes())["tiles"][source.name]["outcome"] == "done"
    assert "Skipped 1 finished" in predict(source, "--out", out).out
    assert f"{SHOWN}.laz\n" in cli("info", source).out
    assert cli("view", source, "--out", out / "view.html").status == 0
    assert f"<title>{SHOWN}.laz</title>" in (out / "view.html").read_text(encoding="utf-8")


def test_odd_class_and_run_names_stay_text_in_tables_and_reports(cli, altered_run, tmp_path, capsys):
    name, shown = "low\n\x1b[31m", r"low\n\x1b[31m"
    altered = altered_run(classes={name: (2,), "vegetation": (5, 3, 4), "building": (6,)}, xla=False)
    print_changes(Changes({(2, 2): 1}), altered.settings.class_table)
    assert f"2 {shown} " in capsys.readouterr().out
    run = altered.path.rename(tmp_path / ODD)
    source, report = write_las(tmp_path / f"{ODD}.laz", *make_tile()), tmp_path / f"{ODD}.html"
    for outcome, wanted in (
        (cli("evaluate", run, source, "--report", report, "--json", tmp_path / "a.json"), f"  {shown} "),
        (cli("compare", run, "--markdown", tmp_path / "a.md", "--json", tmp_path / "b.json"), "Li"),
    ):
        assert outcome.status == 0 and wanted in outcome.out and "\x1b" not in outcome.out, outcome
    scores = json.loads((tmp_path / "a.json").read_bytes())
    assert name in scores["iou"] and list(scores["clouds"]) == [str(source)]
    data = json.loads(re.search("const DATA = (.*);</script>", report.read_text(encoding="utf-8"))[1])
    assert data["classes"][0]["name"] == shown and data["worst"][0]["name"].endswith(f"{SHOWN}.laz")
    assert len((tmp_path / "a.md").read_text(encoding="utf-8").splitlines()) == 3


def test_a_progress_bar_shows_names_as_text(monkeypatch, caplog):
    caplog.set_level("INFO", "tf_seg")
    screen = io.StringIO()
    terminal = progress.PlainConsole(file=screen, force_terminal=True, force_interactive=True, width=200)
    monkeypatch.setattr(progress, "console", terminal)
    with progress.progress_bar(ODD, 2, "files") as advance:
        advance(note=f"at {ODD}")
    assert f"at {SHOWN}" in screen.getvalue() and "\x1b[2J" not in screen.getvalue()


def test_a_name_that_the_terminal_cannot_encode_is_escaped(cli, tmp_path, monkeypatch):
    source = write_las(tmp_path / "Łódź.laz", *make_tile())
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "latin-1", write_through=True))
        assert cli("info", source).status == 0
    assert b"\\u0141\xf3d\\u017a.laz" in terminal.buffer.getvalue()


@pytest.mark.parametrize("name", ["dtm.tif", "roofs.GeoJSON", "site.3dm", "a.e57"])
def test_an_out_that_looks_like_a_file_makes_no_folder(predict, cli, town_run, tiles, tmp_path, loads, name):
    for outcome in (
        predict(tiles, "--out", tmp_path / name),
        predict(tiles / "0_0.laz", "--out", tmp_path / name),
        cli("export", town_run.path, "--out", tmp_path / name),
        cli("evaluate", town_run.path, "--submission", tmp_path / name),
    ):
        assert outcome.status == 1 and f"{name} looks like a file" in outcome.err and outcome.err.count("\n") == 1
    assert not loads and not (tmp_path / name).exists()


def test_a_folder_may_have_a_dot_in_its_name(predict, tiles, tmp_path):
    (tmp_path / "made.first").mkdir()
    for name in ("out.v2", "grid_0.5m", "may.2024", "made.first", "slash.laz/"):
        assert predict(tiles / "0_0.laz", "--out", f"{tmp_path}/{name}").status == 0
        assert (tmp_path / name / "0_0.laz").is_file()


def test_confidence_can_be_asked_for_twice(predict, tiles, tmp_path):
    predict(tiles / "0_0.laz", "--out", tmp_path / "first.laz", "--confidence")
    for source, name in ((tmp_path / "first.laz", "second.laz"), (tiles / "0_0.laz", "direct.laz")):
        assert predict(source, "--out", tmp_path / name, "--confidence", "--seed", 1).status == 0
    first, second, direct = (laspy.read(tmp_path / f"{name}.laz").confidence for name in ("first", "second", "direct"))
    assert list(first) != list(second) == list(direct)


def test_what_a_killed_run_left_is_cleared(predict, tiles, tmp_path, monkeypatch):
    with scratch_folder(tmp_path) as live:
        (live / "new").touch()
        shutil.copytree(live.parent, tmp_path / "temporary" / live.parent.name)
    write_las(tmp_path / "out/.tf-seg-elsewhere/files/1_0.laz", *make_tile())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    assert predict(tiles, "--out", tmp_path / "out").status == 0
    assert not list((tmp_path / "temporary").iterdir())
    assert names((tmp_path / "out").iterdir()) == [*names(tiles.iterdir()), "manifest.json"]


@pytest.mark.parametrize(
    ("owner", "step", "disk"), [(DiskColumn, "append", ""), (DiskColumn, "__setitem__", ""), (LasCopy, "write", "out")]
)
def test_a_full_disk_stops_a_survey_with_one_line(predict, tiles, tmp_path, monkeypatch, owner, step, disk):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path))
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        patch.setattr(owner, step, fail)
        outcome = predict(tiles, "--out", tmp_path / "out")
    assert outcome.status == 1 and outcome.err.count("\n") == 1
    assert outcome.err.startswith(f"error: {tmp_path / disk}") and "the disk is full" in outcome.err
    assert names(tmp_path.iterdir()) == ["out", "tiles"]
    assert predict(tiles, "--out", tmp_path / "out").out.count("Wrote") == 3


def test_a_full_disk_that_tensorflow_reports_is_one_line(cli, town_run, tmp_path, monkeypatch):
    import tensorflow as tf

    from tf_seg.inference import export

    def fail(*arguments):
        raise tf.errors.ResourceExhaustedError(None, None, f"variables.data;\n{os.strerror(errno.ENOSPC)}")

    monkeypatch.setattr(export, "export", fail)
    outcome = cli("export", town_run.path, "--out", tmp_path / "model")
    assert outcome.status == 1 and "the disk is full" in outcome.err and outcome.err.count("\n") == 1
