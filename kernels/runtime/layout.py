"""How an array lies in memory: all that a plan needs to know of it."""

import enum
import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

NATIVE_DTYPES = frozenset(map(np.dtype, "?bBhHiIqQfd"))  # NumPy computes the others


class Kind(enum.Enum):
    """What a layout describes, beyond its numbers."""

    OWNED = enum.auto()  # an array that nobody will change
    BORROWED = enum.auto()  # an array that its owner may change, once the op is over
    WEAK = enum.auto()  # a Python scalar, which yields to arrays in promotion

    __hash__ = object.__hash__  # Enum's own is written in Python


class Layout:
    """A shape, a dtype and strides in bytes.

    Equal layouts are one object (see `layout`), so a plan is found by hashing identities.
    A value that is no array here, such as a traced one, has strides of None, and may have a device.
    """

    __slots__ = ("__weakref__", "contiguous", "device", "dtype", "kind", "shape", "size", "strides")

    def __init__(
        self, shape: Shape, dtype: DType, strides: Shape | None, kind: Kind, device: Any
    ) -> None:
        self.shape, self.dtype, self.kind, self.device = shape, dtype, kind, device
        self.strides: Shape = strides  # type: ignore[assignment]
        self.size = math.prod(shape)
        self.contiguous = strides is not None and strides == c_strides(shape, dtype.itemsize)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __reduce__(self) -> tuple[Any, ...]:
        return layout, (self.shape, self.dtype, self.strides, self.kind, self.device)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


_interned: weakref.WeakValueDictionary[tuple[object, ...], Layout] = weakref.WeakValueDictionary()


@functools.lru_cache(maxsize=4096)
def layout(
    shape: Shape, dtype: DType, strides: Shape | None, kind: Kind = Kind.OWNED, device: Any = None
) -> Layout:
    """The one layout with these properties. A stride that is never taken counts as 0."""
    if strides is not None:
        strides = tuple(0 if n == 1 or 0 in shape else s for n, s in zip(shape, strides))
    rest = dtype, strides, kind, device
    # In a trace a size may be a symbol, which is told from others as an object.
    key = (*[n if issubclass(type(n), int | np.integer) else (id(n),) for n in shape], *rest)
    return _interned.get(key) or _interned.setdefault(key, Layout(shape, *rest))


@functools.lru_cache(maxsize=4096)
def contiguous(shape: Shape, dtype: DType) -> Layout:
    """The layout of a fresh array."""
    return layout(shape, dtype, c_strides(shape, dtype.itemsize))


def layout_of(array: Array, kind: Kind = Kind.OWNED) -> Layout:
    return layout(array.shape, array.dtype, array.strides, kind)


def contents(array: Array) -> bytes:
    """Equal for two arrays of one shape and dtype only if they are the same, bit for bit."""
    return repr(array.tolist()).encode() if array.dtype.kind == "T" else array.tobytes()


def c_strides(shape: Sequence[int], itemsize: int) -> Shape:
    """Strides in C order, with 0 for those that are never taken."""
    strides, step = [], 0 if 0 in shape else itemsize
    for size in reversed(shape):
        strides.append(0 if size == 1 else step)
        step *= size
    return tuple(reversed(strides))


def broadcast_strides(source: Layout, shape: Shape) -> Shape:
    """The strides with which `source` reads as an array of a shape that it broadcasts to."""
    return (0,) * (len(shape) - source.ndim) + source.strides
