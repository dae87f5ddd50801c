"""The rule of the matrix product."""

import math

from tape.core.execute import apply
from tape.core.tensor import Tensor
from tape.gradients.registry import ForwardOp, Gradients, built_in, other_factor
from tape.ops.basic.casts import conj
from tape.ops.linalg.products import MATMUL


@built_in("MatMul", other_factor)
def matmul_gradient(op: ForwardOp, grad: Tensor) -> Gradients:
    """For c = a @ b: grad @ b.T and a.T @ grad, each transposed if its factor was."""
    a, b = op.inputs
    flip_a, flip_b = op.attrs["transpose_a"], op.attrs["transpose_b"]
    is_row, is_column = a.ndim == 1, b.ndim == 1
    grad = _as_matrix(grad, is_row, is_column)
    for_a = for_b = None
    if op.needs_gradient(0):
        for_a = _product(grad, False, _as_matrix(conj(b), False, is_column), not flip_b, flip_a)
    if op.needs_gradient(1):
        if b.ndim <= 2 < a.ndim and not flip_a:  # one long product does the sum over the batch too
            a, grad = _rows(a), _rows(grad)
        for_b = _product(_as_matrix(conj(a), is_row, False), not flip_a, grad, False, flip_b)
        for_b = for_b[..., 0] if is_column else for_b
    return for_a, for_b


def _as_matrix(x: Tensor, is_row: bool, is_column: bool) -> Tensor:
    x = x[..., None] if is_column else x
    return x[..., None, :] if is_row else x


def _product(a: Tensor, flip_a: bool, b: Tensor, flip_b: bool, flip_result: bool) -> Tensor:
    if flip_result:
        return apply(MATMUL, b, a, transpose_a=not flip_b, transpose_b=not flip_a)
    return apply(MATMUL, a, b, transpose_a=flip_a, transpose_b=flip_b)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
