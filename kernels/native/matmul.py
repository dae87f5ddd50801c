"""The loops of a matrix product. `kernels/matmul.py` chooses among them and lays out the params."""

import contextlib
import operator
from collections.abc import Callable, Iterator

from tape.kernels import target
from tape.kernels.layout import DType
from tape.kernels.matmul import BAND, DOTS, SHORT_TILE, STACK_BYTES, Blocking
from tape.kernels.native.lanes import (
    Cell,
    Lanes,
    constant,
    fma,
    fold,
    greatest,
    kernel,
    least,
    loop,
    select,
    when,
)
from tape.kernels.native.memory import first_lanes, load, on_stack, store, word, words
from tape.kernels.native.packing import pack
from tape.kernels.native.tile import Extent, Matrix, Tile

_RUN = 32  # how many vectors a dot product sums before it starts afresh, to stay accurate


class _Share:
    """One task's part of one product of the batch."""

    def __init__(self, matrices: list[Matrix], m: Lanes, k: Lanes, n: Lanes, adds: Lanes) -> None:
        self.a, self.b, self.out, self.addend = matrices
        self.m, self.k, self.n, self.adds = m, k, n, adds


@contextlib.contextmanager
def _each_product(operands: Lanes, params: Lanes, task: Lanes) -> Iterator[_Share]:
    """Loops over the task's part of the batch."""
    k, adds, rank, *strides = words(params, 11)
    axes = params + 8 * 11
    first, last, top, bottom, left, right = words(axes + 8 * (5 * rank + 6 * task), 6)
    corners: list[tuple[Extent, Extent]] = [(top, 0), (0, left), (top, left), (top, left)]
    matrices = [
        Matrix(word(operands, i), *strides[2 * i : 2 * i + 2]).starting_at(*corner)
        for i, corner in enumerate(corners)
    ]
    with loop(first, last) as item:
        addresses, rest = [Cell(matrix.address) for matrix in matrices], Cell(item)
        with loop(0, rank) as axis:
            size, *steps = words(axes + 8 * 5 * axis, 5)
            index = Cell(rest.value)
            with when(axis < rank - 1):  # the last axis needs no division
                index.value, rest.value = rest.value % size, rest.value // size
            for address, step in zip(addresses, steps):
                address.value += index.value * step
        moved = [matrix._replace(address=at.value) for matrix, at in zip(matrices, addresses)]
        yield _Share(moved, bottom - top, k, right - left, adds != 0)


def tiled(dtype: DType, rows: int, vectors: int) -> Callable[..., int]:
    """A product by tiles. A block of `b` waits in the L2 cache while strips of `a` cross it."""

    panel_width = vectors * target.VECTOR_BYTES // dtype.itemsize

    @kernel
    def multiply(operands: Lanes, params: Lanes, task: Lanes) -> None:
        size = constant(dtype.itemsize)
        plan = Blocking(*words(params, len(Blocking._fields)))
        scratch = word(operands, 4) + task * plan.scratch_bytes
        space = select(plan.scratch_bytes > 0, scratch, on_stack(STACK_BYTES))
        panels = Matrix(space, size * panel_width, size * plan.depth)
        band = Matrix(space + plan.band_offset, size * BAND, size)
        with (
            _each_product(operands, params + 8 * len(plan), task) as share,
            loop(0, share.n, plan.columns) as left,
            loop(0, greatest(share.k, 1), plan.depth) as front,
        ):
            depth, columns = least(share.k - front, plan.depth), least(share.n - left, plan.columns)
            b, out = share.b.starting_at(front, left), share.out.starting_at(0, left)
            addend = _choose(front > 0, out, share.addend.starting_at(0, left))
            adds = share.adds | (front > 0)
            in_place = select(plan.packs_b != 0, 0, columns - columns % panel_width)
            with when(in_place < columns):
                rest = b.starting_at(0, in_place)
                pack(plan.b_packer, rest, depth, columns - in_place, panels, panel_width)

            with loop(0, share.m, BAND) as top:
                a, height = share.a.starting_at(top, front), least(share.m - top, BAND)
                with when(plan.a_packer != 0):
                    pack(plan.a_packer, _transposed(a), depth, height, band, BAND)
                a = _choose(plan.a_packer != 0, _transposed(band), a)
                for i, count, tile_rows in _strips(height, rows):
                    a_rows = [a.at(i + least(count - 1, r), 0) for r in range(tile_rows)]
                    with loop(0, columns, panel_width) as j:
                        packed = panels.starting_at(0, j - in_place)
                        panel = _choose(j < in_place, b.starting_at(0, j), packed)
                        tile = Tile(dtype, tile_rows, vectors)
                        tile.accumulate(a_rows, a.column_stride, *panel[:2], depth)
                        tile.write(
                            out.starting_at(top + i, j),
                            count,
                            least(columns - j, panel_width),
                            addend.starting_at(top + i, j),
                            adds,
                        )

    return multiply


def _strips(height: Lanes, rows: int) -> Iterator[tuple[Lanes, Lanes, int]]:
    """Loops over (first row, row count, rows of the tile), ending with short tiles if they fit."""
    tall = height
    if rows > SHORT_TILE:
        rest = height % rows
        rest += select(
            (rest > 0) & (rest + rows <= 2 * SHORT_TILE) & (height > rows), rows, rest * 0
        )
        tall = select((rest <= SHORT_TILE) | (rest > rows), height - rest, height)
    with loop(0, tall, rows) as i:
        yield i, least(tall - i, rows), rows
    if rows > SHORT_TILE:
        with loop(tall, height, SHORT_TILE) as i:
            yield i, least(height - i, SHORT_TILE), SHORT_TILE


def _choose(condition: Lanes, a: Matrix, b: Matrix) -> Matrix:
    return Matrix(*(select(condition, x, y) for x, y in zip(a, b)))


def _transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.address, matrix.column_stride, matrix.row_stride)


def dots(dtype: DType) -> Callable[..., int]:
    """A product of a few contiguous rows by contiguous columns, with vectors along the sum."""
    width = target.VECTOR_BYTES // dtype.itemsize

    def inner_products(row: Lanes, columns: list[Lanes], k: Lanes) -> list[Lanes]:
        def products(p: Lanes, sums: list[Cell], mask: Lanes | None = None) -> None:
            x = load(row + p * dtype.itemsize, dtype, width, mask)
            for column, total in zip(columns, sums):
                y = load(column + p * dtype.itemsize, dtype, width, mask)
                total.value = fma(x, y, total.value)

        totals, whole = [Cell(constant(0, dtype, width)) for _ in columns], k & -width
        with loop(0, whole, _RUN * width) as start:
            runs = [Cell(constant(0, dtype, width)) for _ in columns]
            with loop(start, least(start + _RUN * width, whole), width) as p:
                products(p, runs)
            for total, run in zip(totals, runs):
                total.value += run.value
        with when(whole < k):
            products(whole, totals, first_lanes(k - whole, width))
        return [fold(total.value, operator.add) for total in totals]

    @kernel
    def multiply(operands: Lanes, params: Lanes, task: Lanes) -> None:
        with (
            _each_product(operands, params, task) as share,
            loop(0, share.n, DOTS) as j,
            loop(0, share.m) as i,
        ):
            columns = [share.b.at(0, least(j + c, share.n - 1)) for c in range(DOTS)]
            for c, result in enumerate(inner_products(share.a.at(i, 0), columns, share.k)):
                with when(j + c < share.n):
                    total = Cell(result)
                    with when(share.adds):
                        total.value += load(share.addend.at(i, j + c), dtype)
                    store(share.out.at(i, j + c), total.value)

    return multiply


def one(dtype: DType) -> Callable[..., int]:
    """Writes the number 1, a product with which is a sum."""
    return kernel(lambda operands, params, task: store(word(operands, 0), constant(1, dtype)))
