"""Functions of a matrix, and the equations of Sylvester and Lyapunov."""

import numpy as np

from tape import linalg
from tape.core.errors import ArgumentError
from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import eye
from tape.ops.basic.elementwise import isfinite, isnan
from tape.ops.interop.originals import or_original
from tape.ops.linalg.matrices import adjoint, check_matrix
from tape.ops.linalg.structured import SQRTM, SYLVESTER
from tape.scipy.linalg._matrices import checked


@or_original("scipy.linalg.expm")
def expm(A: TensorLike) -> Tensor:
    """The matrix exponential."""
    a = checked(A, False, 0)
    return linalg.expm(a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a)


@or_original("scipy.linalg.sqrtm")
def sqrtm(A: TensorLike) -> Tensor:
    """The principal square root. For a real matrix, the values decide whether it is complex."""
    a = checked(A, False, 0)
    root = apply(SQRTM, a)
    if a.dtype.kind != "c" and (isnan(root) & isfinite(a).all()).any():
        return apply(SQRTM, astype(a, np.result_type(root.dtype, 1j)))
    return root


@or_original("scipy.linalg.solve_sylvester")
def solve_sylvester(a: TensorLike, b: TensorLike, q: TensorLike) -> Tensor:
    """The x for which a @ x + x @ b == q."""
    return apply(SYLVESTER, checked(a, True), checked(b, True), checked(q, False))


@or_original("scipy.linalg.solve_continuous_lyapunov")
def solve_continuous_lyapunov(a: TensorLike, q: TensorLike) -> Tensor:
    """The x for which a @ x + x @ a.H == q."""
    a = checked(a, True)
    return apply(SYLVESTER, a, adjoint(a), checked(q, True))


solve_lyapunov = solve_continuous_lyapunov


@or_original("scipy.linalg.solve_discrete_lyapunov")
def solve_discrete_lyapunov(a: TensorLike, q: TensorLike, method: str | None = None) -> Tensor:
    """The x for which a @ x @ a.H - x + q == 0."""
    a, q = checked(a, True), checked(q, True)
    check_matrix("solve_discrete_lyapunov", a, square=True)
    n = a.shape[-1]
    method = ("direct" if n < 10 else "bilinear") if method is None else method.lower()
    if method == "direct":  # one linear system for all the elements
        pairs = a[..., :, None, :, None] * a.conj()[..., None, :, None, :]
        system = eye(n * n, dtype=a.dtype) - pairs.reshape(*a.shape[:-2], n * n, n * n)
        x = linalg.solve(system, q.reshape(*q.shape[:-2], n * n, 1))
        return x.reshape(*x.shape[:-2], n, n)
    if method != "bilinear":
        raise ArgumentError(f"solve_discrete_lyapunov knows no method {method!r}")
    inverse = linalg.inv(a + eye(n, dtype=a.dtype))  # Cayley's transform makes it continuous
    b = inverse @ (a - eye(n, dtype=a.dtype))
    return apply(SYLVESTER, b, adjoint(b), -2 * inverse @ q @ adjoint(inverse))
