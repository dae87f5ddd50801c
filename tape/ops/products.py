"""The matrix product."""

from tape.eager.definition import Attrs, Layouts, OpDef
from tape.eager.errors import ShapeError
from tape.eager.execute import binary
from tape.eager.spec import TensorSpec, broadcast_shapes, promoted
from tape.eager.tensor import Tensor, TensorLike, operand
from tape.kernels import loops
from tape.kernels.layout import Array, Layout, Shape
from tape.kernels.matmul import matmul as multiply_matrices
from tape.kernels.program import Program, Ref

__all__ = ["matmul"]


def _flipped(sizes: Shape, flip: bool) -> Shape:
    return (*sizes[:-2], sizes[-1], sizes[-2]) if flip else sizes


def _product(
    a: Layout, b: Layout, *, transpose_a: bool = False, transpose_b: bool = False
) -> TensorSpec:
    if a.ndim < 2 or b.ndim < 2:
        raise ShapeError(f"MatMul needs matrices, not {a.shape} and {b.shape}")
    left, right = _flipped(a.shape, transpose_a), _flipped(b.shape, transpose_b)
    _check_inner(left, right, left[-1], right[-2])
    batch = broadcast_shapes("MatMul", left[:-2], right[:-2])
    return TensorSpec((*batch, left[-2], right[-1]), promoted(a, b))


def _check_inner(left: Shape, right: Shape, columns: int, rows: int) -> None:
    if columns != rows:
        raise ShapeError(
            f"MatMul cannot multiply {left} by {right}: inner sizes {columns} and {rows} differ"
        )


def _multiply(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def _lower(
    program: Program,
    a: Ref,
    b: Ref,
    out: Ref,
    *,
    transpose_a: bool,
    transpose_b: bool,
    addend: Ref | None = None,
) -> None:
    def factor(x: Ref, flip: bool) -> Ref:
        if x.layout.dtype != out.layout.dtype:
            x = loops.dense(program, x, x.layout.shape, out.layout.dtype)
        return x.view(_flipped(x.layout.shape, flip), _flipped(x.layout.strides, flip))

    multiply_matrices(program, factor(a, transpose_a), factor(b, transpose_b), out, addend)


class _MatMul(OpDef):
    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return outputs[0].dtype.kind == "f" and super().is_native(inputs, outputs, attrs)


MATMUL = _MatMul("MatMul", _product, _multiply, _lower)
_matmul = binary(MATMUL)


def matmul(a: TensorLike, b: TensorLike, /) -> Tensor:
    """a @ b: the matrix product, broadcast over leading axes. Either may be a vector."""
    a, b = operand(a), operand(b)
    left, right = a._layout.shape, b._layout.shape
    if len(left) > 1 and len(right) > 1:
        return _matmul(a, b)
    if not left or not right:
        raise ShapeError(f"MatMul cannot multiply {left} by {right}", "Use * for a scalar.")
    _check_inner(left, right, left[-1], right[-2:][0])
    product = _matmul(
        a if left[1:] else a.reshape(1, *left), b if right[1:] else b.reshape(*right, 1)
    )
    return product.reshape(product.shape[:-2] + left[-2:-1] + right[1:][-1:])
