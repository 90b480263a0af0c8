"""What the tests and the docstrings' examples share."""

from pathlib import Path

import numpy as np
import pytest

import tf_seg
from tf_seg import runtime

runtime.set_defaults()

ROOT = Path(__file__).parent


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any test that lacks its data, program or library")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return refuse_skip((yield), collector)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return refuse_skip((yield), item)


def refuse_skip(report, node):
    """Under `--no-skips`, a skip becomes a failure. An example marked +SKIP is slow, and lacks nothing."""
    if report.skipped and node.config.getoption("no_skips") and not isinstance(node, pytest.DoctestItem):
        report.outcome, report.longrepr = "failed", f"--no-skips forbids this skip: {report.longrepr}"
    return report


def pytest_ignore_collect(collection_path):
    """Only the library is imported in search of examples: not scripts, nor `datasets` under its folder's name."""
    in_library = any(collection_path.is_relative_to(ROOT / package) for package in ("tf_seg", "tf_ops"))
    if collection_path.suffix == ".py" and not in_library and not collection_path.name.startswith("test_"):
        return True
    return None


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Prepared clouds stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TF_SEG_DATA_CACHE", str(tmp_path_factory.mktemp("clouds")))
        yield


@pytest.fixture(autouse=True)
def example_scope(request, doctest_namespace):
    """Each docstring's example runs in an empty folder, with `tf_seg` and `np` imported."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(tf_seg=tf_seg, np=np)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
