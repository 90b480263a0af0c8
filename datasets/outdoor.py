"""What the street-scale benchmarks share."""

from typing import Any

BLOCKS: dict[str, Any] = {"grid_size": 0.16, "rescale": True, "block_size": 2.5, "sampler": "random"}
"""Neither PointNet++ nor AttAN has a published outdoor recipe. This scales the indoor radii by 4, in 10 m blocks."""
