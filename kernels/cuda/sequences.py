"""Kernels along one axis: counting, running sums and products, and the search for an extreme."""

import math
from typing import Literal

import numpy as np

from tape.kernels.codegen import bodies
from tape.kernels.codegen.lanes import constant, least
from tape.kernels.cuda.language import Cell, Words, each, element, loop, set_element, unravel, when
from tape.kernels.cuda.program import GpuProgram
from tape.kernels.plan import loops, scan, search
from tape.kernels.plan.formula import FormulaBuilder, Term
from tape.kernels.runtime.layout import DType
from tape.kernels.runtime.program import Ref

_INT64, _BOOL = np.dtype(np.int64), np.dtype(bool)
_CHUNK = 64  # the least elements of a running sum that one thread takes


def _count(operands: Words, params: Words) -> None:
    with each(params[0]) as index:
        set_element(operands[0], index, index)


def arange(program: GpuProgram, size: int) -> Ref:
    out = program.scratch((size,), _INT64)
    program.call(_count, [out], [size], threads=size)
    return out


def _running(
    operands: Words, params: Words, body: str, dtype: DType, wide: DType, only_totals: bool
) -> None:
    """Each thread runs down a chunk of a column of a contiguous (outer, size, inner) array. It
    writes the chunk's total, or else each step, starting from the `totals` up to that chunk."""
    (source, totals, out), (count, chunks, chunk, size, inner) = operands, params
    with each(count) as index:
        outer, number, column = unravel(index, [count, chunks, inner])
        total = Cell(constant(-0.0 if body == "add" else 1, wide))
        if not only_totals:
            with when(number > 0):
                total.value = element(totals, index - inner, wide)
        with loop(number * chunk, least(number * chunk + chunk, size)) as step:
            at = (outer * size + step) * inner + column
            total.value = getattr(bodies, body)(
                total.value, element(source, at, dtype).astype(wide)
            )
            if not only_totals:
                set_element(out, at, total.value.astype(dtype))
        if only_totals:
            set_element(totals, index, total.value)


@scan.scan.register(GpuProgram)
def _scan(
    program: GpuProgram, body: Literal["add", "multiply"], x: Ref, axis: int, out: Ref
) -> None:
    """Sums run in float64, as on the CPU. A product is not split, since a part could overflow."""
    shape, dtype = out.layout.shape, out.layout.dtype
    if not out.layout.size:
        return
    outer, size, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    wide = np.dtype(float) if body == "add" and dtype.kind == "f" else dtype
    chunks = min(program.gpu.capacity // (outer * inner), size // _CHUNK) if body == "add" else 1
    chunks = max(chunks, 1)
    x, count = loops.dense(program, x, shape, dtype), outer * chunks * inner
    params, starts = [count, chunks, -(-size // chunks), size, inner], out
    if chunks > 1:
        totals, starts = (program.scratch((outer, chunks, inner), wide) for _ in range(2))
        program.call(_running, [x, totals, out], params, body, dtype, wide, True, threads=count)
        _scan(program, body, totals, 1, starts)
    program.call(_running, [x, starts, out], params, body, dtype, wide, False, threads=count)


@search.arg_extreme.register(GpuProgram)
def _arg_extreme(program: GpuProgram, x: Ref, axis: int | None, largest: bool, out: Ref) -> None:
    """The least position at which there is the row's extreme, or a NaN."""
    shape, strides, dtype = x.layout.shape, x.layout.strides, x.layout.dtype
    if axis is None:
        x = loops.dense(program, x, shape, dtype).reshape((x.layout.size,))
    else:
        order = [*range(axis), *range(axis + 1, len(shape)), axis]
        x = x.view(tuple([shape[i] for i in order]), tuple([strides[i] for i in order]))
    builder = FormulaBuilder()

    def term(body: str, dtype: DType, *args: int) -> int:
        return builder.add(Term(body, dtype, args))

    value, position = builder.input(dtype), builder.input(_INT64)
    is_extreme = term("equal", _BOOL, value, term("max" if largest else "min", dtype, value))
    counts = term("bitwise_or", _BOOL, is_extreme, term("isnan", _BOOL, value))
    never = builder.add(Term("constant", _INT64, value=np.iinfo(np.int64).max))
    formula = builder.finish(term("min", _INT64, term("where", _INT64, counts, position, never)))
    *rows, size = space = x.layout.shape
    loops.run_formula(
        program, formula, space, [x, arange(program, size)], [out.reshape((*rows, 1))]
    )
