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
