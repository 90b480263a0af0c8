"""What the library tells its users, in docstrings and in messages."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import typer

import tf_seg
from tf_seg.cli import app

ROOT = Path(__file__).parents[2]


def section(docstring, title):
    """The indented lines under a heading of a Google-style docstring."""
    return "".join(re.findall(rf"^(?:{title}):\n((?: +.*\n|\n)+)", docstring + "\n", re.MULTILINE))


@pytest.mark.parametrize("name", tf_seg.__all__)
def test_each_public_name_documents_its_arguments_its_result_and_an_example(name):
    public = getattr(tf_seg, name)
    docstring = inspect.cleandoc(public.__doc__)
    # A line may describe several, as in "a, b: ...".
    described = re.findall(
        r"\w+", " ".join(re.findall(r"^    ([\w*, ]+):", section(docstring, "Args|Attributes"), re.M))
    )
    arguments = set(inspect.signature(public.__init__ if inspect.isclass(public) else public).parameters)
    if name != "Task":  # Only `prepare` makes one.
        assert arguments - {"self", "kwargs"} <= set(described)
    if inspect.isfunction(public) and inspect.signature(public).return_annotation is not None:
        assert section(docstring, "Returns")
    assert ">>> " in section(docstring, "Examples?")


def library_strings():
    """Each string and docstring outside the command's package, with its place."""
    for package in ("tf_seg", "tf_ops", "datasets"):
        for path in (ROOT / package).rglob("*.py"):
            if not path.is_relative_to(ROOT / "tf_seg/cli"):
                for node in ast.walk(ast.parse(path.read_bytes())):
                    if isinstance(node, ast.Constant) and isinstance(node.value, str):
                        yield f"{path.relative_to(ROOT)}:{node.lineno}", node.value


def test_only_the_command_names_its_options():
    commands = typer.main.get_command(app).commands.values()
    options = {name for command in commands for each in command.params for name in (*each.opts, *each.secondary_opts)}
    assert {"--out", "--set", "--no-context"} <= options
    named = [(place, flag) for place, text in library_strings() for flag in re.findall(r"--[a-z][\w-]*", text)]
    assert named  # Those of the compiler and of XLA show that the search works.
    assert [(place, flag) for place, flag in named if flag in options] == []
