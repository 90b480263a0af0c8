"""The columns of a cloud that a run's `features` name."""

from collections.abc import Collection, Sequence

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io import Cloud
from tf_seg.settings.features import GROUPS, column_names
from tf_seg.settings.schema import ColumnSettings


def require_features(name: str, settings: ColumnSettings, fields: Collection[str], has_colors: bool) -> None:
    """Refuses a cloud that lacks a feature which the model needs."""

    def present(feature: str) -> bool:
        return has_colors if feature == "color" else all(column in fields for column in column_names([feature]))

    for feature in settings.features:
        if not present(feature) and feature not in settings.optional_features:
            usable = ",".join(map(repr, filter(present, settings.features)))
            raise TfSegError(
                f"{name} has no {'colour' if feature == 'color' else feature}, but the model takes it."
                f" Train with `features=[{usable}]`."
            )


def read_columns(cloud: Cloud, features: Sequence[str]) -> np.ndarray:
    """The raw columns, `[points, columns]` float32. What is absent is 0."""
    columns = np.zeros((len(cloud), len(column_names(features))), np.float32)
    available = dict(cloud.fields)
    if cloud.colors is not None:
        available |= dict(zip(GROUPS["color"], cloud.colors.T, strict=True))
    for index, name in enumerate(column_names(features)):
        columns[:, index] = available.get(name, 0)
    return np.nan_to_num(columns, copy=False, posinf=0, neginf=0)
