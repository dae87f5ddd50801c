"""Rules of the decompositions.

Where a derivative does not exist, a factor is NaN. It meets the gradient through `chain`, so it
spoils only the results that depend on it.
"""

import math

import numpy as np

from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.ops.basic.casts import conj, imag, real, stop_gradient
from tape.ops.basic.creation import arange, zeros_like
from tape.ops.basic.elementwise import chain, where
from tape.ops.basic.shapes import concat
from tape.ops.indexing.rearranging import tril, triu
from tape.ops.linalg.decompositions import eigh, svd
from tape.ops.linalg.matrices import adjoint, mirrored, on_diagonal
from tape.ops.linalg.norms import vector_norm
from tape.ops.linalg.solvers import inv, solve_triangular

_EPS = float(np.finfo(float).eps)  # NumPy decomposes in double precision, whatever the dtype
_ULPS = 16  # values of any dtype that are no further apart count as equal


def _in_triangle(grad: Tensor, UPLO: str) -> Tensor:
    """From the gradient of a Hermitian matrix, that of the triangle from which it was read. An
    element off the diagonal stands for its mirror image too."""
    triangle = tril if UPLO == "L" else triu
    return where(on_diagonal(grad.shape[-1]), real(grad), triangle(grad + adjoint(grad)))


def _with_diagonal(x: Tensor, values: Tensor) -> Tensor:
    return where(on_diagonal(x.shape[-1]), values[..., None, :], x)


def _column_dots(a: Tensor, b: Tensor) -> Tensor:
    return (conj(a) * b).sum(-2, keepdims=True)


def _gaps(values: Tensor) -> Tensor:
    return values[..., None, :] - values[..., :, None]


def _largest(values: Tensor) -> Tensor:
    return vector_norm(values, axis=-1, keepdims=True, ord=math.inf)


def _noise(values: Tensor, size: Tensor) -> Tensor:
    """The values' error from the decomposition, and from rounding a number of this size."""
    rounding = _ULPS * float(np.finfo(values.dtype).eps)
    return 4 * values.shape[-1] * _EPS * _largest(values) + rounding * size


def _ties(values: Tensor, noise: Tensor) -> Tensor:
    """For each pair of values, whether they differ by no more than noise."""
    return (abs(_gaps(values)) <= noise[..., None]) & ~on_diagonal(values.shape[-1])


def _inverse_gaps(values: Tensor) -> Tensor:
    """1 / (values[j] - values[i]), with 0 for i == j, and NaN for a tie."""
    gaps = where(_ties(values, _noise(values, abs(values))), math.nan, _gaps(values))
    return where(on_diagonal(values.shape[-1]), 0.0, 1.0 / gaps)


def _curvature_unknown(x: Tensor, values: Tensor, vanishes: Tensor | bool = False) -> Tensor:
    """Zeros, whose derivative by `x` is NaN for each matrix with a repeated or vanishing value.

    A second derivative holds (grad[i] - grad[j]) / (values[i] - values[j]). No rule can see its
    limit at a tie, and near one it is lost in rounding. Either could otherwise pass for 0.
    """
    repeats = _ties(values, _noise(values, _largest(values))).any(-1) | vanishes
    slope = where(repeats.any(-1)[..., None, None], math.nan, x.dtype.type(0))
    return chain(x - stop_gradient(x), slope)


def _phase_gradient(vectors: Tensor, twist: Tensor, row: Tensor | int) -> Tensor:
    """LAPACK turns each complex vector so that its element in some row is real. This is what that
    adds to the gradient, given `twist`, the result's rate of change with each vector's phase."""
    # A tiny element fixes no phase, and would only magnify the rounding in a twist of zero.
    is_firm = abs(vectors) > math.sqrt(np.finfo(vectors.dtype).eps)
    is_pivot = is_firm & (arange(vectors.shape[-2])[:, None] == row)
    return chain(-1j * twist, where(is_pivot, 1.0 / real(vectors), 0.0))


def _leading_columns(q: Tensor, grad: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The columns that a matrix determines, with the gradient of those that complete the basis.
    One real column follows from the rest. More are LAPACK's choice, and have no derivative."""
    if q.shape[-1] == count:
        return q, grad
    basis, extra, for_extra = q[..., :count], q[..., count:], grad[..., count:]
    if extra.shape[-1] == 1 and q.dtype.kind != "c":
        return basis, grad[..., :count] - extra @ (adjoint(for_extra) @ basis)
    return basis, grad[..., :count] + chain(for_extra, math.nan).sum((-2, -1), keepdims=True)


@built_in("Cholesky", "outputs")
def cholesky_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    (factor,) = op.outputs
    half = solve_triangular(factor, mirrored(adjoint(factor) @ grad), "C", lower=True)
    return [_in_triangle(0.5 * solve_triangular(factor, adjoint(half), "C", lower=True), "L")]


@built_in("QR", "all")
def qr_gradient(op: ForwardOp, for_q: Tensor, for_r: Tensor) -> Gradients:
    """The first columns of a wide matrix give Q, and the others only pass through it."""
    (a,), (q, r) = op.inputs, op.outputs
    k = min(a.shape[-2:])
    q, for_q = _leading_columns(q, for_q, k)
    square, for_square, for_others = r[..., :k, :k], for_r[..., :k, :k], for_r[..., :k, k:]
    is_wide = a.shape[-1] > k
    if is_wide:
        for_q = for_q + a[..., k:] @ adjoint(for_others)
    scaled = for_q + q @ mirrored(square @ adjoint(for_square) - adjoint(for_q) @ q)
    first = adjoint(solve_triangular(square, adjoint(scaled)))
    return [concat([first, q @ for_others], -1) if is_wide else first]


@built_in("Eigvalsh", "inputs")
def eigvalsh_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    values, v = eigh(op.inputs[0], **op.attrs)
    result = (v * grad[..., None, :]) @ adjoint(v) + _curvature_unknown(v, values)
    return [_in_triangle(result, op.attrs["UPLO"])]


@built_in("Eigh", "outputs")
def eigh_gradient(op: ForwardOp, for_values: Tensor, for_v: Tensor) -> Gradients:
    values, v = op.outputs
    if v.dtype.kind == "c":
        row = 0 if op.attrs["UPLO"] == "L" else v.shape[-1] - 1
        for_v = for_v + _phase_gradient(v, imag(_column_dots(v, for_v)), row)
    core = _with_diagonal(chain(adjoint(v) @ for_v, _inverse_gaps(values)), for_values)
    return [_in_triangle(v @ core @ adjoint(v) + _curvature_unknown(v, values), op.attrs["UPLO"])]


@built_in("Eig", "outputs")
def eig_gradient(op: ForwardOp, for_values: Tensor, for_v: Tensor) -> Gradients:
    """Each vector keeps a length of 1, and its largest element stays real."""
    values, v = op.outputs
    if v.size == 0:
        return [zeros_like(v)]
    dots, row = _column_dots(v, for_v), where(imag(v) == 0, abs(v), 0.0).argmax(-2, keepdims=True)
    for_v = for_v - v * real(dots) + _phase_gradient(v, imag(dots), row)
    core = _with_diagonal(chain(adjoint(v) @ for_v, conj(_inverse_gaps(values))), for_values)
    inverse = inv(v)
    condition = abs(stop_gradient(inverse)).max((-2, -1), keepdims=True)
    is_basis = condition < np.finfo(v.dtype).eps ** -0.75  # or else the matrix is defective
    result = adjoint(inverse) @ core @ adjoint(v) + _curvature_unknown(v, values)
    return [chain(result, where(is_basis, 1.0, math.nan))]


@built_in("Svdvals", "inputs")
def svdvals_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The values are found again here, so one that is mere noise may differ from the op's."""
    (a,) = op.inputs
    u, s, vh = svd(a, full_matrices=False)
    return [(u * grad[..., None, :]) @ vh + _curvature_unknown(a, s, s <= _noise(s, s))]


@built_in("SVD", "all")
def svd_gradient(op: ForwardOp, for_u: Tensor, for_s: Tensor, for_vh: Tensor) -> Gradients:
    (a,), (u, s, vh) = op.inputs, op.outputs
    left = _leading_columns(u, for_u, s.shape[-1])
    right = _leading_columns(adjoint(vh), adjoint(for_vh), s.shape[-1])
    if u.shape[-2] < vh.shape[-1]:
        result = adjoint(_tall_svd_gradient(*right, s, for_s, *left))
    else:
        result = _tall_svd_gradient(*left, s, for_s, *right)
    return [result + _curvature_unknown(a, s, s == 0)]


def _tall_svd_gradient(
    u: Tensor, for_u: Tensor, s: Tensor, for_s: Tensor, v: Tensor, for_v: Tensor
) -> Tensor:
    by_column, by_row = s[..., None, :], s[..., :, None]
    if u.dtype.kind == "c":
        twist = imag(_column_dots(u, for_u))
        for_v = for_v + _phase_gradient(v, twist + imag(_column_dots(v, for_v)), 0)
        for_s = for_s + chain(1j * twist[..., 0, :], 1.0 / s)
    # s[j] / (s[j]**2 - s[i]**2), without the squares, which leave the range long before s does
    weights = chain(_inverse_gaps(s), by_column / (by_column + by_row))
    within_u, within_v = adjoint(u) @ for_u, adjoint(v) @ for_v
    core = chain(within_u - adjoint(within_u), weights) - chain(
        within_v - adjoint(within_v), weights.mT
    )
    result = u @ _with_diagonal(core, for_s)
    if u.shape[-2] > u.shape[-1]:
        result = result + chain(for_u - u @ within_u, 1.0 / by_column)
    return result @ adjoint(v)
