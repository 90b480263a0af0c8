"""Stanford Large-Scale 3D Indoor Spaces (Armeni et al., CVPR 2016), read from its raw download."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from tf_seg.data import Dataset, Source, Splits
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, read_table
from tf_seg.settings.recipes import uses_blocks

NAMES = "ceiling floor wall beam column window door table chair sofa bookcase board clutter".split()  # noqa: SIM905
# The original weighs the classes by these counts, whatever the test area.
COUNTS = (3370714, 2856755, 4919229, 318158, 375640, 478001, 974733, 650464, 791496, 88727, 1284130, 229758, 2272837)

Area = Annotated[int, Field(ge=1, le=6)]


class S3DIS(Dataset):
    """`test_area` also validates, as in the papers, unless `val_area` holds out another."""

    title: ClassVar[str] = "S3DIS"

    test_area: Area = 5
    val_area: Area | None = None

    @model_validator(mode="after")
    def _check_areas(self) -> Self:
        if self.val_area == self.test_area:
            raise ValueError(f"val_area and test_area are both {self.test_area}; leave val_area out, or choose another")
        return self

    def defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = {"classes": {name: [code] for code, name in enumerate(NAMES)}, "features": ["color"]}
        if chosen["recipe"] != "paper":
            return values
        if uses_blocks(chosen["model"]):
            return values | {"grid_size": 0.02, "origin": "corner", "room_position": True}
        return values | {"origin": "corner", "class_counts": COUNTS}

    def splits(self) -> Splits:
        root = self.data_root or Path("data/s3dis")
        # The archive unpacks into a folder of its own, and either that or the one above it will do.
        folders = sorted(root.glob("Area_[1-6]/*/Annotations")) or sorted(
            root.glob("*Aligned*/Area_[1-6]/*/Annotations")
        )
        if not folders:
            raise TfSegError(
                f"No S3DIS room was found in {root.absolute()}; it should hold Area_1/<room>/Annotations/*.txt and so"
                " on. Request Stanford3dDataset_v1.2_Aligned_Version at http://buildingparser.stanford.edu/dataset.html"
                " and give its folder as --data-root."
            )
        areas: dict[int, list[Source]] = {}
        for folder in folders:
            room, files = folder.parent, sorted(folder.glob("[!.]*.txt"))
            source = Source(f"{room.parent.name}/{room.name}", files, partial(read_room, files))
            areas.setdefault(int(room.parent.name[-1]), []).append(source)
        for key, area in (("test_area", self.test_area), ("val_area", self.val_area)):
            if area and area not in areas:
                raise TfSegError(f"{key} is {area}, but {root} has the areas {sorted(areas)} only.")
        test = areas.pop(self.test_area)
        validation = areas.pop(self.val_area) if self.val_area else test
        return Splits([room for rooms in areas.values() for room in rooms], validation, test, not self.val_area)


def read_room(files: Sequence[Path]) -> Iterator[Cloud]:
    """One file an object, named for its class. A name that is no class, such as `stairs`, is clutter."""
    for path in files:
        name = path.stem.partition("_")[0]
        code = NAMES.index(name if name in NAMES else "clutter")
        for table in read_table(path, 6):
            yield Cloud(table[:, :3], table[:, 3:], np.full(len(table), code))
