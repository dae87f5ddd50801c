"""New tensors. One that holds a single value is a broadcast of it, and takes no memory."""

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tape.core.arrays import as_array
from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.sizes import Size, is_open
from tape.core.spec import TensorSpec, as_dtype, as_shape, broadcast_shapes, inexact
from tape.core.tensor import Tensor, TensorLike, from_array, operand, snapshot
from tape.kernels.plan import loops
from tape.kernels.runtime.layout import Array, DType, Shape
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import floor, where
from tape.ops.basic.shapes import BROADCAST_TO, RESHAPE
from tape.ops.basic.transfers import Place, to_device

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "linspace", "ones", "ones_like",
    "zeros", "zeros_like",
]  # fmt: skip


def _range(*, start: int, step: int, shape: Shape, dtype: DType) -> Array:
    return (start + step * np.arange(math.prod(shape))).astype(dtype).reshape(shape)


# Integers that depend on a size which a trace has left open. Others are constants.
RANGE = OpDef(
    "Range",
    lambda *, start, step, shape, dtype: TensorSpec(shape, dtype),
    _range,
    lambda program, out, **attrs: loops.copy(program, program.constant(_range(**attrs)), out),
    register=False,
)


def full(
    shape: int | Sequence[int],
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """A tensor with one value throughout."""
    return apply(BROADCAST_TO, asarray(fill_value, dtype, device=device), shape=as_shape(shape))


def zeros(
    shape: int | Sequence[int], dtype: DTypeLike | None = None, *, device: Place = None
) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0.0, dtype, device=device)


def ones(
    shape: int | Sequence[int], dtype: DTypeLike | None = None, *, device: Place = None
) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1.0, dtype, device=device)


def full_like(
    x: TensorLike,
    /,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """One value throughout, in the shape and dtype of `x`, and on its device."""
    x = snapshot(operand(x))  # a trace knows no devices
    device = device or x._layout.device
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device)


def zeros_like(x: TensorLike, /, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """Zeros, in the shape and dtype of `x`."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: TensorLike, /, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """Ones, in the shape and dtype of `x`."""
    return full_like(x, 1, dtype, device=device)


empty, empty_like = zeros, zeros_like  # which cost nothing


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """Evenly spaced values, as `range` gives them."""
    start, stop = (0, start) if stop is None else (start, stop)
    if is_open((start, stop)) and all(type(x) in (int, Size) for x in (start, stop, step)) and step:
        count = max(-((start - stop) // step), 0)
        return apply(RANGE, start=start, step=step, shape=(count,), dtype=as_dtype(dtype or int))
    bounds = [as_array(x)[()] if isinstance(x, Tensor) else x for x in (start, stop, step)]
    if bounds[2] == 0:
        raise ArgumentError("arange needs a step other than 0")
    return to_device(from_array(as_array(np.arange(*bounds, dtype=dtype))), device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """A matrix with ones on the diagonal that lies `k` above the main one."""
    rows, columns = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    if rows < 0 or columns < 0:
        raise ShapeError(f"eye cannot have the shape {rows, columns}")
    if is_open((rows, columns)):
        return astype(arange(rows)[:, None] + k == arange(columns), as_dtype(dtype))
    return to_device(from_array(np.eye(rows, columns, operator.index(k), as_dtype(dtype))), device)


def linspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: Place = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values along a new first axis, differentiable in both ends."""
    if (num := as_shape([num])[0]) < 0:
        raise ArgumentError(f"linspace cannot give {num} values")
    exact = inexact(result_type(start, stop))
    first, last = (asarray(end, exact, device=device) for end in (start, stop))
    rank = len(broadcast_shapes("linspace", first.shape, last.shape))
    index = apply(RESHAPE, arange(num), shape=(num, *[1] * rank))
    values = astype(index, exact) * ((last - first) / max(num - endpoint, 1)) + first
    if endpoint and num > 1:
        values = where(index == num - 1, last, values)
    if dtype is None:
        return values
    return astype(floor(values) if as_dtype(dtype).kind in "iu" else values, dtype)
