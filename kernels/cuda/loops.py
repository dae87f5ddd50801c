"""Plans a formula on a GPU: which launches it takes, and how threads share its rows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from tape.kernels.cuda import nests
from tape.kernels.cuda.program import GpuProgram
from tape.kernels.plan import loops
from tape.kernels.plan.formula import REDUCTIONS, Formula, FormulaBuilder, Term, Walk, accumulator
from tape.kernels.runtime.layout import Shape, broadcast_strides
from tape.kernels.runtime.program import Ref

_Results: TypeAlias = Sequence[tuple[int, Ref]]  # the places of terms, and where they go

_PER_LANE = 4  # elements that repay another thread for a row
_PER_CHUNK = 32  # elements for each of those threads that repay a second launch


class Axis(NamedTuple):
    size: int
    strides: Shape  # of each operand


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that visit the same elements in the same order."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if result and result[-1].strides == tuple(axis.size * s for s in axis.strides):
            axis = Axis(result.pop().size * axis.size, axis.strides)
        result.append(axis)
    return result


def as_params(axes: Sequence[Axis]) -> list[int]:
    """The sizes, and then each operand's strides."""
    return [*(axis.size for axis in axes), *chain(*zip(*(axis.strides for axis in axes)))]


@loops.launch_formula.register(GpuProgram)
def launch_formula(
    program: GpuProgram,
    formula: Formula,
    shape: Shape,
    inputs: Sequence[Ref],
    outputs: Sequence[Ref],
) -> None:
    """A launch folds one set of axes, so outputs that fold others have launches of their own."""
    terms = formula.terms
    known = {place: inputs[int(t.value)] for place, t in enumerate(terms) if t.body == "input"}
    groups: defaultdict[Shape, list[tuple[int, Ref]]] = defaultdict(list)
    for place, out in zip(formula.outputs, outputs):
        strides = broadcast_strides(out.layout, shape)
        groups[(*[i for i, n in enumerate(shape) if n > 1 and not strides[i]],)].append(
            (place, out)
        )
    whole = groups.pop((), [])

    if used := sorted(
        {arg for term in terms for arg in term.args if terms[arg].body in REDUCTIONS}
    ):
        last = (len(shape) - 1,) if shape[-1] > 1 else ()
        stored = [(p, program.scratch((*shape[:-1], 1), terms[p].dtype)) for p in used]
        if _Sharing.of(program, math.prod(shape[:-1]), shape[-1], is_dense=True).chunks > 1:
            for place, out in stored:  # too few rows to fill the GPU, unless each is split
                _launch(program, formula, shape, last, known, [(place, out)])
                known[place] = out
        else:
            results, whole = [*groups.pop(last, []), *whole], []
            _launch(program, formula, shape, last, known, results + (stored if groups else []))
            known.update(stored)
    for axes, results in groups.items() or [((), [])]:
        _launch(program, formula, shape, axes, known, results + whole)
        whole = []


class _Sharing(NamedTuple):
    """Each row is cut into `chunks`, and each of those has `lanes` threads that are `gap` apart."""

    lanes: int
    gap: int
    chunks: int

    @classmethod
    def of(cls, program: GpuProgram, rows: int, length: int, is_dense: bool) -> "_Sharing":
        """Neighbouring threads read along a row if it `is_dense`, and across the rows if not."""
        gpu = program.gpu
        lanes = min(gpu.block, _power_of_two(-(-length // _PER_LANE)))
        if not is_dense:
            room = gpu.block // min(gpu.warp, _power_of_two(rows))
            lanes = min(lanes, room, _power_of_two(-(-gpu.capacity // rows)))
        chunks = min(gpu.capacity // (rows * lanes), length // (lanes * _PER_CHUNK))
        return cls(lanes, 1 if is_dense else gpu.block // lanes, max(chunks, 1))


def _power_of_two(count: int) -> int:
    """The least that is no less."""
    return 1 << (count - 1).bit_length()


def _launch(
    program: GpuProgram,
    source: Formula,
    shape: Shape,
    folded: Shape,
    known: Mapping[int, Ref],
    results: _Results,
) -> None:
    """Computes some of a formula's terms, from those that are `known`."""
    if not results:
        return
    formula, inputs = _part(source, known, [place for place, _ in results])
    outputs = [out for _, out in results]
    layouts = [x.layout for x in inputs + outputs]
    axes = [*map(Axis, shape, zip(*(broadcast_strides(x, shape) for x in layouts)))]
    leader = max(reversed(range(len(layouts))), key=lambda index: layouts[index].size)
    order = sorted(range(len(shape)), key=lambda i: -abs(axes[i].strides[leader]))
    outer = merged(axes[i] for i in order if i not in folded)
    inner = merged(axes[i] for i in order if i in folded)
    count, length = (math.prod(axis.size for axis in each) for each in (outer, inner))
    terms, bodies = formula.terms, {term.body for term in formula.terms}
    if not inner and bodies.isdisjoint(REDUCTIONS):
        outer = outer or [Axis(1, (0,) * len(layouts))]  # a scalar shares the vectors' kernel
        params = [count, *as_params(outer)]
        program.call(nests.pointwise, inputs + outputs, params, formula, len(outer), threads=count)
        return

    is_dense = next((i in folded for i in reversed(order) if shape[i] > 1), True)
    lanes, gap, chunks = _Sharing.of(program, count, length, is_dense)
    if any(term.body == "prod" and term.dtype.kind == "f" for term in terms):
        lanes = gap = chunks = 1  # a part of a product can overflow where the whole does not
    if any(terms[arg].body in REDUCTIONS for term in terms for arg in term.args):
        chunks = 1
    written, steps = list(outputs), [0] * len(layouts)
    scales = [1] * len(layouts)
    for index, (place, out) in enumerate(zip(formula.outputs, outputs)):
        if chunks > 1 and terms[place].body in REDUCTIONS:
            wide, operand = accumulator(terms[place]).dtype, len(inputs) + index
            written[index] = program.scratch((chunks, out.layout.size), wide)
            steps[operand] = written[index].layout.strides[0]
            scales[operand] = wide.itemsize // out.layout.dtype.itemsize
    outer = [Axis(n, (*[s * scale for s, scale in zip(strides, scales)],)) for n, strides in outer]

    moves = [any(axis.strides[operand] for axis in inner) for operand in range(len(layouts))]
    walks = tuple([Walk.STRIDED if each else Walk.FIXED for each in moves])
    params = [chunks * count, length, -(-length // chunks), lanes, gap]
    params += as_params([Axis(chunks, tuple(steps)), *outer, *inner])
    settings = formula, (len(outer), len(inner)), walks, tuple([x.layout.dtype for x in written])
    program.call(nests.rows, inputs + written, params, *settings, threads=chunks * count * lanes)
    for place, partials, out in zip(formula.outputs, written, outputs):
        if partials is not out:
            _combine(program, terms[place].body, partials, out)


def _combine(program: GpuProgram, reduction: str, partials: Ref, out: Ref) -> None:
    builder, (shape, dtype) = FormulaBuilder(), (partials.layout.shape, partials.layout.dtype)
    formula = builder.finish(builder.add(Term(reduction, dtype, (builder.input(dtype),))))
    launch_formula(program, formula, shape, [partials], [out.reshape((1, shape[1]))])


def _part(
    formula: Formula, known: Mapping[int, Ref], places: Sequence[int]
) -> tuple[Formula, list[Ref]]:
    """The formula of some terms alone, and its inputs."""
    builder, inputs, renamed = FormulaBuilder(), list[Ref](), dict[int, int]()

    def copied(place: int) -> int:
        term = formula.terms[place]
        if place not in renamed:
            if place in known:
                renamed[place] = builder.input(term.dtype)
                inputs.append(known[place])
            else:
                renamed[place] = builder.add(term._replace(args=(*map(copied, term.args),)))
        return renamed[place]

    return builder.finish(*map(copied, places)), inputs
