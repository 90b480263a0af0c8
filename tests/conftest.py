from pathlib import Path

import pytest
from hypothesis import settings

import tf_seg

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout that holds the reference vectors and real data."""
    if not SHARED.is_dir():
        pytest.skip("the reference vectors and real data (../shared) are absent")
    return SHARED


@pytest.fixture(scope="session")
def tiny():
    """Settings for a RandLA-Net or GA-Net that trains in seconds."""
    network = {"widths": [8], "ratios": [4], "neighbors": 8, "xla": False}
    return network | {"num_points": 512, "batch_size": 2, "epochs": 1, "steps_per_epoch": 2, "refresh_steps": 0}


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory, tiny, private_cache):
    """A small RandLA-Net that has learned the synthetic rooms passably, from colour. Treat it as read-only."""
    longer = {"rooms": 3, "grid_size": 0.12, "num_points": 1024, "epochs": 2, "steps_per_epoch": 75}
    return tf_seg.train(tmp_path_factory.mktemp("demo") / "run", dataset="demo", model="randlanet", **tiny | longer)


@pytest.fixture(scope="session")
def segmenter(demo_run):
    """`demo_run`, loaded and traced once."""
    return tf_seg.load(demo_run.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log file names that are not UTF-8, which pytest-xdist cannot send between its processes."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report
