"""Sums of squares: the Euclidean norm, the variance and the standard deviation."""

import math

import numpy as np

from tape.compiler.composite import Composite
from tape.core.execute import apply, apply_unary
from tape.core.spec import Axes, TensorSpec, inexact, normalize_axes, reduced_shape
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.runtime.layout import Layout, Shape
from tape.ops.basic.batching import BATCHING, along_axis
from tape.ops.basic.casts import astype, widened
from tape.ops.basic.elementwise import abs, as_magnitude, sqrt, squared_magnitude, where
from tape.ops.basic.reductions import as_axes, mean
from tape.ops.basic.shapes import reshape

__all__ = ["std", "var"]


def divisor(shape: Shape, axes: Shape, correction: float | None) -> float:
    """What `Norm` divides its sum by: the count less the correction, or 1 if there is none."""
    if correction is None:
        return 1.0
    count = math.prod(shape[axis] for axis in axes)
    return count - correction if _exceeds(count, correction) or math.isnan(correction) else 0.0


def _exceeds(count: int, correction: float) -> bool:
    """Compared as integers, which leaves an open size open."""
    return count > math.floor(correction) if math.isfinite(correction) else correction < 0


def _norm_spec(
    x: Layout, *, axis: Axes = None, keepdims: bool = False, correction: float | None = None
) -> TensorSpec:
    shape = reduced_shape(x.shape, normalize_axes("Norm", axis, x.ndim), keepdims)
    return TensorSpec(shape, np.finfo(inexact(x.dtype)).dtype)


def _norm(x: Tensor, *, axis: Axes, keepdims: bool, correction: float | None) -> Tensor:
    """Float64 holds the square of any float32. Float64 itself is first brought into range by a
    power of two, which changes no digit."""
    axes, spec = normalize_axes("Norm", axis, x.ndim), _norm_spec(x._layout, axis=axis)
    wide = widened(x, np.float64)
    scale: Tensor | float = 1.0
    if wide.dtype == x.dtype and x.size:
        largest = abs(x).max(axes, keepdims=True)
        scale = where(largest > 2.0**400, 2.0**-600, where(largest < 2.0**-400, 2.0**600, 1.0))
        wide = wide * scale
    total = squared_magnitude(wide).sum(axes, keepdims=True)
    root = sqrt(total if correction is None else total / divisor(x.shape, axes, correction))
    return reshape(astype(root / scale, spec.dtype), reduced_shape(x.shape, axes, keepdims))


NORM = Composite("Norm", _norm_spec, _norm)
BATCHING[NORM] = along_axis
SUM_OF_SQUARES = Composite(
    "SumOfSquares",
    lambda x: TensorSpec((), float),
    lambda x: astype(squared_magnitude(widened(x, np.float64)).sum(), float),
)


def euclidean_norm(
    x: TensorLike, axis: Axes = None, keepdims: bool = False, correction: float | None = None
) -> Tensor:
    """The root of the sum of squares, none of which overflows or underflows. With a `correction`,
    the sum is first divided as the variance's is."""
    attrs = {"axis": as_axes(axis), "keepdims": keepdims, "correction": correction}

    def smooth_square(x: Tensor) -> Tensor:
        total = squared_magnitude(astype(x, inexact(x.dtype))).sum(axis, keepdims=keepdims)
        return total / divisor(x.shape, normalize_axes("Norm", axis, x.ndim), correction)

    result = apply_unary(NORM, x, attrs)
    return as_magnitude(result, smooth_square, x) if isinstance(x, Tensor) else result


def sum_of_squares(x: TensorLike) -> Tensor:
    """In float64, where no float32 overflows, and in one pass with no array between."""
    return apply(SUM_OF_SQUARES, x)


def var(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The squared distances from the mean, summed and divided by their count less `correction`."""
    x = operand(x)
    spread = mean(squared_magnitude(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    if not (correction := float(correction)):
        return spread
    count = math.prod(x.shape[a] for a in normalize_axes("var", axis, x.ndim))
    return spread * (count / (count - correction) if _exceeds(count, correction) else math.inf)


def std(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`. Where it is 0, so is its gradient."""
    x = operand(x)
    return euclidean_norm(x - mean(x, axis, keepdims=True), axis, keepdims, float(correction))
