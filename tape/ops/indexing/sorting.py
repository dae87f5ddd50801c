"""Sorting and searching. NumPy finds the positions, and a gather carries the gradient."""

from typing import Literal, NamedTuple

import numpy as np

from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.spec import TensorSpec, normalize_axis
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array, Layout
from tape.ops.basic.batching import BATCHING, along_axis, looping
from tape.ops.basic.opaque import run_numpy
from tape.ops.indexing.rearranging import flip
from tape.ops.indexing.selecting import along, take, take_along_axis

__all__ = [
    "argsort",
    "isin",
    "searchsorted",
    "sort",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]


def _order(x: Layout, *, axis: int = -1) -> TensorSpec:
    normalize_axis("ArgSort", axis, x.ndim)
    return TensorSpec(x.shape, np.int64)


def _argsort(x: Array, *, axis: int) -> Array:
    """Without ties there is only one order, which NumPy's unstable sort finds much sooner."""
    order = np.argsort(x, axis)
    ordered = np.take_along_axis(x, order, axis).swapaxes(0, axis)
    return order if (ordered[:-1] < ordered[1:]).all() else np.argsort(x, axis, kind="stable")


def _places(table: Layout, x: Layout, *, side: str = "left") -> TensorSpec:
    if table.ndim != 1:
        raise ShapeError(f"SearchSorted needs a vector to search, not an array of {table.shape}")
    if side not in ("left", "right"):
        raise ArgumentError(f"side must be 'left' or 'right', not {side!r}")
    return TensorSpec(x.shape, np.int64)


ARGSORT = OpDef("ArgSort", _order, _argsort)
BATCHING[ARGSORT] = along_axis
SEARCHSORTED = OpDef("SearchSorted", _places, np.searchsorted)
ISIN = OpDef("IsIn", lambda x, table, *, invert=False: TensorSpec(x.shape, bool), np.isin)
BATCHING[ISIN] = looping


def argsort(
    x: TensorLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort along an axis. Equal elements always keep their order."""
    x, axis = along("argsort", x, axis)
    if descending:
        return x.shape[axis] - 1 - flip(apply(ARGSORT, flip(x, axis), axis=axis), axis)
    return apply(ARGSORT, x, axis=axis)


def sort(
    x: TensorLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The elements in order along an axis. Each takes its gradient back to where it came from."""
    return take_along_axis(x, argsort(x, axis, descending=descending), axis)


def searchsorted(
    x1: TensorLike,
    x2: TensorLike,
    /,
    side: Literal["left", "right"] = "left",
    sorter: TensorLike | None = None,
) -> Tensor:
    """Where each element of `x2` would go in the sorted vector `x1`."""
    return apply(SEARCHSORTED, x1 if sorter is None else take(x1, sorter, 0), x2, side=side)


def isin(x1: TensorLike, x2: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is among those of `x2`, or with `invert` whether it is not."""
    return apply(ISIN, x1, x2, invert=bool(invert))


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: TensorLike, /) -> UniqueAll:
    """The distinct values in order, where each first occurs, where each element is among them,
    and how often each occurs. A value's gradient goes to its first occurrence."""
    _, first, inverse, counts = run_numpy(np.unique_all, x)
    return UniqueAll(take(x, first), first, inverse, counts)


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The distinct values, and where each element is among them."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct values, in order."""
    return unique_all(x).values
