"""Eigenvalues and singular values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from tape import linalg
from tape.core.errors import ArgumentError
from tape.core.execute import apply_all
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array
from tape.ops.basic.opaque import run_numpy
from tape.ops.interop.originals import Unsupported, or_original
from tape.ops.linalg.matrices import adjoint
from tape.ops.linalg.structured import TRIDIAGONAL_EIGH
from tape.scipy.linalg._matrices import checked
from tape.scipy.linalg._solvers import hermitian


@or_original("scipy.linalg.eigh")
def eigh(
    a: TensorLike,
    b: TensorLike | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Sequence[int] | None = None,
    subset_by_value: Sequence[float] | None = None,
    driver: str | None = None,
) -> Any:
    """The w and v for which a @ v == w * (b @ v), for Hermitian `a` and positive definite `b`.
    A vector's sign may differ from SciPy's."""
    a, factor = checked(a, check_finite, 0), None
    if b is not None:
        if type not in (1, 2, 3):
            raise ArgumentError(f"eigh's type must be 1, 2 or 3, not {type!r}")
        a, b = hermitian(a, lower), checked(b, check_finite, 0)
        factor = linalg.cholesky(b if lower else adjoint(b))
        if type == 1:
            half = linalg.solve_triangular(factor, a, lower=True)
            a = linalg.solve_triangular(factor, adjoint(half), lower=True)
        else:
            a = adjoint(factor) @ a @ factor
    triangle = "L" if lower else "U"
    w, v = (linalg.eigvalsh(a, triangle), None) if eigvals_only else linalg.eigh(a, triangle)
    chosen = _subset(w, subset_by_index, subset_by_value)
    if v is None:
        return w[..., chosen]
    v = v[..., chosen]
    if factor is not None:
        v = factor @ v if type == 3 else linalg.solve_triangular(factor, v, "C", lower=True)
    return w[..., chosen], v


def _subset(w: Tensor, by_index: Sequence[int] | None, by_value: Sequence[float] | None) -> slice:
    if by_index is not None and by_value is not None:
        raise ArgumentError("eigenvalues can be chosen by index or by value, not by both")
    if by_index is not None:
        return slice(*_index_range(by_index, w.shape[-1]))
    if by_value is None:
        return slice(None)
    if w.ndim > 1 or not by_value[0] < by_value[1]:
        raise Unsupported("this subset_by_value")
    return slice(*[int((w <= bound).sum()) for bound in by_value])


def _index_range(ends: Sequence[int], size: int) -> tuple[int, int]:
    first, last = map(int, ends)
    if not 0 <= first <= last < size:
        raise ArgumentError(f"a matrix of {size} rows has no eigenvalues {first} to {last}")
    return first, last + 1


@or_original("scipy.linalg.eigvalsh")
def eigvalsh(a: TensorLike, b: TensorLike | None = None, **options: Any) -> Any:
    """The eigenvalues of `eigh`."""
    return eigh(a, b, eigvals_only=True, **options)


@or_original("scipy.linalg.eigh_tridiagonal")
def eigh_tridiagonal(
    d: TensorLike,
    e: TensorLike,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    """The spectrum of a real symmetric tridiagonal matrix. Each chosen pair, and its gradient,
    costs time and memory in proportion to the number of rows."""
    d, e = checked(d, check_finite, 1), checked(e, check_finite, 1)
    if d.ndim > 1 or e.ndim > 1:
        raise Unsupported("a stack of matrices")
    if select in ("a", "all"):
        first, end = 0, len(d)
    elif select in ("i", "index"):
        first, end = _index_range(select_range, len(d))
    elif select in ("v", "value") and select_range[0] <= select_range[1]:
        first, end = map(int, run_numpy(_counts_up_to, d, e, select_range))
    else:
        raise Unsupported(f"{select=} and {select_range=}")
    attrs = {"first": first, "count": end - first, "tol": float(tol), "driver": lapack_driver}
    results = apply_all(TRIDIAGONAL_EIGH, [d, e], attrs | {"vectors": not eigvals_only})
    return results[0] if eigvals_only else tuple(results)


def _counts_up_to(d: Array, e: Array, bounds: Sequence[float]) -> tuple[int, ...]:
    """How many eigenvalues do not exceed each bound. Counting them needs no accuracy."""
    count = scipy.linalg.eigvalsh_tridiagonal
    return tuple(
        [len(count(d, e, "v", (-np.inf, x), tol=np.inf)) if x > -np.inf else 0 for x in bounds]
    )


@or_original("scipy.linalg.eigvalsh_tridiagonal")
def eigvalsh_tridiagonal(d: TensorLike, e: TensorLike, *args: Any, **options: Any) -> Any:
    """The eigenvalues of `eigh_tridiagonal`."""
    return eigh_tridiagonal(d, e, True, *args, **options)


@or_original("scipy.linalg.eig")
def eig(
    a: TensorLike,
    b: None = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """The eigenvalues, and the right eigenvectors. Both are always complex."""
    if b is not None or left:
        raise Unsupported("left=True" if left else "`b`")
    w, v = linalg.eig(checked(a, check_finite, 0))
    return (w, v) if right else w


@or_original("scipy.linalg.eigvals")
def eigvals(
    a: TensorLike, b: None = None, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The eigenvalues of `eig`."""
    return eig(a, b, right=False, check_finite=check_finite)


@or_original("scipy.linalg.svd")
def svd(
    a: TensorLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """U, s and Vh, or s alone."""
    result = linalg.svd(checked(a, check_finite, 0), full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


@or_original("scipy.linalg.svdvals")
def svdvals(a: TensorLike, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The singular values, descending."""
    return linalg.svdvals(checked(a, check_finite, 0))
