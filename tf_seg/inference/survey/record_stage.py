"""Stage 5: noting each file's outcome, as soon as it is known."""

import errno
import logging

from tf_seg.errors import TfSegError, count_of
from tf_seg.inference.survey.file_jobs import Changes, EditedError, FileJob
from tf_seg.inference.survey.plan_stage import Plan

logger = logging.getLogger(__name__)


def record_outcome(plan: Plan, job: FileJob, outcome: Changes | TfSegError) -> None:
    """A failure is raised only if the file is the only one, or the disk is full. One thread may call this at a time."""
    for piece in job.buffer.pieces.values():
        piece.unlink(missing_ok=True)
    if plan.manifest:
        plan.manifest.record(job, outcome)
    if isinstance(outcome, EditedError):
        plan.report.edited[job.source] = job.destination
        logger.warning(str(outcome))
    elif isinstance(outcome, TfSegError):
        if plan.is_one_file or getattr(outcome.__cause__, "errno", None) == errno.ENOSPC:
            raise outcome
        plan.report.failed[job.source] = outcome
        logger.error(str(outcome))
    else:
        plan.report.written[job.source] = job.destination
        plan.report.changes += outcome
        logger.info(f"Wrote {job.destination}: {count_of(outcome.total(), 'point')}.")
