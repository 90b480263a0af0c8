"""Labelling files in this process. The next file is read, and the last one written, while the network runs."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from threading import Event

from tf_seg.errors import TfSegError
from tf_seg.inference.survey.one_file import Changes, Labelling, Task
from tf_seg.inference.survey.relabelling import Method

Finish = Callable[[Task, Changes | TfSegError], None]
"""Takes the outcome of each task, one at a time."""


def label_here(tasks: Sequence[Task], method: Method, finish: Finish, advance: Callable[[int], None]) -> None:
    load, stop = cache(method.load), Event()
    lent: set[Path] = set()
    unfinished: dict[Path, Labelling] = {}

    def read(task: Task) -> Labelling | TfSegError:
        for loan in task.loans:
            if loan.source not in lent:
                loan.save(method, stop)
                lent.add(loan.source)
        try:
            return unfinished.setdefault(task.source, Labelling(task, method, stop))
        except TfSegError as error:
            return error

    def predict(task: Task, file: Labelling) -> Labelling | TfSegError:
        if file.tiled.size:
            load()  # A model that cannot be loaded is no fault of this file, and ends the survey.
        try:
            file.predict(load, advance)
        except TfSegError as error:
            with unfinished.pop(task.source):
                return error
        return file

    def write(task: Task, file: Labelling | TfSegError) -> None:
        try:
            if isinstance(file, TfSegError):
                raise file
            with unfinished.pop(task.source):
                changes = file.write()
        except TfSegError as error:
            finish(task, error)
        else:
            finish(task, changes)

    @contextmanager
    def discarding_unfinished() -> Iterator[None]:
        with ExitStack() as files:
            try:
                yield
            finally:  # Each sees the error, and names its disk if that is full.
                for file in unfinished.values():
                    files.push(file)

    with ExitStack() as stack:
        stack.enter_context(discarding_unfinished())
        pool = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(stop.set)
        reading = pool.submit(read, tasks[0])
        writing: Future = pool.submit(lambda: None)
        for index, task in enumerate(tasks):
            file = reading.result()
            if index + 1 < len(tasks):
                reading = pool.submit(read, tasks[index + 1])
            if isinstance(file, Labelling):
                file = predict(task, file)
            writing.result()
            if index + 1 < len(tasks):
                writing = pool.submit(write, task, file)
            else:  # With nothing left to overlap, the write stays where Ctrl-C reaches it.
                write(task, file)
