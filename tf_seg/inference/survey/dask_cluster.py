"""Running the stages on a Dask cluster, whose workers see the run, the files and the output at the same paths."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from logging.handlers import BufferingHandler
from threading import Lock

from tf_seg import runtime
from tf_seg.errors import TfSegError
from tf_seg.inference.survey.file_jobs import Buffer, Changes, FileJob, ModelError
from tf_seg.inference.survey.label_stage import label_file
from tf_seg.inference.survey.plan_stage import Plan
from tf_seg.inference.survey.read_stage import cut_buffers, read_file
from tf_seg.inference.survey.record_stage import record_outcome
from tf_seg.inference.survey.request import Request
from tf_seg.inference.survey.write_stage import write_file

logger = logging.getLogger(__name__)

_loaded: dict = {}
_one_file_at_a_time = Lock()  # The network takes every core of a worker, and each open file takes memory.


def label_on_cluster(plan: Plan, advance: Callable[[int], None]) -> None:
    """Every step can be repeated without harm, which is how Dask makes up for a worker that dies."""
    from distributed import KilledWorker, as_completed

    run = replace(plan.request.run, path=plan.request.run.path.absolute())
    request, cuts, futures = replace(plan.request, run=run), {}, {}
    for index, job in enumerate(plan.jobs):
        submit = partial(plan.client.submit, pure=False, priority=-index)
        for cut in job.buffer.cuts:
            cuts[cut.source] = submit(partial(cut_buffers, replace(cut, source=cut.source.absolute()), run.settings))
        paths = {"source": job.source.absolute(), "destination": job.destination.absolute()}
        remote = replace(job, buffer=Buffer(job.buffer.pieces), **paths)  # type: ignore[arg-type]
        futures[submit(partial(_label, remote, request), *(cuts[neighbor] for neighbor in job.buffer.pieces))] = job
    cuts.clear()  # A result that is still held would be computed again if its worker died.
    for future in as_completed(list(futures), loop=plan.client.loop):
        job = futures.pop(future)
        try:
            changes, warnings = future.result()
        except ModelError:
            raise
        except TfSegError as error:
            record_outcome(plan, job, error)
        except KilledWorker:
            message = f"{job.source} killed every worker that took it. Give the workers more memory."
            record_outcome(plan, job, TfSegError(message))
        else:
            for warning in warnings:
                logger.warning(warning)
            advance(changes.total())
            record_outcome(plan, job, changes)
        future.release()


def _label(job: FileJob, request: Request, *finished_cuts: None) -> tuple[Changes, list[str]]:
    """Reads, labels and writes one file on a worker. Its warnings go back with the result."""
    runtime.set_defaults()
    package, warnings = logging.getLogger("tf_seg"), BufferingHandler(capacity=1000)
    warnings.setLevel(logging.WARNING)
    with _one_file_at_a_time, ExitStack() as resources:
        package.addHandler(warnings)
        resources.callback(package.removeHandler, warnings)
        file = read_file(job, request, resources)
        changes = write_file(file, label_file(file, request, _loaded), request)
        return changes, [record.getMessage() for record in warnings.buffer]
