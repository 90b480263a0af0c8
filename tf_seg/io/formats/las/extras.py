"""The descriptors of a LAS file's extra dimensions (ASPRS LAS 1.4 R15, table 24)."""

import struct
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

DESCRIPTOR = struct.Struct("<2xBB32s4x24s48x3d3d32s")
NAME_BYTES = 32
# The description of a dimension that holds a model's results, which a later labelling may replace.
_OURS = b"Computed by tf-seg"
# Type n is `_TYPES[n - 1]`. Types 11 to 30 are pairs and triples of these, and type 0 is bytes of no type.
_TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
_OPTIONS = 3
_HAS_NO_DATA, _HAS_MINIMUM, _HAS_MAXIMUM, _HAS_SCALE, _HAS_OFFSET = 1, 2, 4, 8, 16


@dataclass(frozen=True)
class Extra:
    """One number in each point record, `position` bytes in. The stored value `no_data` means that it is missing."""

    name: str
    dtype: np.dtype
    position: int
    scale: float = 1.0
    offset: float = 0.0
    no_data: np.generic | None = None
    is_ours: bool = False

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def stored(self, rows: np.ndarray) -> np.ndarray:
        """A view of this dimension in `[points, point_size]` bytes."""
        return rows[:, self.position : self.position + self.dtype.itemsize].view(self.dtype)[:, 0]

    def values(self, rows: np.ndarray) -> np.ndarray:
        """The numbers that are meant, with NaN for those that are missing."""
        stored = self.stored(rows)
        values = stored * np.float64(self.scale) + self.offset if self.is_scaled else stored
        return values if self.no_data is None else np.where(stored == self.no_data, np.float32("nan"), values)


def describe(name: str, dtype: np.dtype, is_ours: bool = False) -> bytes:
    """The descriptor of a plain dimension."""
    return DESCRIPTOR.pack(_TYPES.index(dtype.str[1:]) + 1, 0, name.encode(), b"", *[0.0] * 6, _OURS * is_ours)


def without_limits(descriptors: bytes, names: Collection[str]) -> bytes:
    """The same descriptors, but that those of the named dimensions declare no minimum or maximum."""
    edited = bytearray(descriptors)
    for offset in _offsets(descriptors):
        descriptor = descriptors[offset : offset + DESCRIPTOR.size]
        if descriptor[_OPTIONS - 1] and any(extra.name in names for extra in _parse(descriptor, 0)):
            edited[offset + _OPTIONS] &= ~(_HAS_MINIMUM | _HAS_MAXIMUM)
    return bytes(edited)


def _offsets(descriptors: bytes) -> range:
    return range(0, len(descriptors) - DESCRIPTOR.size + 1, DESCRIPTOR.size)


def read_extras(descriptors: bytes, start: int, stop: int) -> tuple[list[Extra], bytes]:
    """The dimensions in bytes `start` to `stop` of a record, and descriptors that cover exactly those bytes.

    Descriptors that reach past the record are left out. Bytes that nothing describes each become a dimension.
    """
    extras: list[Extra] = []
    kept = b""
    for offset in _offsets(descriptors):
        descriptor = descriptors[offset : offset + DESCRIPTOR.size]
        found = _parse(descriptor, start)
        size = sum(extra.dtype.itemsize for extra in found)
        if start + size > stop:
            break
        extras, kept, start = extras + found, kept + descriptor, start + size
    rest = [Extra(f"extra_byte_{position - start}", np.dtype("u1"), position) for position in range(start, stop)]
    return extras + rest, kept + b"".join(describe(extra.name, extra.dtype) for extra in rest)


def _parse(descriptor: bytes, position: int) -> list[Extra]:
    kind, options, raw_name, raw_no_data, *numbers, description = DESCRIPTOR.unpack(descriptor)
    name = raw_name.split(b"\0")[0].decode(errors="replace")
    if kind == 0:
        return [Extra(f"{name}_{index}", np.dtype("u1"), position + index) for index in range(options)]
    length, dtype = min((kind + 9) // 10, 3), np.dtype("<" + _TYPES[(kind - 1) % 10])
    # It is stored in the widest type of its kind, and may lie outside the dimension's own.
    with np.errstate(over="ignore"):
        no_data = np.frombuffer(raw_no_data, f"<{dtype.kind}8")
        no_data = no_data.astype(dtype) if dtype.kind == "f" else no_data
    return [
        Extra(
            f"{name}_{index}" if length > 1 else name,
            dtype,
            position + index * dtype.itemsize,
            numbers[index] if options & _HAS_SCALE else 1.0,
            numbers[3 + index] if options & _HAS_OFFSET else 0.0,
            no_data[index] if options & _HAS_NO_DATA else None,
            description.rstrip(b"\0") == _OURS,
        )
        for index in range(length)
    ]
