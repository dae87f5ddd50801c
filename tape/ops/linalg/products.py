"""The matrix product."""

import numpy as np

from tape.core.bfloat16 import computed_as, widened_layout
from tape.core.definition import Attrs, Layouts, OpDef
from tape.core.errors import ShapeError
from tape.core.execute import binary
from tape.core.spec import TensorSpec, broadcast_shapes, promoted
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.plan import loops
from tape.kernels.plan.bfloat16 import is_bfloat16, widen
from tape.kernels.plan.matmul import matmul as multiply_matrices
from tape.kernels.runtime.layout import Array, Layout, Shape
from tape.kernels.runtime.program import Program, Ref

__all__ = ["matmul"]


def _flipped(sizes: Shape, flip: bool) -> Shape:
    return (*sizes[:-2], sizes[-1], sizes[-2]) if flip else sizes


def _product(
    a: Layout, b: Layout, *, transpose_a: bool = False, transpose_b: bool = False
) -> TensorSpec:
    if not a.ndim or not b.ndim:
        raise ShapeError(f"MatMul cannot multiply {a.shape} by {b.shape}", "Use * for a scalar.")
    if (transpose_a and a.ndim == 1) or (transpose_b and b.ndim == 1):
        raise ShapeError(f"MatMul cannot transpose a vector, given {a.shape} and {b.shape}")
    left, right = _flipped(a.shape, transpose_a), _flipped(b.shape, transpose_b)
    if (columns := left[-1]) != (rows := right[-2:][0]):
        raise ShapeError(
            f"MatMul cannot multiply {left} by {right}: inner sizes {columns} and {rows} differ"
        )
    batch = broadcast_shapes("MatMul", left[:-2], right[:-2])
    return TensorSpec(batch + left[-2:-1] + right[1:][-1:], promoted(a, b))


def with_row(shape: Shape) -> Shape:
    """The shape of a left factor that is a vector, or of its product, as a matrix."""
    return (*shape[:-1], 1, shape[-1])


def with_column(shape: Shape) -> Shape:
    """The same for a right factor."""
    return (*shape, 1)


def _multiply(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    a, b = (x.astype(computed_as(x.dtype), copy=False) for x in (a, b))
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
    """Only the compiler gives an `addend`, and by then it has made each vector a matrix."""
    if b.layout.ndim == 1:
        b = b.view(with_column(b.layout.shape), with_column(b.layout.strides))
        out = out.reshape(with_column(out.layout.shape))
    if a.layout.ndim == 1:
        a = a.view(with_row(a.layout.shape), with_row(a.layout.strides))
        out = out.reshape(with_row(out.layout.shape))

    def factor(x: Ref, flip: bool, may_stay_narrow: bool) -> Ref:
        shape, dtype = x.layout.shape, out.layout.dtype
        if is_bfloat16(x.layout.dtype) and not (may_stay_narrow and dtype == np.float32):
            widen(program, x, wide := program.scratch(shape, np.dtype(np.float32)))
            x = wide
        if computed_as(x.layout.dtype) != dtype:
            x = loops.dense(program, x, shape, dtype)
        return x.view(_flipped(x.layout.shape, flip), _flipped(x.layout.strides, flip))

    a, b = factor(a, transpose_a, False), factor(b, transpose_b, True)
    multiply_matrices(program, a, b, out, addend)


class _MatMul(OpDef):
    takes_addend = takes_bfloat16 = True

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        wide = (*map(widened_layout, inputs),)
        return outputs[0].dtype.kind == "f" and super().is_native(wide, outputs, attrs)


MATMUL = _MatMul("MatMul", _product, _multiply, _lower)
_matmul = binary(MATMUL)


def matmul(a: TensorLike, b: TensorLike, /) -> Tensor:
    """a @ b: the matrix product, broadcast over leading axes. Either may be a vector."""
    return _matmul(a, b)
