"""Pickled lists of NumPy arrays, read without running any code that the file names."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from tf_seg.errors import TfSegError


class _Dtype:
    """Stands in for `numpy.dtype`, which would also build arrays of pointers."""

    def __init__(self, code: Any, *flags: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "iuf":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray` and for the function that rebuilds one."""

    def __init__(self, *placeholder: Any) -> None:
        pass

    def __setstate__(self, state: tuple) -> None:
        _, shape, kind, fortran, data = state
        self.values = np.frombuffer(data, kind.dtype).reshape(shape, order="F" if fortran else "C")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case ("numpy", "ndarray") | ("numpy.core.multiarray" | "numpy._core.multiarray", "_reconstruct"):
                return _Array
            case "numpy", "dtype":
                return _Dtype
            case "_codecs", "encode":  # how Python 3 writes bytes for Python 2
                return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def read_array_lists(path: Path, count: int) -> list[list[np.ndarray]]:
    """The first `count` pickles of a file, each a list of numeric arrays."""
    with path.open("rb") as file:
        try:
            return [[array.values for array in _Unpickler(file, encoding="bytes").load()] for _ in range(count)]
        except (pickle.UnpicklingError, EOFError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise TfSegError(f"{path} is not {count} lists of plain arrays: {error}. Download it again.") from None
