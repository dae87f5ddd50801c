"""Linear algebra on stacks of matrices: the Array API's extension, NumPy's other functions, and
SciPy's `solve_triangular` and `expm`. `np.linalg` comes here when it is given a tensor."""

import math
from types import EllipsisType

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError, LinAlgError, ShapeError
from tape.core.spec import normalize_axis
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import astype, stop_gradient, widened
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import matrix_transpose
from tape.ops.indexing import diagonals
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.interop.protocols import implements
from tape.ops.linalg import contractions
from tape.ops.linalg.contractions import multi_dot, tensordot, vecdot
from tape.ops.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from tape.ops.linalg.matrices import as_read, check_matrix, on_diagonal
from tape.ops.linalg.norms import Order, matrix_norm, norm, vector_norm
from tape.ops.linalg.products import matmul
from tape.ops.linalg.solvers import (
    det,
    expm,
    inv,
    lstsq,
    matrix_power,
    matrix_rank,
    pinv,
    slogdet,
    solve,
    solve_triangular,
    tensorinv,
    tensorsolve,
)

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]


def cross(a: TensorLike, b: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of 3 elements."""
    a, b = operand(a), operand(b)
    if any(x.shape[normalize_axis("cross", axis, x.ndim)] != 3 for x in (a, b)):
        raise ShapeError(f"cross needs 3 elements along axis {axis}, not {a.shape} and {b.shape}")
    return contractions.cross(a, b, axis=axis)


def outer(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Each element of one vector times each of another."""
    a, b = operand(a), operand(b)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"outer needs vectors, not {a.shape} and {b.shape}")
    return contractions.outer(a, b)


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """The elements [..., i, i + offset]."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of the elements [..., i, i + offset]."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def cond(x: TensorLike, p: Order = None) -> Tensor:
    """The condition number, norm(x, p) * norm(inv(x), p). It is infinite if `x` is singular."""
    x = operand(x)
    check_matrix("cond", x)
    if 0 in x.shape[-2:]:
        raise LinAlgError(f"cond has no value for the empty {x.shape}")
    if p is None or (not isinstance(p, str) and abs(p) == 2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        return where(s[..., 0] == 0, math.inf, ratio)
    sign, logarithm = slogdet(stop_gradient(x))
    x = widened(x, float)  # the inverse of a float32 matrix, or its slope, may be out of range
    inverse = inv(where((sign == 0)[..., None, None], on_diagonal(x.shape[-1]), x))
    product = matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p)
    return astype(where(sign == 0, math.inf, product), logarithm.dtype, copy=False)


for _name in {*__all__} & {*np.linalg.__all__} - {"LinAlgError", "pinv"}:
    overrides(getattr(np.linalg, _name))(globals()[_name])


@implements(np.linalg.pinv)
def _pinv(
    a: TensorLike,
    rcond: TensorLike | None = None,
    hermitian: bool = False,
    *,
    rtol: TensorLike | EllipsisType | None = ...,
) -> Tensor:
    """NumPy's default tolerance is not the standard's."""
    a = as_read("Pinv", a, hermitian)
    if rtol is ...:
        return pinv(a, rtol=1e-15 if rcond is None else rcond)
    if rcond is not None:
        raise ArgumentError("pinv takes rcond or rtol, not both")
    return pinv(a, rtol=rtol)
