"""The descriptors of a LAS file's extra dimensions (ASPRS LAS 1.4 R15, table 24)."""

import struct
from dataclasses import dataclass

import numpy as np

DESCRIPTOR = struct.Struct("<2xBB32s76x3d3d32x")
NAME_BYTES = 32
# Type n is `_TYPES[n - 1]`. Types 11 to 30 are pairs and triples of these, and type 0 is bytes of no type.
_TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
_HAS_SCALE, _HAS_OFFSET = 8, 16


@dataclass(frozen=True)
class Extra:
    """One number in each point record, `position` bytes in."""

    name: str
    dtype: np.dtype
    position: int
    scale: float = 1.0
    offset: float = 0.0

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def stored(self, rows: np.ndarray) -> np.ndarray:
        """A view of this dimension in `[points, point_size]` bytes."""
        return rows[:, self.position : self.position + self.dtype.itemsize].view(self.dtype)[:, 0]

    def values(self, rows: np.ndarray) -> np.ndarray:
        return self.stored(rows) * np.float64(self.scale) + self.offset if self.is_scaled else self.stored(rows)


def describe(name: str, dtype: np.dtype) -> bytes:
    """The descriptor of a plain dimension."""
    return DESCRIPTOR.pack(_TYPES.index(dtype.str[1:]) + 1, 0, name.encode(), *[0.0] * 6)


def read_extras(descriptors: bytes, start: int, stop: int) -> tuple[list[Extra], bytes]:
    """The dimensions in bytes `start` to `stop` of a record, and descriptors that cover exactly those bytes.

    Descriptors that reach past the record are left out. Bytes that nothing describes each become a dimension.
    """
    extras: list[Extra] = []
    kept = b""
    for offset in range(0, len(descriptors) - DESCRIPTOR.size + 1, DESCRIPTOR.size):
        descriptor = descriptors[offset : offset + DESCRIPTOR.size]
        found = _parse(descriptor, start)
        size = sum(extra.dtype.itemsize for extra in found)
        if start + size > stop:
            break
        extras, kept, start = extras + found, kept + descriptor, start + size
    rest = [Extra(f"extra_byte_{position - start}", np.dtype("u1"), position) for position in range(start, stop)]
    return extras + rest, kept + b"".join(describe(extra.name, extra.dtype) for extra in rest)


def _parse(descriptor: bytes, position: int) -> list[Extra]:
    kind, options, raw_name, *numbers = DESCRIPTOR.unpack(descriptor)
    name = raw_name.split(b"\0")[0].decode(errors="replace")
    if kind == 0:
        return [Extra(f"{name}_{index}", np.dtype("u1"), position + index) for index in range(options)]
    length, dtype = min((kind + 9) // 10, 3), np.dtype("<" + _TYPES[(kind - 1) % 10])
    return [
        Extra(
            f"{name}_{index}" if length > 1 else name,
            dtype,
            position + index * dtype.itemsize,
            numbers[index] if options & _HAS_SCALE else 1.0,
            numbers[3 + index] if options & _HAS_OFFSET else 0.0,
        )
        for index in range(length)
    ]
