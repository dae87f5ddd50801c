"""Runs built-in rules as compiled programs, when nothing is following the backward pass.

A program is traced from the rules themselves, with the undoing of broadcasts and the sums into the
gradients so far. So no rule has a second, hand-fused copy to keep right. On large arrays one
program serves a *run* of consecutive records, and the gradients between them are never stored.

A run is compiled only once it has proved hot, if going record by record gives the same bits. That
is so unless it has sums, whose order depends on what they are fused with.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, TypeAlias, cast

from tape.compiler.compile import fuse
from tape.core.definition import Layouts, replacements
from tape.core.families import Elementwise
from tape.core.location import attributed_to, turn_lengths
from tape.core.recording import DROPPED, Keyed, Record, RecordTemplate, gradient_of, with_own_plan
from tape.core.tensor import Tensor, wrap
from tape.gradients import slices
from tape.gradients.invoke import input_gradients, with_values
from tape.gradients.sums import Pending, accumulate, densify, take
from tape.kernels.runtime.layout import Kind, Layout, layout
from tape.ops.basic.casts import IDENTITY
from tape.ops.basic.reductions import MEAN, SUM
from tape.ops.basic.shapes import RESHAPE, TRANSPOSE
from tape.ops.basic.slicing import SET_SLICE, SLICE

RUNS_FROM = 1 << 14  # elements; with fewer, finding a run costs what it saves
_HOT = 1 << 18  # elements that a run has worked on, in earlier passes or turns
_HOT_KEY, _MAX_KEYS = 64, 32  # uses of a small slice, and keys for each pair of layouts
_LONGEST = 32  # records, whose values all stay alive until their run is over
_MAX_PROGRAMS = 1024
_WITHOUT_SUMS = {IDENTITY, MEAN, RESHAPE, SET_SLICE, SLICE, SUM, TRANSPOSE}  # in their rules

# A function of arrays, which gives a lone result bare and several in a tuple, and their layouts.
Program: TypeAlias = tuple[Callable[..., Any], Layouts]
_Places: TypeAlias = Sequence[int]  # values, numbered in the order in which a run meets them

# The gradient so far, when there is none. No real gradient has its layout.
_ZERO = wrap(DROPPED, layout((0,), DROPPED.dtype, (0,), Kind.WEAK))

_programs: dict[Hashable, tuple[Program, _Places]] = {}
_heat: Counter[int] = Counter()  # of the runs that have no program, by the hash of their key


def is_compilable(template: RecordTemplate) -> bool:
    plan = template.plan
    fuses = gradient_of(plan.op).fuse
    if template.rule or not (fuses(plan) if callable(fuses) else fuses):
        return False
    return not any(x.device for x in plan.inputs + plan.outputs)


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
    if template.plan.op in slices.OPS:
        if not slices.can_pull_back(record):
            return False
        if type(values) is Keyed and (own := _own_template(record)):
            template, ids, values, _ = record = own, ids, (DROPPED,) * len(ids), record[3]
        elif (
            type(values) is Keyed
            or template.plan.output.size < RUNS_FROM
            or not is_compilable(template)
        ):
            slices.pull_back(record, pending)
            return True
    # One small op, found by a key that is cheap to make: here the look-up costs as much as the op.
    first, last = ids[template.first], ids[template.last]
    grad, a, b = pending.get(ids[-1], _ZERO), pending.get(first, _ZERO), pending.get(last, _ZERO)
    key = grad._layout, a._layout, b._layout, first == last, len(replacements)
    try:
        found = template.programs[key]
    except KeyError:
        found = template.programs[key] = _small_program(record, key[:3], first == last)
    if not found:
        del grad, a, b  # or they would look shared, and be copied where they could be updated
        return _pull_back_run(record, earlier, pending, sources)
    del pending[ids[-1]]
    program, layouts = found
    results = program(grad._data, a._data, b._data, *values)
    if first == last:
        pending[first] = wrap(results, layouts[0])
    else:
        pending[first], pending[last] = wrap(results[0], layouts[0]), wrap(results[1], layouts[1])
    return True


def _own_template(record: Record) -> RecordTemplate | None:
    """For a key that keeps recurring, and that takes so much of an array that a program is best."""
    template, _, values, _ = record
    plan, known = template.plan, template.programs
    if 8 * plan.output.size < plan.inputs[0].size or plan.op is not SLICE:
        return None
    found = known.get(key := cast(Keyed, values).key, 0)
    if type(found) is not int:
        return cast(RecordTemplate, found)
    if found or len(known) < _MAX_KEYS:
        known[key] = found + 1 if found < _HOT_KEY else with_own_plan(record)[0]
    return None


def _small_program(record: Record, totals: Sequence[Layout | None], same: bool) -> Program | None:
    """For an op with one small output and at most two tracked inputs, whose gradients are dense."""
    template = record[0]
    is_simple = template.continues == (True,) and sum(template.tracked) <= 2
    if not is_simple or None in totals or totals[0] is _ZERO._layout:
        return None
    if template.plan.outputs[0].size >= RUNS_FROM or not is_compilable(template):
        return None
    wiring = [*range(len(template.tracked) + 1)]
    wiring[template.last] = template.first if same else template.last
    places = wiring[-1], template.first, wiring[template.last]
    given = [None if x is _ZERO._layout else x for x in totals]
    return _compile([record], wiring, places, given)[0]


def _pull_back_run(
    record: Record, earlier: list[Record], pending: Pending, sources: Container[int]
) -> bool:
    template, ids, _, _ = record
    if True not in template.continues or not is_compilable(template):
        return False
    if not pending.keys().isdisjoint(ids[len(template.tracked) :]):
        run = _take_run(record, earlier, sources)
        if not _run(run, pending, may_wait=len(run) > 1 or slices.can_pull_back(record)):
            for each in run:
                if slices.can_pull_back(each):
                    slices.pull_back(each, pending)
                elif each[1][-1] in pending:
                    _run([each], pending, may_wait=False)
    return True


def _run(run: list[Record], pending: Pending, may_wait: bool) -> bool:
    """Runs the records' program, unless it has none and `may_wait` for them to prove hot."""
    templates, ids_by_record, values, sites = zip(*run)
    ids = (*itertools.chain(*ids_by_record),)
    distinct = [*dict.fromkeys(ids)]
    wiring = (*map(dict(zip(distinct, itertools.count())).__getitem__, ids),)
    places = tuple([place for place, id in enumerate(distinct) if id in pending])
    with attributed_to(sites[0]):
        totals = [densify(pending[distinct[place]]) for place in places]
        given = tuple([x._layout for x in totals])
        if not (
            found := _programs.get(key := (templates, wiring, places, given, len(replacements)))
        ):
            if may_wait and not any(x.has_sums for x in templates) and _is_cold(key, templates[0]):
                return False
            if len(_programs) >= _MAX_PROGRAMS:
                _programs.clear()
            found = _programs[key] = _compile(run, wiring, places, given)
        (program, layouts), reached = found
        results = program(*[x._data for x in totals], *itertools.chain(*values))
    for place in places:
        del pending[distinct[place]]
    for place, result, x in zip(reached, results if len(layouts) > 1 else [results], layouts):
        pending[distinct[place]] = wrap(result, x)
    return True


def _is_cold(key: Hashable, first: RecordTemplate) -> bool:
    if len(_heat) >= 16 * _MAX_PROGRAMS:
        _heat.clear()
    heat = _heat[number := hash(key)]
    _heat[number] += first.plan.output.size
    return heat < _HOT


def _take_run(record: Record, earlier: list[Record], sources: Container[int]) -> list[Record]:
    """The record, and then those before it that join it. Where a run ends depends on the tape
    alone, so a gradient has the same bits every time, and each turn of a loop finds the same."""
    if not record[0].plan.output or record[0].plan.output.size < RUNS_FROM:
        return [record]
    run, revision = [record, *earlier[:-_LONGEST:-1]], len(replacements)
    del run[_first_turn(tuple([site[1] for _, _, _, site in run])) :]
    for count, (template, ids, values, _) in enumerate(run):
        is_there = type(values) is tuple  # or else a checkpoint has yet to recompute them
        if (
            not (is_there and (template.joins_runs == revision or _can_join(template)))
            or ids[-1] in sources
        ):
            del run[max(count, 1) :]
            break
    del earlier[len(earlier) + 1 - len(run) :]
    return run


@functools.lru_cache(maxsize=_MAX_PROGRAMS)
def _first_turn(offsets: tuple[int, ...]) -> int:
    return next(turn_lengths(offsets, _LONGEST))


def _can_join(template: RecordTemplate) -> bool:
    """An error must name one record's line, so an op that can fail goes alone."""
    is_safe = template.continues == (True,) and not template.plan.op.can_fail
    if joins := is_safe and is_compilable(template):
        plan = template.plan
        sizes = {x.size for x in itertools.compress(plan.inputs, template.tracked)}
        is_pointwise = isinstance(plan.op, Elementwise) and sizes == {plan.output.size}
        template.joins_runs = len(replacements)
        template.has_sums = not is_pointwise and plan.op not in _WITHOUT_SUMS
    return joins


def _compile(
    run: Sequence[Record], wiring: _Places, places: _Places, given: Sequence[Layout | None]
) -> tuple[Program, _Places]:
    """The program that takes the gradients so far at `places`, and the places of those it gives.

    `wiring` has a place for every value of every record, the same wherever a value recurs.
    """
    reached: list[int] = []

    def walk(records: list[Record], totals: list[Tensor | None]) -> list[Tensor]:
        pending: Pending = {place: x for place, x in zip(places, totals) if x is not None}
        rest, needed = iter(wiring), dict[int, Layout]()
        for record in records:
            plan, tracked = record[0].plan, record[0].tracked
            inputs = [*zip(plan.inputs, rest)]
            outputs = [*zip(plan.outputs, rest)]
            if any(place in pending for _, place in outputs):
                grads = [take(pending, place, x) for x, place in outputs]
                needed = {i: x for i, x in needed.items() if i != outputs[0][1]}
                for (x, place), part, needs in zip(inputs, input_gradients(record, grads), tracked):
                    needed |= {place: x} if needs else {}
                    if part is not None:
                        accumulate(pending, place, x, part)
        reached[:] = needed | pending
        return [
            take(pending, i, needed[i]) if i in needed else densify(pending[i]) for i in reached
        ]

    return compile_rules(walk, run, given), reached
