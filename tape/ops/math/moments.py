"""The variance and the standard deviation."""

import math

from tape.core.spec import Axes, normalize_axes
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import imag, real
from tape.ops.basic.elementwise import sqrt, square
from tape.ops.basic.reductions import mean

__all__ = ["std", "var"]


def squared_magnitude(x: Tensor) -> Tensor:
    """abs(x) ** 2, in a form that is smooth at 0."""
    return square(real(x)) + square(imag(x)) if x.dtype.kind == "c" else square(x)


def var(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The squared distances from the mean, summed and divided by their count less `correction`."""
    x = operand(x)
    spread = mean(squared_magnitude(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    if not (correction := float(correction)):
        return spread
    count = math.prod(x.shape[a] for a in normalize_axes("var", axis, x.ndim))
    return spread * (count / (count - correction) if count > correction else math.inf)


def std(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`. Where it is 0, so is its gradient."""
    return sqrt(var(x, axis, correction=correction, keepdims=keepdims))
