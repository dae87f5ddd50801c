"""Norms of vectors and matrices. At zero, as for `abs`, the gradient is zero."""

import math
from typing import Any, SupportsFloat

from tape.core.errors import ArgumentError, AxisError
from tape.core.spec import Axes, inexact, normalize_axes, reduced_shape
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.runtime.layout import Shape
from tape.ops.basic.casts import astype
from tape.ops.basic.elementwise import abs, sqrt
from tape.ops.basic.shapes import moveaxis, reshape
from tape.ops.linalg.decompositions import svdvals
from tape.ops.linalg.matrices import real_dtype
from tape.ops.math.moments import squared_magnitude


def _floats(x: TensorLike) -> Tensor:
    x = operand(x)
    return x if x.dtype.kind in "fc" else astype(x, inexact(x.dtype))


def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float | None = 2
) -> Tensor:
    """sum(abs(x) ** ord) ** (1 / ord) over some axes, or all. Order 0 counts the nonzeros."""
    x = _floats(x)
    axes = normalize_axes("vector_norm", axis, x.ndim)
    if ord is not None and not isinstance(ord, SupportsFloat):
        raise ArgumentError(f"a vector has no norm of order {ord!r}")
    order = 2.0 if ord is None else float(ord)
    if order == 2:
        return sqrt(squared_magnitude(x).sum(axes, keepdims=keepdims))
    if order == 0:
        return (x != 0).sum(axes, real_dtype(x.dtype), keepdims=keepdims)
    if order == 1 or (order == math.inf and x.size == 0):
        return abs(x).sum(axes, keepdims=keepdims)
    if math.isinf(order):
        return (Tensor.max if order > 0 else Tensor.min)(abs(x), axes, keepdims=keepdims)
    return (abs(x) ** order).sum(axes, keepdims=keepdims) ** (1 / order)


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The norm over the last two axes, of order "fro", "nuc", 1, 2, inf or their negatives."""
    x = _floats(x)
    return _matrix_norm(x, ord, normalize_axes("matrix_norm", (-2, -1), x.ndim), keepdims)


def _matrix_norm(x: Tensor, ord: Any, axes: Shape, keepdims: bool) -> Tensor:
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


def norm(x: TensorLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` over one axis, or `matrix_norm` over two. By default, the root of the sum of
    all the squares."""
    x = _floats(x)
    axes = normalize_axes("norm", axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise AxisError(f"norm needs one axis or two, not {len(axes)} of {x.shape}")
    return _matrix_norm(x, ord, axes, keepdims)
