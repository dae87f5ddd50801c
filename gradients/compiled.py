"""Runs built-in rules as compiled programs, when nothing is following the backward pass.

A program is traced from the rules themselves, with the undoing of broadcasts and the sums into the
gradients so far. So no rule has a second, hand-fused copy to keep right. One program may serve a
whole run of records.

A run is compiled only once it has proved hot, if going record by record gives the same bits. The
order of a sum depends on what it is fused with. So a large run that has one is compiled at once,
and in a small run each rule that is not pointwise is fenced off from the rest.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, TypeAlias

from tape.compiler.compile import fuse
from tape.core.definition import Layouts, replacements
from tape.core.execute import apply
from tape.core.location import attributed_to
from tape.core.recording import DROPPED, Keyed, Record
from tape.core.tensor import Tensor, wrap
from tape.gradients import runs, slices
from tape.gradients.invoke import input_gradients, with_values
from tape.gradients.sums import Pending, accumulate, densify, take
from tape.kernels.runtime.layout import Kind, Layout, layout
from tape.ops.basic.casts import BARRIER

_HOT = 1 << 18  # elements that a large run has worked on, in earlier passes or turns
_SMALL_RECORD = 32  # the elements that each record of a small run counts as
_MAX_PROGRAMS = 1024

# A function of arrays, which gives a lone result bare and several in a tuple, and their layouts.
Program: TypeAlias = tuple[Callable[..., Any], Layouts]
_Places: TypeAlias = Sequence[int]  # values, each numbered by where a run first meets it

# The gradient so far, when there is none. No real gradient has its layout.
_ZERO = wrap(DROPPED, layout((0,), DROPPED.dtype, (0,), Kind.WEAK))

_programs: dict[Hashable, tuple[Program, _Places]] = {}
_heat: Counter[int] = Counter()  # of the runs that have no program, by the hash of their key


def compile_rules(
    step: Callable[[list[Record], list[Tensor | None]], Sequence[Tensor]],
    run: Sequence[Record],
    given: Sequence[Layout | None],
) -> Program:
    """`step(run, tensors)` as a program of those tensors' arrays and then the records' values.

    Where a layout is None the step gets None, and the program ignores its argument.
    """
    # The program may outlive the values, and must not hold them.
    blanks = [(t, ids, [x if x is DROPPED else None for x in v], at) for t, ids, v, at in run]

    def traced(*tensors: Tensor) -> Sequence[Tensor]:
        rest = iter(tensors)
        own = [x if like else None for like, x in zip(given, rest)]
        return step([with_values(x, [*itertools.islice(rest, len(x[1]))]) for x in blanks], own)

    values = [x for template, *_ in run for x in template.plan.inputs + template.plan.outputs]
    return fuse(traced, (*[x or _ZERO._layout for x in given], *values))


def pull_back(
    record: Record, earlier: list[Record], pending: Pending, sources: Container[int]
) -> bool:
    """Hands the gradients in `pending` back across a record, and across any `earlier` ones that
    can run with it, which it removes. Gives False if the record's rule cannot be compiled."""
    template, ids, values, _ = record
    if template.plan.op in slices.OPS and not template.key_recurs:
        if not slices.can_pull_back(record):
            return False
        if (
            type(values) is Keyed
            or runs.is_small_part(template)
            or not runs.is_compilable(template)
        ):
            slices.pull_back(record, pending)
            return True
    if template.revision != len(replacements):
        runs.classify(template)
    if template.joins_small and type(values) is tuple and ids[-1] in pending:
        run = runs.take_small(record, earlier, sources)
        if len(run) < runs.SHORTEST or not _run(run, pending, heat=_SMALL_RECORD * len(run)):
            for each in run:
                if not _pull_back_small(each, pending) and each[1][-1] in pending:
                    _run([each], pending)
        return True
    return _pull_back_small(record, pending) or _pull_back_large(record, earlier, pending, sources)


def _pull_back_small(record: Record, pending: Pending) -> bool:
    """One small op, found by a key that is cheap to make: the look-up costs as much as the op."""
    template, ids, values, _ = record
    first, last = ids[template.first], ids[template.last]
    grad, a, b = pending.get(ids[-1], _ZERO), pending.get(first, _ZERO), pending.get(last, _ZERO)
    key = grad._layout, a._layout, b._layout, first == last, len(replacements)
    try:
        found = template.programs[key]
    except KeyError:
        found = template.programs[key] = _small_program(record, key[:3], first == last)
    if not found:
        return False
    del pending[ids[-1]]
    program, layouts = found
    results = program(grad._data, a._data, b._data, *values)
    if first == last:
        pending[first] = wrap(results, layouts[0])
    else:
        pending[first], pending[last] = wrap(results[0], layouts[0]), wrap(results[1], layouts[1])
    return True


def _small_program(record: Record, totals: Sequence[Layout | None], same: bool) -> Program | None:
    """For an op with one small output and at most two tracked inputs, whose gradients are dense."""
    template = record[0]
    is_simple = template.continues == (True,) and sum(template.tracked) <= 2
    if not is_simple or None in totals or totals[0] is _ZERO._layout:
        return None
    if template.plan.outputs[0].size >= runs.LARGE or not runs.is_compilable(template):
        return None
    wiring = [*range(len(template.tracked) + 1)]
    wiring[template.last] = template.first if same else template.last
    places = wiring[-1], template.first, wiring[template.last]
    given = [None if x is _ZERO._layout else x for x in totals]
    return _compile([record], wiring, places, given)[0]


def _pull_back_large(
    record: Record, earlier: list[Record], pending: Pending, sources: Container[int]
) -> bool:
    template, ids, _, _ = record
    if True not in template.continues or not runs.is_compilable(template):
        return False
    if not pending.keys().isdisjoint(ids[len(template.tracked) :]):
        run = runs.take_large(record, earlier, sources)
        may_wait = len(run) > 1 or slices.can_pull_back(record)
        may_wait = may_wait and not any(each[0].has_sums for each in run)
        if not _run(run, pending, heat=template.plan.output.size if may_wait else 0):
            for each in run:
                if slices.can_pull_back(each):
                    slices.pull_back(each, pending)
                elif each[1][-1] in pending:
                    _run([each], pending)
    return True


def _run(run: list[Record], pending: Pending, heat: int = 0) -> bool:
    """Runs the records' program. If they have none, and this use adds some `heat`, it may wait
    for them to prove hot."""
    templates, ids_by_record, values, sites = zip(*run)
    ids = (*itertools.chain(*ids_by_record),)
    first_seen: dict[int, int] = {}
    wiring = (*map(first_seen.setdefault, ids, itertools.count()),)
    places = (*sorted(map(first_seen.__getitem__, first_seen.keys() & pending.keys())),)
    with attributed_to(sites[0]):
        totals = [densify(pending[ids[place]]) for place in places]
        given = tuple([x._layout for x in totals])
        if not (
            found := _programs.get(key := (templates, wiring, places, given, len(replacements)))
        ):
            if heat and _is_cold(key, heat):
                return False
            if len(_programs) >= _MAX_PROGRAMS:
                _programs.clear()
            found = _programs[key] = _compile(run, wiring, places, given)
        (program, layouts), reached = found
        results = program(*[x._data for x in totals], *itertools.chain(*values))
    for place in places:
        del pending[ids[place]]
    for place, result, x in zip(reached, results if len(layouts) > 1 else [results], layouts):
        pending[ids[place]] = wrap(result, x)
    return True


def _is_cold(key: Hashable, heat: int) -> bool:
    if len(_heat) >= 16 * _MAX_PROGRAMS:
        _heat.clear()
    so_far = _heat[number := hash(key)]
    _heat[number] += heat
    return so_far < _HOT


def _compile(
    run: Sequence[Record], wiring: _Places, places: _Places, given: Sequence[Layout | None]
) -> tuple[Program, _Places]:
    """The program that takes the gradients so far at `places`, and the places of those it gives.

    `wiring` has a place for every value of every record, the same wherever a value recurs.
    """
    reached: list[int] = []
    is_small = len(run) > 1 and run[0][0].joins_small
    fenced = [is_small and not template.is_pointwise for template, *_ in run]

    def walk(records: list[Record], totals: list[Tensor | None]) -> list[Tensor]:
        pending: Pending = {place: x for place, x in zip(places, totals) if x is not None}
        rest, needed = iter(wiring), dict[int, Layout]()
        for record, is_fenced in zip(records, fenced):
            plan, tracked = record[0].plan, record[0].tracked
            inputs = [*zip(plan.inputs, rest)]
            outputs = [*zip(plan.outputs, rest)]
            if any(place in pending for _, place in outputs):
                if is_fenced:
                    _fence(pending, [place for _, place in inputs + outputs])
                grads = [take(pending, place, x) for x, place in outputs]
                needed = {i: x for i, x in needed.items() if i != outputs[0][1]}
                for (x, place), part, needs in zip(inputs, input_gradients(record, grads), tracked):
                    needed |= {place: x} if needs else {}
                    if isinstance(part, Tensor) and place in pending:  # in the order of the walk
                        pending[place] = densify(pending[place])
                    if part is not None:
                        accumulate(pending, place, x, part)
                if is_fenced:
                    _fence(pending, [place for _, place in inputs])
        reached[:] = needed | pending
        return [
            take(pending, i, needed[i]) if i in needed else densify(pending[i]) for i in reached
        ]

    return compile_rules(walk, run, given), reached


def _fence(pending: Pending, places: _Places) -> None:
    for place in dict.fromkeys(places):
        if place in pending:
            pending[place] = apply(BARRIER, densify(pending[place]))
