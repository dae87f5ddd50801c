"""The family of ops on stacks of matrices, and the steps that they share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.core.definition import Attrs, Infer, Layouts, OpDef
from tape.core.errors import DTypeError, LinAlgError
from tape.core.spec import TensorSpec, broadcast_shapes, inexact
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.plan import elimination
from tape.kernels.runtime.layout import Array, DType, Layout
from tape.ops.basic.batching import BATCHING, broadcasting
from tape.ops.basic.casts import conj, real
from tape.ops.basic.creation import eye
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import matrix_transpose
from tape.ops.indexing.rearranging import tril


class MatrixOp(OpDef):
    """An op on the last two axes of its inputs, which broadcasts the others.

    `failure` says what it means if NumPy gives up. `lower` serves small real matrices, and LAPACK
    the others.
    """

    def __init__(
        self,
        name: str,
        infer: Infer,
        kernel: Callable[..., object],
        failure: str = "",
        lower: Callable[..., None] | None = None,
    ) -> None:
        def run(*arrays: Array, **attrs: object) -> Any:
            dtype = np.result_type(*(inexact(x.dtype) for x in arrays))
            try:
                return kernel(*(x.astype(dtype, copy=False) for x in arrays), **attrs)
            except np.linalg.LinAlgError as error:
                raise LinAlgError(f"{name} {failure or f'failed: {error}'}") from None

        super().__init__(name, infer, run, lower, can_fail=bool(failure))
        self.failure = failure
        BATCHING[self] = broadcasting

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        if not super().is_native(inputs, outputs, attrs):
            return False
        a, batch = inputs[0], broadcast_shapes(self.name, *(x.shape[:-2] for x in inputs))
        # A broadcast matrix is factored for each of its uses here, and only once by `kernel`.
        factorings = math.prod(batch) / max(math.prod(a.shape[:-2]), 1)
        return factorings * a.shape[-1] ** 3 <= elimination.MAX_SIZE**3

    def explain_failure(self, with_numpy: Callable[..., object], arrays: Sequence[Array]) -> Any:
        """LAPACK rounds otherwise, and so may not find that a matrix is singular."""
        raise LinAlgError(f"{self.name} {self.failure}")


def check_matrix(name: str, x: Layout | Tensor, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-2] != x.shape[-1]):
        kind = "a square matrix" if square else "a matrix"
        raise LinAlgError(f"{name} needs {kind}, or a stack of them, not {x.shape}")


def stacked(name: str, *inputs: Layout, square: bool = False) -> TensorSpec:
    """The leading axes of an op's results, and the dtype in which it works."""
    for x in inputs:
        check_matrix(name, x, square)
        if inexact(x.dtype).char not in "fdFD":
            raise DTypeError(f"{name} is not defined for {x.dtype}", "Use float32 or float64.")
    batch = broadcast_shapes(name, *(x.shape[:-2] for x in inputs))
    return TensorSpec(batch, np.result_type(*(inexact(x.dtype) for x in inputs)))


def same_square(name: str) -> Callable[..., TensorSpec]:
    """The shape rule of an op from square matrices of one size to another."""

    def infer(a: Layout, *others: Layout) -> TensorSpec:
        stack = stacked(name, a, *others, square=True)
        check_alike(name, a, *others)
        return TensorSpec(stack.shape + a.shape[-2:], stack.dtype)

    return infer


def check_alike(name: str, a: Layout, *others: Layout) -> None:
    for x in others:
        if x.shape[-2] != a.shape[-2] or x.shape[-1] != a.shape[-1]:
            raise LinAlgError(f"{name} needs matrices of one size, not {a.shape} and {x.shape}")


def real_dtype(dtype: DType) -> DType:
    return np.empty(0, dtype).real.dtype


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose."""
    return matrix_transpose(conj(x) if x.dtype.kind == "c" else x)


def mirrored(x: Tensor) -> Tensor:
    """The Hermitian matrix that has this lower triangle. The rest of `x` is not read."""
    below = tril(x, -1)
    return where(on_diagonal(x.shape[-1]), real(x), below + adjoint(below))


def as_read(name: str, a: TensorLike, hermitian: bool) -> Tensor:
    """The matrix that NumPy's function sees: with `hermitian`, only the lower triangle counts."""
    a = operand(a)
    check_matrix(name, a, square=hermitian)
    return mirrored(a) if hermitian else a


def on_diagonal(size: int) -> Tensor:
    """The identity, as a mask."""
    return eye(size, dtype=bool)
