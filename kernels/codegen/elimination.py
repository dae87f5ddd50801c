"""Gaussian elimination and its relatives, on stacks of small contiguous float64 matrices."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tape.kernels.codegen import bodies
from tape.kernels.codegen.lanes import Cell, Lanes, constant, kernel, least, loop, select, when
from tape.kernels.codegen.memory import load, store, words
from tape.kernels.runtime import target

_WIDTH = target.VECTOR_BYTES // 8
_SHIFT = 2.0**512


class _Matrix(NamedTuple):
    address: Lanes
    columns: Lanes

    def at(self, row: Lanes | int, column: Lanes | int) -> Lanes:
        return self.address + (self.columns * row + column) * 8

    def get(self, row: Lanes, column: Lanes, width: int = 1) -> Lanes:
        return load(self.at(row, column), np.float64, width)

    def along_row(self, first: Lanes | int, step: Callable[[Lanes, int], None]) -> None:
        """Calls `step(column, width)` by vectors and then by scalars. A masked vector would be
        slower here, where each row is read again as soon as it is written."""
        rest = self.columns - (self.columns - first) % _WIDTH
        with loop(first, rest, _WIDTH) as column:
            step(column, _WIDTH)
        with loop(rest, self.columns) as column:
            step(column, 1)

    def swap(self, row: Lanes, other: Lanes) -> None:
        def step(column: Lanes, width: int) -> None:
            x, y = self.get(row, column, width), self.get(other, column, width)
            store(self.at(row, column), y)
            store(self.at(other, column), x)

        self.along_row(0, step)

    def subtract(self, row: Lanes, factor: Lanes, other: Lanes, first: Lanes | int = 0) -> None:
        """self[row, first:] -= factor * self[other, first:]"""

        def step(column: Lanes, width: int) -> None:
            rest = self.get(row, column, width) - factor * self.get(other, column, width)
            store(self.at(row, column), rest)

        self.along_row(first, step)

    def multiply(self, row: Lanes, factor: Lanes) -> None:
        self.along_row(0, lambda j, n: store(self.at(row, j), self.get(row, j, n) * factor))

    def divide(self, row: Lanes, divisor: Lanes) -> None:
        self.along_row(0, lambda j, n: store(self.at(row, j), self.get(row, j, n) / divisor))


@contextlib.contextmanager
def _each_pair(operands: Lanes, params: Lanes, task: Lanes) -> Iterator[tuple[_Matrix, _Matrix]]:
    """Loops over the task's square matrices, each with its companion."""
    (a, x), (count, share, size, rows, columns) = words(operands, 2), words(params, 5)
    with loop(task * share, least(task * share + share, count)) as i:
        yield _Matrix(a + i * size * size * 8, size), _Matrix(x + i * rows * columns * 8, columns)


def _triangulate(a: _Matrix, x: _Matrix | None) -> Lanes:
    """Makes `a` upper triangular by partial pivoting, and does to the rows of `x` as to its own.
    Gives the sign of the permutation."""
    size, sign = a.columns, Cell(constant(1, np.float64))
    with loop(0, size) as k:
        best, largest = Cell(k), Cell(abs(a.get(k, k)))
        with loop(k + 1, size) as i:
            candidate = abs(a.get(i, k))
            wins = (candidate > largest.value) | bodies.isnan(candidate)
            best.value = select(wins, i, best.value)
            largest.value = select(wins, candidate, largest.value)
        with when(best.value != k):
            sign.value = -sign.value
            for matrix in filter(None, (a, x)):
                matrix.swap(k, best.value)
        with when(largest.value != 0), loop(k + 1, size) as i:
            factor = a.get(i, k) / a.get(k, k)
            a.subtract(i, factor, k, first=k + 1)
            if x:
                x.subtract(i, factor, k)
    return sign.value


def elimination() -> Callable[..., int]:
    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        with _each_pair(operands, params, task) as (a, x):
            _triangulate(a, x)

    return emit


def substitution(lower: bool, unit_diagonal: bool) -> Callable[..., int]:
    """Replaces `x` by the solution for one triangle of `a`. Fails on a zero in the diagonal."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> Lanes:
        failed = Cell(constant(False, np.bool_))
        with _each_pair(operands, params, task) as (a, x), loop(0, a.columns) as step:
            k = step if lower else a.columns - 1 - step
            if not unit_diagonal:
                failed.value |= a.get(k, k) == 0
                x.divide(k, a.get(k, k))
            with loop(k + 1, a.columns) if lower else loop(0, k) as i:
                x.subtract(i, a.get(i, k), k)
        return failed.value

    return emit


def log_determinant() -> Callable[..., int]:
    """Writes the sign and the logarithm side by side."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        with _each_pair(operands, params, task) as (a, out):
            sign, total = Cell(_triangulate(a, None)), Cell(constant(0, np.float64))
            with loop(0, a.columns) as k:
                pivot = a.get(k, k)
                sign.value = select(pivot == 0, 0, select(pivot < 0, -sign.value, sign.value))
                total.value += bodies.log(abs(pivot))
            store(out.at(0, 0), sign.value + 0)  # not -0.0
            store(out.at(0, 1), total.value)

    return emit


def _times_pivots(
    x: _Matrix, rows: Lanes | int, a: _Matrix, sign: Lanes, skips_zeros: bool
) -> None:
    """Multiplies `x` by the signed product of the diagonal of `a`. Powers of two are counted
    apart, so that nothing leaves the range of floats unless the result does."""
    product, shifts = Cell(sign), Cell(constant(0, np.int64))

    def moderated(value: Lanes) -> Lanes:
        is_large, is_small = abs(value) > _SHIFT**0.5, abs(value) < _SHIFT**-0.5
        shifts.value = select(
            is_large, shifts.value + 1, select(is_small, shifts.value - 1, shifts.value)
        )
        return select(is_large, value / _SHIFT, select(is_small, value * _SHIFT, value))

    with loop(0, a.columns) as k:
        pivot = select(a.get(k, k) == 0, 1, a.get(k, k)) if skips_zeros else a.get(k, k)
        product.value = moderated(product.value * moderated(moderated(pivot)))
    shift = select(shifts.value > 0, constant(_SHIFT, np.float64), 1 / _SHIFT)
    with loop(0, rows) as i:
        x.multiply(i, select(shifts.value == 0, product.value, product.value * shift))
        with loop(1, abs(shifts.value)):
            x.multiply(i, shift)


def determinant() -> Callable[..., int]:
    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        with _each_pair(operands, params, task) as (a, out):
            store(out.at(0, 0), constant(1, np.float64))
            _times_pivots(out, 1, a, _triangulate(a, None), skips_zeros=False)
            store(out.at(0, 0), load(out.at(0, 0), np.float64, 1) + 0)  # not -0.0

    return emit


def adjugate() -> Callable[..., int]:
    """Multiplies `x` by det(a) inv(a). That is a back substitution, in which a pivot of zero
    clears the other rows in place of dividing its own."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        with _each_pair(operands, params, task) as (a, x):
            sign = _triangulate(a, x)
            with loop(0, a.columns) as step:
                pivot = a.get(k := a.columns - 1 - step, k)
                with when(pivot != 0):
                    x.divide(k, pivot)
                with when(pivot == 0), loop(0, a.columns) as i, when(i != k):
                    x.multiply(i, pivot)
                with loop(0, k) as i:
                    x.subtract(i, a.get(i, k), k)
            _times_pivots(x, a.columns, a, sign, skips_zeros=True)

    return emit


def cholesky() -> Callable[..., int]:
    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> Lanes:
        failed = Cell(constant(False, np.bool_))
        with _each_pair(operands, params, task) as (a, factor), loop(0, a.columns) as j:

            def rest(i: Lanes) -> Lanes:
                total = Cell(a.get(i, j))
                with loop(0, j) as k:
                    total.value -= factor.get(i, k) * factor.get(j, k)
                return total.value

            square = rest(j)
            failed.value |= square <= 0
            store(factor.at(j, j), root := bodies.sqrt(square))
            with loop(j + 1, a.columns) as i:
                store(factor.at(i, j), rest(i) / root)
                store(factor.at(j, i), constant(0, np.float64))
        return failed.value

    return emit
