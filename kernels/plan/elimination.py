"""Plans solves and factorisations of small matrices, on which a call of LAPACK costs more than
the work. Each takes stacks that broadcast, and computes in float64, as NumPy does."""

import math

import numpy as np

from tape.kernels.plan import loops
from tape.kernels.runtime import cache, threads
from tape.kernels.runtime.layout import Shape
from tape.kernels.runtime.program import Program, Ref

MAX_SIZE = 32  # rows; beyond it, LAPACK's blocked algorithms win

_DOUBLE = np.dtype(np.float64)
_GRAIN = 20_000  # multiplications that repay a thread


def solve(program: Program, a: Ref, b: Ref, out: Ref) -> None:
    """Fails if a pivot is zero."""
    x = _result(program, out)
    loops.copy(program, b, x)
    _solve_in_place(program, a, x)
    loops.copy(program, x, out)


def inverse(program: Program, a: Ref, out: Ref) -> None:
    """Fails if a pivot is zero."""
    x = _identity(program, out)
    _solve_in_place(program, a, x)
    loops.copy(program, x, out)


def adjugate(program: Program, a: Ref, out: Ref) -> None:
    x = _identity(program, out)
    _launch(program, "adjugate", _copied(program, a, a.layout.shape), x)
    loops.copy(program, x, out)


def determinant(program: Program, a: Ref, out: Ref) -> None:
    x = _result(program, out)
    matrices = x.reshape((*x.layout.shape, 1, 1))
    _launch(program, "determinant", _copied(program, a, a.layout.shape), matrices)
    loops.copy(program, x, out)


def solve_triangular(
    program: Program, a: Ref, b: Ref, out: Ref, *, lower: bool, unit_diagonal: bool
) -> None:
    """Fails if the diagonal holds a zero."""
    x = _result(program, out)
    loops.copy(program, b, x)
    triangle = loops.dense(program, a, _stack(x, a), _DOUBLE)
    _launch(program, "substitution", triangle, x, lower, unit_diagonal, can_fail=True)
    loops.copy(program, x, out)


def slogdet(program: Program, a: Ref, sign: Ref, logarithm: Ref) -> None:
    batch = a.layout.shape[:-2]
    both = program.scratch((*batch, 1, 2), _DOUBLE)
    _launch(program, "log_determinant", _copied(program, a, a.layout.shape), both)
    for place, out in enumerate((sign, logarithm)):
        loops.copy(program, both.view(batch, both.layout.strides[:-2], 8 * place), out)


def cholesky(program: Program, a: Ref, out: Ref) -> None:
    """Reads the lower triangle. Fails unless the matrix is positive definite."""
    factor = _result(program, out)
    dense = loops.dense(program, a, a.layout.shape, _DOUBLE)
    _launch(program, "cholesky", dense, factor, can_fail=True)
    loops.copy(program, factor, out)


def _solve_in_place(program: Program, a: Ref, x: Ref) -> None:
    triangle = _copied(program, a, _stack(x, a))
    _launch(program, "elimination", triangle, x)
    _launch(program, "substitution", triangle, x, False, False, can_fail=True)


def _result(program: Program, out: Ref) -> Ref:
    return out if out.layout.dtype == _DOUBLE else program.scratch(out.layout.shape, _DOUBLE)


def _identity(program: Program, out: Ref) -> Ref:
    x = _result(program, out)
    loops.fill(program, 0, x)
    loops.fill(program, 1, _diagonal(x))
    return x


def _copied(program: Program, a: Ref, shape: Shape) -> Ref:
    copy = program.scratch(shape, _DOUBLE)
    loops.copy(program, a, copy)
    return copy


def _stack(x: Ref, a: Ref) -> Shape:
    """The shape of a matrix from `a` for each of `x`."""
    return x.layout.shape[:-2] + a.layout.shape[-2:]


def _diagonal(x: Ref) -> Ref:
    *batch, rows, columns = x.layout.strides
    return x.view(x.layout.shape[:-1], (*batch, rows + columns))


def _launch(
    program: Program, name: str, a: Ref, x: Ref, *settings: bool, can_fail: bool = False
) -> None:
    """`a` holds square matrices, and `x` as many others. Both are contiguous."""
    count, size = math.prod(a.layout.shape[:-2]), a.layout.shape[-1]
    rows, columns = x.layout.shape[-2:]
    tasks = max(1, min(count, threads.share(count * size**2 * (size + columns), _GRAIN)))
    params = [count, -(-count // tasks), size, rows, columns]
    program.launch(cache.load(f"elimination.{name}", *settings), [a, x], params, tasks, can_fail)
