"""Plans a formula's nest of loops: their order, their tasks, and the partial results."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tape.kernels.plan import unrolling
from tape.kernels.plan.formula import REDUCTIONS, Formula, Nest, Term, Walk, accumulator, passes
from tape.kernels.runtime import cache, target, threads
from tape.kernels.runtime.buffers import ALIGNMENT
from tape.kernels.runtime.layout import Layout, Shape, broadcast_strides

# The bodies of an instruction or three.
CHEAP = {
    *("constant", "cast", "add", "subtract", "multiply", "chain", "negative", "absolute"),
    *("square", "maximum", "minimum", "where", "sign", "relu", "clip", "isnan", "isinf"),
    *("isfinite", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
}

_GRAIN = 3_500  # cycles: the least work that pays for handing it to another thread
_LONG_ROW = 64  # vectors
_COSTLY, _MEMORY, _ROW, _FOLD, _STRIDED_LANE = 10, 2, 4, 10, 3  # rough costs, in cycles


class _Axis(NamedTuple):
    size: int
    strides: Shape  # of each operand


class Accumulator(NamedTuple):
    output: int
    start: Term
    copies: int
    size: int  # of each copy; 0 if the output itself accumulates


class NestPlan(NamedTuple):
    kernel: int
    params: tuple[int, ...]
    tasks: int
    accumulators: list[Accumulator]
    stash_bytes: int


@functools.lru_cache(maxsize=4096)
def plan_nest(
    formula: Formula, shape: Shape, layouts: tuple[Layout, ...], thread_count: int
) -> NestPlan | None:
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
    if inner.size >= _LONG_ROW * width and _waits_on_itself(formula):
        width *= 2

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
            accumulators.append(Accumulator(index - first_output, start, copies, size))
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
    return NestPlan(kernel, tuple(params), tasks, accumulators, tasks * stash_task)


def _lane_count(formula: Formula) -> int:
    """As many lanes as fill a register with the formula's narrowest float, or its widest number."""
    dtypes = [term.dtype for term in formula.terms if term.body != "input"]
    dtypes = dtypes or [formula.terms[0].dtype]
    floats = [dtype.itemsize for dtype in dtypes if dtype.kind == "f"]
    itemsize = min(floats) if floats else max(4, *(dtype.itemsize for dtype in dtypes))
    return target.VECTOR_BYTES // itemsize


def _waits_on_itself(formula: Formula) -> bool:
    """Whether its chain of steps is so long that two vectors side by side are a sixth faster."""
    costly = [t.body for t in formula.terms if t.body not in {"input", *CHEAP, *REDUCTIONS}]
    is_transcendental = not {"divide", "sqrt"}.issuperset(costly)
    return len(costly) > 1 and is_transcendental and target.VECTOR_BYTES < 64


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
