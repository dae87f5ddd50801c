"""Interpolation between samples along a line or on a rectangular grid."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.interpolate

from tape.core.errors import ArgumentError, ShapeError
from tape.core.spec import inexact, normalize_axis
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.creation import zeros
from tape.ops.basic.elementwise import clip, isnan, sign, where
from tape.ops.basic.shapes import moveaxis, stack
from tape.ops.indexing.checks import require
from tape.ops.indexing.rearranging import broadcast_arrays
from tape.ops.indexing.sorting import argsort, searchsorted
from tape.ops.interop.originals import Unsupported, call_original, or_original
from tape.ops.math.scans import diff
from tape.scipy.interpolate._splines import CubicSpline, beside, interval, placed

_STEPS = "nearest", "nearest-up", "previous", "next", "zero"
_ORDERS = {0: "zero", 1: "slinear", 3: "cubic"}


def _floats(x: TensorLike) -> Tensor:
    x = asarray(x)
    return astype(x, inexact(x.dtype))


class interp1d:
    """A function through some samples. A quadratic one is SciPy's own."""

    def __new__(
        cls, x: Any = None, y: Any = None, kind: Any = "linear", *args: Any, **kwargs: Any
    ) -> Any:
        if _ORDERS.get(kind, kind) in (*_STEPS, "linear", "slinear", "cubic"):
            return super().__new__(cls)
        name = f"scipy.interpolate.interp1d with {kind=}"
        return call_original(scipy.interpolate.interp1d, name, (x, y, kind, *args), kwargs)

    def __init__(
        self,
        x: TensorLike,
        y: TensorLike,
        kind: str | int = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = math.nan,
        assume_sorted: bool = False,
    ) -> None:
        self.x, self.y, self._kind = _floats(x), _floats(y), _ORDERS.get(kind, kind)  # type: ignore[arg-type]
        self.axis = normalize_axis("interp1d", axis, self.y.ndim)
        least = {"cubic": 4, "slinear": 2, "linear": 2}.get(str(self._kind), 1)
        if self.x.ndim != 1 or not least <= len(self.x) == self.y.shape[axis]:
            problem = f"{least} points or more, and a value for each along axis {axis}"
            raise ShapeError(f"interp1d needs {problem}, not {self.x.shape} and {self.y.shape}")
        self._extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
        if self._extrapolates and bounds_error:
            raise ArgumentError("interp1d cannot extrapolate and raise at the same time")
        self.bounds_error = not self._extrapolates if bounds_error is None else bounds_error
        self.fill_value = fill_value
        if not assume_sorted:
            order = argsort(self.x)
            self.x, self.y = self.x[order], self.y.take(order, self.axis)
        self._rows = moveaxis(self.y, axis, 0)
        self._spline = CubicSpline(self.x, self._rows) if self._kind == "cubic" else None

    def __call__(self, x: TensorLike) -> Tensor:
        """The values at some points."""
        x, rank = _floats(x), self.y.ndim - 1
        values, is_below, is_above = self._between(x), x < self.x[0], x > self.x[-1]
        if self.bounds_error:
            require(~(is_below | is_above), "a value in x_new lies outside the interpolation range")
        elif not self._extrapolates:
            is_pair = isinstance(self.fill_value, tuple) and len(self.fill_value) == 2
            for is_beyond, fill in zip(
                (is_below, is_above), self.fill_value if is_pair else [self.fill_value] * 2
            ):
                values = where(beside(is_beyond, rank), fill, values)
        elif self._kind in ("previous", "next"):
            values = where(
                beside(is_below if self._kind == "previous" else is_above, rank), math.nan, values
            )
        return placed(values, x.ndim, self.axis)

    def _between(self, x: Tensor) -> Tensor:
        knots, rows = self.x, self._rows
        if self._spline:
            return self._spline(x)
        if self._kind in ("nearest", "nearest-up"):
            side: Any = "left" if self._kind == "nearest" else "right"
            return rows[searchsorted(knots[:-1] / 2 + knots[1:] / 2, x, side)]
        if self._kind in _STEPS:
            place = (
                searchsorted(knots, x)
                if self._kind == "next"
                else searchsorted(knots, x, "right") - 1
            )
            return rows[clip(place, 0, len(knots) - 1)]
        is_plain = rows.ndim == 1 and rows.dtype == knots.dtype == float and not self._extrapolates
        if self._kind == "linear" and is_plain:  # as in SciPy, so a knot ignores a NaN beside it
            return asarray(np.interp(x, knots, rows))
        i = interval(knots, x)
        width = knots[i + 1] - knots[i]  # which is 0 only at a repeated end
        fraction = where(width == 0, 1.0, (x - knots[i]) / width)
        return rows[i] + (rows[i + 1] - rows[i]) * beside(fraction, rows.ndim - 1)


class RegularGridInterpolator:
    """A function through values on a grid: multilinear, or the nearest. Others are SciPy's own."""

    def __new__(
        cls,
        points: Any = None,
        values: Any = None,
        method: str = "linear",
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if method in ("linear", "nearest"):
            return super().__new__(cls)
        name = f"scipy.interpolate.RegularGridInterpolator with {method=}"
        return call_original(
            scipy.interpolate.RegularGridInterpolator, name, (points, values, method, *args), kwargs
        )

    def __init__(
        self,
        points: Sequence[TensorLike],
        values: TensorLike,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: TensorLike | None = math.nan,
    ) -> None:
        self.grid, self.values = tuple([astype(x, float) for x in points]), _floats(values)
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        if [x.shape for x in self.grid] != [(n,) for n in self.values.shape[: len(self.grid)]]:
            shapes = [x.shape for x in self.grid]
            raise ShapeError(f"points of shapes {shapes} do not fit values of {self.values.shape}")
        for x in self.grid:
            require(
                diff(x) * (x[-1] - x[0]) > 0, "the points must be strictly ascending or descending"
            )

    def __call__(self, xi: Any, method: str | None = None, *, nu: object = None) -> Tensor:
        """The values at points that lie along the last axis, or at a tuple of coordinates."""
        method, count = method or self.method, len(self.grid)
        if method not in ("linear", "nearest") or nu is not None:
            parts = self.grid, self.values, method, self.bounds_error, self.fill_value
            name = f"scipy.interpolate.RegularGridInterpolator with {method=}"
            made = call_original(scipy.interpolate.RegularGridInterpolator, name, parts, {})
            return call_original(made, name, [xi], {"nu": nu})  # type: ignore[no-any-return]
        xi = _points(xi, count)
        rank, corners, outside = self.values.ndim - count, [], []
        for knots, x in zip(self.grid, moveaxis(xi, -1, 0)):
            outside.append((x < knots.min()) | (x > knots.max()))
            corners.append(_neighbours(knots, x, method))
        terms = []
        for corner in itertools.product(*corners):
            indices, weights = zip(*corner)
            terms.append(
                self.values[indices] * beside(functools.reduce(operator.mul, weights), rank)
            )
        result, is_outside = (
            functools.reduce(operator.add, terms),
            functools.reduce(operator.or_, outside),
        )
        if self.bounds_error:
            require(~(is_outside | isnan(xi).any(-1)), "one of the requested xi is out of bounds")
        elif self.fill_value is not None:
            result = where(beside(is_outside, rank), self.fill_value, result)
        return result


def _points(xi: Any, count: int) -> Tensor:
    if isinstance(xi, tuple) and len(xi) > 1:
        points = stack(broadcast_arrays(*xi), -1)
    elif (points := asarray(xi[0] if isinstance(xi, tuple) else xi)).ndim < 2:
        points = points.reshape(-1, count) if points.ndim else points.reshape(1)
    if points.shape[-1] != count:
        raise ShapeError(
            f"the points have {points.shape[-1]} coordinates, and the grid has {count}"
        )
    return astype(points, float, copy=False)


def _neighbours(knots: Tensor, x: Tensor, method: str) -> list[tuple[Tensor, Tensor]]:
    """The places along one axis that count for each point, with their weights."""
    whole = 1.0 + 0.0 * x  # or NaN
    if len(knots) == 1:
        return [(zeros(x.shape, int), whole)]
    direction = sign(knots[-1] - knots[0])
    i = interval(knots * direction, x * direction)
    fraction = (x - knots[i]) / (knots[i + 1] - knots[i])
    if method == "nearest":  # a tie goes to the lower coordinate
        return [(i + where(direction > 0, fraction > 0.5, fraction >= 0.5), whole)]
    return [(i, 1 - fraction), (i + 1, fraction)]


@or_original("scipy.interpolate.interpn")
def interpn(
    points: Sequence[TensorLike],
    values: TensorLike,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: TensorLike | None = math.nan,
) -> Tensor:
    """One call of a `RegularGridInterpolator`."""
    if method not in ("linear", "nearest"):
        raise Unsupported(f"{method=}")
    return RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)
