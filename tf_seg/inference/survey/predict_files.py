"""The way in: plans a survey, and has its files labelled here or on a cluster."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tf_seg.inference.survey.dask_cluster import label_on_cluster
from tf_seg.inference.survey.file_jobs import Report
from tf_seg.inference.survey.in_process import label_in_process
from tf_seg.inference.survey.plan_stage import plan_survey
from tf_seg.inference.survey.request import Request
from tf_seg.io import find_clouds
from tf_seg.progress import progress_bar


def predict_files(
    run: str | Path,
    files: str | Path | Iterable[str | Path],
    out: str | Path,
    overwrite: bool = False,
    scheduler: str | None = None,
    **options: Any,
) -> Report:
    """Classifies point cloud files of any size, and writes copies with the new classes.

    Adjoining files are each other's context. Called again with the same folder as `out`, it labels only what is missing
    or out of date, and never replaces a result that someone has edited.

    Args:
        run: A run folder, or the name of a pretrained model such as `"aerial"`.
        files: Files, folders or patterns.
        out: A folder, or a file if there is one input.
        overwrite: Whether to replace what is at `out`, even the inputs themselves.
        scheduler: The address of a Dask scheduler, whose workers then label the files.
        **options: Any of the following.

    Keyword Args:
        weights (str): `"last"` or `"best"`, in place of the run's default epoch.
        votes (int): How many times to cover each file with crops. The default is 1.
        seed (int): Varies the crops. The default is 0.
        context (bool): False labels each file alone.
        relabel_all (bool): Also relabels points whose class the run lacks or ignores.
        only_classes (list): The codes, or classes of the run, that a point must now have in order to change.
        field (str): The field that takes the result, so that the existing classes stay. It is created if it is new.
        confidence (bool): Adds the field `confidence`, the highest class probability.
        probabilities (bool): Adds a field for each class, such as `probability_6`.
        format (str): The type of the files in an output folder, such as `"laz"`. The default is the input's.
        columns (list): As in `tf_seg.read_cloud`.
        units (str): As in `tf_seg.read_cloud`.
        label_field (str): As in `tf_seg.read_cloud`.

    Returns:
        The files that were written, skipped, kept and failed. A bad file among several is logged and listed there, and
        the others are still labelled.

    Raises:
        TfSegError: If an option is wrong, `out` is taken, the disk is full, or the only file is bad.

    Example:
        >>> xyz = np.random.default_rng(0).random((900, 3)) * [30, 30, 0]
        >>> tf_seg.write_cloud(tf_seg.Cloud(xyz), "survey/field.laz")
        >>> tf_seg.predict_files("aerial", "survey/", "classified/", confidence=True).changes  # doctest: +SKIP
        Counter({(0, 2): 900})
    """
    request = Request.open(run, options)
    with plan_survey(request, find_clouds(files), out, overwrite, scheduler) as plan:
        if plan.jobs:
            with progress_bar("Labelling", plan.points, "points") as advance:
                (label_on_cluster if plan.client else label_in_process)(plan, advance)
    return plan.report
