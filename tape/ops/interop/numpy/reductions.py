"""NumPy's reductions and scans, with `where` and `initial`, and their forms that skip NaN."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError
from tape.core.spec import Axes, inexact
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic import elementwise, reductions
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import full
from tape.ops.basic.elementwise import isnan, maximum, minimum, sqrt, squared_magnitude
from tape.ops.basic.shapes import broadcast_to
from tape.ops.indexing.selecting import along, count_nonzero
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.math import moments
from tape.ops.math.logical import logical_not
from tape.ops.math.scans import cumulative_prod, cumulative_sum

overrides(np.argmax)(reductions.argmax)
overrides(np.argmin)(reductions.argmin)
overrides(np.count_nonzero)(count_nonzero)
overrides(np.cumulative_sum)(cumulative_sum)
overrides(np.cumulative_prod)(cumulative_prod)


def _masked(a: TensorLike, where: TensorLike, neutral: float) -> Tensor:
    """The elements that count, and in place of the others a value that changes nothing."""
    a = operand(a)
    if where is True:
        return a
    return elementwise.where(broadcast_to(where, a.shape), a, a.dtype.type(neutral))


def _count(a: Tensor, where: TensorLike, axis: Axes, keepdims: bool) -> Tensor:
    return count_nonzero(broadcast_to(where, a.shape), axis, keepdims=keepdims)


def _seeded(combine: Callable[..., Tensor], total: Tensor, initial: TensorLike | None) -> Tensor:
    return total if initial is None else combine(total, astype(initial, total.dtype))


@overrides(np.sum)
def sum(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The sum over some axes, or all. Float32 is accumulated in float64."""
    if where is True and initial is None:
        return reductions.sum(a, axis, dtype, keepdims=keepdims)
    total = reductions.sum(_masked(a, where, 0), axis, dtype, keepdims=keepdims)
    return _seeded(elementwise.add, total, initial)


@overrides(np.prod)
def prod(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The product over some axes, or all."""
    total = reductions.prod(_masked(a, where, 1), axis, dtype, keepdims=keepdims)
    return _seeded(elementwise.multiply, total, initial)


def _extreme(
    largest: bool,
    a: TensorLike,
    axis: Axes,
    keepdims: bool,
    initial: TensorLike | None,
    where: TensorLike,
) -> Tensor:
    reduce = reductions.max if largest else reductions.min
    if initial is None:
        if where is not True:
            raise ArgumentError(f"{reduce.__name__} needs `initial` to go with `where`")
        return reduce(a, axis, keepdims=keepdims)
    a = operand(a)
    if not a.size:
        return full(reductions.sum(a, axis, keepdims=keepdims).shape, initial, a.dtype)
    best = reduce(_masked(a, where, _limit(a, not largest)), axis, keepdims=keepdims)
    return _seeded(maximum if largest else minimum, best, initial)


def _limit(a: Tensor, upper: bool) -> float:
    if a.dtype.kind in "iu":
        return np.iinfo(a.dtype).max if upper else np.iinfo(a.dtype).min
    return upper if a.dtype.kind == "b" else math.inf if upper else -math.inf


@overrides(np.max, np.amax)
def max(
    a: TensorLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The largest element. Ties share the gradient equally."""
    return _extreme(True, a, axis, keepdims, initial, where)


@overrides(np.min, np.amin)
def min(
    a: TensorLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The smallest element. Ties share the gradient equally."""
    return _extreme(False, a, axis, keepdims, initial, where)


@overrides(np.ptp)
def ptp(a: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@overrides(np.any)
def any(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, where: TensorLike = True
) -> Tensor:
    """Whether some element is nonzero."""
    return reductions.any(_masked(a, where, 0), axis, keepdims=keepdims)


@overrides(np.all)
def all(
    a: TensorLike, axis: Axes = None, *, keepdims: bool = False, where: TensorLike = True
) -> Tensor:
    """Whether every element is nonzero."""
    return reductions.all(_masked(a, where, 1), axis, keepdims=keepdims)


@overrides(np.mean)
def mean(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: TensorLike = True,
) -> Tensor:
    """The mean over some axes, or all."""
    if where is True:
        return reductions.mean(a, axis, dtype, keepdims=keepdims)
    a = operand(a)
    dtype = inexact(a.dtype) if dtype is None else dtype
    total = sum(a, axis, np.promote_types(dtype, np.float32), keepdims=keepdims, where=where)
    return astype(total / _count(a, where, axis, keepdims), dtype, copy=False)


def _masked_spread(
    a: Tensor,
    axis: Axes,
    ddof: float,
    keepdims: bool,
    where: TensorLike,
    centre: TensorLike | None,
    takes_root: bool,
) -> Tensor:
    centre = mean(a, axis, keepdims=True, where=where) if centre is None else centre
    deviations = _masked(a - centre, where, 0)
    freedom = maximum(_count(a, where, axis, keepdims) - ddof, 0)
    if takes_root:
        total, freedom = moments.euclidean_norm(deviations, axis, keepdims), sqrt(freedom)
    else:
        total = sum(squared_magnitude(deviations), axis, keepdims=keepdims)
    return astype(total / freedom, inexact(total.dtype), copy=False)


def _spread(takes_root: bool, skips_nan: bool) -> Callable[..., Tensor]:
    def spread(
        a: TensorLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: TensorLike = True,
        mean: TensorLike | None = None,
        correction: float | None = None,
    ) -> Tensor:
        """The variance, or its root: squared distances from the mean, over their count less
        `ddof`. Where it is 0, so is its gradient."""
        if correction is not None and ddof:
            raise ArgumentError("`ddof` and `correction` are one setting, so give only one")
        ddof = ddof if correction is None else correction
        a = operand(a) if dtype is None else astype(a, dtype, copy=False)
        where = _numbers(a, where) if skips_nan else where
        if where is True and mean is None:
            plain = moments.std if takes_root else moments.var
            return plain(a, axis, correction=ddof, keepdims=keepdims)
        result = _masked_spread(a, axis, ddof, keepdims, where, mean, takes_root)
        if skips_nan:
            result = elementwise.where(_count(a, where, axis, keepdims) > ddof, result, math.nan)
        return result

    return spread


overrides(np.var)(_spread(takes_root=False, skips_nan=False))
overrides(np.std)(_spread(takes_root=True, skips_nan=False))
overrides(np.nanvar)(_spread(takes_root=False, skips_nan=True))
overrides(np.nanstd)(_spread(takes_root=True, skips_nan=True))


@overrides(np.cumsum)
def cumsum(a: TensorLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running sum along an axis, or of the flattened array."""
    a, axis = along("cumsum", a, axis)
    return cumulative_sum(a, axis=axis, dtype=dtype)


@overrides(np.cumprod)
def cumprod(a: TensorLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running product along an axis, or of the flattened array."""
    a, axis = along("cumprod", a, axis)
    return cumulative_prod(a, axis=axis, dtype=dtype)


def _numbers(a: TensorLike, where: TensorLike = True) -> Tensor:
    """Which of the chosen elements are not NaN."""
    present = logical_not(isnan(a))
    return present if where is True else present & where


@overrides(np.nansum)
def nansum(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    return sum(a, axis, dtype, keepdims=keepdims, initial=initial, where=_numbers(a, where))


@overrides(np.nanprod)
def nanprod(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    return prod(a, axis, dtype, keepdims=keepdims, initial=initial, where=_numbers(a, where))


@overrides(np.nanmean)
def nanmean(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: TensorLike = True,
) -> Tensor:
    return mean(a, axis, dtype, keepdims=keepdims, where=_numbers(a, where))


def _nan_extreme(largest: bool) -> Callable[..., Tensor]:
    def extreme(
        a: TensorLike,
        axis: Axes = None,
        *,
        keepdims: bool = False,
        initial: TensorLike | None = None,
        where: TensorLike = True,
    ) -> Tensor:
        a, numbers = operand(a), _numbers(a)
        best = _extreme(
            largest, _masked(a, numbers, _limit(a, not largest)), axis, keepdims, initial, where
        )
        if initial is not None or a.dtype.kind in "biu":
            return best
        return elementwise.where(any(numbers, axis, keepdims=keepdims), best, math.nan)

    return extreme


nanmax = overrides(np.nanmax)(_nan_extreme(largest=True))
nanmin = overrides(np.nanmin)(_nan_extreme(largest=False))


@overrides(np.nancumsum)
def nancumsum(a: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    return cumsum(_masked(a, _numbers(a), 0), axis, dtype)


@overrides(np.nancumprod)
def nancumprod(a: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    return cumprod(_masked(a, _numbers(a), 1), axis, dtype)
