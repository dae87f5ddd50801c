"""`scipy.linalg` for tensors. It accepts the `overwrite_` arguments, and overwrites nothing."""

from tape.ops.interop.originals import fall_through
from tape.scipy.linalg._equations import (
    expm,
    solve_continuous_lyapunov,
    solve_discrete_lyapunov,
    solve_lyapunov,
    solve_sylvester,
    sqrtm,
)
from tape.scipy.linalg._matrices import block_diag, circulant, hankel, norm, toeplitz
from tape.scipy.linalg._solvers import (
    cho_factor,
    cho_solve,
    cholesky,
    det,
    inv,
    lstsq,
    lu_factor,
    lu_solve,
    pinv,
    qr,
    solve,
    solve_banded,
    solve_triangular,
    solveh_banded,
)
from tape.scipy.linalg._spectra import (
    eig,
    eigh,
    eigh_tridiagonal,
    eigvals,
    eigvalsh,
    eigvalsh_tridiagonal,
    svd,
    svdvals,
)

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "circulant", "det", "eig", "eigh",
    "eigh_tridiagonal", "eigvals", "eigvalsh", "eigvalsh_tridiagonal", "expm", "hankel", "inv",
    "lstsq", "lu_factor", "lu_solve", "norm", "pinv", "qr", "solve", "solve_banded",
    "solve_continuous_lyapunov", "solve_discrete_lyapunov", "solve_lyapunov", "solve_sylvester",
    "solve_triangular", "solveh_banded", "sqrtm", "svd", "svdvals", "toeplitz",
]  # fmt: skip

__getattr__, __dir__ = fall_through(__name__)
