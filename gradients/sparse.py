"""Rules of sparse products and linear systems."""

from tape.core.errors import GradientError
from tape.core.execute import apply, apply_all
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.ops.basic.casts import conj
from tape.ops.indexing.checks import require
from tape.ops.sparse.products import SAMPLED_MATMUL, SPARSE_MATMUL
from tape.ops.sparse.systems import LINEAR_SOLVE


def _other_factor_and_pattern(a: bool, b: bool, *pattern: bool) -> list[bool]:
    return [b, a, True, True, False]


@built_in(SPARSE_MATMUL, _other_factor_and_pattern)
def sparse_matmul_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """As for a dense matrix, of whose gradient only the stored elements are computed."""
    (values, x, *pattern), transpose = op.inputs, op.attrs["transpose"]
    for_values = for_x = None
    if op.needs_gradient(0):
        factors = (conj(x), grad) if transpose else (grad, conj(x))
        for_values = apply(SAMPLED_MATMUL, *factors, *pattern)
    if op.needs_gradient(1):
        attrs = {**op.attrs, "transpose": not transpose}
        for_x = apply(SPARSE_MATMUL, conj(values), grad, *pattern, **attrs)
    return for_values, for_x


@built_in(SAMPLED_MATMUL, _other_factor_and_pattern)
def sampled_matmul_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    a, b, *pattern = op.inputs
    return [
        apply(SPARSE_MATMUL, grad, conj(other), *pattern, columns=len(b), transpose=bool(index))
        if op.needs_gradient(index)
        else None
        for index, other in enumerate([b, a])
    ]


@built_in(LINEAR_SOLVE, "all", fuse=False)
def linear_solve_gradient(op: ForwardOp, grad: Tensor, *_: Tensor) -> Gradients:
    """One solve with the adjoint system."""
    parameters, (x, *status) = op.inputs[1:], op.outputs
    system, adjoint = op.attrs["system"], op.attrs["adjoint"]
    if status:
        problem = f"{system.name} found no solution, so there is no gradient"
        require(status[0] == 0, problem, error=GradientError)
    attrs = {"system": system, "adjoint": not adjoint, "is_derivative": True}
    for_b = apply_all(LINEAR_SOLVE, [grad, *parameters], attrs)[0]
    if not any(map(op.needs_gradient, range(1, len(op.inputs)))):
        return [for_b]
    return for_b, *system.pull_back(*((x, -for_b) if adjoint else (-for_b, x)), parameters)
