"""Running the stages in this process. The next file is read, and the last one written, while the network runs."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from threading import Event

from tf_seg.errors import TfSegError
from tf_seg.inference.point_labels import PointLabels
from tf_seg.inference.survey.file_jobs import Changes, FileJob, ModelError
from tf_seg.inference.survey.label_stage import label_file
from tf_seg.inference.survey.plan_stage import Plan
from tf_seg.inference.survey.read_stage import ReadFile, read_file
from tf_seg.inference.survey.record_stage import record_outcome
from tf_seg.inference.survey.write_stage import write_file


def label_in_process(plan: Plan, advance: Callable[[int], None]) -> None:
    """Takes each job through reading, labelling, writing and recording. `advance` is told the points that are done."""
    request, jobs, stop = plan.request, plan.jobs, Event()
    loaded: dict = {}

    def read(job: FileJob) -> tuple[Future[ReadFile], ExitStack]:
        # If an error ends the survey, each unfinished file sees it, and names its disk if that is full.
        resources = unfinished.enter_context(ExitStack())
        return pool.submit(read_file, job, request, resources, stop), resources

    def label(reading: Future[ReadFile]) -> tuple[ReadFile, PointLabels] | TfSegError:
        try:
            return reading.result(), label_file(reading.result(), request, loaded, advance)
        except ModelError:
            raise
        except TfSegError as error:
            return error

    def write(job: FileJob, labelled: tuple[ReadFile, PointLabels] | TfSegError, resources: ExitStack) -> None:
        outcome: Changes | TfSegError
        with resources:
            try:
                outcome = labelled if isinstance(labelled, TfSegError) else write_file(*labelled, request)
            except TfSegError as error:
                outcome = error
        record_outcome(plan, job, outcome)

    with ExitStack() as unfinished, ThreadPoolExecutor(2) as pool:
        try:
            ahead, writing = read(jobs[0]), pool.submit(lambda: None)
            for job, following in zip(jobs, [*jobs[1:], None], strict=True):
                reading, resources = ahead
                wait([reading])
                if following:
                    ahead = read(following)
                labelled = label(reading)
                writing.result()
                if following:
                    writing = pool.submit(write, job, labelled, resources)
                else:  # With nothing left to overlap, the write stays where Ctrl-C reaches it.
                    write(job, labelled, resources)
        finally:
            stop.set()
