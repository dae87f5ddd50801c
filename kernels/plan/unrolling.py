"""Writes a formula out for each place along a short last axis, such as x, y and z.

A vector along such an axis would be mostly empty. Without the axis, it runs across many rows.
"""

import functools
import math
from collections.abc import Sequence

from tape.kernels.plan.formula import REDUCTIONS, Formula, FormulaBuilder, Term, accumulator
from tape.kernels.runtime.layout import Layout, Shape, broadcast_strides

_SHORT = 4  # the most places that shuffles can read; more would take a gather
_ROWS_FROM = 1024  # with fewer, the gain does not repay another kernel
_MAX_TERMS = 400


def pays(
    formula: Formula, shape: Shape, layouts: Sequence[Layout], by_rows: bool, width: int
) -> bool:
    """Whether the last axis is short, and cannot simply be joined to the one before. Work that is
    done `by_rows` gains most, since it would be scalar."""
    if math.prod(shape[:-1]) < _ROWS_FROM:
        return False
    size = shape[-1]
    if size == 1 or size * len(formula.terms) > _MAX_TERMS:
        return False
    if by_rows:
        return size <= max(_SHORT, width // 2)
    before = max(axis for axis, rows in enumerate(shape[:-1]) if rows > 1)
    strides = [broadcast_strides(x, shape) for x in layouts]
    return size <= min(_SHORT, width - 1) and any(s[before] != size * s[-1] for s in strides)


@functools.lru_cache(maxsize=4096)
def unrolled(formula: Formula, counts: Shape, folds_others: tuple[bool, ...], size: int) -> Formula:
    """`counts` says into how many operands each input and output turns: 1, or `size`. For each
    output, `folds_others` says whether it is a reduction along some other axis."""
    builder = FormulaBuilder()
    inputs = sorted((t for t in formula.terms if t.body == "input"), key=lambda term: term.value)
    given = [[builder.input(t.dtype) for _ in range(n)] for t, n in zip(inputs, counts)]
    written = dict(zip(formula.outputs, zip(counts[len(inputs) :], folds_others)))
    parts: list[list[int]] = []  # of each term: a place for each component, which may repeat

    def folded(term: Term, components: list[int]) -> int:
        total = builder.add(start := accumulator(term))
        for place in components:
            args = total, builder.cast(place, start.dtype)
            total = builder.add(Term(REDUCTIONS[term.body], start.dtype, args))
        return total

    for place, term in enumerate(formula.terms):
        if term.body == "input":
            components = given[int(term.value)]
        elif term.body in REDUCTIONS:
            count, goes_on = written.get(place, (1, False))
            components = parts[term.args[0]]
            components = [folded(term, components)] if count == 1 else components
            components = [
                builder.add(term._replace(args=(x,))) if goes_on else builder.cast(x, term.dtype)
                for x in components
            ]
        else:
            args = [tuple(parts[arg][i] for arg in term.args) for i in range(size)]
            components = [builder.add(term._replace(args=each)) for each in args]
        parts.append(components * (size // len(components)))
    outputs = zip(formula.outputs, counts[len(inputs) :])
    return builder.finish(*[x for place, count in outputs for x in parts[place][:count]])
