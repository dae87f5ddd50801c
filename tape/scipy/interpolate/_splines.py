"""Piecewise polynomials, and the cubic splines among them."""

import math
from typing import Any

import numpy as np
import scipy.interpolate

from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply
from tape.core.spec import normalize_axis
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray, astype, widened
from tape.ops.basic.creation import zeros, zeros_like
from tape.ops.basic.elementwise import clip, floor, isfinite, where
from tape.ops.basic.shapes import concat, moveaxis, stack
from tape.ops.indexing.checks import require
from tape.ops.indexing.rearranging import flip
from tape.ops.indexing.sorting import searchsorted
from tape.ops.interop.originals import Original, call_original
from tape.ops.linalg.structured import SOLVE_BANDED
from tape.ops.math.scans import cumulative_sum, diff

_Row = tuple[
    TensorLike, TensorLike, Tensor
]  # the factors of an end's slope and the next, and their sum


def interval(knots: Tensor, x: Tensor) -> Tensor:
    """For each point, the knot that begins its interval, or the nearest interval."""
    return clip(searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)


def beside(x: Tensor, rank: int) -> Tensor:
    """With more axes at its end."""
    return x.reshape(x.shape + (1,) * rank)


def placed(values: Tensor, rank: int, axis: int) -> Tensor:
    """Values whose first axes are those of the points, with those moved to `axis`."""
    return moveaxis(values, range(rank), range(axis, axis + rank)) if axis else values


class Piecewise:
    """As SciPy's `PPoly`: from x[i] on it is sum(c[k, i] * (t - x[i]) ** (len(c) - 1 - k)).

    Its other methods, such as `roots`, are SciPy's own.
    """

    def __init__(self, c: Tensor, x: Tensor, extrapolate: bool | str | None, axis: int) -> None:
        self.c, self.x, self.axis = c, x, axis
        self.extrapolate = True if extrapolate is None else extrapolate

    def __call__(self, x: TensorLike, nu: int = 0, extrapolate: bool | str | None = None) -> Tensor:
        """The values at some points, or those of the derivative of order `nu`."""
        if nu < 0:
            raise ArgumentError(f"a derivative cannot have the order {nu}")
        x, first, last = astype(x, float), self.x[0], self.x[-1]
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            x = first + (x - first) % (last - first)
        piece, rank = interval(self.x, x), self.c.ndim - 2
        values = _horner(self.derivative(nu).c[:, piece], beside(x - self.x[piece], rank))
        if not extrapolate:
            values = where(beside((x >= first) & (x <= last), rank), values, math.nan)
        return placed(values, x.ndim, self.axis)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(scipy.interpolate.PPoly, name) or name == "extend":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        title, parts = (
            f"scipy.interpolate.PPoly.{name}",
            (self.c, self.x, self.extrapolate, self.axis),
        )
        made = call_original(scipy.interpolate.PPoly.construct_fast, title, parts, {})
        return Original(getattr(made, name), title)

    def derivative(self, nu: int = 1) -> "Piecewise":
        """The derivative of order `nu`."""
        if nu < 0:
            return self.antiderivative(-nu)
        c = self.c
        for _ in range(nu):
            c = (c * _powers(c))[:-1] if len(c) > 1 else zeros_like(c)
        return Piecewise(c, self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> "Piecewise":
        """The integral from the first knot, taken `nu` times."""
        if nu <= 0:
            return self.derivative(-nu)
        c, widths = self.c, beside(diff(self.x), self.c.ndim - 2)
        for _ in range(nu):
            c = c / (_powers(c) + 1)
            areas = _horner(c, widths) * widths
            c = concat([c, cumulative_sum(areas, axis=0, include_initial=True)[None, :-1]])
        return Piecewise(c, self.x, self.extrapolate != "periodic" and self.extrapolate, self.axis)

    def integrate(
        self, a: TensorLike, b: TensorLike, extrapolate: bool | str | None = None
    ) -> Tensor:
        """The integral from `a` to `b`."""
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        integral, first, last = self.antiderivative(), self.x[0], self.x[-1]
        if extrapolate != "periodic":
            return integral(b, 0, extrapolate) - integral(a, 0, extrapolate)
        turns = [floor((end - first) / (last - first)) for end in (a, b)]
        start, stop = (end - n * (last - first) for end, n in zip((a, b), turns))
        return (
            (turns[1] - turns[0]) * integral(last)
            + integral(stop, 0, True)
            - integral(start, 0, True)
        )


def _powers(c: Tensor) -> Any:
    return np.arange(len(c))[::-1].reshape(-1, *[1] * (c.ndim - 1))


def _horner(c: Tensor, t: Tensor) -> Tensor:
    total = c[0] + 0.0 * t
    for coefficient in c[1:]:
        total = total * t + coefficient
    return total


def _samples(x: TensorLike, y: TensorLike, axis: int) -> tuple[Tensor, Tensor, int]:
    """Checked knots, their values along the first axis, and the axis along which those came."""
    x, y = astype(x, float), widened(asarray(y), float)
    axis = normalize_axis("a spline", axis, y.ndim)
    if x.ndim != 1 or len(x) < 2 or len(x) != y.shape[axis]:
        raise ShapeError(f"a spline cannot have knots of {x.shape} for axis {axis} of {y.shape}")
    require(isfinite(x).all() & isfinite(y).all(), "`x` and `y` must contain only finite values")
    require(diff(x) > 0, "`x` must be a strictly increasing sequence")
    return x, moveaxis(y, axis, 0), axis


def _cubics(x: Tensor, y: Tensor, slopes: Tensor) -> Tensor:
    widths = beside(diff(x), y.ndim - 1)
    secants = diff(y, axis=0) / widths
    bend = (slopes[:-1] + slopes[1:] - 2 * secants) / widths
    return stack([bend / widths, (secants - slopes[:-1]) / widths - bend, slopes[:-1], y[:-1]])


class CubicHermiteSpline(Piecewise):
    """The cubics that have given values and slopes at the knots."""

    def __init__(
        self,
        x: TensorLike,
        y: TensorLike,
        dydx: TensorLike,
        axis: int = 0,
        extrapolate: bool | str | None = None,
    ) -> None:
        (x, y, axis), (_, slopes, _) = _samples(x, y, axis), _samples(x, dydx, axis)
        if slopes.shape != y.shape:
            raise ShapeError("the shapes of `y` and `dydx` must be identical")
        super().__init__(_cubics(x, y, slopes), x, extrapolate, axis)


class CubicSpline(Piecewise):
    """The cubics through some points that have a continuous second derivative."""

    def __init__(
        self,
        x: TensorLike,
        y: TensorLike,
        axis: int = 0,
        bc_type: Any = "not-a-knot",
        extrapolate: bool | str | None = None,
    ) -> None:
        x, y, axis = _samples(x, y, axis)
        widths = diff(x)
        secants = diff(y, axis=0).reshape(len(widths), math.prod(y.shape[1:])) / widths[:, None]
        if bc_type == "periodic":
            is_same = abs(y[0] - y[-1]) <= 1e-15 * (1 + abs(y[-1]))
            require(is_same, "a periodic spline needs the same first and last value")
            slopes = _periodic_slopes(widths, secants)
            extrapolate = "periodic" if extrapolate is None else extrapolate
        else:
            ends = [
                _condition(end, y.shape[1:])
                for end in ([bc_type] * 2 if isinstance(bc_type, str) else bc_type)
            ]
            if len(ends) != 2:
                raise ArgumentError("bc_type must give a condition for each of the two ends")
            slopes = _slopes(widths, secants, *ends)
        super().__init__(_cubics(x, y, slopes.reshape(y.shape)), x, extrapolate, axis)


def _condition(end: Any, shape: tuple[int, ...]) -> tuple[int, Tensor]:
    """The order of the derivative that is given at an end, or 3 for not-a-knot, and its value."""
    orders = {"clamped": 1, "natural": 2, "not-a-knot": 3}
    if isinstance(end, str) and end in orders:
        return orders[end], zeros(math.prod(shape))
    if isinstance(end, str) or len(end) != 2 or end[0] not in (1, 2):
        raise ArgumentError(f"{end!r} is no condition for one end of a spline")
    if (value := asarray(end[1])).shape != shape:
        raise ShapeError(f"a derivative at an end must have the shape {shape}, not {value.shape}")
    return end[0], value.reshape(-1)


def _end_row(h: Tensor, secants: Tensor, order: int, value: Tensor, is_free: bool) -> _Row:
    """The equation of the first slope. With `is_free`, the other end is not-a-knot."""
    if order == 1:
        return 1.0, 0.0, value
    if order == 2:
        return 2.0, 1.0, 3 * secants[0] - value * h[0] / 2
    if len(h) == 1:
        return 1.0, 0.0, secants[0]
    if len(h) == 2 and is_free:  # the two conditions would be one, so it is a parabola
        return 1.0, 1.0, 2 * secants[0]
    both = h[0] + h[1]
    return h[1], both, ((h[0] + 2 * both) * h[1] * secants[0] + h[0] * h[0] * secants[1]) / both


def _slopes(
    h: Tensor, secants: Tensor, start: tuple[int, Tensor], end: tuple[int, Tensor]
) -> Tensor:
    """The slopes at the knots, from a tridiagonal system."""
    first = _end_row(h, secants, *start, is_free=end[0] == 3)
    # Seen from the other end, with the values negated, slopes stay and curvatures change sign.
    value = -end[1] if end[0] == 2 else end[1]
    last = _end_row(flip(h), flip(secants, 0), end[0], value, is_free=start[0] == 3)
    above = concat([0.0, first[1], h[:-1]], None)
    diagonal = concat([first[0], 2 * (h[:-1] + h[1:]), last[0]], None)
    below = concat([h[1:], last[1], 0.0], None)
    inner = 3 * (h[1:, None] * secants[:-1] + h[:-1, None] * secants[1:])
    sums = concat([first[2][None], inner, last[2][None]])
    return apply(SOLVE_BANDED, stack([above, diagonal, below]), sums, below=1)


def _periodic_slopes(h: Tensor, secants: Tensor) -> Tensor:
    """The slopes are linear in the one that the ends share, and that is chosen to make the
    curvature the same at both."""
    count = secants.shape[1]
    given, one_more = concat([zeros(count), [1.0]]), concat([secants, zeros((len(h), 1))], 1)
    slopes = _slopes(h, one_more, (1, given), (1, given))
    at_start = (3 * one_more[0] - 2 * slopes[0] - slopes[1]) / h[0]
    jumps = at_start + (3 * one_more[-1] - 2 * slopes[-1] - slopes[-2]) / h[-1]
    return slopes[:, :-1] - slopes[:, -1:] * (jumps[:-1] / jumps[-1])
