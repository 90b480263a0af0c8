"""Compares RandLA-Net's speed with this CPU's limit, taken as the rate of one large float32 matrix product."""

import math
import re
import sys

import numpy as np
from ops import make_room
from timing import median_seconds

import tf_seg

SIDE, POINTS = 4096, 40960


def product_operations(function: object, *arguments: object) -> int:
    """The floating-point operations in the matrix products of a compiled function."""
    text = function.experimental_get_compiler_ir(*arguments)("hlo")
    products = re.findall(r"= f32\[([\d,]+)\]\S* dot\(f32\[([\d,]+)\].*?lhs_contracting_dims=\{(\d)\}", text)
    if len(products) != text.count(" dot(") or not products:
        sys.exit("XLA's text for a product is not as expected.")
    return sum(
        2 * math.prod(map(int, result.split(","))) * int(left.split(",")[int(axis)]) for result, left, axis in products
    )


def main() -> None:
    model = tf_seg.build_model("randlanet", num_classes=13, num_features=6)
    import tensorflow as tf

    square = np.ones((SIDE, SIDE), np.float32)
    limit = 2 * SIDE**3 / median_seconds(lambda: square @ square, 3)
    print(f"The limit is {limit / 1e9:.0f} GFLOP/s.\n")

    xyz = make_room(2 * POINTS, 5.0).reshape(2, POINTS, 3)
    one, two = ({"features": tf.constant(np.dstack([x, x])), **model.geometry(x)} for x in (xyz[:1], xyz))
    model.compile(tf_seg.models.Adam())
    print("| Work | GFLOP in products | At the limit | Measured | Share of the limit |\n|---|--:|--:|--:|--:|")
    for name, work, argument in (
        ("Forward pass", model, one),
        ("Training step", model.train_step, (two, tf.zeros((2, POINTS), tf.int32))),
    ):
        function = tf.function(work, jit_compile=True, autograph=False)
        seconds = median_seconds(lambda f=function, a=argument: tf.nest.flatten(f(a))[0].numpy(), 7)
        count = product_operations(function, argument)
        least = count / limit
        print(
            f"| {name} | {count / 1e9:.1f} | {1000 * least:.0f} ms | {1000 * seconds:.0f} ms | {least / seconds:.0%} |"
        )


if __name__ == "__main__":
    main()
