"""CI must not pass because a test's data, program or library is absent."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SKIPS = '''
"""
>>> train_for_an_hour()  # doctest: +SKIP
"""
import pytest

def test_data(shared): ...

@pytest.mark.skipif(True, reason="no program")
def test_program(): ...

def test_library():
    pytest.importorskip("an_absent_library")
'''


def test_every_kind_of_skip_fails_under_no_skips_but_that_of_a_slow_example(tmp_path):
    clone = tmp_path / "clone"
    (clone / "tests").mkdir(parents=True)
    for name in ("pyproject.toml", "conftest.py", "tests/conftest.py"):
        shutil.copy(ROOT / name, clone / name)
    (clone / "tests/test_skips.py").write_text(SKIPS)
    (clone / "tests/test_whole_file.py").write_text("import pytest\npytest.importorskip('an_absent_library')")

    def run(*options):
        command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors", *options]
        done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
        return done.returncode, done.stdout.splitlines()[-1].partition(" in ")[0]

    assert run() == (0, "6 skipped")
    assert run("--no-skips") == (1, "1 failed, 1 skipped, 4 errors")
