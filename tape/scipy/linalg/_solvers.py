"""Linear systems, and the factorisations that serve them."""

from collections.abc import Callable

from tape import linalg
from tape.core.errors import ArgumentError, ShapeError
from tape.core.execute import apply, apply_all
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray, astype, real, widened
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import concat
from tape.ops.indexing.rearranging import tril, triu
from tape.ops.interop.originals import Unsupported, or_original
from tape.ops.linalg.matrices import adjoint, check_matrix, mirrored, on_diagonal
from tape.ops.linalg.structured import LU, SOLVE_BANDED, adjoint_bands, pivoted
from tape.scipy.linalg._matrices import checked


def hermitian(a: Tensor, lower: bool) -> Tensor:
    """The Hermitian matrix that has one triangle of `a`."""
    check_matrix("a Hermitian matrix", a, square=True)
    return mirrored(a if lower else adjoint(a))


def _symmetric(a: Tensor, lower: bool) -> Tensor:
    half = tril(a if lower else a.mT)
    return half + tril(half, -1).mT


# From a matrix and `lower` to the matrix that LAPACK sees, for each value of `assume_a`.
_AS_ASSUMED: dict[str | None, Callable[[Tensor, bool], Tensor]] = {
    **dict.fromkeys([None, "gen", "general", "banded"], lambda a, lower: a),
    **dict.fromkeys(["sym", "symmetric"], _symmetric),
    **dict.fromkeys(["her", "hermitian"], hermitian),
    "diagonal": lambda a, lower: where(on_diagonal(a.shape[-1]), a, 0),
    "tridiagonal": lambda a, lower: tril(triu(a, -1), 1),
    "upper triangular": lambda a, lower: triu(a),
    "lower triangular": lambda a, lower: tril(a),
}


def _by_columns(solver: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
    return solver(b[:, None])[..., 0] if b.ndim == 1 else solver(b)


@or_original("scipy.linalg.solve")
def solve(
    a: TensorLike,
    b: TensorLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Tensor:
    """The x for which a @ x == b. The gradient lies in the part of `a` that `assume_a` reads."""
    a, b = checked(a, check_finite), checked(b, check_finite, 1)
    check_matrix("solve", a, square=True)
    if transposed and a.dtype.kind == "c":
        raise Unsupported("transposed=True of a complex matrix")
    if a.size == 1 and b.ndim == 1:  # SciPy divides any vector by a scalar
        return linalg.solve(a, b[None])[..., 0, :]
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower, check_finite=False), b, check_finite=False)
    if assume_a not in _AS_ASSUMED:
        raise ArgumentError(f"{assume_a!r} is not a recognized matrix structure")
    a = _AS_ASSUMED[assume_a](a, lower)
    return linalg.solve(a.mT if transposed else a, b)


@or_original("scipy.linalg.solve_triangular")
def solve_triangular(
    a: TensorLike,
    b: TensorLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """As `solve`, reading one triangle of `a`."""
    a, b = checked(a, check_finite), checked(b, check_finite, 1)
    return linalg.solve_triangular(a, b, trans, lower, unit_diagonal)


@or_original("scipy.linalg.cholesky")
def cholesky(
    a: TensorLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Tensor:
    """The triangular factor. It reads the triangle that it gives, by default the upper one."""
    return linalg.cholesky(checked(a, check_finite), upper=not lower)


@or_original("scipy.linalg.cho_factor")
def cho_factor(
    a: TensorLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """The factor, for `cho_solve`. Its other triangle, which SciPy leaves undefined, is zero."""
    return cholesky(a, lower, check_finite=check_finite), lower


@or_original("scipy.linalg.cho_solve")
def cho_solve(
    c_and_lower: tuple[TensorLike, bool],
    b: TensorLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The x for which a @ x == b, from the Cholesky factor of `a`."""
    c, lower = checked(c_and_lower[0], check_finite), bool(c_and_lower[1])

    def solver(b: Tensor) -> Tensor:
        for trans in "NC" if lower else "CN":
            b = linalg.solve_triangular(c, b, trans, lower)
        return b

    return _by_columns(solver, checked(b, check_finite, 1))


@or_original("scipy.linalg.lu_factor")
def lu_factor(
    a: TensorLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, Tensor]:
    """Both triangles of the LU decomposition in one matrix, and LAPACK's pivots."""
    a = checked(a, check_finite)
    if a.shape[-2] != a.shape[-1]:
        raise Unsupported("a matrix that is not square")
    lu, pivots = apply_all(LU, [a], {})
    return lu, pivots


@or_original("scipy.linalg.lu_solve")
def lu_solve(
    lu_and_piv: tuple[TensorLike, TensorLike],
    b: TensorLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The x for which a @ x == b, from the result of `lu_factor`."""
    lu, pivots = map(asarray, lu_and_piv)
    b = checked(b, check_finite, 1)
    if not lu.shape[-1] == pivots.shape[-1] == b.shape[-2:][0]:
        raise ShapeError(f"lu_solve cannot match {lu.shape} with right-hand sides of {b.shape}")

    def solver(x: Tensor) -> Tensor:
        x = x if trans else pivoted(x, pivots)
        for lower in not trans, bool(trans):
            x = linalg.solve_triangular(lu, x, trans, lower, unit_diagonal=lower)
        return pivoted(x, pivots, undo=True) if trans else x

    return _by_columns(solver, b)


@or_original("scipy.linalg.solve_banded")
def solve_banded(
    l_and_u: tuple[int, int],
    ab: TensorLike,
    b: TensorLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The x for which a @ x == b, where a[i, j] is ab[u + i - j, j]."""
    ab, (below, above) = checked(ab, check_finite), map(int, l_and_u)
    if below + above + 1 != ab.shape[-2]:
        raise ShapeError(f"l + u + 1 is {below + above + 1}, but there are {ab.shape[-2]} bands")
    return _by_columns(
        lambda b: apply(SOLVE_BANDED, ab, b, below=below), checked(b, check_finite, 1)
    )


@or_original("scipy.linalg.solveh_banded")
def solveh_banded(
    ab: TensorLike,
    b: TensorLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """As `solve_banded`, from half of a Hermitian matrix, which need not be positive definite."""
    ab = checked(ab, check_finite)
    width = ab.shape[-2] - 1
    other = adjoint_bands(ab, width * bool(lower))
    above, below = (other, ab) if lower else (ab, other)
    bands = concat([above[..., :-1, :], real(below[..., :1, :]), below[..., 1:, :]], -2)
    return _by_columns(
        lambda b: apply(SOLVE_BANDED, bands, b, below=width), checked(b, check_finite, 1)
    )


@or_original("scipy.linalg.inv")
def inv(a: TensorLike, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The inverse."""
    return linalg.inv(checked(a, check_finite, 0))


@or_original("scipy.linalg.det")
def det(a: TensorLike, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The determinant, in double precision."""
    return linalg.det(widened(checked(a, check_finite, 0), float))


@or_original("scipy.linalg.pinv")
def pinv(a: TensorLike, *, rtol: float | None = None, check_finite: bool = True) -> Tensor:
    """The pseudo-inverse."""
    return linalg.pinv(checked(a, check_finite, 0), rtol=rtol)


@or_original("scipy.linalg.lstsq")
def lstsq(
    a: TensorLike,
    b: TensorLike,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest x that minimises |a @ x - b|; the squared residuals, if `a` is tall, whatever
    its rank; the rank; and the singular values."""
    a, b = checked(a, check_finite, 0), checked(b, check_finite, 1)
    x, residuals, rank, s = linalg.lstsq(a, b, -1.0 if cond is None else cond)
    return (
        x,
        residuals[..., 0] if b.ndim == 1 and residuals.size else residuals,
        astype(rank, int),
        s,
    )


@or_original("scipy.linalg.qr")
def qr(
    a: TensorLike,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Tensor, ...]:
    """Q and R, or with the mode "r" a tuple of R alone."""
    if pivoting or mode not in ("full", "economic", "r"):
        raise Unsupported(f"{pivoting=} and {mode=}")
    q, r = linalg.qr(checked(a, check_finite, 0), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)
