"""Each op's rule, stated in plain NumPy for one cloud."""

from collections import Counter

import numpy as np


def squared_distances(points, queries):
    x, y, z = np.moveaxis(queries[:, None] - points[None], -1, 0)
    return x * x + y * y + z * z


def knn(points, queries, k):
    return np.argsort(squared_distances(points, queries), axis=1, kind="stable")[:, np.arange(k) % len(points)]


def ball_query(points, centers, radius, k):
    rows = []
    for distances in squared_distances(points, centers):
        hits = list(np.flatnonzero(distances < np.float32(radius) * np.float32(radius))) or [distances.argmin()]
        rows.append((hits + hits[:1] * k)[:k])
    return np.reshape(rows, (-1, k))


def farthest_point_sample(points, count):
    distances, chosen = np.full(len(points), np.inf), []
    for _ in range(count):
        chosen.append(distances.argmax())
        distances = np.minimum(distances, squared_distances(points, points[chosen[-1:]])[0])
    return np.array(chosen)


def grid_subsample(points, grid_size, features, labels):
    size = np.float32(grid_size)
    origin = np.floor(points.min(axis=0) * (1 / size)) * size
    _, cells = np.unique(np.floor((points - origin) / size).astype(int)[:, ::-1], axis=0, return_inverse=True)
    rows = []
    for inside in np.split(np.argsort(cells, kind="stable"), np.bincount(cells).cumsum()[:-1]):
        count, votes = np.float32(len(inside)), Counter(labels[inside])
        rows.append(
            (sum(points[inside]) * (1 / count), sum(features[inside]) / count, max(reversed(votes), key=votes.get))
        )
    return *map(np.array, zip(*rows, strict=True)), cells
