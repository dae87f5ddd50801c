"""NumPy's functions that make a new array after the pattern of a tensor, or from its values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ShapeError
from tape.core.tensor import Tensor, TensorLike, operand, snapshot
from tape.ops.basic import creation
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import arange, eye, full, zeros
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import exp, log, pow, where
from tape.ops.basic.shapes import broadcast_to, concat, moveaxis, reshape
from tape.ops.basic.transfers import Place
from tape.ops.indexing.rearranging import flip
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.math.scans import cumulative_prod


@overrides(np.full_like)
def full_like(
    a: Tensor,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: int | Sequence[int] | None = None,
    *,
    device: Place = None,
) -> Tensor:
    a = operand(a)
    dtype = a.dtype if dtype is None else dtype
    device = device or snapshot(a)._layout.device  # a trace knows no devices
    return full(a.shape if shape is None else shape, fill_value, dtype, device=device)


def _filled_like(value: int) -> Callable[..., Tensor]:
    def like(
        a: Tensor,
        /,
        dtype: DTypeLike | None = None,
        order: str = "K",
        subok: bool = True,
        shape: int | Sequence[int] | None = None,
        *,
        device: Place = None,
    ) -> Tensor:
        return full_like(a, value, dtype, shape=shape, device=device)

    return like


overrides(np.zeros_like, np.empty_like)(_filled_like(0))
overrides(np.ones_like)(_filled_like(1))


@overrides(np.linspace)
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Place = None,
) -> Any:
    values = creation.linspace(start, stop, num, dtype=dtype, device=device, endpoint=endpoint)
    values, steps = moveaxis(values, 0, axis), num - endpoint
    if retstep:
        return values, (operand(stop) - start) / steps if steps > 0 else math.nan
    return values


@overrides(np.logspace)
def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    if operand(base).ndim:
        start = operand(start) + zeros(operand(base).shape, bool)
    values = moveaxis(pow(base, linspace(start, stop, num, endpoint)), 0, axis)
    return values if dtype is None else astype(values, dtype)


@overrides(np.geomspace)
def geomspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    start, stop = (astype(x, result_type(start, stop, float)) for x in (start, stop))
    ratios = exp(linspace(0.0, log(stop / start), num, endpoint))
    values = start * concat([creation.ones_like(ratios[:1]), ratios[1:]])
    if endpoint and num > 1:
        values = concat([values[:-1], broadcast_to(stop, values[-1:].shape)])
    values = moveaxis(values, 0, axis)
    return values if dtype is None else astype(values, dtype)


@overrides(np.diag)
def diag(v: Tensor, k: int = 0) -> Tensor:
    if v.ndim == 2:
        return v.diagonal(k)
    if v.ndim != 1:
        raise ShapeError(f"diag needs a vector or a matrix, not an array of {v.shape}")
    margin = zeros(abs(k), v.dtype)
    row = concat([margin, v] if k > 0 else [v, margin])
    return where(eye(len(row), k=k, dtype=bool), row, v.dtype.type(0))


@overrides(np.diagflat)
def diagflat(v: Tensor, k: int = 0) -> Tensor:
    return diag(reshape(v, -1), k)


@overrides(np.vander)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1:
        raise ShapeError(f"vander needs a vector, not an array of {x.shape}")
    factors = where(
        arange(len(x) if N is None else N) > 0, astype(x, result_type(x, int))[:, None], 1
    )
    powers = cumulative_prod(factors, axis=1)
    return powers if increasing else flip(powers, 1)
