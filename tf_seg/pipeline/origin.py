"""From float64 coordinates on a map to float32 offsets from an origin. Training and inference share this graph."""

import numpy as np
import tensorflow as tf

from tf_seg.data.tiling import FARTHEST, TiledCloud
from tf_seg.errors import TfSegError
from tf_seg.settings.schema import InputSettings, VoxelSettings

MOST_BEYOND = 0.05
"""The share of a cloud that may lie too far from the origin, and be taken for strays."""


def find_origin(xyz: tf.Tensor, settings: VoxelSettings) -> tf.Tensor:
    """The float64 point that becomes (0, 0, 0). The median, unlike the corner, is not moved by a stray point."""
    if settings.origin == "absolute":
        return tf.zeros(3, tf.float64)
    if settings.origin == "corner":
        return tf.reduce_min(xyz, axis=0)
    sample = tf.transpose(xyz[:: tf.shape(xyz)[0] // 4096 + 1])
    # The median often lies on flat ground, which half a cell's shift keeps from being split between two layers.
    return tf.raw_ops.NthElement(input=sample, n=tf.shape(sample)[1] // 2) - settings.grid_size / 2


def shared_axes(settings: InputSettings) -> np.ndarray:
    """The axes on which all tiles need the cloud's own origin. On the others, any origin near the tile will do."""
    return np.array([settings.origin != "median" or axis not in settings.centering for axis in "xyz"])


def tile_origin(xyz: tf.Tensor, outline: tf.Tensor, settings: InputSettings) -> tf.Tensor:
    """The origin of a tile of the cloud with this `outline`, which is empty if the tile is the whole cloud."""
    own = find_origin(xyz, settings)
    if not (shared := shared_axes(settings)).any():
        return own
    whole = tf.concat([outline, xyz[: tf.where(tf.size(outline) > 0, 0, tf.shape(xyz)[0])]], axis=0)
    return tf.where(shared, find_origin(whole, settings), own)


def localize(xyz: tf.Tensor, origin: tf.Tensor, settings: VoxelSettings) -> tf.Tensor:
    """Float64 coordinates as float32 offsets from `origin`. Strays are pulled in to where the grid still works."""
    offsets = xyz - origin
    if settings.origin == "median":
        # No decimal number lies half-way between two multiples of 2**-17, so rounding to one removes the last-bit
        # differences between a cloud on a map and the same cloud at the origin.
        offsets = tf.math.rint(offsets * 2.0**17) * 2.0**-17
    reach = FARTHEST * settings.grid_size
    return tf.clip_by_value(tf.cast(offsets, tf.float32), -reach, reach)


def cloud_origin(tiled: TiledCloud, axes: np.ndarray | bool = True) -> tf.Tensor:
    """The origin of a whole cloud. It is refused if, on these `axes`, `localize` would pull in more than strays."""
    settings = tiled.settings
    origin, reach = find_origin(tf.constant(tiled.outline), settings), FARTHEST * settings.grid_size
    distances = np.max(np.abs(tiled.sample - origin.numpy()) * axes, axis=1)
    if np.mean(distances > reach) <= MOST_BEYOND:
        return origin
    found = f"{tiled.name} reaches {distances.max():,.0f} m from"
    limit = f"a grid of {settings.grid_size:g} m holds {reach:,.0f} m"
    if settings.origin == "absolute":
        raise TfSegError(
            f"{found} (0, 0, 0), which origin=absolute takes for the scanner's place, and {limit}."
            " Subtract that place from the coordinates, or train with `origin='median'`."
        )
    raise TfSegError(f"{found} its {settings.origin}, and {limit}. Check its units, or cut it into smaller files.")
