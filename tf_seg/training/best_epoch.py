"""Which epoch a run uses: the last, unless validation shows beyond its own noise that an earlier one is better."""

import numpy as np
from scipy.special import stdtrit

from tf_seg.evaluation.scores import Scores
from tf_seg.settings.schema import OptimizationSettings

GROUPS = 64
"""The validation crops are dealt into this many groups at most, each with a confusion matrix."""
RISK = 0.05
"""The chance that noise alone lets one of the earlier epochs win."""


def settles(settings: OptimizationSettings) -> bool:
    """Whether the learning rate falls to a tenth or less by the end, which gives the last epoch the advantage."""
    if settings.schedule in ("cosine", "constant"):
        return settings.schedule == "cosine"
    return settings.decay_rate ** (settings.epochs / settings.decay_epochs) <= 0.1


def is_clearly_better(best: np.ndarray, last: np.ndarray, rivals: int) -> bool:
    """Whether the best of `rivals` earlier epochs has a higher mIoU than the last, by more than chance would give it.

    `best` and `last` are `[groups, classes, classes]` confusion matrices of the same groups of crops. This is a
    one-sided paired t-test, with the jackknife's standard error over the groups, and Bonferroni's correction.
    """
    scored = best.any(axis=(1, 2))
    best, last, count = best[scored], last[scored], int(scored.sum())
    if count < 2 or not rivals:
        return False
    totals = np.array([best.sum(axis=0), last.sum(axis=0)])
    leads = [_lead(*(totals - group)) for group in zip(best, last, strict=True)]
    error = np.sqrt((count - 1) * np.var(leads))
    return bool(_lead(*totals) > stdtrit(count - 1, 1 - RISK / rivals) * error)


def _lead(one: np.ndarray, other: np.ndarray) -> float:
    return Scores((), one).miou - Scores((), other).miou
