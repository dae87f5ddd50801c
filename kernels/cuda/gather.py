"""Gathers and scatters on a GPU. Indices are checked and turned into byte offsets first.

A bad index raises the program's flag and counts as 0, so the launches after it cannot stray.
A scatter sorts its offsets, in place of adding atomically, and so gives the CPU's bits every time.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tape.kernels.codegen import bodies
from tape.kernels.codegen.lanes import Lanes, least, select
from tape.kernels.cuda.language import (
    WORD,
    Cell,
    Words,
    each,
    element,
    load,
    loop,
    loop_while,
    moved,
    set_element,
    store,
    unravel,
    when,
    word,
)
from tape.kernels.cuda.loops import Axis, as_params, merged
from tape.kernels.cuda.program import GpuProgram
from tape.kernels.cuda.sequences import arange
from tape.kernels.plan import gather, loops, repeats
from tape.kernels.runtime.layout import DType
from tape.kernels.runtime.program import Ref

_INT64 = np.dtype(np.int64)
_WAYS = 8  # how many sorted runs one launch merges


def _locate(operands: Words, params: Words) -> None:
    (indices, offsets, flag), (count, size, wrap, stride, adds) = operands, params
    with each(count) as place:
        index = element(indices, place, WORD)
        is_bad = index + wrap >= size + wrap
        with when(is_bad):
            store(flag, word(1))
        offset = Cell(select(is_bad, 0, select(index < size, index, index + wrap) * stride))
        with when(adds != 0):
            offset.value += element(offsets, place, WORD)
        set_element(offsets, place, offset.value)


def _add_offsets(
    program: GpuProgram, index: Ref, offsets: Ref, size: int, wrap: int, stride: int, adds: bool
) -> None:
    """An index from `-wrap` up to 0 counts from the end."""
    index, count = loops.dense(program, index, offsets.layout.shape, _INT64), offsets.layout.size
    params = [count, size, wrap, stride, adds]
    program.call(_locate, [index, offsets, program.flag()], params, threads=count)


@gather.check_range.register(GpuProgram)
def _check_range(program: GpuProgram, index: Ref, size: int, out: Ref) -> None:
    _add_offsets(program, index, out, size, wrap=0, stride=1, adds=False)


def _offsets(program: GpuProgram, table: Ref, indices: Sequence[Ref], axis: int) -> Ref:
    offsets = program.scratch(np.broadcast_shapes(*(x.layout.shape for x in indices)), _INT64)
    for place, index in enumerate(indices, axis):
        size, stride = table.layout.shape[place], table.layout.strides[place]
        _add_offsets(program, index, offsets, size, size, stride, adds=place > axis)
        if not offsets.layout.size and not index.layout.shape:  # NumPy checks an integer anyway
            _add_offsets(program, index, program.scratch((), _INT64), size, size, 0, adds=False)
    return offsets


def _take(operands: Words, params: Words, dtype: DType, rank: int) -> None:
    """The params are the count, the result's sizes, and the table's and the offsets' strides."""
    (table, offsets, out), count = operands, params[0]
    sizes, in_table, in_offsets = (params[1 + i * rank :][:rank] for i in range(3))
    with each(count) as index:
        at = unravel(index, sizes)
        offset = load(moved(offsets, at, in_offsets), WORD)
        set_element(out, index, load(moved(table, at, in_table) + offset, dtype))


@gather.gather.register(GpuProgram)
def _gather(program: GpuProgram, x: Ref, indices: Sequence[Ref], axis: int, out: Ref) -> None:
    offsets, count = _offsets(program, x, indices, axis), out.layout.size
    if not x.layout.size:  # so the result is empty too, or an index is bad
        return
    own = [Axis(size, (stride, 0)) for size, stride in zip(x.layout.shape, x.layout.strides)]
    selected = Axis(offsets.layout.size, (0, _INT64.itemsize))
    axes = merged([*own[:axis], selected, *own[axis + len(indices) :]])
    settings = np.dtype(f"u{x.layout.dtype.itemsize}"), len(axes)
    program.call(_take, [x, offsets, out], [count, *as_params(axes)], *settings, threads=count)


def _merge(operands: Words, params: Words) -> None:
    """Each key finds its place among sorted runs, by counting those that go before it in each."""
    (keys, order, new_keys, new_order), (count, run) = operands, params
    with each(count) as index:
        key, own = element(keys, index, WORD), index - index % run
        first = index - index % (run * _WAYS)
        place = Cell(first + (index - own))
        with loop(first, least(first + run * _WAYS, count), run) as start, when(start != own):
            stop = least(start + run, count)  # and equal keys keep their order
            place.value += _bisect(keys, start, stop, key, after=start < own) - start
        set_element(new_keys, place.value, key)
        set_element(new_order, place.value, element(order, index, WORD))


def _bisect(keys: Lanes, start: Lanes, stop: Lanes, key: Lanes, after: Lanes | bool) -> Lanes:
    """Where a key goes among sorted ones: before those that equal it, or `after` them."""
    low, high = Cell(start), Cell(stop)
    with loop_while(lambda: low.value < high.value):
        middle = (low.value + high.value) >> 1
        other = element(keys, middle, WORD)
        is_less = (other < key) | ((other == key) & after)
        low.value = select(is_less, middle + 1, low.value)
        high.value = select(is_less, high.value, middle)
    return low.value


def _sorted(program: GpuProgram, keys: Ref) -> list[Ref]:
    """The keys in order, and where each came from. CuPy's sort cannot be part of a graph."""
    count, run = keys.layout.size, 1
    pair = [keys, arange(program, count)]
    while run < count:
        new = [program.scratch((count,), _INT64) for _ in pair]
        program.call(_merge, pair + new, [count, run], threads=count)
        pair, run = new, run * _WAYS
    return pair


def _update(operands: Words, params: Words, mode: str, dtype: DType) -> None:
    """The thread of the first of some equal offsets does the work of them all, in order."""
    (out, offsets, order, updates), (total, count, width, outer_stride) = operands, params
    with each(total) as index:
        outer, first, column = unravel(index, [total, count, width])
        offset = element(offsets, first, WORD)
        with when((first == 0) | (element(offsets, first - least(first, 1), WORD) != offset)):
            stop = _bisect(offsets, first, count, offset, after=True)
            address = out + outer * outer_stride + offset + column * dtype.itemsize

            def update(place: Lanes) -> Lanes:
                row = outer * count + element(order, place, WORD)
                return element(updates, row * width + column, dtype)

            if mode == "put":
                store(address, update(stop - 1))
            else:
                result = Cell(load(address, dtype))
                with loop(first, stop) as place:
                    result.value = getattr(bodies, mode)(result.value, update(place))
                store(address, result.value)


@gather.scatter.register(GpuProgram)
def _scatter(
    program: GpuProgram,
    mode: Literal["add", "maximum", "put"],
    out: Ref,
    indices: Sequence[Ref],
    axis: int,
    updates: Ref,
) -> None:
    shape, dtype, offsets = (
        out.layout.shape,
        out.layout.dtype,
        _offsets(program, out, indices, axis),
    )
    row = shape[axis + len(indices) :]
    updates = loops.dense(program, updates, (*shape[:axis], *offsets.layout.shape, *row), dtype)
    if out.layout.size and (total := updates.layout.size):
        operands = [out, *_sorted(program, offsets), updates]
        params = [
            total,
            offsets.layout.size,
            math.prod(row),
            math.prod(shape[axis:]) * dtype.itemsize,
        ]
        program.call(_update, operands, params, mode, dtype, threads=total)


def _earliest(operands: Words, params: Words) -> None:
    (keys, order, out), (count,) = operands, params
    with each(count) as index:
        first = _bisect(keys, word(0), index, element(keys, index, WORD), after=False)
        set_element(out, element(order, index, WORD), element(order, first, WORD))


@repeats.first_occurrences.register(GpuProgram)
def _first_occurrences(program: GpuProgram, keys: Ref, out: Ref) -> None:
    count = keys.layout.size
    pair = _sorted(program, loops.dense(program, keys, (count,), _INT64))
    program.call(_earliest, [*pair, out], [count], threads=count)


@gather.add_picked_rows.register(GpuProgram)
def _add_picked_rows(program: GpuProgram, out: Ref, targets: Ref, x: Ref, sources: Ref) -> None:
    rows = program.scratch((*sources.layout.shape, *x.layout.shape[1:]), x.layout.dtype)
    gather.gather(program, x, [sources], 0, rows)
    gather.scatter(program, "add", out, [targets], 0, rows)
