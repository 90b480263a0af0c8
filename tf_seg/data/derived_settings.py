"""The classes, features, grid and crop size that suit a set of labelled files."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_seg.data.profile import Profile
from tf_seg.data.tiling import LAS_NOISE
from tf_seg.errors import TfSegError
from tf_seg.io import asprs

SCHEDULE = {"epochs": 40, "steps_per_epoch": 50, "batch_size": 4}
_ROUND_SIZES = np.outer(10.0 ** np.arange(-6, 4), [1, 1.5, 2, 3, 4, 5, 6, 8]).ravel()


def derive_settings(
    training: Sequence[Profile], validation: Sequence[Profile], is_standard: bool, chosen: Mapping[str, Any]
) -> dict[str, Any]:
    """The defaults that go with the `chosen` settings. `is_standard` says that the codes are LAS's classes."""
    training = [profile for profile in training if profile.size]
    grid_size = chosen.get("grid_size") or _grid_size(training)
    return _classes(code_counts(training), is_standard, chosen) | {
        "features": _shared_features([*training, *(profile for profile in validation if profile.size)]),
        "grid_size": grid_size,
        "rescale": True,  # With either recipe, radii and blocks grow with the grid.
        "num_points": _crop_size(training, grid_size),
        **SCHEDULE,
    }


def code_counts(files: Sequence[Profile]) -> Counter[int]:
    """The points of each code in all the files."""
    return sum((Counter(profile.counts) for profile in files), Counter[int]())


def _classes(counts: Counter[int], is_standard: bool, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """A class for each code that the user has given no place, but for those that mark the lack of one."""
    placed = {code for codes in chosen.get("classes", {}).values() for code in codes}
    placed |= {*chosen.get("ignore", ()), *chosen.get("drop", ()), *(LAS_NOISE if is_standard else ())}
    free = sorted(counts.keys() - placed)
    ignore = [code for code in free if code < 0 or (is_standard and code == asprs.NEVER_CLASSIFIED)]
    names = asprs.NAMES if is_standard else {}
    classes = {names.get(code, f"class {code}"): [code] for code in free if code not in ignore}
    if len(classes) < 2 and not chosen.get("classes"):
        if len(free) > 1:
            every = {names.get(code, f"class {code}"): code for code in free}
            way_out = f"Those in {ignore} mean no label. To learn them too, add `classes={every}`."
        elif counts.keys() & {*chosen.get("ignore", ()), *chosen.get("drop", ())}:
            way_out = "Name fewer codes in ignore and drop."
        else:
            way_out = "Train on classified files, or name the field of classes with `label_field`."
        raise TfSegError(
            f"The training files have the label codes {sorted(counts)}, which make fewer than two classes. {way_out}"
        )
    return {"classes": classes, "ignore": ignore}


def _shared_features(files: Sequence[Profile]) -> list[str]:
    """Intensity differs from one scanner to the next, and an extra dimension may be derived from the label."""
    returns = [profile.returns for profile in files]
    usable = {"color": all(profile.has_color for profile in files), "returns": min(returns) > 0 and max(returns) > 1}
    return [feature for feature, shared in usable.items() if shared]


def typical_spacing(files: Sequence[Profile]) -> float:
    """The median of the files' spacings, in metres."""
    return float(np.median([profile.spacing for profile in files if profile.spacing] or [0]))


def _grid_size(files: Sequence[Profile]) -> float:
    """About two points to a cell, but coarser in a dense scan, where a crop would see too little of the scene."""
    coarse = min(float(np.median([profile.diagonal for profile in files])) / 200, 0.1)
    size = max(1.4 * typical_spacing(files), coarse, _ROUND_SIZES[0])
    return float(f"{_ROUND_SIZES[np.abs(np.log(_ROUND_SIZES / size)).argmin()]:.2g}")


def _crop_size(files: Sequence[Profile], grid_size: float) -> int:
    """A power of two, at most the voxels of the largest file."""
    voxels = max(profile.size * min(profile.spacing / grid_size, 1) ** 2 for profile in files)
    return 2 ** int(np.log2(np.clip(voxels, 512, 8192)))
