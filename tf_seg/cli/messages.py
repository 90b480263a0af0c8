"""What the library logs and raises, as the command shows it."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tf_seg.errors import printable

_ARGUMENT = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")
# The arguments that have an option of the same name. Any other with a value is a setting.
_FLAGS = {
    *("columns", "confidence", "custom_ops", "data_root", "dataset", "field", "format", "init_from", "label_field"),
    *("method", "model", "only_classes", "out", "overwrite", "recipe", "relabel_all", "resume", "scheduler", "space"),
    *("submission", "train", "trials", "units", "val", "votes", "voting", "weights"),
}


def with_flags(message: object) -> str:
    """Respells the Python arguments that the library's messages name in backticks.

    Example:
        >>> with_flags("Give `units='mm'` and `overwrite=True`, another `out`, or `features=['returns']`.")
        'Give --units mm and --overwrite, another --out, or --set features=[returns].'
    """

    def flag(found: re.Match[str]) -> str:
        name, value = found[1], re.sub(r"'([\w,.:/-]+)'", r"\1", found[2] or "")
        if name in _FLAGS:
            return f"--{name.replace('_', '-')}" + ("" if value in ("", "True") else f" {value}")
        if not value:
            return found[0]
        setting = f"{name}={'null' if value == 'None' else value}"
        return f'--set "{setting}"' if " " in value else f"--set {setting}"

    return _ARGUMENT.sub(flag, printable(message))


class _Printer(logging.Handler):
    """Prints to the streams of the moment, which a progress bar redirects."""

    def emit(self, record: logging.LogRecord) -> None:
        from tf_seg.progress import console  # slow to load

        if record.levelno < logging.WARNING:
            console.print(with_flags(record.getMessage()))
        else:
            print(f"{record.levelname.lower()}: {with_flags(record.getMessage())}", file=sys.stderr)


@contextmanager
def printing_log() -> Iterator[None]:
    """Shows progress on the standard output and warnings on the standard error, then leaves the loggers as found."""
    printer = _Printer()
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("tf_seg", "tf_seg_datasets", "tf_ops")):
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, printer)
            logger.setLevel(logging.INFO)
            logger.addHandler(printer)
        yield
