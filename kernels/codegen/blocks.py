"""Matrices and products of them, as the kernels of a matrix product hand them to each other."""

from typing import NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir

from tape.kernels.codegen.lanes import Lanes, builder, llvm_type, select
from tape.kernels.codegen.memory import on_stack, store, words

Extent: TypeAlias = Lanes | int


class Matrix(NamedTuple):
    """Where a matrix starts, and the bytes from one row and one column to the next."""

    address: Lanes
    row_stride: Lanes
    column_stride: Lanes

    def at(self, row: Extent, column: Extent) -> Lanes:
        return self.address + self.row_stride * row + self.column_stride * column

    def starting_at(self, row: Extent, column: Extent) -> "Matrix":
        return self._replace(address=self.at(row, column))

    def transposed(self) -> "Matrix":
        return Matrix(self.address, self.column_stride, self.row_stride)

    def unless(self, condition: Lanes, other: "Matrix") -> "Matrix":
        return Matrix(*(select(condition, theirs, mine) for mine, theirs in zip(self, other)))


class Block(NamedTuple):
    """`out = a @ b`, of m by k and k by n, plus the addend if `adds` holds."""

    a: Matrix
    b: Matrix
    out: Matrix
    addend: Matrix
    m: Lanes
    k: Lanes
    n: Lanes
    adds: Lanes

    def rows(self, start: Extent, count: Lanes) -> "Block":
        a, out, addend = (x.starting_at(start, 0) for x in (self.a, self.out, self.addend))
        return self._replace(a=a, out=out, addend=addend, m=count)

    def columns(self, start: Extent, count: Lanes) -> "Block":
        b, out, addend = (x.starting_at(0, start) for x in (self.b, self.out, self.addend))
        return self._replace(b=b, out=out, addend=addend, n=count)

    def terms(self, start: Lanes, count: Lanes) -> "Block":
        """A part of the sum. Each part but the first adds to what the earlier ones wrote."""
        a, b = self.a.starting_at(0, start), self.b.starting_at(start, 0)
        addend = self.addend.unless(start > 0, self.out)
        return self._replace(a=a, b=b, addend=addend, k=count, adds=self.adds | (start > 0))

    def hand_to(self, kernel: Lanes, next_a: Matrix) -> None:
        """Has a kernel multiply the block, and prefetch `next_a`."""
        call_kernel(kernel, *self.a, *self.b, *self.out, *self.addend, *next_a, *self[4:])

    @staticmethod
    def read(table: Lanes) -> tuple["Block", Matrix]:
        """What was handed to this kernel."""
        *matrices, m, k, n, adds = words(table, 19)
        a, b, out, addend, next_a = (Matrix(*matrices[i : i + 3]) for i in range(0, 15, 3))
        return Block(a, b, out, addend, m, k, n, adds != 0), next_a


def call_kernel(address: Lanes, *arguments: Lanes) -> None:
    """Calls a kernel with a table of words. Kept apart, it compiles once for all callers."""
    table = on_stack(8 * len(arguments))
    for index, argument in enumerate(arguments):
        store(table + 8 * index, argument.astype(np.int64))
    word = llvm_type(np.int64)
    function = builder().inttoptr(address.value, ir.FunctionType(word, [word] * 3).as_pointer())
    builder().call(function, [table.value, word(0), word(0)])
