"""Temporary folders, and files that appear whole."""

import errno
import shutil
import stat
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest

from tf_seg import scratch
from tf_seg.atomic import replacing, write_text
from tf_seg.scratch import scratch_folder

OWNER = """
import pathlib, sys
from tf_seg.atomic import replacing
with replacing(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("half")
    print(partial, flush=True)
    sys.stdin.read()
"""


def as_a_later_process(parent):
    scratch.clear_abandoned.cache_clear()
    with scratch_folder(parent) as folder:
        assert not list(folder.iterdir())


def test_scratch_stays_while_its_process_lives_and_goes_once_that_is_killed(tmp_path):
    (tmp_path / ".tf-seg-notes" / "files").mkdir(parents=True)
    command = [sys.executable, "-c", OWNER, tmp_path / "tile.laz"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        partial = tmp_path / owner.stdout.readline().strip()
        as_a_later_process(tmp_path)
        owner.kill()
    assert partial.read_text() == "half"
    as_a_later_process(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".tf-seg-notes"]


def test_a_process_leaves_its_own_scratch_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder() as folder:
        as_a_later_process(None)
        assert folder.is_dir() and folder.is_relative_to(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", [0o400, 0o600, 0o775])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    path = tmp_path / "tile.txt"
    path.write_text("old")
    path.chmod(mode)
    write_text(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), OSError("9 requested and 4 written")])
@pytest.mark.parametrize("free", [0, 10**12])
def test_a_failed_write_names_the_disk_if_that_is_full(tmp_path, monkeypatch, error, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    write_text(tmp_path / "tile.txt", "old")
    with pytest.raises(OSError) as caught, replacing(tmp_path / "tile.txt") as partial:
        partial.write_text("half")
        raise error
    assert caught.value.filename == (None if free else str(tmp_path))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
