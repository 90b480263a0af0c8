"""Times farthest point sampling and ball query beside their exact equivalents in Open3D, SciPy and fpsample.

    python benchmarks/ops.py --peer-python PYTHON    # an interpreter that has open3d, scipy and fpsample

Every time includes building the search tree. The peers' ball searches are timed without the further work of keeping
the first 32 points of each ball, which favours them.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

# PointNet++'s first level on a 1 m block, and a room at the same density: points, floor width and radius.
CASES = [(4096, 1.0, 0.1), (100_000, 9.0, 0.1)]
POINTS_PER_CENTER = 4
GROUP_SIZE = 32
SECONDS_PER_TIMING = 0.5

Timings = dict[str, dict[str, float]]


def make_room(size: int, width: float) -> np.ndarray:
    """Points in random order on a floor, a ceiling, a table top and a wall."""
    random = np.random.default_rng(0)
    points = random.random((size, 3)) * [width, width, 3]
    surface = random.integers(0, 4, size)
    points[surface < 3, 2] = np.array([0, 3, 0.75])[surface[surface < 3]]
    points[surface == 3, 0] = 0
    return (points + random.normal(0, 0.004, points.shape)).astype(np.float32)


def milliseconds(function: Callable[[], object]) -> float:
    """The median wall time of a warm call. A call that takes seconds is timed once."""
    times = []
    while sum(times) < SECONDS_PER_TIMING or (len(times) < 4 and sum(times) < 2):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:] or times)


def time_ours(points: np.ndarray, radius: float) -> tuple[np.ndarray, dict[str, float]]:
    import tf_ops

    count = len(points) // POINTS_PER_CENTER
    centers = points[tf_ops.farthest_point_sample(points[None], count)[0]]
    return centers, {
        "Farthest points": milliseconds(lambda: tf_ops.farthest_point_sample(points[None], count).numpy()),
        "Ball query": milliseconds(lambda: tf_ops.ball_query(points[None], centers[None], radius, GROUP_SIZE).numpy()),
    }


def time_peers(points: np.ndarray, centers: np.ndarray, radius: float) -> Timings:
    import fpsample
    import open3d
    from scipy.spatial import KDTree

    count = len(centers)
    tensor, queries = open3d.core.Tensor(points), open3d.core.Tensor(centers)
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))

    def open3d_ball() -> object:
        search = open3d.core.nns.NearestNeighborSearch(tensor)
        search.fixed_radius_index(radius)
        return search.fixed_radius_search(queries, radius, sort=False)

    def scipy_ball(workers: int) -> object:
        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        return tree.query_ball_point(centers, radius, workers=workers, return_sorted=False)

    def scipy_pairs() -> object:
        trees = [KDTree(some, balanced_tree=False, compact_nodes=False) for some in (centers, points)]
        return trees[0].sparse_distance_matrix(trees[1], radius, output_type="ndarray")

    kd_line = partial(fpsample.bucket_fps_kdline_sampling, points, count, start_idx=0)
    peers = {
        "Farthest points": {
            "Open3D": lambda: cloud.farthest_point_down_sample(count),
            "fpsample, plain": lambda: fpsample.fps_sampling(points, count, start_idx=0),
            "fpsample, k-d tree": lambda: fpsample.bucket_fps_kdtree_sampling(points, count, start_idx=0),
            **{f"fpsample, k-d line of height {height}": partial(kd_line, height) for height in (3, 5, 7, 9)},
        },
        "Ball query": {
            "Open3D": open3d_ball,
            "SciPy, one thread": partial(scipy_ball, 1),
            "SciPy, all threads": partial(scipy_ball, -1),
            "SciPy, two trees": scipy_pairs,
        },
    }
    return {work: {name: milliseconds(call) for name, call in calls.items()} for work, calls in peers.items()}


def ask_peers(python: str, **case: np.ndarray | float) -> Timings:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "case.npz"
        np.savez(path, **case)
        return json.loads(subprocess.check_output([python, __file__, "--peer-case", path]).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="interpreter with open3d, scipy and fpsample")
    parser.add_argument("--peer-case", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer_case:
        case = np.load(arguments.peer_case)
        print(json.dumps(time_peers(case["points"], case["centers"], float(case["radius"]))))
        return

    print("| Work | Points | tf_ops (ms) | Peer | Peer (ms) | Ratio |\n|---|---|---|---|---|---|")
    for size, width, radius in CASES:
        points = make_room(size, width)
        centers, ours = time_ours(points, radius)
        for work, peers in ask_peers(arguments.peer_python, points=points, centers=centers, radius=radius).items():
            for peer in sorted(peers, key=peers.get):
                ratio = peers[peer] / ours[work]
                print(f"| {work} | {size:,} | {ours[work]:.2f} | {peer} | {peers[peer]:.2f} | {ratio:.1f}x |")


if __name__ == "__main__":
    main()
