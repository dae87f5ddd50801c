"""Rules of linear systems, inverses, determinants and the matrix exponential."""

import math

from tape.core.execute import apply
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.ops.basic.casts import conj, imag
from tape.ops.basic.creation import zeros_like
from tape.ops.basic.elementwise import chain, where
from tape.ops.indexing.rearranging import tril, triu
from tape.ops.linalg.contractions import matrix_chain
from tape.ops.linalg.matrices import adjoint, on_diagonal
from tape.ops.linalg.solvers import ADJUGATE, UNCOUPLE, inv, solve, solve_triangular


def _matrix_and_solution(a: bool, b: bool) -> list[bool]:
    return [True, False, a]


@built_in("Solve", _matrix_and_solution)
def solve_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    for_b = solve(adjoint(op.inputs[0]), grad)
    return -for_b @ adjoint(op.outputs[0]) if op.needs_gradient(0) else None, for_b


@built_in("SolveTriangular", _matrix_and_solution)
def solve_triangular_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """As for `solve`, and zero for the elements that were not read."""
    lower, unit = op.attrs["lower"], op.attrs["unit_diagonal"]
    for_b = solve_triangular(op.inputs[0], grad, "C", lower, unit)
    if not op.needs_gradient(0):
        return None, for_b
    for_a = -for_b @ adjoint(op.outputs[0])
    return tril(for_a, -int(unit)) if lower else triu(for_a, int(unit)), for_b


@built_in("Inv", "outputs")
def inv_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    y = adjoint(op.outputs[0])
    return [-(y @ grad @ y)]


@built_in("Det", "inputs")
def det_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """The matrix of cofactors."""
    return [chain(grad[..., None, None], adjoint(apply(ADJUGATE, op.inputs[0])))]


@built_in("Slogdet", "all")
def slogdet_gradient(op: ForwardOp, for_sign: Tensor, grad: Tensor) -> Gradients:
    """The inverse, transposed. A singular matrix gets NaN, and spoils no other of its stack."""
    (a,), (sign, _) = op.inputs, op.outputs
    if sign.dtype.kind == "c":
        grad = grad + 1j * imag(conj(sign) * for_sign)
    singular = (sign == 0)[..., None, None]
    inverse = where(singular, math.nan, inv(where(singular, on_diagonal(a.shape[-1]), a)))
    return [chain(grad[..., None, None], adjoint(inverse))]


@built_in("Adjugate", "inputs")
@built_in("Expm", "inputs")
def directional_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """For these f, trace(g @ f(a, *directions)) is symmetric in g and the directions. So the
    gradient takes the place of a direction, or for `a` itself it is one more."""
    function = op._plan.op
    a, *directions = op.inputs
    kept = [directions, *(directions[:i] + directions[i + 1 :] for i in range(len(directions)))]
    return [
        adjoint(apply(function, a, *others, adjoint(grad))) if op.needs_gradient(index) else None
        for index, others in enumerate(kept)
    ]


@built_in("Pinv", "all")
def pinv_gradient(op: ForwardOp, grad: Tensor, for_rest: Tensor) -> Gradients:
    """Golub and Pereyra's rule for a constant rank gives the gradient of the part of `a` that is
    inverted. `Uncouple` then allows for the way in which the rest turns that part."""
    (a, rtol), (inverse, rest) = op.inputs, op.outputs
    p, g = adjoint(inverse), adjoint(grad)

    # Each projects twice: what rounding leaves after once grows with the condition number.
    def off_columns(x: Tensor) -> Tensor:
        x = x - matrix_chain(a, inverse, x)
        return x - matrix_chain(a, inverse, x)

    def off_rows(x: Tensor) -> Tensor:
        x = x - matrix_chain(x, inverse, a)
        return x - matrix_chain(x, inverse, a)

    for_kept = (
        off_columns(matrix_chain(g, inverse, p) + off_rows(for_rest))
        + off_rows(matrix_chain(p, inverse, g))
        - matrix_chain(p, grad, p)
        - for_rest
    )
    return apply(UNCOUPLE, p, rest, for_kept) + for_rest, zeros_like(rtol)


@built_in("Uncouple", "all")
def uncouple_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """It solves a linear system that is its own adjoint."""
    (p, r, _), (z,) = op.inputs, op.outputs
    w = apply(UNCOUPLE, p, r, grad)
    return *(matrix_chain(w, x, z) + matrix_chain(z, x, w) for x in map(adjoint, (r, p))), w
