"""The op that solves a linear system which is never made dense, and the direct way to do it."""

import importlib
import warnings
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.errors import LinAlgError, ShapeError
from tape.core.execute import apply_all
from tape.core.recording import Flags
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array, DType, Layout
from tape.ops.basic.batching import BATCHING, Tensors, looping
from tape.ops.basic.casts import conj
from tape.ops.basic.shapes import reshape
from tape.ops.sparse.patterns import Pattern, SciPyArray
from tape.ops.sparse.products import as_columns, sample


class System(Protocol):
    """A square matrix A that depends on some parameters, and a way to solve with it."""

    name: str
    size: int
    dtype: DType

    def solve(
        self, b: Array, parameters: Sequence[Array], adjoint: bool, is_derivative: bool
    ) -> tuple[Array, Array]:
        """The solution for each column of `b`, and its status, which is 0 for success."""

    def pull_back(self, left: Tensor, right: Tensor, parameters: Tensors) -> Sequence[Any]:
        """The gradients of the parameters, if that of A @ right is `left`."""


class _LinearSolve(OpDef):
    def plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        """A cached plan would keep the system, and its factors, alive."""
        return self._new_plan(inputs, attrs)

    def label(self, attrs: Attrs) -> str:
        return str(attrs["system"].name)


def _solution(
    b: Layout, *parameters: Layout, system: System, adjoint: bool, is_derivative: bool
) -> list[TensorSpec]:
    """A solve for a derivative raises if it fails. Any other gives its status too."""
    x = TensorSpec(b.shape, np.result_type(system.dtype, b.dtype))
    return [x] if is_derivative else [x, TensorSpec(b.shape[1:], int)]


def _solve(
    b: Array, *parameters: Array, system: System, adjoint: bool, is_derivative: bool
) -> tuple[Array, ...]:
    x, status = system.solve(b, parameters, adjoint, is_derivative)
    if is_derivative and status.any():
        raise LinAlgError(f"the system for the derivative of {system.name} could not be solved")
    return (x,) if is_derivative else (x, status)


LINEAR_SOLVE = _LinearSolve("LinearSolve", _solution, _solve, can_fail=True, register=False)


@BATCHING.register(LINEAR_SOLVE)
def _batched(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    if True in mapped[1:]:
        return looping(op, inputs, mapped, attrs)
    return as_columns(inputs[0], lambda b: apply_all(op, [b, *inputs[1:]], attrs))


def solve(
    system: System,
    parameters: Tensors,
    b: Tensor,
    adjoint: bool = False,
    is_derivative: bool = False,
) -> list[Tensor]:
    """The solution, for a vector or for each column of a matrix, and any status of each."""
    if b.ndim not in (1, 2) or len(b) != system.size:
        problem = f"cannot match a matrix of {system.size} rows with right-hand sides of {b.shape}"
        raise ShapeError(f"{system.name} {problem}")
    attrs = {"system": system, "adjoint": adjoint, "is_derivative": is_derivative}
    x, *status = apply_all(LINEAR_SOLVE, [b[:, None] if b.ndim == 1 else b, *parameters], attrs)
    return [reshape(x, b.shape), *[reshape(each, b.shape[1:]) for each in status]]


class Factored:
    """A `System` whose one parameter is the data of a compressed pattern. It keeps the LU factors
    of the last data that it was given, so the solves for derivatives cost only substitutions."""

    def __init__(self, name: str, pattern: Pattern, dtype: DType, **options: object) -> None:
        if pattern.shape[0] != pattern.shape[1]:
            raise ShapeError(f"{name} needs a square matrix, not one of shape {pattern.shape}")
        self.name, self.size, self.pattern, self.options = name, pattern.shape[0], pattern, options
        self.dtype = np.result_type(dtype, np.float32)
        self._last: tuple[Array, Any] | None = None

    def factors(self, data: Array) -> Any:
        """SuperLU's, of the transpose if the pattern is in rows. None if the matrix is singular."""
        if not (last := self._last) or not np.array_equal(last[0], data):
            matrix = self.pattern.matrix(data.astype(self.dtype))
            try:
                factors = self.factorize(matrix.T if self.pattern.format == "csr" else matrix)
            except RuntimeError:
                factors = None
            last = self._last = data.copy(), factors
        return last[1]

    def factorize(self, matrix: SciPyArray) -> Any:
        return _linalg().splu(matrix, **self.options)

    def solve(
        self, b: Array, parameters: Sequence[Array], adjoint: bool, is_derivative: bool
    ) -> tuple[Array, Array]:
        factors = self.factors(*parameters)
        status = np.full(b.shape[1], factors is None, int)
        if factors is None:
            if not is_derivative:
                warnings.warn("Matrix is exactly singular", _linalg().MatrixRankWarning, 2)
            return np.full(b.shape, np.nan), status
        trans = "T" if adjoint != (self.pattern.format == "csr") else "N"

        def substituted(b: Array) -> Array:
            return np.asarray(factors.solve(b.astype(self.dtype), trans))

        if self.dtype.kind == "c":
            return substituted(b.conj()).conj() if adjoint else substituted(b), status
        if b.dtype.kind == "c":
            return substituted(b.real) + 1j * substituted(b.imag), status
        return substituted(b), status

    def pull_back(self, left: Tensor, right: Tensor, parameters: Tensors) -> Tensors:
        return [sample(self.pattern, left, conj(right))]

    def __repr__(self) -> str:
        return self.name


def _linalg() -> Any:
    return importlib.import_module("scipy.sparse.linalg")
