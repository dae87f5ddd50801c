"""Runs the rules of consecutive records as one compiled program, as a shortcut does one rule.

Then the gradients between them need not be stored, which on large arrays is most of the cost.
Where a run ends depends on the tape alone, so a gradient has the same bits every time.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from tape.compiler.compile import fuse
from tape.core.recording import Record, RecordTemplate, gradient_of
from tape.core.tensor import Tensor, wrap
from tape.gradients.invoke import input_gradients, with_values
from tape.gradients.shortcuts import hollow, is_fusible
from tape.gradients.sums import Pending, accumulate, densify
from tape.kernels.runtime.layout import Layout

RUNS_FROM = 4096  # elements; with fewer, finding the run costs what it saves
_LONGEST = 32  # records, whose values all stay alive until the run is over
_MAX_PROGRAMS = 1024

_Layouts: TypeAlias = tuple[tuple[int, Layout], ...]  # of gradients, each with its value's place
# A function of the gradients so far and the records' values, and the gradients that it gives.
_Program: TypeAlias = tuple[Callable[..., Any], _Layouts]

_programs: dict[Any, _Program] = {}


def take_run(records: list[Record], sources: Collection[int]) -> list[Record]:
    """Removes the last records, if several can run together, and gives them latest first.

    A run stops where it comes back to a place in the code, so that each turn of a loop finds the
    same one.
    """
    run: list[Record] = []
    visited, current = set(), None
    for record in itertools.islice(reversed(records), _LONGEST):
        template, ids, values, (_, offset, _) = record
        is_lazy = type(values) is not tuple  # a checkpoint has yet to recompute them
        comes_back = offset != current and offset in visited
        if is_lazy or comes_back or ids[-1] in sources or not _can_join(template):
            break
        visited.add(current := offset)
        run.append(record)
    if len(run) < 2:
        return []
    del records[-len(run) :]
    return run


def pull_back(run: Sequence[Record], pending: Pending) -> None:
    """Hands the gradients in `pending` back across a run."""
    templates, ids, values, _ = zip(*run)
    ids = (*itertools.chain(*ids),)
    distinct = [*dict.fromkeys(ids)]
    wiring = (*map(dict(zip(distinct, itertools.count())).__getitem__, ids),)
    totals = {place: densify(pending.pop(id)) for place, id in enumerate(distinct) if id in pending}
    layouts = tuple([(place, x._layout) for place, x in totals.items()])
    if not (found := _programs.get(key := (templates, wiring, layouts))):
        if len(_programs) >= _MAX_PROGRAMS:
            _programs.clear()
        found = _programs[key] = _compile([*map(hollow, run)], wiring, layouts)
    program, outputs = found
    results = program(*[x._data for x in totals.values()], *itertools.chain(*values))
    for (place, x), result in zip(outputs, results if len(outputs) > 1 else [results]):
        pending[distinct[place]] = wrap(result, x)


def _can_join(template: RecordTemplate) -> bool:
    """An error must name one record's line, so an op that can fail goes alone."""
    op = template.plan.op
    if template.joins_runs is None:
        template.joins_runs = (
            template.continues == (True,) and not op.can_fail and is_fusible(template)
        )
    return template.joins_runs and gradient_of(op).built_in


def _compile(run: list[Record], wiring: tuple[int, ...], totals: _Layouts) -> _Program:
    """`wiring` has a place for every value of every record, the same wherever a value recurs."""
    reached: list[int] = []  # the places of the values that are left with a gradient

    def walk(*tensors: Tensor) -> list[Tensor]:
        given, places = iter(tensors), iter(wiring)
        pending: Pending = {place: next(given) for place, _ in totals}
        for record in run:
            template, ids, _, _ = record
            *inputs, output = itertools.islice(places, len(ids))
            record = with_values(record, [*itertools.islice(given, len(ids))])
            if output in pending:
                parts = input_gradients(record, [densify(pending.pop(output))])
                for place, x, part in zip(inputs, template.plan.inputs, parts):
                    if part is not None:
                        accumulate(pending, place, x, part)
        reached[:] = pending
        return [*map(densify, pending.values())]

    values = [x for template, *_ in run for x in template.plan.inputs + template.plan.outputs]
    program, layouts = fuse(walk, (*[x for _, x in totals], *values))
    return program, (*zip(reached, layouts),)
