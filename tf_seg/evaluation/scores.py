"""Scores from a confusion matrix, in percent."""

from collections.abc import Sequence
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
    """A class that is absent from the truth has no IoU (NaN), and stays out of the means."""

    names: Sequence[str]
    confusion: np.ndarray

    @property
    def support(self) -> np.ndarray:
        """The points of each class in the truth."""
        return self.confusion.sum(axis=1)

    @property
    def iou(self) -> np.ndarray:
        return self._share_of(self.support + self.confusion.sum(axis=0) - self.confusion.diagonal())

    @property
    def recall(self) -> np.ndarray:
        return self._share_of(self.support)

    @property
    def miou(self) -> float:
        return self._mean(self.iou)

    @property
    def macc(self) -> float:
        return self._mean(self.recall)

    @property
    def oa(self) -> float:
        return float(100 * self.confusion.trace() / self.support.sum()) if self.support.any() else np.nan

    def to_json(self) -> dict[str, Any]:
        """Plain values, with None for a score that does not exist."""

        def plain(value: float) -> float | None:
            return None if np.isnan(value) else float(value)

        return {
            "miou": plain(self.miou),
            "oa": plain(self.oa),
            "macc": plain(self.macc),
            "iou": dict(zip(self.names, map(plain, self.iou), strict=True)),
            "confusion": self.confusion.tolist(),
        }

    def _share_of(self, totals: np.ndarray) -> np.ndarray:
        return np.where(self.support > 0, 100 * self.confusion.diagonal() / np.maximum(totals, 1), np.nan)

    def _mean(self, values: np.ndarray) -> float:
        return float(values[self.support > 0].mean()) if self.support.any() else np.nan


def percent(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:.1f}"
