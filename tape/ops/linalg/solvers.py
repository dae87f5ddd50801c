"""Linear systems, inverses, determinants, and powers of a matrix."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tape.core.definition import Attrs, Layouts
from tape.core.errors import ArgumentError, LinAlgError, ShapeError
from tape.core.execute import apply, apply_all
from tape.core.spec import TensorSpec, as_shape, inexact, normalize_axes
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels import lapack
from tape.kernels.plan import elimination
from tape.kernels.runtime.layout import Layout
from tape.ops.basic.casts import asarray, astype, stop_gradient, widened
from tape.ops.basic.creation import full, zeros
from tape.ops.basic.elementwise import squared_magnitude
from tape.ops.basic.shapes import RESHAPE, matrix_transpose, moveaxis, reshape
from tape.ops.linalg.decompositions import svdvals
from tape.ops.linalg.matrices import (
    MatrixOp,
    adjoint,
    as_read,
    check_alike,
    check_matrix,
    on_diagonal,
    real_dtype,
    same_square,
    stacked,
)
from tape.ops.linalg.products import matmul


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _solution(name: str, a: Layout, b: Layout) -> TensorSpec:
    check_matrix(name, a, square=True)
    stack = stacked(name, a, b)
    if a.shape[-1] != b.shape[-2]:
        raise ShapeError(f"{name} cannot match {a.shape} with right-hand sides of {b.shape}")
    return TensorSpec(stack.shape + b.shape[-2:], stack.dtype)


def _substitution(
    a: Layout, b: Layout, *, lower: bool = False, unit_diagonal: bool = False
) -> TensorSpec:
    return _solution("SolveTriangular", a, b)


def _sign_and_log(a: Layout) -> tuple[TensorSpec, TensorSpec]:
    sign = stacked("Slogdet", a, square=True)
    return sign, TensorSpec(sign.shape, real_dtype(sign.dtype))


def _inverse_and_rest(a: Layout, rtol: Layout) -> tuple[TensorSpec, TensorSpec]:
    batch, dtype = stacked("Pinv", a, rtol).shape, inexact(a.dtype)
    if rtol.shape[-2:] != (1, 1):
        raise ShapeError(f"Pinv needs tolerances of shape (..., 1, 1), not {rtol.shape}")
    *_, m, n = a.shape
    return TensorSpec((*batch, n, m), dtype), TensorSpec((*batch, m, n), dtype)


def _uncoupled(p: Layout, r: Layout, g: Layout) -> TensorSpec:
    stack = stacked("Uncouple", p, r, g)
    check_alike("Uncouple", p, r, g)
    return TensorSpec(stack.shape + g.shape[-2:], stack.dtype)


class _Adjugate(MatrixOp):
    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return len(inputs) == 1 and super().is_native(inputs, outputs, attrs)


_SINGULAR = "was given a singular matrix"

SOLVE = MatrixOp(
    "Solve",
    lambda a, b: _solution("Solve", a, b),
    lapack.solve,
    _SINGULAR,
    lower=elimination.solve,
)
SOLVE_TRIANGULAR = MatrixOp(
    "SolveTriangular",
    _substitution,
    lapack.solve_triangular,
    _SINGULAR,
    lower=elimination.solve_triangular,
)
INV = MatrixOp(
    "Inv", lambda a: same_square("Inv")(a), np.linalg.inv, _SINGULAR, lower=elimination.inverse
)
DET = MatrixOp(
    "Det", lambda a: stacked("Det", a, square=True), np.linalg.det, lower=elimination.determinant
)
SLOGDET = MatrixOp("Slogdet", _sign_and_log, np.linalg.slogdet, lower=elimination.slogdet)
PINV = MatrixOp("Pinv", _inverse_and_rest, lapack.pinv, "did not converge")
UNCOUPLE = MatrixOp("Uncouple", _uncoupled, lapack.uncouple)  # a step of Pinv's gradient

# Each further input of these is a direction, along which the function is differentiated once more.
ADJUGATE = _Adjugate(
    "Adjugate", same_square("Adjugate"), lapack.adjugate, lower=elimination.adjugate
)
EXPM = MatrixOp("Expm", same_square("Expm"), lapack.expm)


def _solve(op: MatrixOp, a: TensorLike, b: TensorLike, **attrs: bool) -> Tensor:
    b = operand(b)
    if b.ndim != 1:
        return apply(op, a, b, **attrs)
    columns = apply(op, a, apply(RESHAPE, b, shape=(*b.shape, 1)), **attrs)
    return apply(RESHAPE, columns, shape=columns.shape[:-1])


def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """The x for which a @ x == b. `b` is one vector, or else matrices."""
    return _solve(SOLVE, a, b)


def solve_triangular(
    a: TensorLike,
    b: TensorLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """As `solve`, reading one triangle of `a`. With `trans` "T" or "C", it solves for the
    transpose or the conjugate transpose. The last two arguments are SciPy's, and do nothing."""
    a = operand(a)
    check_matrix("SolveTriangular", a, square=True)
    if trans in (1, "T", 2, "C"):
        a, lower = matrix_transpose(a) if trans in (1, "T") else adjoint(a), not lower
    elif trans not in (0, "N"):
        raise ArgumentError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return _solve(SOLVE_TRIANGULAR, a, b, lower=bool(lower), unit_diagonal=bool(unit_diagonal))


def inv(a: TensorLike) -> Tensor:
    """The inverse."""
    return apply(INV, a)


def det(a: TensorLike) -> Tensor:
    """The determinant. Its derivatives are right for singular matrices too."""
    return apply(DET, a)


def slogdet(a: TensorLike) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    return SlogdetResult(*apply_all(SLOGDET, [a], {}))


def expm(A: TensorLike) -> Tensor:
    """The matrix exponential."""
    return apply(EXPM, A)


def matrix_power(a: TensorLike, n: int) -> Tensor:
    """a @ a @ ..., n times. A negative n takes the inverse."""
    a, (n,) = asarray(a), as_shape([n])
    check_matrix("matrix_power", a, square=True)
    if n == 0:
        return full(a.shape, on_diagonal(a.shape[-1]), a.dtype)
    squares = [inv(a) if n < 0 else a]
    for _ in range(abs(n).bit_length() - 1):
        squares.append(squares[-1] @ squares[-1])
    return functools.reduce(matmul, [x for bit, x in enumerate(squares) if abs(n) >> bit & 1])


def _tolerance(rtol: TensorLike | None, a: Tensor) -> Tensor:
    """The fraction of the largest singular value up to which the others count as zero."""
    dtype = real_dtype(inexact(a.dtype))
    return astype(max(a.shape[-2:]) * np.finfo(dtype).eps if rtol is None else rtol, dtype)


def pinv(a: TensorLike, *, rtol: TensorLike | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""
    a = operand(a)
    dtype = stacked("Pinv", a._layout).dtype
    # The rule squares the inverse, which needs the range and the digits of float64.
    inverse = apply(PINV, widened(a, float), _tolerance(rtol, a)[..., None, None])
    return astype(inverse, dtype, copy=False)


def matrix_rank(
    A: TensorLike,
    tol: TensorLike | None = None,
    hermitian: bool = False,
    *,
    rtol: TensorLike | None = None,
) -> Tensor:
    """How many singular values exceed `tol`, or `rtol` times the largest. With `hermitian`, it
    reads only the lower triangle."""
    if tol is not None and rtol is not None:
        raise ArgumentError("matrix_rank takes tol or rtol, not both")
    a = stop_gradient(A)
    if a.ndim < 2:
        return astype((a != 0).any(), int)
    s = svdvals(as_read("matrix_rank", a, hermitian))
    bound = _tolerance(rtol, a)[..., None] * s[..., :1] if tol is None else asarray(tol)[..., None]
    return (s > bound).sum(-1)


def lstsq(
    a: TensorLike, b: TensorLike, rcond: float | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest x that minimises |a @ x - b|; each column's squared residual, if `a` is tall;
    the rank of `a`; and its singular values."""
    a, b = asarray(a), asarray(b)
    check_matrix("lstsq", a)
    if not b.ndim or b.shape[-2:][0] != a.shape[-2]:
        raise LinAlgError(f"lstsq cannot match {a.shape} with right-hand sides of {b.shape}")
    a = astype(a, np.result_type(inexact(a.dtype), real_dtype(inexact(b.dtype))), copy=False)
    is_least = rcond is not None and rcond < 0  # LAPACK's way to ask for the precision itself
    rtol = _tolerance(np.finfo(a.dtype).eps if is_least else rcond, a)
    s, dtype = svdvals(a), np.result_type(a.dtype, inexact(b.dtype))
    a, columns = widened(a, float), b[:, None] if b.ndim == 1 else b
    inverse = pinv(a, rtol=rtol)
    x = inverse @ columns
    x = x + inverse @ (columns - a @ x)  # adds zero, but mends the rounding of x and its gradient
    if a.shape[-2] > a.shape[-1]:
        residuals = astype(squared_magnitude(columns - a @ x).sum(-2), s.dtype, copy=False)
    else:
        residuals = zeros((*x.shape[:-2], 0), s.dtype)
    rank = (s > rtol * s[..., :1]).sum(-1, np.int32)
    return astype(x[..., 0] if b.ndim == 1 else x, dtype, copy=False), residuals, rank, s


def tensorsolve(a: TensorLike, b: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """The x for which tensordot(a, x, x.ndim) == b, once `axes` of `a` are moved to its end."""
    a, b = operand(a), operand(b)
    if axes is not None:
        a = moveaxis(a, normalize_axes("tensorsolve", axes, a.ndim), range(-len(axes), 0))
    return reshape(solve(_folded(a, b.ndim), reshape(b, -1)), a.shape[b.ndim :])


def tensorinv(a: TensorLike, ind: int = 2) -> Tensor:
    """The inverse with respect to tensordot over `ind` axes."""
    a = operand(a)
    if ind < 1:
        raise ArgumentError(f"tensorinv needs a positive ind, not {ind}")
    return reshape(inv(_folded(a, ind)), a.shape[ind:] + a.shape[:ind])


def _folded(a: Tensor, count: int) -> Tensor:
    return reshape(a, (math.prod(a.shape[:count]), math.prod(a.shape[count:])))
