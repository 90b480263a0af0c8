"""Scores from a confusion matrix, in percent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts of class indices, truth down and prediction across. Points whose truth is negative are left out."""
    counts = np.bincount(
        (np.maximum(truth, -1).astype(np.int64) + 1) * classes + predicted, minlength=(classes + 1) * classes
    )
    return counts.reshape(-1, classes)[1:]


@dataclass(frozen=True)
class Scores:
    """The scores of a confusion matrix, in percent.

    A class that is absent from the truth has no IoU or recall (NaN), and stays out of the means.

    Args:
        names: The classes.
        confusion: The points for each pair of classes, with the truth down and the prediction across.

    Example:
        >>> from tf_seg.evaluation.scores import Scores
        >>> scores = Scores(["ground", "roof", "wire"], np.array([[3, 1, 0], [0, 4, 0], [0, 0, 0]]))
        >>> scores.iou, scores.miou, scores.oa
        (array([75., 80., nan]), 77.5, 87.5)
    """

    names: Sequence[str]
    confusion: np.ndarray

    @property
    def support(self) -> np.ndarray:
        """The points of each class in the truth."""
        return self.confusion.sum(axis=1)

    @property
    def iou(self) -> np.ndarray:
        """Each class's intersection over union."""
        return self._share_of(self.support + self.confusion.sum(axis=0) - self.confusion.diagonal())

    @property
    def recall(self) -> np.ndarray:
        """The share of each class's points that are predicted as that class."""
        return self._share_of(self.support)

    @property
    def miou(self) -> float:
        """The mean of `iou`."""
        return self._mean(self.iou)

    @property
    def macc(self) -> float:
        """The mean of `recall`."""
        return self._mean(self.recall)

    @property
    def oa(self) -> float:
        """Overall accuracy: the share of all points that are right."""
        return float(100 * self.confusion.trace() / self.support.sum()) if self.support.any() else np.nan

    def to_json(self) -> dict[str, Any]:
        """Plain values, with None for a score that does not exist."""
        return {
            "miou": _plain(self.miou),
            "oa": _plain(self.oa),
            "macc": _plain(self.macc),
            "iou": dict(zip(self.names, map(_plain, self.iou), strict=True)),
            "confusion": self.confusion.tolist(),
        }

    def summary(self) -> dict[str, Any]:
        """The few values that are kept for each cloud."""
        return {"miou": _plain(self.miou), "oa": _plain(self.oa), "points": int(self.support.sum())}

    def _share_of(self, totals: np.ndarray) -> np.ndarray:
        return np.where(self.support > 0, 100 * self.confusion.diagonal() / np.maximum(totals, 1), np.nan)

    def _mean(self, values: np.ndarray) -> float:
        return float(values[self.support > 0].mean()) if self.support.any() else np.nan


def shares(tallies: Mapping[str, Sequence[float]]) -> dict[str, float | None]:
    """Each (hits, total) in percent."""
    return {name: 100 * hits / total if total else None for name, (hits, total) in tallies.items()}


def score_title(key: str) -> str:
    """How a score's key reads in a table."""
    return {"miou": "mIoU", "oa": "OA", "macc": "mAcc"}.get(key, key.replace("_", " "))


def _plain(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def percent(value: float | None) -> str:
    return "n/a" if value is None or np.isnan(value) else f"{value:.1f}"
