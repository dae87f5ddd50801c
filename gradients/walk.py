"""The backward pass: visit the records in reverse, and hand each gradient on to the inputs."""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tape.core.location import attributed_to, current_site
from tape.core.recording import (
    Cut,
    Record,
    gradient_of,
    label,
    template_for,
    template_keeping_all,
    with_own_plan,
)
from tape.core.scope import entered, local
from tape.core.tensor import Tensor
from tape.gradients import compiled
from tape.gradients.invoke import input_gradients
from tape.gradients.sums import Pending, SparseSum, accumulate, densify, take


def downstream(records: Iterable[Record], sources: Iterable[int]) -> tuple[list[Record], set[int]]:
    """The records that depend on the sources, each tracking only the inputs that do, and the ids
    of all the values that do."""
    reached, result = set(sources), []
    for record in records:
        template, ids, values, site = record
        needs = tuple([tracked and id in reached for tracked, id in zip(template.tracked, ids)])
        if True not in needs:
            continue
        if needs != template.tracked:
            plan = template.plan
            if template.rule:
                template = template_keeping_all(plan, needs, template.rule)
            else:
                template = plan.templates.get(needs) or template_for(plan, needs)
            record = template, ids, values, site
        result.append(record)
        reached.update([id for id, flows in zip(ids[len(needs) :], template.continues) if flows])
    return result, reached


def upstream(records: Sequence[Record], targets: Iterable[int]) -> tuple[list[Record], set[int]]:
    """The records that the targets depend on, and the ids of all the values that they do."""
    reached, result = set(targets), []
    for record in reversed(records):
        template, ids, _, _ = record
        if True in template.continues and not reached.isdisjoint(ids[len(template.tracked) :]):
            result.append(record)
            reached.update([id for id, tracked in zip(ids, template.tracked) if tracked])
    return result[::-1], reached


def backward(
    records: list[Record],
    pending: Pending,
    sources: Collection[int],
    withheld: list[Cut] | None = None,
) -> Pending:
    """Carries the gradients in `pending` back to the sources, and returns those that arrive.

    It empties `records` as it goes, so that each value is freed once its last reader has run.
    It adds to `withheld` each input for which a rule returns None.
    """
    scope, found = local.scope, dict[int, Tensor]()
    compiles = scope.plain and not scope.tapes
    if scope.device:  # each gradient belongs where its value is
        with entered(scope.replace(device=None)):
            return backward(records, pending, sources, withheld)
    while records:
        template, ids, _, _ = record = records.pop()
        if ids[-1] in sources or len(template.continues) > 1:
            found |= _arrived(pending, ids[len(template.tracked) :], sources)
        if scope.profiler and not template.plan.op.profiles_itself:
            _profile(record, pending, withheld)
        elif not (compiles and compiled.pull_back(record, records, pending, sources)):
            _pull_back(record, pending, withheld)
    return found | _arrived(pending, sources, sources)


def _pull_back(record: Record, pending: Pending, withheld: list[Cut] | None) -> None:
    """Calls one record's rule, with zeros for any output that no gradient has reached."""
    template, ids, _, site = record
    plan, outputs = template.plan, ids[len(template.tracked) :]
    if True not in template.continues or pending.keys().isdisjoint(outputs):
        return
    with attributed_to(site):
        gradient = gradient_of(plan.op)
        skips = len(outputs) > 1 and gradient.takes_none
        pairs = zip(outputs, plan.outputs)
        grads: list[Any] = [
            None if skips and i not in pending else take(pending, i, x) for i, x in pairs
        ]
        if gradient.takes_totals:
            inputs = zip(ids, plan.inputs, template.tracked)
            grads += [take(pending, i, x) if on and i in pending else None for i, x, on in inputs]
        parts = input_gradients(with_own_plan(record), grads)
        for id, x, tracked, part in zip(ids, plan.inputs, template.tracked, parts):
            if part is not None:
                accumulate(pending, id, x, part)
            elif tracked and withheld is not None:
                withheld.append(Cut(id, f"the rule of {label(record)}", site, ids[-1]))


def _arrived(pending: Pending, ids: Iterable[int], sources: Collection[int]) -> dict[int, Tensor]:
    found = {id: pending[id] for id in ids if id in sources and id in pending}
    if SparseSum not in map(type, found.values()):
        return found
    with attributed_to(current_site()):  # so that a profile counts the last sums as backward
        return {id: densify(total) for id, total in found.items()}


def _profile(record: Record, pending: Pending, withheld: list[Cut] | None) -> None:
    """Runs one rule by itself, and reports it under the name of its op."""
    scope, (template, ids, _, site) = local.scope, record
    plan = template.plan
    if scope.profiler and not pending.keys().isdisjoint(ids[len(plan.inputs) :]):
        with entered(scope.replace(profiler=None)):
            start = time.perf_counter_ns()
            backward([record], pending, (), withheld)
        nbytes = sum(x.nbytes for x, needed in zip(plan.inputs, template.tracked) if needed)
        scope.profiler(plan.op.name, site, True, start, nbytes)
