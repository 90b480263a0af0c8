"""How speckled a labelling is: the share of points whose label differs from most of their neighbours'."""

import numpy as np

import tf_ops

NEIGHBORS = 16
_MOST_QUERIES = 20_000


def noise_tally(xyz: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """How many points disagree with over half of their 16 nearest, and how many there are. Negative labels are none.

    Beyond 20,000 points the first number is estimated from that many.
    """
    xyz, labels = xyz[labels >= 0], labels[labels >= 0]
    if len(xyz) < 2:
        return 0, 0
    xyz = (xyz - xyz[len(xyz) // 2]).astype(np.float32)
    queries = np.random.default_rng(0).choice(len(xyz), min(len(xyz), _MOST_QUERIES), replace=False)
    count = min(NEIGHBORS, len(xyz) - 1)
    around = tf_ops.knn(xyz[None], xyz[None, queries], count + 1).numpy()[0]  # One of them is the point itself.
    differing = (labels[around] != labels[queries, None]).sum(axis=1)
    return float(np.mean(2 * differing > count) * len(xyz)), len(xyz)
