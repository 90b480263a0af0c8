"""The console, and progress bars with speed and time left."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress
from rich.console import Console
from rich.text import Text

from tf_seg.errors import printable

logger = logging.getLogger(__name__)


class PlainConsole(Console):
    """Shows each string and each cell of a table as one line of text, whatever a file or a class is called."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


console = PlainConsole(soft_wrap=True)


class _Speed(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.speed:,.1f} {task.fields['unit']}/s" if task.speed else "")


@contextmanager
def progress_bar(title: str, total: float | None, unit: str) -> Iterator[Callable[..., None]]:
    """Yields `advance(amount=1, note="")`. The bar shows on a terminal only, where the log's level is INFO."""
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        _Speed(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not (console.is_terminal and logger.isEnabledFor(logging.INFO)),
    )
    with bar:
        task = bar.add_task(printable(title), total=total, unit=unit, note="")
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=printable(note))
