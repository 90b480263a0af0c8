"""Points in memory, whatever file they came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from tf_seg.errors import TfSegError
from tf_seg.io.units import METRES, UPRIGHT, Reference, Units

NO_LABEL = -1
"""The code of a blank label. `tf_seg.settings.classes` has the same, but is slow to import."""
COLOR_SCALES = (1, 255, 65535)


def color_scale(peak: float) -> float:
    """The full scale of the colours of a file whose largest colour value is `peak`."""
    return float(next((scale for scale in COLOR_SCALES if peak <= scale), COLOR_SCALES[-1]))


def color_peak(colors: np.ndarray | None) -> float:
    """The largest finite colour value. 0 means no colour."""
    return 0.0 if colors is None else float(colors.max(initial=0, where=np.isfinite(colors)))


def class_codes(values: np.ndarray, source: str) -> np.ndarray:
    """Labels as int64. Floats must be whole; NaN, which is how a blank is read, becomes `NO_LABEL`."""
    if values.dtype.kind not in "biuf":
        raise TfSegError(f"{source} holds text, not class codes. Give each class a whole number.")
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), NO_LABEL, values)
        wrong = (values != np.rint(values)) | (np.abs(values) > np.float64(2**53))
        if wrong.any():
            raise TfSegError(
                f"{source} holds {values[wrong][0]:g}, which is not a class code. "
                "Name a field of whole numbers with `label_field`."
            )
    return values.astype(np.int64, copy=False)


@dataclass
class Cloud:
    """Points with their attributes, in the order of their file.

    `len` counts the points. A mask, an array of indices or a slice selects some, with all their attributes.

    Args:
        xyz: `[N, 3]` in the file's own units, held as float64. Rows that are not finite keep their place.
        colors: `[N, 3]` as stored, with a full scale of 1, 255 or 65,535.
        labels: `[N]`, the file's own class codes, held as int64; -1 where it has a blank.
        fields: Every other numeric attribute, `[N]` each, under lower-case names.
        units: Metres per unit of the two axes of the plan, and of height.
        up: The axis of `xyz` that is vertical, and where it points: `z-up`, `z-down`, `y-up` or `y-down`.
        crs: The coordinate reference system of a LAS file, with its `name`.

    Raises:
        TfSegError: If an attribute has not one value for each point, or a label is not a whole number.

    Example:
        >>> cloud = tf_seg.Cloud([[0, 0, 0], [100, 0, 250]], labels=[2, 6], units=(0.01, 0.01, 0.01))
        >>> cloud[cloud.labels == 6].metres
        array([[1. , 0. , 2.5]])
    """

    xyz: np.ndarray
    colors: np.ndarray | None = None
    labels: np.ndarray | None = None
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    units: Units = METRES
    up: str = "z-up"
    crs: Reference | None = None

    def __post_init__(self) -> None:
        self.xyz = np.asarray(self.xyz, np.float64)
        if self.xyz.ndim != 2 or self.xyz.shape[1] != 3:
            raise TfSegError(f"xyz has the shape {list(self.xyz.shape)}. Give an array of shape [N, 3].")
        if self.up not in UPRIGHT:
            raise TfSegError(f"up is {self.up!r}. Give one of {', '.join(UPRIGHT)}.")
        if self.colors is not None:
            self.colors = self._per_point("colors", self.colors, 3)
        if self.labels is not None:
            self.labels = class_codes(self._per_point("labels", self.labels), "labels")
        self.fields = {name: self._per_point(name, values) for name, values in self.fields.items()}

    def _per_point(self, name: str, values: np.ndarray, *width: int) -> np.ndarray:
        values = np.asarray(values)
        if values.ndim == 0 or values.shape[1:] != width:
            raise TfSegError(f"{name} has the shape {list(values.shape)}. Give the shape {[len(self), *width]}.")
        if len(values) != len(self):
            raise TfSegError(f"{name} has {len(values):,} values for {len(self):,} points. Give one for each point.")
        return values

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, rows: np.ndarray | slice) -> Cloud:
        """The points that a mask, an array of indices or a slice selects."""
        return Cloud(
            self.xyz[rows],
            None if self.colors is None else self.colors[rows],
            None if self.labels is None else self.labels[rows],
            {name: values[rows] for name, values in self.fields.items()},
            self.units,
            self.up,
            self.crs,
        )

    @property
    def metres(self) -> np.ndarray:
        """The coordinates in metres with z up, as a new array."""
        axes, signs = UPRIGHT[self.up]
        return (self.xyz if axes[2] == 2 else self.xyz.take(axes, axis=1)) * np.multiply(self.units, signs)

    @property
    def finite(self) -> np.ndarray:
        """`[N]`, whether all three coordinates of each point are finite."""
        x, y, z = np.isfinite(self.xyz).T
        return x & y & z

    @staticmethod
    def concatenate(clouds: Iterable[Cloud]) -> Cloud:
        """Joins clouds in order.

        Args:
            clouds: Any number of clouds, such as a reader's chunks.

        Returns:
            One cloud with the attributes that all of them have. If they differ in units or in what is up, it is in
            metres with z up.

        Example:
            >>> parts = [tf_seg.Cloud([[0, 0, 0]], labels=[2]), tf_seg.Cloud([[1, 0, 0]], labels=[6])]
            >>> tf_seg.Cloud.concatenate(parts).labels
            array([2, 6])
        """
        parts = list(clouds)
        if not parts:
            return Cloud(np.empty((0, 3)))

        def joined(arrays: list) -> np.ndarray | None:
            return None if any(array is None for array in arrays) else np.concatenate(arrays)

        same_frame = len({(*part.units, part.up) for part in parts}) == 1
        same_crs = same_frame and len({part.crs for part in parts}) == 1
        shared = [name for name in parts[0].fields if all(name in part.fields for part in parts)]
        return Cloud(
            np.concatenate([part.xyz if same_frame else part.metres for part in parts]),
            joined([part.colors for part in parts]),
            joined([part.labels for part in parts]),
            {name: np.concatenate([part.fields[name] for part in parts]) for name in shared},
            parts[0].units if same_frame else METRES,
            parts[0].up if same_frame else "z-up",
            parts[0].crs if same_crs else None,
        )
