"""How both sides of a comparison are timed. It needs the standard library alone, so a peer's Python can import it."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable


def median_seconds(function: Callable[[], object], repeats: int) -> float:
    """The median wall time of `repeats` calls, after one to warm up."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def serve(*works: Callable[..., dict[str, float]]) -> None:
    """Runs the work that the command line names on the folder of inputs, and prints its figures as the last line."""
    name, folder = sys.argv[1:]
    print(json.dumps({work.__name__: work for work in works}[name](folder)))
