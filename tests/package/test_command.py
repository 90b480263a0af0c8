"""What the `tf-seg` command does around every one of its commands."""

import logging
import tomllib
from pathlib import Path

import pytest
import typer

from tf_seg.cli import app, main, messages

ROOT = Path(__file__).parents[2]


def test_version_is_that_of_the_project(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (stop.value.code, capsys.readouterr().out) == (0, f"tf-seg {project['version']}\n")


def test_each_argument_that_is_respelt_as_a_flag_is_an_option_of_some_command():
    commands = typer.main.get_command(app).commands.values()
    options = {name for command in commands for parameter in command.params for name in parameter.opts}
    assert {messages.with_flags(f"`{name}`") for name in messages._FLAGS} <= options


@pytest.mark.parametrize("package", ["tf_seg", "tf_seg_datasets", "tf_ops"])
def test_the_log_is_printed_while_a_command_runs_and_not_after(capsys, package):
    logger = logging.getLogger(f"{package}.module")
    with pytest.raises(SystemExit), messages.printing_log():
        logger.info("Wrote `out`.")
        logger.warning("Give `units='mm'`.")
        raise SystemExit(1)
    assert capsys.readouterr() == ("Wrote --out.\n", "warning: Give --units mm.\n")
    with pytest.raises(SystemExit):
        main(["info", "missing.laz"])
    assert (logger.parent.handlers, logger.parent.level) == ([], logging.NOTSET)
