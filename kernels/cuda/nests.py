"""The kernels of a formula: one for elementwise work, and one whose threads share each row."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from tape.kernels.codegen import bodies
from tape.kernels.codegen.lanes import Lanes, building, call_libm, constant, least, select
from tape.kernels.cuda.language import (
    Cell,
    Shared,
    Words,
    barrier,
    each,
    load,
    loop,
    loop_while,
    moved,
    register,
    store,
    unravel,
    when,
)
from tape.kernels.cuda.source import NoTranslation, SourceBuilder
from tape.kernels.plan.formula import REDUCTIONS, Formula, Term, Walk, accumulator, passes
from tape.kernels.runtime.layout import DType

# The CPU has bodies for these only because its C library takes one element at a time.
_IN_LIBDEVICE = {x: x for x in ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos")}
_IN_LIBDEVICE["power"] = "pow"


def compute(term: Term, args: Sequence[Lanes]) -> Lanes:
    if term.body == "constant":
        return constant(term.value, term.dtype)
    if term.body == "cast":
        return bodies.cast(args[0], term.dtype)
    if term.body in _IN_LIBDEVICE:
        return call_libm(_IN_LIBDEVICE[term.body], *args)
    result: Lanes = getattr(bodies, term.body)(*args)
    return result


@functools.cache
def has_body(body: str, dtypes: tuple[DType, ...]) -> bool:
    """Whether a body can be written for a GPU, given the dtypes of its operands and its result."""
    *operands, result = dtypes
    try:
        with building(SourceBuilder()):
            compute(Term(body, result), [constant(1, dtype) for dtype in operands])
    except NoTranslation:
        return False
    return True


def _evaluator(
    formula: Formula, known: dict[int, Lanes], address: Callable[[int], Lanes]
) -> Callable[[int], Lanes]:
    """A function that gives a term's value, and adds it to those that are `known`."""

    def value(place: int) -> Lanes:
        term = formula.terms[place]
        if place not in known:
            if term.body == "input":
                known[place] = load(address(int(term.value)), term.dtype)
            else:
                known[place] = compute(term, [*map(value, term.args)])
        return known[place].astype(term.dtype)  # a reduction is known in its accumulator's dtype

    return value


def _take(words: Iterator[Lanes], count: int) -> list[Lanes]:
    return [*itertools.islice(words, count)]


def pointwise(operands: Words, params: Words, formula: Formula, rank: int) -> None:
    """The params are the count of elements, each axis's size, and each operand's strides."""
    count, rest = params[0], iter(params[1:])
    sizes, strides = _take(rest, rank), [_take(rest, rank) for _ in operands]
    with each(count) as index:
        at = unravel(index, sizes)
        addresses = [moved(x, at, steps) for x, steps in zip(operands, strides)]
        value = _evaluator(formula, {}, addresses.__getitem__)
        results = [*map(value, formula.outputs)]  # first, so that an output may replace an input
        for address, x in zip(addresses[-len(results) :], results):
            store(address, x)


def rows(
    operands: Words,
    params: Words,
    formula: Formula,
    ranks: tuple[int, int],
    walks: tuple[Walk, ...],
    dtypes: tuple[DType, ...],
) -> None:
    """Reduces over the inner axes. `ranks` counts the outer and the inner ones, `walks` says which
    operands move along a row, and `dtypes` are those that the outputs are stored in.

    A job is a `chunk` of a row. It has `lanes` threads of a block, which are `gap` apart. The sizes
    and each operand's strides are those of the chunks, the outer axes and the inner ones.
    """
    (jobs, length, chunk, lanes, gap), rest = params[:5], iter(params[5:])
    outer, rank = 1 + ranks[0], 1 + sum(ranks)
    sizes, strides = _take(rest, rank), [_take(rest, rank) for _ in operands]
    thread, per_block = register("threadIdx"), register("blockDim") // lanes
    group, lane, beside = unravel(thread, [lanes, lanes, gap])
    stages, varying, _ = passes(formula, walks)
    outputs = [*zip(formula.outputs, range(len(walks) - len(dtypes), len(walks)), dtypes)]
    fold = _Folder(thread, lane, lanes, gap)

    with loop(register("blockIdx") * per_block, jobs, register("gridDim") * per_block) as first:
        job = first + group * gap + beside
        at = unravel(least(job, jobs - 1), sizes[:outer])  # a spare thread still meets the barriers
        starts = [moved(x, at, steps[:outer]) for x, steps in zip(operands, strides)]
        start = at[0] * chunk
        stop = select(job < jobs, least(start + chunk, length), 0)
        scalars: dict[int, Lanes] = {}
        scalar = _evaluator(formula, scalars, starts.__getitem__)
        for stage in range(max(stages) + 1):
            totals = {}
            for place, term in enumerate(formula.terms):
                if term.body in REDUCTIONS:
                    if stages[place] == stage + 1:
                        totals[place] = Cell(compute(accumulator(term), []))
                elif stages[place] == stage and place not in varying:
                    scalar(place)
            due = [
                (p, i) for p, i, _ in outputs if walks[i] is not Walk.FIXED and stages[p] == stage
            ]
            if not totals and not due:
                continue
            with loop(start + lane, stop, lanes) as index:
                along = unravel(index, sizes[outer:])
                addresses = [moved(x, along, steps[outer:]) for x, steps in zip(starts, strides)]
                value = _evaluator(formula, dict(scalars), addresses.__getitem__)
                for place, total in totals.items():
                    term, old = formula.terms[place], total.value
                    total.value = _combined(term, old, value(term.args[0]).astype(old.dtype))
                for place, operand in due:
                    store(addresses[operand], value(place))
            scalars |= {p: fold(formula.terms[p], total.value) for p, total in totals.items()}
        with when((lane == 0) & (job < jobs)):
            for place, operand, dtype in outputs:
                if walks[operand] is Walk.FIXED:
                    store(starts[operand], scalars[place].astype(dtype))


def _combined(reduction: Term, a: Lanes, b: Lanes) -> Lanes:
    return compute(Term(REDUCTIONS[reduction.body], a.dtype), [a, b])


class _Folder:
    """Combines the totals of a job's lanes, by halves and so always in the same order."""

    def __init__(self, thread: Lanes, lane: Lanes, lanes: Lanes, gap: Lanes) -> None:
        self._thread, self._lane, self._lanes, self._gap = thread, lane, lanes, gap
        self._shared = functools.cache(Shared)  # one for each dtype, which reductions take in turn

    def __call__(self, reduction: Term, total: Lanes) -> Lanes:
        shared, thread, half = self._shared(total.dtype), self._thread, Cell(self._lanes >> 1)
        shared[thread] = total
        barrier()
        with loop_while(lambda: half.value > 0):
            with when(self._lane < half.value):
                other = shared[thread + half.value * self._gap]
                shared[thread] = _combined(reduction, shared[thread], other)
            barrier()
            half.value >>= 1
        result = shared[thread - self._lane * self._gap]
        barrier()
        return result
