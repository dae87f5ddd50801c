"""The methods of ufuncs, such as `np.add.reduce` and `np.multiply.outer`."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError, IndexingError, ShapeError
from tape.core.execute import apply
from tape.core.spec import Axes, as_shape, normalize_axes, reduced_shape
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic import elementwise
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.creation import arange, full
from tape.ops.basic.shapes import broadcast_to, concat, moveaxis, reshape, stack
from tape.ops.indexing.gathering import SCATTER_ADD
from tape.ops.indexing.rearranging import unstack
from tape.ops.indexing.selecting import along, part
from tape.ops.interop.numpy import reductions
from tape.ops.interop.numpy.signatures import unsupported
from tape.ops.interop.protocols import IMPLEMENTATIONS, UFUNC_METHODS

_REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
    np.fmax: reductions.nanmax,
    np.fmin: reductions.nanmin,
}
_SCANS = {np.add: reductions.cumsum, np.multiply: reductions.cumprod}
# Their elements can be combined in pairs, which takes a logarithm of the steps.
_ASSOCIATIVE = {
    *(*_REDUCTIONS, np.hypot, np.logaddexp, np.logaddexp2, np.gcd, np.lcm),
    *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}


def _as_looped(ufunc: np.ufunc, x: TensorLike, dtype: DTypeLike | None) -> Tensor:
    """The array, in the dtype in which NumPy would fold it."""
    x = operand(x)
    return astype(x, ufunc.reduce(np.zeros(1, x.dtype), dtype=dtype).dtype)


def reduce(
    ufunc: np.ufunc,
    array: TensorLike,
    axis: Axes = 0,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    x, combine = _as_looped(ufunc, array, dtype), IMPLEMENTATIONS[ufunc]
    axes = normalize_axes(ufunc.__name__, axis if x.ndim else None, x.ndim)
    if ufunc in _REDUCTIONS:
        total = _REDUCTIONS[ufunc](x, axes, keepdims=keepdims, initial=initial, where=where)
        return astype(total, x.dtype, copy=False)
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ArgumentError(f"{ufunc.__name__} depends on order, so it can reduce only one axis")
    neutral = None if ufunc.identity is None else astype(ufunc.identity, x.dtype)
    if where is not True:
        if neutral is None:
            unsupported(f"{ufunc.__name__}.reduce", "where", where)
        x = elementwise.where(broadcast_to(where, x.shape), x, neutral)

    shape, others = reduced_shape(x.shape, axes, keepdims), reduced_shape(x.shape, axes, False)
    x = reshape(moveaxis(x, axes, range(len(axes))), (math.prod(x.shape[a] for a in axes), *others))
    # In a tie the neutral element would take a share of the gradient, so it joins only if it must.
    if (first := neutral if initial is None and len(x) < 2 else initial) is not None:
        x = concat([full((1, *others), first, x.dtype), x])
    if not len(x):
        raise ShapeError(f"{ufunc.__name__}.reduce has no value over an empty axis")
    while ufunc in _ASSOCIATIVE and (half := len(x) // 2):
        x = concat([combine(x[:half], x[half : 2 * half]), x[2 * half :]])
    return reshape(functools.reduce(combine, x), shape)


def accumulate(
    ufunc: np.ufunc, array: TensorLike, axis: int = 0, dtype: DTypeLike | None = None
) -> Tensor:
    x, axis = along(ufunc.__name__, _as_looped(ufunc, array, dtype), axis)
    combine, reach = IMPLEMENTATIONS[ufunc], 1
    if ufunc in _SCANS:
        return _SCANS[ufunc](x, axis, x.dtype)
    if ufunc not in _ASSOCIATIVE and x.shape[axis]:
        return stack(itertools.accumulate(unstack(x, axis=axis), combine), axis)
    while reach < x.shape[axis]:
        later = combine(part(x, axis, None, -reach), part(x, axis, reach, None))
        x, reach = concat([part(x, axis, None, reach), later], axis), 2 * reach
    return x


def reduceat(
    ufunc: np.ufunc, array: TensorLike, indices: Any, axis: int = 0, dtype: DTypeLike | None = None
) -> Tensor:
    x, axis = along(ufunc.__name__, _as_looped(ufunc, array, dtype), axis)
    starts, size = as_shape(indices), x.shape[axis]
    if not all(0 <= start < size for start in starts):
        raise IndexingError(f"the indices {starts} do not all lie in an axis of size {size}")
    runs = [part(x, axis, a, max(b, a + 1)) for a, b in itertools.pairwise((*starts, size))]
    return concat(
        [part(x, axis, 0, 0), *(reduce(ufunc, run, axis, x.dtype, True) for run in runs)], axis
    )


def outer(ufunc: np.ufunc, a: TensorLike, b: TensorLike) -> Any:
    a, b = asarray(a), asarray(b)
    return IMPLEMENTATIONS[ufunc](reshape(a, a.shape + (1,) * b.ndim), b)


def at(ufunc: np.ufunc, a: Tensor, indices: Any, *operands: TensorLike) -> None:
    if ufunc not in (np.add, np.subtract):
        advice = "Only np.add.at and np.subtract.at are."
        raise ArgumentError(f"np.{ufunc.__name__}.at is not supported on tensors", advice)
    places = reshape(arange(a.size), a.shape)[indices]
    updates = broadcast_to(IMPLEMENTATIONS[ufunc](a.dtype.type(0), *operands), places.shape)
    flat = astype(reshape(a, -1), updates.dtype, copy=False)
    a[...] = reshape(apply(SCATTER_ADD, flat, updates, places, axis=0), a.shape)


UFUNC_METHODS.update({f.__name__: f for f in (reduce, accumulate, reduceat, outer, at)})
