"""Labelling with a trained run.

- `segmenter`: labels a cloud of any size, tile by tile, into `point_labels`.
- `tile_graph`: labels one tile. `crop_plan` places its crops, or `regular_voting` as the original RandLA-Net does.
- `export` and `serving`: the same graph as a SavedModel.
- `survey`: labels files and folders.
"""

from typing import Literal

from tf_seg.errors import TfSegError
from tf_seg.settings.schema import CropSettings

Voting = Literal["cover", "regular"]


def check_voting(settings: CropSettings, votes: int, voting: Voting = "cover") -> None:
    """Refuses a way of voting that cannot label a cloud with these crops."""
    if votes < 1:
        raise TfSegError(f"votes is {votes}. Every point needs at least 1.")
    if voting == "regular" and settings.crop != "ball":
        raise TfSegError("Regular voting is RandLA-Net's, and needs a run with crop=ball. Leave out `voting`.")
