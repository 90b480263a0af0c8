"""The map between the codes in users' files and the network's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

NO_LABEL = -1
"""The code of a point whose label is blank."""
IGNORED = -1
"""The index of a point that touches neither the loss nor the scores."""


@dataclass(frozen=True)
class Classes:
    """Named classes in the order of the logits. Each gathers one or more codes, and is written as its first."""

    members: Mapping[str, Sequence[int]]
    ignore: Sequence[int] = ()
    drop: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.members)

    @property
    def names(self) -> list[str]:
        return list(self.members)

    @property
    def codes(self) -> np.ndarray:
        """The code that is written for each class."""
        return np.array([codes[0] for codes in self.members.values()], np.int64)

    @property
    def known(self) -> list[int]:
        """Every code that belongs to a class."""
        return [code for codes in self.members.values() for code in codes]

    @property
    def unclassified(self) -> int:
        """The code of a point that cannot be labelled: 0, or -1 where 0 is a class."""
        return NO_LABEL if 0 in self.known else 0

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """Each code's class index, or `IGNORED`."""
        known = np.array(self.known)
        indices = np.repeat(np.arange(len(self), dtype=np.int32), [len(group) for group in self.members.values()])
        order = np.argsort(known)
        found = order[np.searchsorted(known[order], codes).clip(max=len(known) - 1)]
        return np.where(known[found] == codes, indices[found], IGNORED).astype(np.int32)

    def undeclared(self, codes: np.ndarray) -> dict[int, int]:
        """How often each code occurs that is neither a blank, nor in a class, nor ignored, nor dropped."""
        declared = [NO_LABEL, *self.known, *self.ignore, *self.drop]
        values, counts = np.unique(codes[~np.isin(codes, declared)], return_counts=True)
        return dict(zip(values.tolist(), counts.tolist(), strict=True))
