"""Checks indices, and moves the rows that they select."""

from collections.abc import Callable

import numpy as np

from tape.kernels.codegen import bodies, memory
from tape.kernels.codegen.lanes import Cell, Lanes, constant, kernel, least, loop, select, when
from tape.kernels.runtime import target
from tape.kernels.runtime.layout import DType

_AHEAD = 8  # rows between the one that is moved and the one that is fetched


def offsets() -> Callable[..., int]:
    """Adds each index's byte offset to a running total. Fails on an index out of range."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> Lanes:
        indices, totals = memory.words(operands, 2)
        count, lowest, size, stride, first = memory.words(params, 5)
        failed = Cell(constant(False, np.bool_))
        with loop(0, count) as i:
            index = memory.word(indices, i)
            failed.value |= (index < lowest) | (index >= size)
            offset = select(index < 0, index + size, index) * stride
            memory.store(totals + i * 8, offset + select(first != 0, 0, memory.word(totals, i)))
        return failed.value

    return emit


def rows(mode: str, dtype: DType, single: bool, picked: bool) -> Callable[..., int]:
    """Does "take", "put", "add" or "maximum" between some rows of a table and those of another
    array. Those are consecutive, or else `picked` by offsets of their own."""
    lanes = target.VECTOR_BYTES // dtype.itemsize

    def move(selected: Lanes, row: Lanes, width: int, mask: Lanes | None = None) -> None:
        source, destination = (selected, row) if mode == "take" else (row, selected)
        x = memory.load(source, dtype, width, mask)
        if mode not in ("take", "put"):
            x = getattr(bodies, mode)(memory.load(destination, dtype, width, mask), x)
        memory.store(destination, x, mask)

    def move_row(selected: Lanes, row: Lanes, upcoming: list[Lanes], width: Lanes) -> None:
        def fetch(at: Lanes) -> None:
            for address in upcoming:
                memory.prefetch(address + at)

        whole = width & -lanes
        with loop(0, whole * dtype.itemsize, target.VECTOR_BYTES) as at:
            fetch(at)
            move(selected + at, row + at, lanes)
        with when(whole < width):
            at = whole * dtype.itemsize
            fetch(at)
            move(selected + at, row + at, lanes, memory.first_lanes(width - whole, lanes))

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        table, offsets, other, *picks = memory.words(operands, 3 + picked)
        outer, stride, count, width, by_inner, outer_share, share = memory.words(params, 7)
        first_outer = select(by_inner != 0, 0, task * outer_share)
        first = select(by_inner != 0, task * share, 0)
        reads = mode == "take"
        with (
            loop(first_outer, least(first_outer + outer_share, outer)) as o,
            loop(first, least(first + share, count)) if reads else loop(0, count) as i,
        ):
            start, offset = table + o * stride, memory.word(offsets, i)

            def row(i: Lanes) -> Lanes:
                if picked:
                    return other + memory.word(picks[0], i)
                return other + (o * count + i) * width * dtype.itemsize

            def is_mine(offset: Lanes) -> Lanes:
                return (offset >= first) & (offset < first + share) | reads

            with when(is_mine(offset)):
                if single:
                    move(start + offset, row(i), 1)
                else:
                    later = memory.word(offsets, ahead := least(i + _AHEAD, count - 1))
                    upcoming = [start + select(is_mine(later), later, offset)]
                    if picked:
                        upcoming.append(row(select(is_mine(later), ahead, i)))
                    move_row(start + offset, row(i), upcoming, width)

    return emit
