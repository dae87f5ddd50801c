"""Generates the kernel for a formula: loops over the outer axes, and vector passes over a row."""

import contextlib
from collections.abc import Callable

from tape.kernels.codegen import bodies, memory
from tape.kernels.codegen.lanes import (
    Cell,
    Lanes,
    constant,
    fold,
    kernel,
    least,
    loop,
    select,
    when,
)
from tape.kernels.plan.formula import REDUCTIONS, Nest, Term, Walk, accumulator, passes


def nest(spec: Nest, width: int) -> Callable[..., int]:
    """The params are the stash's bytes per task and per term; each axis's size, step per task
    and extent per task; and each operand's stride per task and along each axis."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        count = len(spec.walks)
        if spec.rank == 1 and {*spec.walks} == {Walk.FIXED}:  # one point is always one task
            task = constant(0)
        words = iter(memory.words(params, 2 + 3 * spec.rank + count * (1 + spec.rank)))
        stash = memory.word(operands, count) + task * next(words), next(words)
        sizes = [least(next(words) - task * next(words), next(words)) for _ in range(spec.rank)]
        addresses, strides = [], []
        for address in memory.words(operands, count):
            addresses.append(address + task * next(words))
            strides.append([next(words) for _ in range(spec.rank)])

        with contextlib.ExitStack() as loops:
            for axis, size in enumerate(sizes[:-1]):
                index = loops.enter_context(loop(0, size))
                addresses = [a + index * steps[axis] for a, steps in zip(addresses, strides)]
            rows = [_Row(a, steps[-1], w) for a, steps, w in zip(addresses, strides, spec.walks)]
            _RowEmitter(spec, width, rows, stash).emit(sizes[-1])

    return emit


class _Row:
    """One operand's part in the innermost loop."""

    def __init__(self, address: Lanes, stride: Lanes, walk: Walk) -> None:
        self.address, self.stride, self.walk = address, stride, walk

    def load(self, term: Term, index: Lanes, width: int, mask: Lanes | None) -> Lanes:
        if self.walk is Walk.DENSE:
            return memory.load(self.address + index * term.dtype.itemsize, term.dtype, width, mask)
        if self.walk is Walk.STRIDED or mask is not None:
            return memory.gather(self._addresses(index, width), term.dtype, mask)
        address = self.address + index * self.stride
        return memory.load_every(self.walk.value, address, term.dtype, width)

    def store(self, x: Lanes, index: Lanes, mask: Lanes | None) -> None:
        if self.walk is Walk.DENSE:
            memory.store(self.address + index * x.dtype.itemsize, x, mask)
        elif self.walk is Walk.STRIDED or mask is not None:
            memory.scatter(self._addresses(index, x.width), x, mask)
        else:
            memory.store_every(self.walk.value, self.address + index * self.stride, x)

    def _addresses(self, index: Lanes, width: int) -> Lanes:
        return constant(range(width)) * self.stride + (self.address + index * self.stride)


class _RowEmitter:
    """Terms that are fixed along the row are scalars, computed between the passes."""

    def __init__(
        self, spec: Nest, width: int, rows: list[_Row], stash: tuple[Lanes, Lanes]
    ) -> None:
        self.terms, self.width, self.rows = spec.formula.terms, width, rows
        self.stages, self.varying, stashed = passes(spec.formula, spec.walks)
        start, stride = stash
        self.stash = {
            p: _Row(start + i * stride, stride, Walk.DENSE) for i, p in enumerate(stashed)
        }
        output_rows = rows[len(rows) - len(spec.accumulates) :]
        self.outputs = list(zip(spec.formula.outputs, output_rows, spec.accumulates))
        self.scalars: dict[int, Lanes] = {}

    def emit(self, size: Lanes) -> None:
        by_column = {p for p, row, adds in self.outputs if adds and row.walk is not Walk.FIXED}
        for stage in range(max(self.stages) + 1):
            self._scalars(stage)
            totals = {
                place: Cell(_constant(accumulator(term), 1 if term.body == "prod" else self.width))
                for place, term in enumerate(self.terms)
                if term.body in REDUCTIONS and self.stages[place] == stage + 1
                if place not in by_column
            }
            whole = size & -self.width
            with loop(0, whole, self.width) as index:
                self._vector(stage, index, None, totals)
            with when(whole < size):
                self._vector(stage, whole, memory.first_lanes(size - whole, self.width), totals)
            for place, total in totals.items():
                self.scalars[place] = fold(total.value, _combiner(self.terms[place]))

        for place, row, accumulates in self.outputs:
            if row.walk is Walk.FIXED:
                x, term = self.scalars[place], self.terms[place]
                if accumulates:
                    memory.store(row.address, _combiner(term)(memory.load(row.address, x.dtype), x))
                else:
                    memory.store(row.address, x.astype(term.dtype))

    def _scalar(self, place: int) -> Lanes:
        return self.scalars[place].astype(self.terms[place].dtype)

    def _scalars(self, stage: int) -> None:
        for place, term in enumerate(self.terms):
            if self.stages[place] != stage or place in self.varying or term.body in REDUCTIONS:
                continue
            if term.body == "input":
                self.scalars[place] = memory.load(self.rows[int(term.value)].address, term.dtype)
            else:
                self.scalars[place] = _compute(term, [self._scalar(arg) for arg in term.args])

    def _vector(
        self, stage: int, index: Lanes, mask: Lanes | None, totals: dict[int, Cell]
    ) -> None:
        """One step of a pass. It loads before it stores, so an output may replace an input."""
        known: dict[int, Lanes] = {}

        def value(place: int) -> Lanes:
            if place not in known:
                term = self.terms[place]
                if place not in self.varying:
                    known[place] = self._scalar(place).spread(self.width)
                elif term.body == "input":
                    known[place] = self.rows[int(term.value)].load(term, index, self.width, mask)
                elif self.stages[place] < stage:
                    known[place] = self.stash[place].load(term, index, self.width, None)
                else:
                    known[place] = _compute(term, [value(arg) for arg in term.args])
            return known[place]

        for place in sorted(self.varying):
            if self.stages[place] == stage:
                value(place)
        for place, row in self.stash.items():
            if self.stages[place] == stage:
                row.store(value(place), index, None)
        for place, total in totals.items():
            term, old = self.terms[place], total.value
            x = value(term.args[0]).astype(old.dtype)
            if mask is not None:
                x = select(mask, x, _constant(accumulator(term), self.width))
            if term.body == "prod":  # in order: a lane of only large factors could overflow
                x = fold(x, bodies.multiply)
            total.value = _combiner(term)(old, x)
        for place, row, accumulates in self.outputs:
            term = self.terms[place]
            if row.walk is Walk.FIXED or self.stages[place] != stage + accumulates:
                continue
            if accumulates:
                old = row.load(accumulator(term), index, self.width, mask)
                row.store(_combiner(term)(old, value(term.args[0]).astype(old.dtype)), index, mask)
            else:
                row.store(value(place), index, mask)


def _compute(term: Term, args: list[Lanes]) -> Lanes:
    if term.body == "constant":
        return _constant(term, 1)
    if term.body == "cast":
        return bodies.cast(args[0], term.dtype)
    result: Lanes = getattr(bodies, term.body)(*args)
    return result


def _constant(term: Term, width: int) -> Lanes:
    return constant(term.value, term.dtype, width)


def _combiner(reduction: Term) -> Callable[[Lanes, Lanes], Lanes]:
    combine: Callable[[Lanes, Lanes], Lanes] = getattr(bodies, REDUCTIONS[reduction.body])
    return combine
