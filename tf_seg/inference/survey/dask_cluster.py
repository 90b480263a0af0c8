"""Labelling files on a Dask cluster, whose workers see the run, the files and the output at the same paths."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from tf_seg.errors import TfSegError
from tf_seg.inference.survey.local import Finish
from tf_seg.inference.survey.one_file import Changes, Labelling, Loan, Task
from tf_seg.inference.survey.output_paths import is_in_place
from tf_seg.inference.survey.relabelling import Method

if TYPE_CHECKING:
    from distributed import Client

    from tf_seg.inference.segmenter import Segmenter

logger = logging.getLogger(__name__)

_SECONDS_TO_CONNECT = 10
_loaded: dict[str, Segmenter] = {}
_one_file_at_a_time = Lock()  # The network takes every core of a worker, and each open file takes memory.


def connect(address: str, tasks: Sequence[Task]) -> Client:
    if any(is_in_place(task.source, task.destination) for task in tasks):
        raise TfSegError("A cluster may label a file twice, so it cannot do so in place. Choose another --out.")
    try:
        from distributed import Client
    except ImportError:
        raise TfSegError("--scheduler needs Dask. Install it with: pip install 'tf-seg[dask]'") from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TfSegError(f"No Dask scheduler answers at {address} ({error}). Start one: dask scheduler") from None
    if not client.nthreads():
        logger.info(f"Waiting for a worker. Start one with: dask worker {address} --nthreads 1")
    return client


def label_on_cluster(
    client: Client, tasks: Sequence[Task], method: Method, finish: Finish, advance: Callable[[int], None]
) -> None:
    """Every step can be repeated without harm, which is how Dask makes up for a worker that dies."""
    from distributed import KilledWorker, as_completed

    method = replace(method, run=replace(method.run, path=method.run.path.absolute()))
    loans: dict[Path, Any] = {}
    futures = {}
    for index, task in enumerate(tasks):
        submit = partial(client.submit, pure=False, priority=-index)
        for loan in task.loans:
            if loan.source not in loans:
                loans[loan.source] = submit(partial(Loan(loan.source.absolute(), loan.boxes).save, method))
        remote = replace(task, source=task.source.absolute(), destination=task.destination.absolute(), loans=())
        futures[submit(partial(_label, remote, method), *(loans[loan.source] for loan in task.loans))] = task
    loans.clear()  # A result that is still held would be computed again if its worker died.
    for future in as_completed(list(futures), loop=client.loop):
        task = futures.pop(future)
        try:
            changes, warnings = future.result()
        except TfSegError as error:
            finish(task, error)
        except KilledWorker:
            finish(task, TfSegError(f"{task.source} killed every worker that took it. Give the workers more memory."))
        else:
            for warning in warnings:
                logger.warning(warning)
            advance(changes.total())
            finish(task, changes)
        future.release()


def _label(task: Task, method: Method, *saved_loans: None) -> tuple[Changes, list[str]]:
    """Runs on a worker. Its warnings go back with the result."""
    with _one_file_at_a_time:
        package, warnings = logging.getLogger("tf_seg"), BufferingHandler(capacity=1000)
        warnings.setLevel(logging.WARNING)
        package.addHandler(warnings)
        try:
            with Labelling(task, method) as file:
                file.predict(partial(_load, method))
                return file.write(), [record.getMessage() for record in warnings.buffer]
        finally:
            package.removeHandler(warnings)


def _load(method: Method) -> Segmenter:
    if method.digest not in _loaded:
        _loaded.clear()
        _loaded[method.digest] = method.load()
    return _loaded[method.digest]
