"""Diagonals and traces. A diagonal is a strided slice of the flattened matrix."""

from numpy.typing import DTypeLike

from tape.eager.spec import as_shape, normalize_axes
from tape.eager.tensor import Tensor, TensorLike, operand
from tape.ops.shapes import moveaxis, reshape


def diagonal(a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements [i, i + offset] of two axes, along a new last axis."""
    a, (offset,) = operand(a), as_shape([offset])
    axes = normalize_axes("diagonal", (axis1, axis2), a.ndim)
    if axes[0] > axes[1]:  # in their own order, the axes usually flatten without a copy
        axes, offset = axes[::-1], -offset
    if axes != (a.ndim - 2, a.ndim - 1):
        a = moveaxis(a, axes, (-2, -1))
    *batch, rows, columns = a.shape
    row, column = max(-offset, 0), max(offset, 0)
    start, count = row * columns + column, max(min(rows - row, columns - column), 0)
    flat = reshape(a, (*batch, rows * columns))
    return flat[..., start : start + count * (columns + 1) : columns + 1]


def trace(
    a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """The sum along a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)
