"""The register tile: a few rows by a few vectors of a product, which never leave the registers."""

from collections.abc import Callable, Sequence

import numpy as np

from tape.kernels.codegen.blocks import Block, Extent, Matrix
from tape.kernels.codegen.lanes import (
    Cell,
    Lanes,
    constant,
    fma,
    kernel,
    least,
    loop,
    opaque,
    select,
    when,
)
from tape.kernels.codegen.memory import first_lanes, gather, load, on_stack, prefetch, store
from tape.kernels.runtime import target
from tape.kernels.runtime.layout import DType

_CACHE_LINE = 64
_UNROLLED = 4  # terms for each turn of the loop, whose own counting takes ports from the products
_PREFETCH_FROM = 32  # terms of a sum that takes long enough to hide the fetching of its output


class Tile:
    """Sums that start at zero. `accumulate` any number of products, and then `write` them."""

    def __init__(self, dtype: DType, rows: int, vectors: int) -> None:
        self.dtype, self.rows, self.vectors = dtype, rows, vectors
        self.width = target.VECTOR_BYTES // dtype.itemsize
        self.offsets = [v * target.VECTOR_BYTES for v in range(vectors)]
        zero = constant(0, dtype, self.width)
        self.sums = [[Cell(zero) for _ in range(vectors)] for _ in range(rows)]

    def accumulate(
        self, a_rows: Sequence[Lanes], a_step: Lanes, b: Matrix, depth: Lanes, upcoming: Matrix
    ) -> None:
        """Adds `depth` outer products, of an element from each of `a_rows` and a row of `b`.

        Nothing is masked: at an edge, repeat a row of `a` and pad the rows of `b`. The first row
        of `upcoming` is prefetched meanwhile.
        """
        a_offset, b_row = Cell(constant(0)), Cell(b.address)

        def add_term() -> None:
            ys = [load(b_row.value + at, self.dtype, self.width) for at in self.offsets]
            offset = opaque(a_offset.value)
            for a_row, sums in zip(a_rows, self.sums):
                x = load(a_row + offset, self.dtype).spread(self.width)
                for y, total in zip(ys, sums):
                    total.value = fma(x, y, total.value)
            a_offset.value, b_row.value = offset + a_step, opaque(b_row.value + b.row_stride)

        whole = depth & -_UNROLLED
        with loop(0, whole, _UNROLLED) as p:
            prefetch(upcoming.at(0, p))
            for _ in range(_UNROLLED):
                add_term()
        with loop(whole, depth):
            add_term()

    def write(self, out: Matrix, rows: Lanes, columns: Lanes, addend: Matrix, adds: Lanes) -> None:
        """Stores the first rows and columns, plus the addend's if `adds` holds."""
        whole = (rows >= self.rows) & (columns >= self.vectors * self.width)
        whole &= ~adds | (addend.column_stride == self.dtype.itemsize)
        with when(whole):
            with when(adds):
                for i, sums in enumerate(self.sums):
                    row = addend.at(i, 0)
                    for at, total in zip(self.offsets, sums):
                        total.value += load(row + at, self.dtype, self.width)
            self._store(out.address, out.row_stride)
        with when(~whole):
            self._write_edge(out, rows, columns, addend, adds)

    def _store(self, address: Lanes, row_stride: Extent) -> None:
        for sums in self.sums:
            for at, total in zip(self.offsets, sums):
                store(address + at, total.value)
            address += row_stride

    def _write_edge(
        self, out: Matrix, rows: Lanes, columns: Lanes, addend: Matrix, adds: Lanes
    ) -> None:
        """Goes by way of the stack, so that one short loop serves every size and stride."""
        size, pitch = self.dtype.itemsize, self.vectors * target.VECTOR_BYTES
        spilled = on_stack(self.rows * pitch)
        self._store(spilled, pitch)
        with loop(0, least(columns, self.vectors * self.width), self.width) as j:
            mask = first_lanes(columns - j, self.width)
            with loop(0, least(rows, self.rows)) as i:
                x = Cell(load(spilled + i * pitch + j * size, self.dtype, self.width))
                with when(adds):
                    x.value += self._read(addend.at(i, j), addend.column_stride, mask)
                store(out.at(i, 0) + j * size, x.value, mask)

    def _read(self, address: Lanes, stride: Lanes, mask: Lanes) -> Lanes:
        x = Cell(load(address, self.dtype).spread(self.width))
        with when(stride == self.dtype.itemsize):
            x.value = load(address, self.dtype, self.width, mask)
        with when((stride != self.dtype.itemsize) & (stride != 0)):
            lanes = constant(range(self.width), np.int64)
            x.value = gather(address + lanes * stride, self.dtype, mask)
        return x.value


def tiles(dtype: DType, rows: int, vectors: int) -> Callable[..., int]:
    """Multiplies a `Block` for another kernel. Its `b` is in whole panels, each a tile wide."""
    panel_width = vectors * target.VECTOR_BYTES // dtype.itemsize

    @kernel
    def multiply(table: Lanes, _: Lanes, __: Lanes) -> None:
        (a, b, out, addend, m, k, n, adds), next_a = Block.read(table)
        with loop(0, m, rows) as i:
            a_rows = [a.at(least(i + r, m - 1), 0) for r in range(rows)]
            with loop(0, n, panel_width) as j:
                tile = Tile(dtype, rows, vectors)
                with when(k > _PREFETCH_FROM), loop(i, least(i + rows, m)) as row:
                    for at in range(0, vectors * target.VECTOR_BYTES, _CACHE_LINE):
                        prefetch(out.at(row, j) + at)
                upcoming = next_a.starting_at(i, 0)
                upcoming = upcoming._replace(column_stride=select(j == 0, next_a.column_stride, 0))
                tile.accumulate(a_rows, a.column_stride, b.starting_at(0, j), k, upcoming)
                tile.write(out.starting_at(i, j), m - i, n - j, addend.starting_at(i, j), adds)

    return multiply
