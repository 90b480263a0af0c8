"""Caches that are cut short, full or out of date."""

import errno
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tf_seg import runtime
from tf_seg.data import Source
from tf_seg.data.files import labelled_readers
from tf_seg.data.profile import profiles
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, ReadOptions, open_cloud, write_cloud
from tf_seg.pipeline import cache
from tf_seg.settings import Settings

SETTINGS = Settings(classes={"low": [1], "high": [2]})
XYZ = np.indices((10, 10, 10)).reshape(3, -1).T.astype(float)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_SEG_DATA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def lattice(path, low=300):
    write_cloud(Cloud(XYZ, labels=np.where(np.arange(1000) < low, 1, 2)), path)
    return [*map(Source.from_reader, labelled_readers(path, ReadOptions()))]


def cut(path, share):
    os.truncate(path, int(path.stat().st_size * share))


def test_a_prepared_cloud_that_is_cut_short_or_lacks_a_file_is_prepared_again(tmp_path, root):
    sources = lattice(tmp_path / "a.ply")
    (cloud,) = cache.prepare(sources, SETTINGS)
    expected = [array.copy() for array in (cloud.rows, cloud.boxes, cloud.leaf_counts)]
    for name, share in [("rows", 0.25), ("boxes", 0), ("cloud.json", 0.5), ("counts", None)]:
        (cloud.folder / name).unlink() if share is None else cut(cloud.folder / name, share)
        (cloud,) = cache.prepare(sources, SETTINGS)
        np.testing.assert_equal([cloud.rows, cloud.boxes, cloud.leaf_counts], expected)
    assert cloud.class_counts == [300, 700, 0]


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_profile_that_is_cut_short_is_measured_again(tmp_path, root, share):
    lattice(tmp_path / "a.ply")
    readers = [open_cloud(tmp_path / "a.ply")]
    profiles(readers)
    (path,) = root.glob("*.json")
    whole = path.read_bytes()
    cut(path, share)
    assert profiles(readers)[0].counts == {1: 300, 2: 700}
    assert path.read_bytes() == whole


@pytest.mark.parametrize("name", ["a.ply", os.fsdecode(b"for\xeat.ply")])
def test_another_file_of_the_same_name_size_and_time_is_read_again(tmp_path, root, name):
    sizes = set()
    for low in (300, 400):
        sources = lattice(tmp_path / name, low)
        os.utime(tmp_path / name, ns=(1, 1))
        sizes.add((tmp_path / name).stat().st_size)
        assert profiles([open_cloud(tmp_path / name)])[0].counts == {1: low, 2: 1000 - low}
        assert cache.prepare(sources, SETTINGS)[0].class_counts == [low, 1000 - low, 0]
    assert len(sizes) == 1


@pytest.mark.parametrize(("code", "free"), [(errno.ENOSPC, 0), (errno.EDQUOT, 10**12)])
def test_a_full_cache_is_done_without_for_profiles_and_named_for_clouds(tmp_path, root, monkeypatch, code, free):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    sources = lattice(tmp_path / "a.ply")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    monkeypatch.setattr(type(root), "write_text", fail)
    assert profiles([open_cloud(tmp_path / "a.ply")])[0].counts == {1: 300, 2: 700}
    with pytest.raises(TfSegError, match=f"{root}: the disk is full.*TF_SEG_DATA_CACHE"):
        cache.prepare(sources, SETTINGS)
    assert {path.suffix for path in root.iterdir()} <= {".lock"}


def test_a_cache_that_cannot_be_made_is_named(tmp_path, root):
    root.write_text("a file in its place")
    with pytest.raises(TfSegError, match=f"{root}.*TF_SEG_DATA_CACHE"):
        cache.prepare(lattice(tmp_path / "a.ply"), SETTINGS)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, "TF_SEG_CACHE": str(tmp_path / "cache")})
    os.environ.pop("TF_XLA_FLAGS", None)
    return tmp_path / "cache" / "xla"


def test_a_compiled_program_is_kept_while_it_is_whole(programs):
    runtime.keep_compiled_programs()
    script = "import tensorflow as tf; tf.function(lambda x: x * x, jit_compile=True)(tf.ones(3))"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    (program,) = programs.glob("*/*.pb")
    whole = program.read_bytes()
    first_field = whole[: 2 + whole[1]]
    for damaged in (whole[:-1], whole[:100], first_field, b"", bytes(len(whole))):
        program.write_bytes(whole)
        runtime.keep_compiled_programs()
        assert program.exists()
        program.write_bytes(damaged)
        runtime.keep_compiled_programs()
        assert not program.exists()


@pytest.mark.parametrize("free", [10**6, 10**12])
def test_programs_are_not_kept_on_a_full_disk(programs, monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    runtime.keep_compiled_programs()
    assert (str(programs) in os.environ.get("TF_XLA_FLAGS", "")) == (free > 10**6)
