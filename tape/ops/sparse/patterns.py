"""Where a sparse array's stored elements lie. That is plain NumPy data, and never changes."""

from __future__ import annotations

import functools
import importlib
from typing import Any, TypeAlias

import numpy as np

from tape.core.errors import ArgumentError
from tape.core.tensor import Tensor, from_array
from tape.kernels.runtime.layout import Array, Shape
from tape.ops.math.special.families import scipy_special

SciPyArray: TypeAlias = Any  # one of SciPy's sparse arrays or matrices

FORMATS = "coo", "csr", "csc"


def scipy_sparse() -> Any:
    scipy_special("a sparse array")  # which says how to install SciPy, if that is missing
    return importlib.import_module("scipy.sparse")


class Pattern:
    """`arrays` has the coordinates of the format "coo", or else `indices` and `indptr`.

    Native kernels trust them, so they are checked here or made by SciPy, and are read-only.
    """

    def __init__(self, format: str, shape: Shape, *arrays: Array) -> None:
        self.format, self.shape, self.size = format, tuple(map(int, shape)), len(arrays[0])
        dtype = np.int32 if max(self.size, *self.shape) < 2**31 else np.int64
        self.arrays = tuple([_frozen(np.array(x, dtype)) for x in arrays])

    @staticmethod
    def checked(format: str, shape: Shape, *arrays: Array) -> Pattern:
        if format == "coo":
            bounded = [*zip(arrays, shape, strict=True)]
        else:
            (indices, indptr), (major, minor) = arrays, shape[:: 1 if format == "csr" else -1]
            ends = (len(indptr), indptr[0], indptr[-1]) == (major + 1, 0, len(indices))
            if not ends or (indptr[1:] < indptr[:-1]).any():
                raise ArgumentError(f"indptr must rise from 0 to {len(indices)} in {major} steps")
            bounded = [(indices, minor)]
        for index, size in bounded:
            if index.size and not 0 <= index.min() <= index.max() < size:
                raise ArgumentError(f"a sparse array of shape {shape} has an index out of range")
        return Pattern(format, shape, *arrays)

    def matrix(self, data: Array, kind: str = "array") -> SciPyArray:
        """One of SciPy's, with this data and its own copy of the indices."""
        arrays = [x.copy() for x in self.arrays]
        parts = (data, tuple(arrays)) if self.format == "coo" else (data, *arrays)
        return getattr(scipy_sparse(), f"{self.format}_{kind}")(parts, shape=self.shape)

    def operands(self) -> list[Tensor]:
        return [*map(from_array, self.arrays)]

    @functools.cached_property
    def coords(self) -> tuple[Array, ...]:
        if self.format == "coo":
            return self.arrays
        minor, indptr = self.arrays
        major = _frozen(np.arange(len(indptr) - 1, dtype=minor.dtype).repeat(np.diff(indptr)))
        return (major, minor) if self.format == "csr" else (minor, major)

    @property
    def keys(self) -> Array:
        """Each element's position in the flattened array."""
        return np.asarray(np.ravel_multi_index(self.coords, self.shape))

    @functools.cached_property
    def transposed(self) -> Pattern:
        """The pattern of the transpose, for the same data."""
        format = {"csr": "csc", "csc": "csr"}.get(self.format, "coo")
        arrays = self.arrays[::-1] if format == "coo" else self.arrays
        return Pattern(format, self.shape[::-1], *arrays)

    def __eq__(self, other: object) -> bool:
        if (
            not isinstance(other, Pattern)
            or self.format != other.format
            or self.shape != other.shape
        ):
            return False
        return self is other or all(map(np.array_equal, self.arrays, other.arrays))

    def __hash__(self) -> int:
        sample = self.arrays[0][:: 1 + self.size // 64]
        return hash((self.format, self.shape, self.size, sample.tobytes()))

    def __reduce__(self) -> tuple[object, ...]:
        return Pattern.checked, (self.format, self.shape, *self.arrays)

    def __repr__(self) -> str:
        return f"<{self.format} pattern of {self.size} elements in {self.shape}>"


@functools.lru_cache(maxsize=8)  # so that assembling the same triplets again needs no sort
def merged(pattern: Pattern, format: str) -> tuple[Pattern, Array | None]:
    """The pattern in a format, sorted and without repeats, and the place in that of each element.
    The places are None if no element moves."""
    order = -1 if format == "csc" else 1
    shape = pattern.shape[::order]
    keys, places = np.asarray(np.ravel_multi_index(pattern.coords[::order], shape)), None
    if (keys[1:] <= keys[:-1]).any():
        keys, places = np.unique(keys, return_inverse=True)
    elif format == pattern.format:
        return pattern, None
    arrays = np.unravel_index(keys, shape)
    if format != "coo":
        arrays = arrays[1], np.searchsorted(arrays[0], np.arange(shape[0] + 1))
    return Pattern(format, pattern.shape, *arrays), places


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
