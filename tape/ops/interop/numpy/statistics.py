"""Weighted means, covariances and counts."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.spec import Axes, inexact, normalize_axes, shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import asarray, astype, conj, real, stop_gradient
from tape.ops.basic.creation import eye, full, linspace, zeros
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import clip, maximum, sqrt, where
from tape.ops.basic.opaque import run_numpy
from tape.ops.basic.reductions import mean
from tape.ops.basic.shapes import concat, expand_dims, moveaxis, reshape, squeeze
from tape.ops.indexing.gathering import SCATTER_ADD
from tape.ops.indexing.sorting import searchsorted
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.math.scans import diff


@overrides(np.average)
def average(
    a: TensorLike,
    axis: Axes = None,
    weights: TensorLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    a = operand(a)
    axes = normalize_axes("average", axis, a.ndim)
    sizes = tuple([a.shape[each] for each in axes])
    if weights is None:
        result = mean(a, axes, keepdims=keepdims)
        total = asarray(math.prod(sizes), result.dtype)
    else:
        weights = astype(weights, result_type(inexact(a.dtype), weights), copy=False)
        if shapes_differ(weights.shape, a.shape):
            if axis is None or shapes_differ(weights.shape, sizes):
                raise ShapeError(f"weights of {weights.shape} do not fit axis {axis} of {a.shape}")
            weights = moveaxis(
                expand_dims(weights, range(len(axes), a.ndim)), range(len(axes)), axes
            )
        total = weights.sum(axes, keepdims=keepdims)
        result = (a * weights).sum(axes, keepdims=keepdims) / total
    return (result, full(result.shape, total)) if returned else result


def _variables(x: TensorLike, in_rows: bool) -> Tensor:
    """A matrix with a row for each variable."""
    x = operand(x)
    if x.ndim > 2:
        raise ShapeError(f"cov needs vectors or matrices, not an array of {x.shape}")
    return reshape(x, (1, x.size)) if x.ndim < 2 else x if in_rows else x.T


@overrides(np.cov)
def cov(
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    x = concat([_variables(each, rowvar) for each in (m, y) if each is not None])
    x = astype(x, result_type(x, float) if dtype is None else dtype, copy=False)
    ddof = int(not bias) if ddof is None else ddof
    given = [astype(w, real(x).dtype) for w in (fweights, aweights) if w is not None]
    if any(shapes_differ(w.shape, x.shape[1:]) for w in given):
        raise ShapeError(f"cov needs a weight for each of the {x.shape[1]} observations")
    if given:
        weights = math.prod(given[1:], start=given[0])
        total = weights.sum()
        centred = x - (x * weights).sum(1, keepdims=True) / total
        lost = 1 if aweights is None else (weights * given[-1]).sum() / total
        return squeeze(centred @ conj(centred * weights).T / maximum(total - ddof * lost, 0))
    centred = x - x.mean(1, keepdims=True)
    return squeeze(centred @ conj(centred).T / max(x.shape[1] - ddof, 0))


@overrides(np.corrcoef)
def corrcoef(
    x: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = sqrt(where(eye(len(c), dtype=bool), real(c), 0).sum(0))
    c = c / spread[:, None] / spread
    return c if c.dtype.kind == "c" else clip(c, -1, 1)  # only rounding can exceed these


@overrides(np.bincount)
def bincount(x: TensorLike, /, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    x = operand(x)
    (counts,) = run_numpy(np.bincount, x, minlength=minlength)
    if weights is None:
        return counts
    return apply(SCATTER_ADD, zeros(counts.shape), astype(weights, float), astype(x, int), axis=0)


@overrides(np.histogram)
def histogram(
    a: TensorLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, Tensor]:
    """Differentiable in the weights and, through the edges, in what those are made from."""
    a = operand(a)
    if weights is None:
        counts, edges = run_numpy(np.histogram, a, bins, range)
    else:
        (edges,) = run_numpy(np.histogram_bin_edges, a, bins, range)
    fixed, are_given = edges, not isinstance(bins, str) and operand(bins).ndim
    if are_given:
        edges = astype(bins, edges.dtype)
    elif range is not None or a.size:
        low, high = (a.min(), a.max()) if range is None else range
        moving = linspace(low, high, len(edges), dtype=edges.dtype)
        edges = edges + (moving - stop_gradient(moving))  # NumPy's values, with these gradients
    if weights is not None:
        weights = operand(weights)
        if shapes_differ(weights.shape, a.shape):
            raise ArgumentError(f"weights of {weights.shape} do not fit an array of {a.shape}")
        a, count = stop_gradient(a), len(edges) - 1
        is_inside = (a >= fixed[0]) & (a <= fixed[-1])
        if are_given:
            places = searchsorted(fixed, a, "right") - 1
        else:  # arithmetic finds the nearest edge, and a comparison the side of it
            position = (astype(a, float) - fixed[0]) / (astype(fixed[-1], float) - fixed[0]) * count
            nearest = astype(where(is_inside, position + 0.5, 0), int)
            places = nearest - (a < fixed[nearest])
        inside, places = where(is_inside, weights, 0), clip(places, 0, count - 1)
        counts = apply(SCATTER_ADD, zeros(count, inside.dtype), inside, places, axis=0)
    return counts / diff(edges) / counts.sum() if density else counts, edges
