"""Cholesky, QR, eigenvalues and singular values."""

from typing import Literal, NamedTuple, overload

import numpy as np

from tape.core.errors import ArgumentError
from tape.core.execute import apply, apply_all
from tape.core.spec import TensorSpec, least
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.plan import elimination
from tape.kernels.runtime.layout import Layout
from tape.ops.linalg.matrices import (
    MatrixOp,
    adjoint,
    as_read,
    check_matrix,
    real_dtype,
    same_square,
    stacked,
)

_Specs = tuple[TensorSpec, ...]


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _q_and_r(a: Layout, *, complete: bool = False) -> _Specs:
    stack = stacked("QR", a)
    *_, m, n = a.shape
    inner = m if complete else least(m, n)
    return tuple(
        [TensorSpec(stack.shape + sides, stack.dtype) for sides in [(m, inner), (inner, n)]]
    )


def _hermitian_pairs(a: Layout, *, UPLO: str = "L") -> _Specs:
    if UPLO not in ("L", "U"):
        raise ArgumentError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    dtype = stacked("Eigh", a, square=True).dtype
    return TensorSpec(a.shape[:-1], real_dtype(dtype)), TensorSpec(a.shape, dtype)


def _hermitian_values(a: Layout, *, UPLO: str = "L") -> TensorSpec:
    return _hermitian_pairs(a, UPLO=UPLO)[0]


def _general_pairs(a: Layout) -> _Specs:
    dtype = np.result_type(stacked("Eig", a, square=True).dtype, 1j)
    return TensorSpec(a.shape[:-1], dtype), TensorSpec(a.shape, dtype)


def _singular_triples(a: Layout, *, full_matrices: bool = True) -> _Specs:
    stack = stacked("SVD", a)
    *_, m, n = a.shape
    k = least(m, n)
    return (
        TensorSpec((*stack.shape, m, m if full_matrices else k), stack.dtype),
        TensorSpec((*stack.shape, k), real_dtype(stack.dtype)),
        TensorSpec((*stack.shape, n if full_matrices else k, n), stack.dtype),
    )


_DIVERGED = "did not converge, or was given infinity or NaN"

CHOLESKY = MatrixOp(
    "Cholesky",
    lambda a: same_square("Cholesky")(a),
    np.linalg.cholesky,
    "was given a matrix that is not positive definite",
    lower=elimination.cholesky,
)
QR = MatrixOp(
    "QR", _q_and_r, lambda a, complete: np.linalg.qr(a, "complete" if complete else "reduced")
)
EIGH = MatrixOp("Eigh", _hermitian_pairs, np.linalg.eigh, _DIVERGED)
EIGVALSH = MatrixOp("Eigvalsh", _hermitian_values, np.linalg.eigvalsh, _DIVERGED)
EIG = MatrixOp("Eig", _general_pairs, np.linalg.eig, _DIVERGED)
SVD = MatrixOp("SVD", _singular_triples, np.linalg.svd, _DIVERGED)
SVDVALS = MatrixOp("Svdvals", lambda a: _singular_triples(a)[1], np.linalg.svdvals, _DIVERGED)


def cholesky(a: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The triangular L with L @ L.H == a, or L.H if `upper`. It reads the triangle that it gives,
    and the gradient lies in that triangle."""
    a = operand(a)
    check_matrix("Cholesky", a, square=True)
    return adjoint(apply(CHOLESKY, adjoint(a))) if upper else apply(CHOLESKY, a)


@overload
def qr(a: TensorLike, mode: Literal["r"]) -> Tensor: ...
@overload
def qr(a: TensorLike, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
def qr(a: TensorLike, mode: str = "reduced") -> QRResult | Tensor:
    """Orthonormal Q and upper triangular R with Q @ R == a. Mode "complete" makes Q square, and
    mode "r" gives R alone."""
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"qr's mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    result = QRResult(*apply_all(QR, [a], {"complete": mode == "complete"}))
    return result.R if mode == "r" else result


def eigh(a: TensorLike, UPLO: str = "L") -> EighResult:
    """A Hermitian matrix's eigenvalues, ascending, and its eigenvectors, as columns. It reads the
    triangle that `UPLO` names, and the gradient lies in that triangle."""
    return EighResult(*apply_all(EIGH, [a], {"UPLO": str(UPLO).upper()}))


def eigvalsh(a: TensorLike, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return apply(EIGVALSH, a, UPLO=str(UPLO).upper())


def eig(a: TensorLike) -> EigResult:
    """The eigenvalues, and the eigenvectors as columns. Both are always complex."""
    return EigResult(*apply_all(EIG, [a], {}))


def eigvals(a: TensorLike) -> Tensor:
    """The eigenvalues of `eig`."""
    return eig(a).eigenvalues  # found alone, they may come in another order than the vectors


@overload
def svd(
    a: TensorLike, full_matrices: bool = ..., compute_uv: Literal[True] = ..., hermitian: bool = ...
) -> SVDResult: ...
@overload
def svd(
    a: TensorLike, full_matrices: bool = ..., *, compute_uv: Literal[False], hermitian: bool = ...
) -> Tensor: ...
@overload
def svd(
    a: TensorLike, full_matrices: bool = ..., compute_uv: bool = ..., hermitian: bool = ...
) -> SVDResult | Tensor: ...
def svd(
    a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Tensor:
    """U, S and Vh with (U * S) @ Vh == a, and S descending. `full_matrices` makes U and Vh square.
    With `hermitian`, it reads only the lower triangle."""
    a = as_read("SVD", a, hermitian)
    if not compute_uv:
        return svdvals(a)
    return SVDResult(*apply_all(SVD, [a], {"full_matrices": bool(full_matrices)}))


def svdvals(x: TensorLike, /) -> Tensor:
    """The singular values, descending."""
    return apply(SVDVALS, x)
