"""Stanford Large-Scale 3D Indoor Spaces (Armeni et al., CVPR 2016), read from its raw download."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from tf_seg.data import Dataset, Published, Source, Splits
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, read_table
from tf_seg.settings.schema import Mark
from tf_seg.settings.specs import model_spec

logger = logging.getLogger(__name__)

NAMES = "ceiling floor wall beam column window door table chair sofa bookcase board clutter".split()  # noqa: SIM905
# The original weighs the classes by these counts, whatever the test area.
COUNTS = (3370714, 2856755, 4919229, 318158, 375640, 478001, 974733, 650464, 791496, 88727, 1284130, 229758, 2272837)
ROOMS = {1: 44, 2: 40, 3: 23, 4: 49, 5: 68, 6: 48}

# Both papers head their columns in this order.
_COLUMNS = [*NAMES[:7], "chair", "table", "bookcase", "sofa", "board", "clutter"]
_IOU = {
    "RandLA-Net": (91.2, 95.6, 79.5, 0.0, 20.6, 59.9, 43.4, 76.5, 82.8, 60.8, 70.4, 67.9, 52.0),
    "GA-Net": (92.9, 97.8, 81.3, 0.0, 27.8, 60.3, 41.7, 78.3, 86.7, 71.4, 69.9, 65.8, 53.9),
    "AttAN": (95.03, 97.24, 81.74, 87.36, 66.13, 85.49, 76.09, 73.28, 92.18, 63.34, 56.28, 29.49, 67.28),
}
AREA_5 = tuple(
    Published(name, source, {"miou": miou, "oa": oa}, dict(zip(_COLUMNS, _IOU[name], strict=True)))
    for name, source, miou, oa in (
        ("RandLA-Net", "GA-Net, Table II", 61.6, 86.7),
        ("GA-Net", "GA-Net, Table II", 63.7, 87.6),
        ("AttAN", "AttAN, Table 4", 74.68, 90.51),
    )
)
SIX_FOLD = (Published("AttAN", "AttAN, Table 5", {"miou": 72.39, "oa": 90.26}),)

Area = Annotated[int, Field(ge=1, le=6)]


class S3DIS(Dataset):
    """`test_area` also validates, as in the papers, unless `val_area` holds out another."""

    title: ClassVar[str] = "S3DIS"

    test_area: Annotated[Area, Mark.SCORING] = 5
    val_area: Annotated[Area | None, Mark.SCORING] = None

    @model_validator(mode="after")
    def _check_areas(self) -> Self:
        if self.val_area == self.test_area:
            raise ValueError(f"val_area and test_area are both {self.test_area}; leave val_area out, or choose another")
        return self

    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = {"classes": {name: [code] for code, name in enumerate(NAMES)}, "features": ["color"]}
        if chosen["recipe"] != "paper":
            return values
        if model_spec(chosen["model"]).uses_blocks:
            return values | {"grid_size": 0.02, "origin": "corner", "room_position": True}
        return values | {"origin": "corner", "class_counts": COUNTS}

    def splits(self) -> Splits:
        areas = self._areas()
        for key, area in (("test_area", self.test_area), ("val_area", self.val_area)):
            if area and area not in areas:
                raise TfSegError(f"{key} is {area}, but {self._root} has the areas {sorted(areas)} only.")
        test = areas.pop(self.test_area)
        validation = areas.pop(self.val_area) if self.val_area else test
        return Splits([room for rooms in areas.values() for room in rooms], validation, test, not self.val_area)

    def folds(self) -> dict[str, dict[str, Any]]:
        if self.val_area:
            raise TfSegError("Every area is tested in turn, so none can be val_area. Set validation_share instead.")
        areas = self._areas()
        if len(areas) < len(ROOMS):
            logger.warning(f"{self._root} has the areas {sorted(areas)} only, so this is not the six-fold protocol.")
        return {f"area_{area}": {"test_area": area} for area in areas}

    def published(self, pooled: bool = False) -> Sequence[Published]:
        if {area: len(rooms) for area, rooms in self._areas().items()} != ROOMS:
            return ()
        return SIX_FOLD if pooled else AREA_5 if self.test_area == 5 else ()

    @property
    def _root(self) -> Path:
        return self.data_root or Path("data/s3dis").absolute()

    def _areas(self) -> dict[int, list[Source]]:
        # The archive unpacks into a folder of its own, and either that or the one above it will do.
        pattern = "Area_[1-6]/*/Annotations"
        folders = sorted(self._root.glob(pattern)) or sorted(self._root.glob(f"*Aligned*/{pattern}"))
        if not folders:
            raise TfSegError(
                f"No S3DIS room was found in {self._root}; it should hold Area_1/<room>/Annotations/*.txt and so"
                " on. Request Stanford3dDataset_v1.2_Aligned_Version at http://buildingparser.stanford.edu/dataset.html"
                " and give its folder as `data_root`."
            )
        areas: dict[int, list[Source]] = {}
        for folder in folders:
            room, files = folder.parent, sorted(folder.glob("[!.]*.txt"))
            source = Source(f"{room.parent.name}/{room.name}", files, partial(read_room, files))
            areas.setdefault(int(room.parent.name[-1]), []).append(source)
        return areas


def read_room(files: Sequence[Path]) -> Iterator[Cloud]:
    """One file an object, named for its class. A name that is no class, such as `stairs`, is clutter."""
    for path in files:
        name = path.stem.partition("_")[0]
        code = NAMES.index(name if name in NAMES else "clutter")
        for table in read_table(path, 6):
            yield Cloud(table[:, :3], table[:, 3:], np.full(len(table), code))
