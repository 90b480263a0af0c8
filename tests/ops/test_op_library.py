"""Building the C++ ops, and living without them."""

import logging
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_ops
from tf_ops import backend, build

POINTS = np.float32([[[0, 0, 0], [3, 0, 0], [1, 0, 0]]])
NEIGHBORS = [[[0, 2], [1, 2], [2, 0]]]


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_SEG_CACHE", str(tmp_path / "cache"))
    build.library_path.cache_clear()
    backend._library.cache_clear()
    yield tmp_path / "cache"
    build.library_path.cache_clear()
    backend._library.cache_clear()


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """A one-line project in place of the real one, which takes far longer to compile."""
    folder = tmp_path / "sources"
    folder.mkdir()
    (folder / "answer.cc").write_text("int answer = 42;")
    monkeypatch.setattr(build, "SOURCES", folder)
    monkeypatch.setattr(tf.sysconfig, "get_link_flags", list)  # Linking to TensorFlow would take most of the time.
    return folder


def trace_knn():
    return tf.function(lambda points: tf_ops.knn(points, points, 2), input_signature=[tf.TensorSpec([1, None, 3])])


def op_names(function):
    graph = function.get_concrete_function().graph.as_graph_def()
    return {node.op for nodes in [graph.node, *(f.node_def for f in graph.library.function)] for node in nodes}


def test_portable_decides_which_ops_are_traced():
    with tf_ops.portable():
        assert not [name for name in op_names(trace_knn()) if "TfSeg" in name or "PyFunc" in name]
    assert "TfSegKnn" in op_names(trace_knn())


def test_a_portable_saved_model_runs_in_a_process_that_compiles_nothing(tmp_path):
    module = tf.Module()
    module.knn = trace_knn()
    with tf_ops.portable():
        tf.saved_model.save(module, tmp_path / "model")
    script = "import sys, tensorflow as tf, tf_ops; print(tf.saved_model.load(sys.argv[1]).knn(%s).numpy().tolist())"
    output = subprocess.check_output(
        [sys.executable, "-c", script % POINTS.tolist(), tmp_path / "model"],
        env={**os.environ, "TF_SEG_CACHE": str(tmp_path / "cache")},
        text=True,
    )
    assert output.strip() == str(NEIGHBORS)
    assert not (tmp_path / "cache").exists()


def test_without_a_compiler_the_ops_run_after_one_warning(empty_cache, monkeypatch, caplog):
    monkeypatch.setenv("CXX", str(empty_cache / "absent"))
    with caplog.at_level(logging.WARNING):
        assert [tf_ops.knn(POINTS, POINTS, 2).numpy().tolist() for _ in range(2)] == [NEIGHBORS] * 2
        assert tf_ops.library_path() is None
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "tf_ops.build"]
    assert "stock TensorFlow" in warning and "\n" not in warning


def test_a_failed_build_names_its_error_and_leaves_no_library(empty_cache, sources, caplog):
    (sources / "answer.cc").write_text("#error out of order")
    assert tf_ops.library_path() is None
    assert "out of order" in caplog.text
    assert not list(empty_cache.rglob("*.so"))


def test_a_built_library_is_used_where_there_is_no_compiler_now(empty_cache, sources, monkeypatch):
    built = build._cached_library()
    monkeypatch.setenv("PATH", "")
    assert build._cached_library() == built
    monkeypatch.setenv("CXX", "absent++")
    assert tf_ops.library_path() == built


def test_a_damaged_library_is_built_again_or_done_without(empty_cache, sources, monkeypatch):
    library = build._cached_library()
    whole = library.read_bytes()
    library.write_bytes(whole[:5000])
    (library.parent / "scratch of a killed build").mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("CXX", "absent++")
        assert tf_ops.knn(POINTS, POINTS, 2).numpy().tolist() == NEIGHBORS
    assert build._cached_library().read_bytes() == whole
    assert list(library.parent.iterdir()) == [library]


def test_a_library_that_does_not_load_is_done_without(empty_cache, sources, caplog):
    (sources / "answer.cc").write_text("extern int absent; int* answer = &absent;")
    assert tf_ops.knn(POINTS, POINTS, 2).numpy().tolist() == NEIGHBORS
    assert "could not be loaded" in caplog.text


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs have one instruction set")
@pytest.mark.parametrize(("simd", "libraries"), [("native", 2), ("baseline", 1)])
def test_only_a_native_library_is_tied_to_its_cpu(sources, tmp_path, monkeypatch, simd, libraries):
    monkeypatch.setenv("TF_SEG_SIMD", simd)
    monkeypatch.setattr(build, "CPU_INFO", tmp_path / "cpuinfo")
    names = set()
    for speed, features in [(1, "sse2 avx2"), (2, "sse2 avx2"), (2, "sse2")]:
        build.CPU_INFO.write_text(f"cpu MHz\t: {speed}\nflags\t: {features}\n")
        names.add(build._fingerprint())
    assert len(names) == libraries


def test_racing_first_uses_compile_once(empty_cache, sources, caplog, capsys):
    caplog.set_level(logging.INFO, "tf_ops")
    with ThreadPoolExecutor(3) as pool:
        paths = set(pool.map(lambda _: build._cached_library(), range(3)))
    assert paths == set(empty_cache.rglob("*.so"))
    assert caplog.text.count("Compiling") == 1
    assert capsys.readouterr() == ("", "")


def test_changed_sources_get_a_library_of_their_own(empty_cache, sources):
    before = build._cached_library()
    (sources / "answer.cc").write_text("int answer = 43;")
    assert build._cached_library() != before


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs have one instruction set")
def test_each_instruction_set_gets_a_library_of_its_own(empty_cache, sources, monkeypatch):
    for name in ("baseline", "avx2", "avx512"):
        monkeypatch.setenv("TF_SEG_SIMD", name)
        build._cached_library()
    assert len(list(empty_cache.rglob("*.so"))) == 3


def test_an_unknown_instruction_set_is_refused(empty_cache, monkeypatch):
    monkeypatch.setenv("TF_SEG_SIMD", "mmx")
    with pytest.raises(ValueError, match="TF_SEG_SIMD"):
        tf_ops.library_path()
