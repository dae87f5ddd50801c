"""Integrals of sampled values."""

from tape.core.errors import ArgumentError, ShapeError
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import broadcast_to, moveaxis
from tape.ops.math.scans import cumulative_sum


def _samples(
    y: TensorLike, x: TensorLike | None, dx: TensorLike, axis: int
) -> tuple[Tensor, Tensor]:
    """The values and the widths of the intervals between them, along a last axis."""
    y = moveaxis(asarray(y), axis, -1)
    if x is None:
        return y, broadcast_to(dx, (*asarray(dx).shape[:-1], max(y.shape[-1] - 1, 0)))
    x = asarray(x)
    x = x if x.ndim == 1 else moveaxis(x, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ShapeError(f"x has {x.shape[-1]} points along the axis, and y has {y.shape[-1]}")
    return y, x[..., 1:] - x[..., :-1]


def _trapezoids(y: Tensor, widths: Tensor) -> Tensor:
    return widths * (y[..., 1:] + y[..., :-1]) / 2.0


def trapezoid(
    y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1
) -> Tensor:
    """The integral by the trapezoidal rule."""
    return _trapezoids(*_samples(y, x, dx, axis)).sum(-1)


def cumulative_trapezoid(
    y: TensorLike,
    x: TensorLike | None = None,
    dx: TensorLike = 1.0,
    axis: int = -1,
    initial: float | None = None,
) -> Tensor:
    """The integral up to each point but the first, or with `initial=0` up to each."""
    y, widths = _samples(y, x, dx, axis)
    if initial not in (None, 0) or not y.shape[-1]:
        raise ArgumentError("cumulative_trapezoid needs a point, and an initial of None or 0")
    sums = cumulative_sum(_trapezoids(y, widths), axis=-1, include_initial=initial is not None)
    return moveaxis(sums, -1, axis)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """Zero where points coincide."""
    return where(b == 0, 0.0, a / where(b == 0, 1.0, b))


def simpson(
    y: TensorLike, x: TensorLike | None = None, *, dx: TensorLike = 1.0, axis: int = -1
) -> Tensor:
    """The integral by Simpson's rule. An odd interval at the end has a parabola of its own."""
    y, widths = _samples(y, x, dx, axis)
    if (count := y.shape[-1]) < 3:
        return _trapezoids(y, widths).sum(-1)
    end = count - 1 - (count - 1) % 2
    a, b = widths[..., :end:2], widths[..., 1:end:2]
    sides = y[..., :end:2] * (2 - _ratio(b, a)) + y[..., 2 : end + 1 : 2] * (2 - _ratio(a, b))
    total = ((a + b) / 6 * (sides + y[..., 1:end:2] * _ratio((a + b) ** 2, a * b))).sum(-1)
    if count % 2:
        return total
    a, b = widths[..., -2], widths[..., -1]
    last = _ratio(2 * b + 3 * a, a + b) * y[..., -1] + _ratio(b + 3 * a, a) * y[..., -2]
    return total + b / 6 * (last - _ratio(b * b, a * (a + b)) * y[..., -3])
