"""Small files in the exact layouts of Semantic3D and ScanNet. Each scene is ground with a wall standing on it."""

import struct

import numpy as np


def scene(count, seed, size=2.0):
    """Coordinates to the millimetre, colours, and whether each point is on the wall."""
    random = np.random.default_rng(seed)
    xyz, wall = random.uniform(0, size, (count, 3)), random.random(count) < 0.5
    xyz[wall, 0], xyz[~wall, 2] = 0, 0
    return xyz.round(3), np.where(wall[:, None], [200, 40, 40], [40, 200, 40]), wall


def write_semantic3d(path, count, seed=0, labelled=True):
    xyz, colors, wall = scene(count, seed)
    xyz += [100.001, -70, 3]  # float16 would move these by centimetres
    np.savetxt(path, np.c_[xyz, np.full(count, -1200), colors], "%.3f %.3f %.3f %d %d %d %d")
    codes = np.where(np.arange(count) % 10, np.where(wall, 5, 2), 0)
    if labelled:
        np.savetxt(path.with_suffix(".labels"), codes, "%d")
    return xyz, colors, codes


def write_scannet(folder, count, seed=0, labelled=True):
    xyz, colors, wall = scene(count, seed)
    codes = np.where(np.arange(count) % 10, np.where(wall, 39, 2), 13)  # 13, blinds, is not in the benchmark
    folder.mkdir(parents=True)
    for suffix in (".ply", ".labels.ply")[: 1 + labelled]:
        with_label = "labels" in suffix
        header = ["ply", "format binary_little_endian 1.0", "comment VCGLIB generated", f"element vertex {count}"]
        header += [f"property float {axis}" for axis in "xyz"]
        header += [f"property uchar {name}" for name in ("red", "green", "blue", "alpha")]
        header += ["property ushort label"] * with_label
        header += ["element face 1", "property list uchar int vertex_indices", "end_header", ""]
        vertices = [
            # The labelled twin is painted by class, so its colours would give the labels away.
            struct.pack("<3f4BH", *point, code, code, code, 255, code)
            if with_label
            else struct.pack("<3f4B", *point, *color, 255)
            for point, color, code in zip(xyz, colors, codes, strict=True)
        ]
        body = b"".join(vertices) + struct.pack("<B3i", 3, 0, 1, 2)
        (folder / f"{folder.name}_vh_clean_2{suffix}").write_bytes("\n".join(header).encode() + body)
    return xyz, colors, codes


def python2_pickle(arrays):
    """A list of arrays as Python 2 wrote it, with its data as `str`."""

    def string(data):
        return b"T" + struct.pack("<i", len(data)) + data

    def pickled(array):
        shape = b"(" + b"".join(b"J" + struct.pack("<i", side) for side in array.shape) + b"t"
        order, code = array.dtype.str[0].encode(), array.dtype.str[1:].encode()
        dtype = b"cnumpy\ndtype\n" + string(code) + b"K\x00K\x01\x87R(K\x03" + string(order)
        dtype += b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85" + string(b"b") + b"\x87R"
        return empty + b"(K\x01" + shape + dtype + b"\x89" + string(array.tobytes()) + b"tb"

    return b"\x80\x02](" + b"".join(map(pickled, arrays)) + b"e."
