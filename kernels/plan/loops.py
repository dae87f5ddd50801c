"""Adds to a program the launches that compute a formula over arrays, or copy or fill them."""

import functools
import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from tape.kernels.plan import unrolling
from tape.kernels.plan.formula import REDUCTIONS, Formula, FormulaBuilder, Term, accumulator
from tape.kernels.plan.nesting import plan_nest
from tape.kernels.runtime import threads
from tape.kernels.runtime.layout import DType, Shape, contiguous
from tape.kernels.runtime.program import Program, Ref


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
    else:
        launch_formula(program, formula, shape, inputs, outputs)


@functools.singledispatch
def launch_formula(
    program: Program, formula: Formula, shape: Shape, inputs: Sequence[Ref], outputs: Sequence[Ref]
) -> None:
    """`run_formula`, for a shape that is not empty."""
    layouts = tuple(ref.layout for ref in (*inputs, *outputs))
    plan = plan_nest(formula, shape, layouts, threads.count)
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
    if source.layout.dtype != destination.layout.dtype:
        source = dense(program, source, source.layout.shape, destination.layout.dtype)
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
