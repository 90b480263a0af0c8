"""A bounded random sample of a cloud of any size, to look at."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from tf_seg.io import Cloud, color_peak
from tf_seg.io.random_sample import RandomSample


class Sample:
    """Keeps up to `size` of the points that pass through `watch`, in their order.

    `count` is the number that passed, `peak` their largest colour value. `layers` holds values for those kept.
    """

    def __init__(self, size: int) -> None:
        self.count, self.peak = 0, 0.0
        self.layers: dict[str, np.ndarray] = {}
        self._sample = RandomSample(size)

    def watch(self, chunks: Iterable[Cloud]) -> Iterator[Cloud]:
        """Yields the chunks unchanged, and samples their points with finite coordinates."""
        random = np.random.default_rng(0)
        for chunk in chunks:
            ranks = np.where(chunk.finite, random.random(len(chunk)), np.inf)
            self._sample.add(ranks, chunk, np.arange(self.count, self.count + len(chunk)))
            self.count, self.peak = self.count + len(chunk), max(self.peak, color_peak(chunk.colors))
            yield chunk

    @property
    def cloud(self) -> Cloud:
        """The sampled points."""
        return self._kept[0]

    @property
    def rows(self) -> np.ndarray:
        """Their rows in the whole cloud, ascending."""
        return self._kept[1]

    @cached_property
    def _kept(self) -> list:
        return self._sample.columns if self.count else [Cloud(np.empty((0, 3))), np.empty(0, np.int64)]
