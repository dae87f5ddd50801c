"""Plans a formula over arrays: the order of its loops, its tasks, and its partial results."""

import functools
import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tape.kernels import cache, target, threads, unrolling
from tape.kernels.buffers import ALIGNMENT
from tape.kernels.formula import (
    REDUCTIONS,
    Formula,
    FormulaBuilder,
    Nest,
    Term,
    Walk,
    accumulator,
    passes,
)
from tape.kernels.layout import DType, Layout, Shape, broadcast_strides, contiguous
from tape.kernels.program import Program, Ref

# The bodies of an instruction or three.
CHEAP = {
    *("constant", "cast", "add", "subtract", "multiply", "chain", "negative", "absolute"),
    *("square", "maximum", "minimum", "where", "sign", "relu", "clip", "isnan", "isinf"),
    *("isfinite", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
}

_GRAIN = 3_500  # cycles: the least work that pays for handing it to another thread
_COSTLY, _MEMORY, _ROW, _FOLD, _STRIDED_LANE = 10, 2, 4, 10, 3  # rough costs, in cycles


def run_formula(
    program: Program, formula: Formula, shape: Shape, inputs: Sequence[Ref], outputs: Sequence[Ref]
) -> None:
    """Computes a formula at each point of `shape`, to which inputs and outputs broadcast.

    The output of a reduction must be contiguous.
    """
    if 0 in shape:
        for place, output in zip(formula.outputs, outputs):
            if formula.terms[place].body in REDUCTIONS:
                _fill(program, accumulator(formula.terms[place]), output)
        return
    layouts = tuple(ref.layout for ref in (*inputs, *outputs))
    plan = _plan(formula, shape, layouts, threads.count)
    if plan is None:
        _run_unrolled(program, formula, shape, inputs, outputs)
        return
    written = list(outputs)
    for index, start, copies, size in plan.accumulators:
        if size:
            written[index] = program.scratch((copies, size), start.dtype)
        _fill(program, start, written[index])
    stash = [program.scratch((plan.stash_bytes,), np.dtype(np.uint8))] if plan.stash_bytes else []
    program.launch(plan.kernel, [*inputs, *written, *stash], plan.params, plan.tasks)
    for place, partials, output in zip(formula.outputs, written, outputs):
        if partials is not output:
            _combine(program, REDUCTIONS[formula.terms[place].body], partials, output)


def _run_unrolled(
    program: Program, formula: Formula, shape: Shape, inputs: Sequence[Ref], outputs: Sequence[Ref]
) -> None:
    def components(x: Ref) -> list[Ref]:
        sizes, strides = x.layout.shape or (1,), x.layout.strides or (0,)
        count = sizes[-1] if strides[-1] else 1
        return [x.view(sizes[:-1], strides[:-1], i * strides[-1]) for i in range(count)]

    folds_others = [math.prod(x.layout.shape[:-1]) < math.prod(shape[:-1]) for x in outputs]
    written = list(outputs)
    for index, out in enumerate(outputs):
        if folds_others[index] and len(components(out)) > 1:  # each must be contiguous
            *sizes, count = out.layout.shape
            planes = program.scratch((count, *sizes), out.layout.dtype)
            first, *strides = planes.layout.strides
            written[index] = planes.view(out.layout.shape, (*strides, first))
    sources, results = [*map(components, inputs)], [*map(components, written)]
    counts = tuple(map(len, sources + results))
    formula = unrolling.unrolled(formula, counts, tuple(folds_others), shape[-1])
    run_formula(program, formula, shape[:-1], [*chain(*sources)], [*chain(*results)])
    for result, out in zip(written, outputs):
        copy(program, result, out)


def copy(program: Program, source: Ref, destination: Ref) -> None:
    """Writes `source` to `destination`, broadcasting and casting."""
    if source == destination:
        return
    formula = _copying(source.layout.dtype, destination.layout.dtype)
    run_formula(program, formula, destination.layout.shape, [source], [destination])


def fill(program: Program, value: float, destination: Ref) -> None:
    _fill(program, Term("constant", destination.layout.dtype, value=value), destination)


def add_into(program: Program, source: Ref, destination: Ref) -> None:
    """destination += source"""
    formula = _folding("add", destination.layout.dtype, 2, destination.layout.dtype)
    run_formula(program, formula, destination.layout.shape, [destination, source], [destination])


def dense(program: Program, source: Ref, shape: Shape, dtype: DType) -> Ref:
    """`source` as a contiguous array of a shape and dtype: itself, or else a copy."""
    if source.layout.contiguous and (source.layout.shape, source.layout.dtype) == (shape, dtype):
        return source
    result = program.scratch(shape, dtype)
    copy(program, source, result)
    return result


@functools.cache
def _copying(source: DType, destination: DType) -> Formula:
    builder = FormulaBuilder()
    return builder.finish(builder.cast(builder.input(source), destination))


@functools.cache
def _folding(body: str, dtype: DType, count: int, result: DType) -> Formula:
    builder = FormulaBuilder()
    places = [builder.input(dtype) for _ in range(count)]
    total = functools.reduce(lambda a, b: builder.add(Term(body, dtype, (a, b))), places)
    return builder.finish(builder.cast(total, result))


def _fill(program: Program, constant: Term, destination: Ref) -> None:
    builder = FormulaBuilder()
    formula = builder.finish(builder.cast(builder.add(constant), destination.layout.dtype))
    run_formula(program, formula, destination.layout.shape, [], [destination])


def _combine(program: Program, body: str, partials: Ref, output: Ref) -> None:
    """Folds the tasks' partial results, in a fixed order."""
    shape, dtype = output.layout.shape, partials.layout.dtype
    copies, stride = partials.layout.shape[0], partials.layout.strides[0]
    strides = contiguous(shape, dtype).strides
    parts = [partials.view(shape, strides, index * stride) for index in range(copies)]
    run_formula(program, _folding(body, dtype, copies, output.layout.dtype), shape, parts, [output])


class _Axis(NamedTuple):
    size: int
    strides: Shape  # of each operand


class _Accumulator(NamedTuple):
    output: int
    start: Term
    copies: int
    size: int  # of each copy; 0 if the output itself accumulates


class _Plan(NamedTuple):
    kernel: int
    params: tuple[int, ...]
    tasks: int
    accumulators: list[_Accumulator]
    stash_bytes: int


@functools.lru_cache(maxsize=4096)
def _plan(
    formula: Formula, shape: Shape, layouts: tuple[Layout, ...], thread_count: int
) -> _Plan | None:
    """None if the last axis is better unrolled. `thread_count` is here to key the cache."""
    first_output = len(layouts) - len(formula.outputs)
    results = {first_output + i: formula.terms[place] for i, place in enumerate(formula.outputs)}
    reduced = {i: term for i, term in results.items() if term.body in REDUCTIONS}
    by_rows = any(
        formula.terms[a].body in REDUCTIONS for t in formula.terms for a in t.args
    ) or any(layouts[i].size < math.prod(shape) for i in results.keys() - reduced.keys())
    width = _lane_count(formula)
    if unrolling.pays(formula, shape, layouts, by_rows, width):
        return None

    axes = _order_axes(shape, layouts, by_rows, width, list(reduced)) or [_point(formula, layouts)]
    *outer, inner = axes
    cycles = math.prod(a.size for a in outer) * (_ROW + -(-inner.size // width) * _cycles(formula))
    split, chunk = _split(axes, by_rows, threads.share(cycles, _GRAIN), list(reduced), width)
    tasks = -(-axes[split].size // chunk) if chunk else 1

    operands, accumulators = [], []
    for index, layout in enumerate(layouts):
        strides = [axis.strides[index] for axis in axes]
        itemsize, task_stride = layout.dtype.itemsize, chunk * strides[split]
        copies = tasks if not strides[split] else 1
        spans_rows = any(axis.size > 1 and not axis.strides[index] for axis in outer)
        if index in reduced and (spans_rows or strides[-1] or copies > 1):
            start, size = accumulator(reduced[index]), 0
            if copies > 1 or start.dtype != layout.dtype:
                size = -(-layout.size // ALIGNMENT) * ALIGNMENT  # no two tasks share a cache line
                strides = [stride // itemsize * start.dtype.itemsize for stride in strides]
                itemsize = start.dtype.itemsize
                task_stride = size * itemsize if copies > 1 else chunk * strides[split]
            accumulators.append(_Accumulator(index - first_output, start, copies, size))
        walk = Walk(strides[-1] / itemsize)
        operands.append((walk, (task_stride, *strides)))

    walks = tuple(walk for walk, _ in operands)
    accumulating = {each.output for each in accumulators}
    accumulates = tuple(i in accumulating for i in range(len(formula.outputs)))
    stash_row = 8 * -(-inner.size // width) * width
    stash_task = len(passes(formula, walks).stashed) * stash_row
    params = [stash_task, stash_row]
    for index, axis in enumerate(axes):
        params += (
            (axis.size, chunk, chunk) if chunk and index == split else (axis.size, 0, axis.size)
        )
    params += [word for _, words in operands for word in words]
    kernel = cache.load("loop.nest", Nest(formula, len(axes), walks, accumulates), width)
    return _Plan(kernel, tuple(params), tasks, accumulators, tasks * stash_task)


def _lane_count(formula: Formula) -> int:
    """As many lanes as fill a register with the formula's narrowest float, or its widest number."""
    dtypes = [term.dtype for term in formula.terms if term.body != "input"]
    dtypes = dtypes or [formula.terms[0].dtype]
    floats = [dtype.itemsize for dtype in dtypes if dtype.kind == "f"]
    itemsize = min(floats) if floats else max(4, *(dtype.itemsize for dtype in dtypes))
    return target.VECTOR_BYTES // itemsize


def _cycles(formula: Formula) -> int:
    """The rough cost of one vector of a formula."""
    costs = {"input": _MEMORY, **dict.fromkeys(CHEAP | REDUCTIONS.keys(), 1)}
    return sum(costs.get(t.body, _COSTLY) for t in formula.terms) + _MEMORY * len(formula.outputs)


def _order_axes(
    shape: Shape, layouts: Sequence[Layout], by_rows: bool, width: int, reduced: Sequence[int]
) -> list[_Axis]:
    """The fewest loops that cover the shape, outermost first."""
    strides = zip(*(broadcast_strides(layout, shape) for layout in layouts))
    axes = [_Axis(size, steps) for size, steps in zip(shape, strides)]
    row = [axes.pop()] if by_rows else []
    axes = [axis for axis in axes if axis.size > 1]
    leader = max(reversed(range(len(layouts))), key=lambda index: layouts[index].size)
    axes.sort(key=lambda axis: -abs(axis.strides[leader]))

    merged: list[_Axis] = []
    for axis in axes:
        if merged and merged[-1].strides == tuple(axis.size * s for s in axis.strides):
            axis = _Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    if row or not merged:
        return merged + row

    def cycles_per_element(axis: _Axis) -> float:
        walks = [Walk(stride / x.dtype.itemsize) for stride, x in zip(axis.strides, layouts)]
        folds = sum(not axis.strides[index] for index in reduced)
        vector = sum(width * _STRIDED_LANE if w is Walk.STRIDED else w.value or 1 for w in walks)
        return (_ROW + folds * _FOLD + -(-axis.size // width) * vector) / axis.size

    # Leaving memory order costs cache misses, so it must promise a clear gain.
    best = min(merged, key=cycles_per_element)
    if 3 * cycles_per_element(best) < cycles_per_element(merged[-1]):
        merged.append(merged.pop(merged.index(best)))
    return merged


def _point(formula: Formula, layouts: Sequence[Layout]) -> _Axis:
    """The loop over a single element. One op walks it as a dense row, and so shares that kernel.
    Fused ops have a kernel of their own anyway, which is quickest with no vectors."""
    ops = [term.body for term in formula.terms if term.body not in ("input", "cast", "constant")]
    as_scalars = len(ops) > 1 and REDUCTIONS.keys().isdisjoint(ops)
    return _Axis(1, tuple(0 if as_scalars else layout.dtype.itemsize for layout in layouts))


def _split(
    axes: list[_Axis], by_rows: bool, tasks: int, reduced: Sequence[int], width: int
) -> tuple[int, int]:
    """The axis that tasks divide and each one's share of it, or (0, 0) for a single task."""
    total = math.prod(axis.size for axis in axes)

    def share(index: int) -> int:
        unit = width if index == len(axes) - 1 else 1
        return -(-axes[index].size // (tasks * unit)) * unit

    def cost(index: int) -> float:
        """The busiest task's elements, and those of the partial results that each must own."""
        partials = sum(
            math.prod(axis.size for axis in axes if axis.strides[operand])
            for operand in reduced
            if not axes[index].strides[operand]
        )
        return (total * share(index) / axes[index].size + 3 * partials) * (1 + index / 8)

    split = min(range(len(axes) - by_rows), key=cost, default=None) if tasks > 1 else None
    if split is None or share(split) >= axes[split].size:
        return 0, 0
    return split, share(split)
