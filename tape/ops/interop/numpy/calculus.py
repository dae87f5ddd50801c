"""Differences, integrals, interpolation, convolution and polynomials."""

import math
from typing import Any

import numpy as np

from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.spec import Axes, inexact, normalize_axes, shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import asarray, astype, conj, identity
from tape.ops.basic.creation import arange, eye, full, zeros, zeros_like
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import abs, chain, clip, isnan, where
from tape.ops.basic.shapes import concat, expand_dims, moveaxis
from tape.ops.indexing.rearranging import flip
from tape.ops.indexing.selecting import along, nonzero, part, take
from tape.ops.indexing.sorting import argsort, searchsorted
from tape.ops.interop.numpy.creation import vander
from tape.ops.interop.numpy.shapes import at_least, ravel
from tape.ops.interop.numpy.signatures import overrides, unsupported
from tape.ops.linalg.decompositions import eigvals
from tape.ops.linalg.solvers import lstsq
from tape.ops.math.convolving import CONVOLVE
from tape.ops.math.moments import euclidean_norm
from tape.ops.math.scans import cumulative_sum, diff

overrides(np.diff)(diff)


@overrides(np.ediff1d)
def ediff1d(
    ary: TensorLike, to_end: TensorLike | None = None, to_begin: TensorLike | None = None
) -> Tensor:
    steps = diff(ravel(ary))
    return concat(
        [astype(x, steps.dtype) for x in (to_begin, steps, to_end) if x is not None], None
    )


@overrides(np.gradient)
def gradient(
    f: TensorLike, *varargs: TensorLike, axis: Axes = None, edge_order: int = 1
) -> Tensor | tuple[Tensor, ...]:
    f = astype(f, inexact(operand(f).dtype), copy=False)
    axes, spacings = normalize_axes("gradient", axis, f.ndim), varargs or (1.0,)
    if len(spacings) == 1 and not operand(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentError(f"gradient has {len(spacings)} spacings for {len(axes)} axes")
    if edge_order not in (1, 2):
        unsupported("gradient", "edge_order", edge_order)
    slopes = tuple(
        [
            moveaxis(_slopes(moveaxis(f, each, -1), operand(spacing), edge_order), -1, each)
            for each, spacing in zip(axes, spacings)
        ]
    )
    return slopes[0] if len(slopes) == 1 else slopes


def _slopes(f: Tensor, spacing: Tensor, edge_order: int) -> Tensor:
    """Along the last axis, the slope of the parabola through each point and its neighbours."""
    size = f.shape[-1]
    if size <= edge_order:
        raise ShapeError(f"gradient needs {edge_order + 1} points or more, not {size}")
    if spacing.ndim and shapes_differ(spacing.shape, (size,)):
        raise ShapeError(f"gradient has coordinates of shape {spacing.shape} for {size} points")
    steps = diff(astype(spacing, inexact(spacing.dtype))) if spacing.ndim else spacing
    secants = diff(f) / steps
    first, last = secants[..., :1], secants[..., -1:]
    share: Any = steps[:-1] / (steps[:-1] + steps[1:]) if spacing.ndim else full(size - 2, 0.5)
    if spacing.ndim:
        inner = secants[..., :-1] * (1 - share) + secants[..., 1:] * share
    else:  # the point itself has no weight, even if it is NaN
        inner = (f[..., 2:] - f[..., :-2]) / (2 * spacing)
    if edge_order == 2:
        first = first - (secants[..., 1:2] - first) * share[0]
        last = last + (last - secants[..., -2:-1]) * (1 - share[-1])
    return astype(concat([first, inner, last], -1), f.dtype, copy=False)


@overrides(np.trapezoid)
def trapezoid(
    y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1
) -> Tensor:
    y, front = along("trapezoid", y, axis)
    if x is not None and operand(x).ndim == 1:
        dx = expand_dims(diff(x), range(1, y.ndim - front))
    elif x is not None:
        dx = diff(x, axis=axis)
    return ((part(y, front, 1, None) + part(y, front, None, -1)) * dx / 2.0).sum(axis)


@overrides(np.unwrap)
def unwrap(
    p: Tensor, discont: TensorLike | None = None, axis: int = -1, *, period: Any = 2 * math.pi
) -> Tensor:
    p, axis = along("unwrap", p, axis)
    steps, half = diff(p, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    return astype(
        p + cumulative_sum(jumps, axis=axis, include_initial=True), result_type(p, period)
    )


@overrides(np.interp)
def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
    period: TensorLike | None = None,
) -> Tensor:
    """At a knot, the slope is that of the segment to its right, or at the last to its left."""
    x, xp, fp = astype(x, float), astype(xp, float), astype(fp, result_type(fp, float))
    if xp.ndim != 1 or not xp.size or shapes_differ(xp.shape, fp.shape):
        raise ShapeError(f"interp needs vectors of one length, not {xp.shape} and {fp.shape}")
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = x % period, argsort(xp % period)
        xp, fp = take(xp % period, order), take(fp, order)
        xp, fp = concat([xp[-1:] - period, xp, xp[:1] + period]), concat([fp[-1:], fp, fp[:1]])
    widths = diff(xp)
    slopes = where(widths == 0, 0, diff(fp) / widths)
    slopes = concat([slopes, slopes[-1:]]) if slopes.size else zeros_like(fp)
    knot = clip(searchsorted(xp, x, "right") - 1, 0, None)
    start = take(fp, knot)
    y = start + chain(take(slopes, knot), x - take(xp, knot))
    y = where(isnan(y), start + take(fp, clip(knot + 1, None, len(fp) - 1)), y)  # from infinity
    y = where(x < xp[0], fp[0] if left is None else left, y)
    y = where(x > xp[-1], fp[-1] if right is None else right, y)
    return where(isnan(x), math.nan, y)


@overrides(np.convolve)
def convolve(a: TensorLike, v: TensorLike, mode: str = "full") -> Tensor:
    a, v = at_least(1, a), at_least(1, v)
    if a.ndim != 1 or v.ndim != 1:
        raise ShapeError(f"convolve needs vectors, not {a.shape} and {v.shape}")
    if mode != "same":
        return apply(CONVOLVE, a, v, mode=mode)
    start = (min(a.size, v.size) - 1) // 2
    return convolve(a, v)[start : start + max(a.size, v.size)]


@overrides(np.correlate)
def correlate(a: TensorLike, v: TensorLike, mode: str = "valid") -> Tensor:
    a, v = operand(a), operand(v)
    if a.size < v.size:  # NumPy exchanges them, which matters to the centre of "same"
        return flip(convolve(conj(v), flip(a), mode))
    return convolve(a, flip(conj(v)), mode)


@overrides(np.polyval)
def polyval(p: object, x: TensorLike) -> Tensor:
    x = asarray(x)
    y = zeros_like(x)
    for coefficient in asarray(p):
        y = y * x + coefficient
    return y


@overrides(np.polyfit)
def polyfit(
    x: TensorLike,
    y: TensorLike,
    deg: int,
    rcond: float | None = None,
    *,
    w: TensorLike | None = None,
) -> Tensor:
    x, y = (astype(each, inexact(operand(each).dtype)) for each in (x, y))
    if deg < 0:
        raise ArgumentError(f"polyfit needs a degree of 0 or more, not {deg}")
    powers, beside_y = vander(x, deg + 1), range(1, y.ndim)
    if w is not None:
        powers, y = powers * expand_dims(w, 1), y * expand_dims(w, beside_y)
    scale = euclidean_norm(powers, 0)  # columns of one length are better conditioned
    rcond = len(x) * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    coefficients: Tensor = lstsq(powers / scale, y, rcond)[0]
    return coefficients / expand_dims(scale, beside_y)


@overrides(np.roots)
def roots(p: Tensor) -> Tensor:
    """The eigenvalues of the companion matrix. The values decide their number and their dtype."""
    if p.ndim != 1:
        raise ShapeError(f"roots needs a vector of coefficients, not an array of {p.shape}")
    p, (places,) = astype(p, inexact(p.dtype), copy=False), nonzero(p)
    if not len(places) or len(p := p[int(places[0]) :]) == 1:
        return zeros(0)
    values = eigvals(concat([-p[None, 1:] / p[0], eye(len(p) - 2, len(p) - 1, dtype=p.dtype)]))
    return values if p.dtype.kind == "c" or values.imag.any() else identity(values.real)


def _coefficients(*polynomials: TensorLike) -> list[Tensor]:
    """Each with zeros in front, up to the greatest length."""
    vectors = [at_least(1, p) for p in polynomials]
    size = max(map(len, vectors))
    return [concat([zeros(size - len(p), p.dtype), p]) for p in vectors]


@overrides(np.polyadd)
def polyadd(a1: TensorLike, a2: TensorLike) -> Tensor:
    first, second = _coefficients(a1, a2)
    return first + second


@overrides(np.polysub)
def polysub(a1: TensorLike, a2: TensorLike) -> Tensor:
    first, second = _coefficients(a1, a2)
    return first - second


@overrides(np.polymul)
def polymul(a1: TensorLike, a2: TensorLike) -> Tensor:
    """Leading zeros stay, since they too have gradients."""
    return convolve(a1, a2)


@overrides(np.polyder)
def polyder(p: Tensor, m: int = 1) -> Tensor:
    if m < 0:
        raise ArgumentError(f"polyder needs an order of 0 or more, not {m}")
    for _ in range(m):
        p = p[:-1] * arange(len(p) - 1, 0, -1)
    return p


@overrides(np.polyint)
def polyint(p: TensorLike, m: int = 1, k: TensorLike | None = None) -> Tensor:
    p, constants = asarray(p), at_least(1, 0.0 if k is None else k)
    if m < 0 or 1 != len(constants) < m:
        raise ArgumentError(f"polyint cannot integrate {m} times with {len(constants)} constants")
    for index in range(m):
        p = concat([p / arange(len(p), 0, -1), constants[index % len(constants), None]])
    return p
