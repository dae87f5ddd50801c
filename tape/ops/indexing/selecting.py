"""Functions that pick elements by their positions."""

import numpy as np

from tape.core.errors import ShapeError
from tape.core.execute import apply, apply_all
from tape.core.spec import Axes, normalize_axis
from tape.core.tensor import Tensor, TensorLike, operand, snapshot
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import arange
from tape.ops.basic.reductions import sum
from tape.ops.basic.shapes import reshape
from tape.ops.indexing.gathering import GATHER, NONZERO

__all__ = ["count_nonzero", "nonzero", "take", "take_along_axis"]


def along(name: str, x: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """An operand and its axis from the front. With no axis, it is flattened."""
    if axis is None:
        return reshape(x, -1), 0
    x = operand(x)
    return x, normalize_axis(name, axis, x.ndim)


def part(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    """A slice of one axis."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


def as_indices(indices: TensorLike) -> Tensor:
    """An operand in which bools count as 0 and 1, and an empty list as integers."""
    indices = operand(indices)
    return astype(indices, np.int64) if indices.dtype.kind == "b" or not indices.size else indices


def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """The elements at some positions along an axis, or in the flattened array."""
    x, axis = along("take", x, axis)
    return apply(GATHER, x, as_indices(indices), axis=axis)


def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int | None = -1) -> Tensor:
    """From each line along an axis, the elements that the same line of `indices` names."""
    x, axis = along("take_along_axis", x, axis)
    indices = operand(indices)
    if indices.ndim != x.ndim:
        raise ShapeError(f"take_along_axis cannot index {x.shape} by an array of {indices.shape}")
    device = snapshot(x)._layout.device  # a trace knows no devices
    lines = [arange(size, device=device) for size in x.shape]
    grid = [line[(..., *[None] * later)] for line, later in zip(lines, range(x.ndim)[::-1])]
    return apply(GATHER, x, *grid[:axis], indices, *grid[axis + 1 :], axis=0)


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero."""
    x = operand(x)
    if not x.ndim:
        raise ShapeError("nonzero needs at least one axis")
    return tuple(apply_all(NONZERO, [x], {}))


def count_nonzero(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return sum(astype(x, bool, copy=False), axis, keepdims=keepdims)
