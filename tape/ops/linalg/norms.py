"""Norms of vectors and matrices. At zero, as for `abs`, the gradient is zero."""

import math
from typing import SupportsFloat, TypeAlias

from tape.core.errors import ArgumentError, AxisError
from tape.core.spec import Axes, inexact, normalize_axes, reduced_shape
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.runtime.layout import Shape
from tape.ops.basic.casts import astype, stop_gradient, widened
from tape.ops.basic.elementwise import abs, isfinite, where
from tape.ops.basic.shapes import moveaxis, reshape
from tape.ops.linalg.decompositions import svdvals
from tape.ops.linalg.matrices import real_dtype
from tape.ops.math.moments import euclidean_norm

Order: TypeAlias = float | str | None


def _floats(x: TensorLike) -> Tensor:
    x = operand(x)
    return x if x.dtype.kind in "fc" else astype(x, inexact(x.dtype))


def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Order = 2
) -> Tensor:
    """sum(abs(x) ** ord) ** (1 / ord) over some axes, or all. Order 0 counts the nonzeros."""
    x = _floats(x)
    axes = normalize_axes("vector_norm", axis, x.ndim)
    if ord is not None and not isinstance(ord, SupportsFloat):
        raise ArgumentError(f"a vector has no norm of order {ord!r}")
    order = 2.0 if ord is None else float(ord)
    if order == 2:
        return euclidean_norm(x, axes, keepdims)
    if order == 0:
        return (x != 0).sum(axes, real_dtype(x.dtype), keepdims=keepdims)
    if order == 1 or (order == math.inf and x.size == 0):
        return abs(x).sum(axes, keepdims=keepdims)
    if math.isinf(order):
        return (Tensor.max if order > 0 else Tensor.min)(abs(x), axes, keepdims=keepdims)
    return reshape(_power_norm(x, axes, order), reduced_shape(x.shape, axes, keepdims))


def _power_norm(x: Tensor, axes: Shape, order: float) -> Tensor:
    """Measured in units of the element that counts most, so that the largest power is 1."""
    sizes = abs(widened(x, float))
    extreme = Tensor.sum if x.size == 0 else Tensor.max if order > 0 else Tensor.min
    peak = extreme(stop_gradient(sizes), axes, keepdims=True)
    unit = where((peak > 0) & isfinite(peak), peak, 1.0)
    total = ((sizes / unit) ** order).sum(axes, keepdims=True)
    return astype(total ** (1 / order) * unit, real_dtype(x.dtype), copy=False)


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Tensor:
    """The norm over the last two axes, of order "fro", "nuc", 1, 2, inf or their negatives."""
    x = _floats(x)
    return _matrix_norm(x, ord, normalize_axes("matrix_norm", (-2, -1), x.ndim), keepdims)


def _matrix_norm(x: Tensor, ord: Order, axes: Shape, keepdims: bool) -> Tensor:
    if ord is None or (isinstance(ord, str) and ord in ("fro", "f")):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    order = float(ord) if isinstance(ord, SupportsFloat) else ord
    matrices = moveaxis(x, axes, (-2, -1))
    if order in ("nuc", 2, -2):
        sizes = svdvals(matrices)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = abs(matrices).sum(-2 if order in (1, -1) else -1)
    else:
        raise ArgumentError(f"a matrix has no norm of order {ord!r}")
    overall = 1 if isinstance(order, str) else order * math.inf
    return reshape(vector_norm(sizes, axis=-1, ord=overall), reduced_shape(x.shape, axes, keepdims))


def norm(x: TensorLike, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` over one axis, or `matrix_norm` over two. By default, the root of the sum of
    all the squares."""
    x = _floats(x)
    axes = normalize_axes("norm", axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise AxisError(f"norm needs one axis or two, not {len(axes)} of {x.shape}")
    return _matrix_norm(x, ord, axes, keepdims)
