import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def results():
    script = Path(__file__).with_name("two_replicas.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", ["ganet", "attan", "muon", "scaled muon", "pointwise"])
def test_two_replicas_end_equal(results, name):
    assert results[name]["moved"] > 1e-4
    assert results[name]["spread"] == 0


@pytest.mark.parametrize("name", ["ganet", "attan", "muon", "scaled muon"])
def test_two_replicas_take_the_steps_of_one_device_and_log_the_same(results, name):
    assert results[name]["difference"] < 1e-5


def test_overflow_on_one_replica_makes_both_skip_the_step(results):
    assert results["pointwise"]["skipped"]
    assert results["pointwise"]["scale"] == 4
