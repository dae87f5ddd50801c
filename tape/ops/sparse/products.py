"""The two products of sparse and dense matrices, which are each other's derivatives.

Their last inputs are the `indices` and `indptr` of compressed rows. The kernels trust those, so the
ops are not registered, and are reached only by way of a `Pattern`.
"""

from collections.abc import Callable

import numpy as np

from tape.core.definition import Attrs, Layouts, OpDef
from tape.core.errors import ShapeError
from tape.core.execute import apply
from tape.core.recording import Flags
from tape.core.spec import TensorSpec, promoted
from tape.core.tensor import Tensor
from tape.kernels.plan import sparse
from tape.kernels.runtime.layout import Array, Layout
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.batching import BATCHING, Tensors, looping
from tape.ops.basic.shapes import moveaxis, reshape
from tape.ops.sparse.patterns import Pattern, scipy_sparse


class _Product(OpDef):
    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return outputs[0].dtype.kind == "f" and super().is_native(inputs, outputs, attrs)


def _product(
    values: Layout, x: Layout, indices: Layout, indptr: Layout, *, columns: int, transpose: bool
) -> TensorSpec:
    if values.shape != indices.shape:
        raise ShapeError(f"a sparse array of {indices.size} elements has data of {values.shape}")
    shape = (indptr.size - 1, columns)[:: -1 if transpose else 1]
    if x.shape[0] != shape[1]:
        raise ShapeError(f"a sparse array of shape {shape} cannot multiply {x.shape[0]} rows")
    return TensorSpec((shape[0], x.shape[1]), promoted(values, x))


def _multiply(
    values: Array, x: Array, indices: Array, indptr: Array, *, columns: int, transpose: bool
) -> Array:
    values = values.astype(np.float32) if values.dtype == np.float16 else values  # SciPy has none
    matrix = scipy_sparse().csr_array((values, indices, indptr), (len(indptr) - 1, columns))
    return np.asarray((matrix.T if transpose else matrix) @ x)


def _lower(program: Program, *refs: Ref, columns: int, transpose: bool) -> None:
    values, x, indices, indptr, out = refs
    sparse.multiply(program, values, x, indices, indptr, out, transpose)


def _samples(a: Layout, b: Layout, indices: Layout, indptr: Layout) -> TensorSpec:
    return TensorSpec(indices.shape, promoted(a, b))


def _sample(a: Array, b: Array, indices: Array, indptr: Array) -> Array:
    return np.asarray((a.repeat(np.diff(indptr), 0) * b[indices]).sum(1))


SPARSE_MATMUL = _Product("SparseMatMul", _product, _multiply, _lower, register=False)
# The stored elements of a @ b.T.
SAMPLED_MATMUL = _Product("SampledMatMul", _samples, _sample, sparse.sample, register=False)


def as_columns(batch: Tensor, function: Callable[[Tensor], Tensors]) -> list[Tensor]:
    """For a batch of matrices, the results of a function that treats each column by itself."""
    size, rows, width = batch.shape
    results = function(reshape(moveaxis(batch, 0, 1), (rows, size * width)))
    return [moveaxis(reshape(x, (*x.shape[:-1], size, width)), -2, 0) for x in results]


@BATCHING.register(SPARSE_MATMUL)
def _batched(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    if mapped[0]:
        return looping(op, inputs, mapped, attrs)
    return as_columns(inputs[1], lambda x: [apply(op, inputs[0], x, *inputs[2:], **attrs)])


def multiply(pattern: Pattern, values: Tensor, x: Tensor, transpose: bool = False) -> Tensor:
    """A @ x or A.T @ x, for a compressed pattern and a dense matrix."""
    by_columns = pattern.format == "csc"
    attrs = {"columns": pattern.shape[not by_columns], "transpose": transpose != by_columns}
    return apply(SPARSE_MATMUL, values, x, *pattern.operands(), **attrs)


def sample(pattern: Pattern, a: Tensor, b: Tensor) -> Tensor:
    """The elements of a @ b.T that a compressed pattern stores."""
    factors = (b, a) if pattern.format == "csc" else (a, b)
    return apply(SAMPLED_MATMUL, *factors, *pattern.operands())
