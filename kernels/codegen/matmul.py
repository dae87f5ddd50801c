"""The loops of a matrix product. `plan/matmul.py` chooses among them and lays out the params."""

import contextlib
import operator
from collections.abc import Callable, Iterator

from tape.kernels.codegen.blocks import Block, Matrix
from tape.kernels.codegen.lanes import (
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
    vector,
    when,
)
from tape.kernels.codegen.memory import first_lanes, load, on_stack, prefetch, store, word, words
from tape.kernels.codegen.packing import pack, stored_as, widened
from tape.kernels.plan.matmul import BAND, DOTS, SHORT_TILE, STACK_BYTES, TINY, Blocking
from tape.kernels.runtime import target
from tape.kernels.runtime.layout import DType

_RUN = 32  # how many vectors a dot product sums before it starts afresh, to stay accurate


@contextlib.contextmanager
def _each_product(operands: Lanes, params: Lanes, task: Lanes) -> Iterator[Block]:
    """Loops over the task's part of the batch, and gives its part of each product."""
    k, adds, rank, *strides = header = words(params, 11)
    axes = params + 8 * len(header)
    first, last, top, bottom, left, right = words(axes + 8 * (5 * rank + 6 * task), 6)
    with loop(first, last) as item:
        addresses, rest = [Cell(address) for address in words(operands, 4)], Cell(item)
        with loop(0, rank) as axis:
            size, *steps = words(axes + 8 * 5 * axis, 5)
            index = Cell(rest.value)
            with when(axis < rank - 1):  # the last axis needs no division
                index.value, rest.value = rest.value % size, rest.value // size
            for address, step in zip(addresses, steps):
                address.value += index.value * step
        a, b, out, addend = map(Matrix, [x.value for x in addresses], strides[::2], strides[1::2])
        product = Block(a, b, out, addend, bottom, k, right, adds != 0)
        yield product.rows(top, bottom - top).columns(left, right - left)


def blocked() -> Callable[..., int]:
    """A product by tiles. A block of `b` waits in the L2 cache while bands of `a` cross it.

    The rows of `a` are read where they lie, if they can be: prefetching is cheaper than packing.
    """

    @kernel
    def multiply(operands: Lanes, params: Lanes, task: Lanes) -> None:
        plan = Blocking(*words(params, len(Blocking._fields)))
        scratch = word(operands, 4) + task * plan.scratch_bytes
        space = select(plan.scratch_bytes > 0, scratch, on_stack(STACK_BYTES))
        panels = Matrix(space, plan.itemsize * plan.panel_width, plan.itemsize * plan.depth)
        with (
            _each_product(operands, params + 8 * len(plan), task) as product,
            _pieces(product.n, plan.columns) as columns,
            _pieces(product.k, plan.depth) as terms,
        ):
            block = product.columns(*columns).terms(*terms)
            in_place = select(plan.packs_b != 0, 0, block.n & -plan.panel_width)
            rest = block.columns(in_place, block.n - in_place)
            with when(rest.n > 0):
                pack(plan.packer, rest.b, rest.k, rest.n, panels, plan.panel_width)
            with _pieces(block.m, BAND) as rows:
                band, next_a = block.rows(*rows), _next_band(block, rows[0], plan)
                band = band._replace(a=_packed_band(band, space + plan.a_offset, plan))
                _cover(band._replace(n=in_place), next_a, plan)
                _cover(band.columns(in_place, rest.n)._replace(b=panels), next_a, plan)

    return multiply


@contextlib.contextmanager
def _pieces(size: Lanes, step: Lanes | int) -> Iterator[tuple[Lanes, Lanes]]:
    """Loops over the start and length of each piece. Nothing at all is one empty piece."""
    with loop(0, greatest(size, 1), step) as start:
        yield start, least(size - start, step)


def _packed_band(band: Block, space: Lanes, plan: Blocking[Lanes]) -> Matrix:
    """The band's part of `a`, from a copy if the plan has a packer for it."""
    copy = Matrix(space, plan.itemsize, plan.itemsize * BAND)
    with when(plan.a_packer != 0):
        pack(plan.a_packer, band.a.transposed(), band.k, band.m, copy.transposed(), constant(BAND))
    return band.a.unless(plan.a_packer != 0, copy)


def _next_band(block: Block, top: Lanes, plan: Blocking[Lanes]) -> Matrix:
    """The part of `a` that is needed next. If it is one run of memory, a strip walks its share."""
    a = block.a.starting_at(top + BAND, 0)
    a = a.unless(top + BAND >= block.m, block.a.starting_at(0, block.k))
    dense = a.row_stride == block.k * a.column_stride
    return a._replace(column_stride=a.column_stride * select(dense, plan.tile_rows, 1))


def _cover(band: Block, next_a: Matrix, plan: Blocking[Lanes]) -> None:
    """Multiplies by tall tiles, and ends with one or two short ones if that wastes fewer rows."""
    with when(band.n > 0):
        rest = band.m % plan.tile_rows
        two = (rest > 0) & (band.m > rest) & (rest + plan.tile_rows <= 2 * SHORT_TILE)
        short = select(two, rest + plan.tile_rows, select(rest <= SHORT_TILE, rest, 0))
        with when(short < band.m):
            band._replace(m=band.m - short).hand_to(plan.tall_tiles, next_a)
        with when(short > 0):
            top = band.m - short
            band.rows(top, short).hand_to(plan.short_tiles, next_a.starting_at(top, 0))


def tiny(dtype: DType) -> Callable[..., int]:
    """A product too small to repay any set-up. It reads `b` an element at a time."""

    def row(matrix: Matrix, i: Lanes, columns: list[Lanes]) -> Lanes:
        return vector([load(matrix.at(i, j), dtype) for j in columns])

    @kernel
    def multiply(operands: Lanes, params: Lanes, task: Lanes) -> None:
        with (
            _each_product(operands, params, task) as (a, b, out, addend, m, k, n, adds),
            loop(0, m, TINY) as top,
            loop(0, n, TINY) as left,
        ):
            rows = [least(top + i, m - 1) for i in range(TINY)]
            columns = [least(left + j, n - 1) for j in range(TINY)]
            sums = [Cell(constant(0, dtype, TINY)) for _ in rows]
            with when(adds):
                for i, total in zip(rows, sums):
                    total.value = row(addend, i, columns)
            with loop(0, k) as p:
                y = row(b, p, columns)
                for i, total in zip(rows, sums):
                    total.value = fma(load(a.at(i, p), dtype), y, total.value)
            for i, total in zip(rows, sums):
                store(out.at(i, left), total.value, first_lanes(n - left, TINY))

    return multiply


def dots(dtype: DType, narrow: bool) -> Callable[..., int]:
    """A product of a few contiguous rows by contiguous columns, with vectors along the sum."""
    width, stored = target.VECTOR_BYTES // dtype.itemsize, stored_as(dtype, narrow)

    def inner_products(row: Lanes, columns: list[Lanes], k: Lanes, ahead: Lanes) -> list[Lanes]:
        def products(p: Lanes, sums: list[Cell], mask: Lanes | None = None) -> None:
            x = load(row + p * dtype.itemsize, dtype, width, mask)
            for column, total in zip(columns, sums):
                if narrow:  # its columns end before the processor has seen that they are streams
                    prefetch(column + ahead + p * stored.itemsize)
                y = widened(load(column + p * stored.itemsize, stored, width, mask))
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
            _each_product(operands, params, task) as (a, b, out, addend, m, k, n, adds),
            loop(0, n, DOTS) as left,
            loop(0, m) as i,
        ):
            columns = [b.at(0, least(left + j, n - 1)) for j in range(DOTS)]
            for j, result in enumerate(
                inner_products(a.at(i, 0), columns, k, DOTS * b.column_stride)
            ):
                with when(left + j < n):
                    total = Cell(result)
                    with when(adds):
                        total.value += load(addend.at(i, left + j), dtype)
                    store(out.at(i, left + j), total.value)

    return multiply


def one(dtype: DType) -> Callable[..., int]:
    """Writes the number 1, a product with which is a sum."""
    return kernel(lambda operands, params, task: store(word(operands, 0), constant(1, dtype)))
