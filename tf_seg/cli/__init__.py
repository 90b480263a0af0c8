"""The `tf-seg` command. Each module is one command, and imports what it needs only when it runs."""

import errno
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tf_seg import runtime
from tf_seg.cli.compare import compare
from tf_seg.cli.cross_validate import cross_validate
from tf_seg.cli.evaluate import evaluate
from tf_seg.cli.export import export
from tf_seg.cli.import_checkpoint import import_checkpoint
from tf_seg.cli.info import info
from tf_seg.cli.messages import printing_log, with_flags
from tf_seg.cli.predict import predict
from tf_seg.cli.train import train
from tf_seg.cli.tune import tune
from tf_seg.cli.view import view
from tf_seg.errors import TfSegError, printable

app = typer.Typer(
    help="Semantic segmentation of 3D point clouds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    train,
    evaluate,
    predict,
    info,
    export,
    tune,
    view,
    compare,
    cross_validate,
    import_checkpoint,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # slow to load

        print(f"tf-seg {version('tf-seg')}")
        raise typer.Exit


@app.callback()
def _prepare_process(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    if context.invoked_subcommand != "info" and "tensorflow" not in sys.modules:
        runtime.speed_up_tensorflow()


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command. A refusal is one line, with exit status 1."""
    runtime.set_defaults()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that partial files are removed
    try:
        with printing_log():
            app(_repeat_list_options(sys.argv[1:] if arguments is None else arguments), prog_name="tf-seg")
    except TfSegError as error:
        sys.exit(f"error: {with_flags(error)}")
    except Exception as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        if os.strerror(errno.ENOSPC) in message:  # TensorFlow tells of a full disk in exceptions of its own.
            message = f"the disk is full ({message.strip()}). Free some space"
        elif not isinstance(error, OSError):
            raise
        sys.exit(f"error: {printable(message)}.")


def _repeat_list_options(arguments: Sequence[str]) -> list[str]:
    """`--train a b` becomes `--train a --train b`, since that is what a shell makes of `--train *.laz`."""
    repeated: list[str] = []
    for argument in arguments:
        if not argument.startswith("-") and repeated[-2:-1] in (["--train"], ["--val"], ["--set"]):
            repeated.append(repeated[-2])
        repeated.append(argument)
    return repeated
