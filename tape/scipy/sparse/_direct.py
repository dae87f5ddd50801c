"""Solving by SuperLU's factors, which serve the derivatives too."""

from collections.abc import Callable, Mapping
from typing import Any

from tape.core.errors import ArgumentError, LinAlgError, ShapeError
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray, conj
from tape.ops.sparse import systems
from tape.ops.sparse.arrays import as_sparse, is_sparse
from tape.scipy._solving.closures import has_values


class SingularError(LinAlgError, RuntimeError):
    """SciPy raises a `RuntimeError` for a matrix that it cannot factor."""


class SuperLU:
    """The factors of a sparse matrix."""

    def __init__(self, name: str, A: object, by_rows: bool, **options: object) -> None:
        matrix = as_sparse(A)
        if matrix.ndim != 2:
            raise ShapeError(f"{name} needs a square matrix, not one of shape {matrix.shape}")
        matrix = matrix._merged("csr" if by_rows and matrix.format == "csr" else "csc")
        self.shape, self._data = matrix.shape, matrix.data
        self._system = systems.Factored(name, matrix._pattern, matrix.dtype, **options)

    def solve(self, rhs: TensorLike, trans: str = "N") -> Tensor:
        """The solution for a vector or a matrix. With "T" or "H", that of the transposed system or
        of the conjugate transposed."""
        if trans not in ("N", "T", "H"):
            raise ArgumentError(f"trans must be 'N', 'T' or 'H', not {trans!r}")
        flip = conj if trans == "T" else asarray
        return flip(systems.solve(self._system, [self._data], flip(rhs), adjoint=trans != "N")[0])

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "nnz", "perm_c", "perm_r"):
            raise AttributeError(f"'SuperLU' object has no attribute {name!r}")
        if name in ("L", "U"):
            self._data._convert(f"the factor {name} of splu", "Use .solve, or tape.stop_gradient")
        return getattr(self._system.factors(self._data._read()), name)


def splu(
    A: object,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: Mapping[str, object] | None = None,
) -> SuperLU:
    """The LU factors of a square matrix, for many solves."""
    settings = {"diag_pivot_thresh": diag_pivot_thresh, "relax": relax, "panel_size": panel_size}
    lu = SuperLU("splu", A, False, permc_spec=permc_spec, options=options or {}, **settings)
    if has_values() and lu._system.factors(lu._data._read()) is None:
        raise SingularError("splu was given a matrix whose factor is exactly singular")
    return lu


def factorized(A: object) -> Callable[[TensorLike], Tensor]:
    """A function that solves with the matrix, which is factored once."""
    return splu(A).solve


def spsolve(A: object, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """The x for which A @ x == b. It is sparse if `b` is a sparse matrix of several columns."""
    dense = as_sparse(b).toarray() if is_sparse(b) else asarray(b)
    is_vector = dense.ndim == 2 and dense.shape[1] == 1
    x = SuperLU("spsolve", A, True, permc_spec=permc_spec).solve(
        dense[:, 0] if is_vector else dense
    )
    return as_sparse(x).tocsc() if is_sparse(b) and x.ndim == 2 else x
