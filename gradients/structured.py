"""Rules of the matrix ops that SciPy computes."""

from tape.core.execute import apply, apply_all
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.ops.basic.casts import conj, stop_gradient, widened
from tape.ops.basic.creation import arange, zeros_like
from tape.ops.basic.elementwise import isfinite, where
from tape.ops.basic.shapes import concat, stack
from tape.ops.indexing.rearranging import tril, triu
from tape.ops.linalg.distances import SQUARED_DISTANCES
from tape.ops.linalg.matrices import adjoint, on_diagonal
from tape.ops.linalg.solvers import solve_triangular
from tape.ops.linalg.structured import (
    SOLVE_BANDED,
    SYLVESTER,
    TRIDIAGONAL_EIGH,
    adjoint_bands,
    band_rows,
    pivoted,
)


@built_in("LU", "outputs", fuse=False)
def lu_gradient(op: ForwardOp, grad: Tensor, _: Tensor) -> Gradients:
    lu, pivots = op.outputs
    lower, upper = where(on_diagonal(lu.shape[-1]), 1, tril(lu, -1)), triu(lu)
    core = tril(adjoint(lower) @ tril(grad, -1), -1) + triu(triu(grad) @ adjoint(upper))
    half = solve_triangular(lu, core, "C", lower=True, unit_diagonal=True)
    return [pivoted(adjoint(solve_triangular(lu, adjoint(half))), pivots, undo=True)]


@built_in("SolveBanded", lambda ab, b: [True, False, ab], fuse=False)
def solve_banded_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """As for `solve`, at the places of the bands alone."""
    ab, below = op.inputs[0], op.attrs["below"]
    count, size = ab.shape[-2:]
    for_b = apply(SOLVE_BANDED, adjoint_bands(ab, below), grad, below=count - 1 - below)
    if not op.needs_gradient(0):
        return None, for_b
    rows, is_inside = band_rows(count, size, below)
    products = for_b[..., rows, :] * conj(op.outputs[0])[..., None, :, :]
    return where(is_inside, -products.sum(-1), 0.0), for_b


@built_in("Sylvester", lambda a, b, q: [True, True, False, a or b])
def sylvester_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (a, b, _), (x,) = op.inputs, op.outputs
    for_q = apply(SYLVESTER, adjoint(a), adjoint(b), grad)
    for_a = -for_q @ adjoint(x) if op.needs_gradient(0) else None
    return for_a, -adjoint(x) @ for_q if op.needs_gradient(1) else None, for_q


@built_in("Sqrtm", "outputs")
def sqrtm_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """From x @ x == a."""
    x = adjoint(op.outputs[0])
    return [apply(SYLVESTER, x, x, grad)]


@built_in("TridiagonalEigh", "all", fuse=False, takes_none=True)
def tridiagonal_eigh_gradient(
    op: ForwardOp, for_values: Tensor | None, for_v: Tensor | None = None
) -> Gradients:
    """The matrix's gradient is left @ v.T, of which only three diagonals are formed."""
    attrs = {**op.attrs, "vectors": True}
    values, v = op.outputs if op.attrs["vectors"] else apply_all(TRIDIAGONAL_EIGH, op.inputs, attrs)
    left = zeros_like(v) if for_values is None else v * for_values
    if for_v is not None and v.size:
        left = left - _shifted_solution(op.inputs[0], op.inputs[1], values, v.T, for_v.T).T
    return (left * v).sum(1), (left[:-1] * v[1:] + left[1:] * v[:-1]).sum(1)


def _shifted_solution(d: Tensor, e: Tensor, values: Tensor, v: Tensor, b: Tensor) -> Tensor:
    """For each row, the pseudo-inverse of the matrix less the eigenvalue, times `b`.

    Nelson's method: the system is regular once the eigenvector's largest element is held at 0.
    """

    def across(x: Tensor) -> Tensor:
        return x - v * (v * x).sum(1, keepdims=True)

    held = arange(len(d)) == abs(v).argmax(1, keepdims=True)
    beside, corner = where(held[:, 1:] | held[:, :-1], 0.0, e), zeros_like(v[:, :1])
    diagonal = where(held, 1.0, d - values[:, None])
    bands = stack([concat([corner, beside], 1), diagonal, concat([beside, corner], 1)], 1)
    columns = where(held, 0.0, across(b))[..., None]
    return across(apply(SOLVE_BANDED, bands, columns, below=1)[..., 0])


@built_in(SQUARED_DISTANCES, "inputs")
def squared_distances_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The rows are centred first, since the two terms would cancel far from the origin."""
    a, b, grad = (widened(x, float) for x in (*op.inputs, grad))
    rows = stop_gradient(concat([a, b]))
    centre = where(isfinite(rows), rows, 0.0).sum(0) / max(len(rows), 1)
    a, b = a - centre, b - centre
    for_a = 2 * (a * grad.sum(1)[:, None] - grad @ b) if op.needs_gradient(0) else None
    return for_a, 2 * (b * grad.sum(0)[:, None] - grad.T @ a) if op.needs_gradient(1) else None
