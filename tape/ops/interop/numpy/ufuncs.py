"""The methods of ufuncs, such as `np.add.reduce` and `np.multiply.outer`."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.arrays import as_array
from tape.core.errors import ArgumentError, IndexingError, ShapeError
from tape.core.execute import apply
from tape.core.spec import Axes, normalize_axes, reduced_shape
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.runtime.layout import Array
from tape.ops.basic import elementwise
from tape.ops.basic.aliases import unlinked
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.creation import arange, full
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.opaque import run_numpy
from tape.ops.basic.shapes import broadcast_to, concat, moveaxis, reshape, stack
from tape.ops.indexing.gathering import SCATTER_ADD
from tape.ops.indexing.rearranging import unstack
from tape.ops.indexing.selecting import along, as_indices, part, take_along_axis
from tape.ops.indexing.setitem import add_few
from tape.ops.interop.numpy import reductions
from tape.ops.interop.numpy.signatures import unsupported
from tape.ops.interop.protocols import IMPLEMENTATIONS, UFUNC_METHODS, Unsupported

_REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
    np.fmax: reductions.nanmax,
    np.fmin: reductions.nanmin,
}
_CHOOSING = np.maximum, np.minimum, np.fmax, np.fmin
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
    if (indices := as_indices(indices)).ndim != 1 or indices.dtype.kind not in "iu":
        raise ArgumentError(f"reduceat needs a vector of integers, not {indices._layout}")
    starts, size, x = as_array(indices, np.int64), x.shape[axis], moveaxis(x, axis, 0)
    if (stray := starts[(starts < 0) | (starts >= size)]).size:
        raise IndexingError(f"the index {stray[0]} does not lie in an axis of size {size}")
    counts = np.maximum(np.diff(starts, append=size) - 1, 0)  # of the elements after each start
    segments = np.repeat(np.arange(len(starts)), counts)
    later = np.arange(len(segments)) + (starts + 1 - np.cumsum(counts) + counts)[segments]
    return unlinked(moveaxis(_combined_at(ufunc, x[starts], segments, x[later]), 0, axis))


def outer(ufunc: np.ufunc, a: TensorLike, b: TensorLike) -> Any:
    a, b = asarray(a), asarray(b)
    return IMPLEMENTATIONS[ufunc](reshape(a, a.shape + (1,) * b.ndim), b)


def at(ufunc: np.ufunc, a: Tensor, indices: Any, *operands: TensorLike) -> None:
    if (ufunc.nin, ufunc.nout, len(operands)) != (2, 1, 1):
        raise Unsupported(f"on tensors, np.{ufunc.__name__}.at needs a ufunc of two operands")
    if ufunc is np.add and isinstance(a, Tensor) and add_few(a, indices, *operands):
        return
    places = reshape(arange(a.size), a.shape)[indices]
    dtype = result_type(a, *operands)
    updates = broadcast_to(astype(operands[0], dtype, copy=False), places.shape)
    flat = astype(reshape(a, -1), dtype, copy=False)
    a[...] = reshape(_combined_at(ufunc, flat, reshape(places, -1), reshape(updates, -1)), a.shape)


def _combined_at(ufunc: np.ufunc, base: Tensor, places: TensorLike, updates: Tensor) -> Tensor:
    """`base`, after `base[place] = ufunc(base[place], update)` for each pair in turn."""
    if ufunc in (np.add, np.subtract) and base.dtype.kind != "b":
        return apply(SCATTER_ADD, base, updates if ufunc is np.add else -updates, places, axis=0)
    values = concat([base, updates])
    if ufunc in _CHOOSING:
        return take_along_axis(values, run_numpy(_winners, ufunc, values, places)[0], 0)
    owners = np.concatenate([np.arange(len(base)), as_array(places)])
    order, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
    # Rows with equally many values are reduced together. With an identity to pad them up to
    # powers of two, there are only a few such groups.
    widths = counts if ufunc.identity is None else 1 << np.frexp(counts - 1)[1]
    starts, results = np.cumsum(counts) - counts, [base[:0]]
    for width in np.unique(widths).tolist():
        (rows,), turns = np.nonzero(widths == width), np.arange(width)[:, None]
        is_real = turns < counts[rows]
        block = values[order[starts[rows] + turns * is_real]]
        where = bool(is_real.all()) or is_real.reshape(is_real.shape + (1,) * (base.ndim - 1))
        results.append(reduce(ufunc, block, 0, base.dtype, where=where) if width > 1 else block[0])
    return concat(results)[np.argsort(np.argsort(widths, kind="stable"))]


def _winners(ufunc: np.ufunc, values: Array, places: Array) -> Array:
    """For each element of the base, the first row of `values` that has its final value."""
    count = len(values) - len(places)
    owners, best = np.concatenate([np.arange(count), places]), values[:count].copy()
    ufunc.at(best, places, values[count:])
    wins = (values == best[owners]) | (np.isnan(values) & np.isnan(best[owners]))
    rows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    first = np.full(best.shape, len(values))
    np.minimum.at(first, owners, np.where(wins, rows, len(values)))
    return first


UFUNC_METHODS.update({f.__name__: f for f in (reduce, accumulate, reduceat, outer, at)})
