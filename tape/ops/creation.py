"""New tensors. One that holds a single value is a broadcast of it, and takes no memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tape.eager.execute import apply
from tape.eager.spec import as_shape
from tape.eager.tensor import Tensor, TensorLike, as_array, from_array, operand
from tape.ops.casts import asarray
from tape.ops.shapes import BROADCAST_TO

__all__ = ["arange", "full", "full_like", "ones", "ones_like", "zeros", "zeros_like"]


def full(
    shape: int | Sequence[int], fill_value: TensorLike, dtype: DTypeLike | None = None
) -> Tensor:
    """A tensor with one value throughout."""
    return apply(BROADCAST_TO, asarray(fill_value, dtype), shape=as_shape(shape))


def zeros(shape: int | Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0.0, dtype)


def ones(shape: int | Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1.0, dtype)


def full_like(x: TensorLike, /, fill_value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """One value throughout, in the shape and dtype of `x`."""
    x = operand(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def zeros_like(x: TensorLike, /, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros, in the shape and dtype of `x`."""
    return full_like(x, 0, dtype)


def ones_like(x: TensorLike, /, dtype: DTypeLike | None = None) -> Tensor:
    """Ones, in the shape and dtype of `x`."""
    return full_like(x, 1, dtype)


def arange(
    start: float, /, stop: float | None = None, step: float = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """Evenly spaced values, as `range` gives them."""
    start, stop = (0, start) if stop is None else (start, stop)
    return from_array(as_array(np.arange(start, stop, step, dtype=dtype)))
