"""The backward pass: visit the records in reverse, and hand each gradient on to the inputs."""

import sys
import time
from collections.abc import Collection, Iterable, Sequence

from tape.core.definition import replacements
from tape.core.location import attributed_to, current_site
from tape.core.recording import Cut, Record, label, template_for, template_keeping_all
from tape.core.scope import entered, local
from tape.core.tensor import Tensor, wrap
from tape.gradients import runs
from tape.gradients.invoke import input_gradients
from tape.gradients.shortcuts import ZERO, compile_rule, fused_gradients, is_fusible
from tape.gradients.sums import Pending, SparseSum, accumulate, densify
from tape.ops.basic.creation import zeros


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
    scope = local.scope
    if scope.device:  # each gradient belongs where its value is
        with entered(scope.replace(device=None)):
            return backward(records, pending, sources, withheld)
    if scope.profiler:
        return _profiled(records, pending, sources, withheld)
    unobserved = scope.plain and not scope.tapes
    runs_from = runs.RUNS_FROM if unobserved else sys.maxsize
    revision = len(replacements)  # a persistent tape may outlive the rules that it has compiled
    found: Pending = {}
    while records:
        template, ids, values, _ = records[-1]
        if template.continues != (True,):
            _uncommon_step(records.pop(), pending, sources, found, withheld)
            continue
        starts_run = template.plan.output.size >= runs_from and ids[-1] in pending
        if starts_run and (run := runs.take_run(records, sources)):
            runs.pull_back(run, pending)
            del run  # and with it the values
            continue
        record = records.pop()
        grad = pending.pop(ids[-1], None)
        if grad is None:
            continue
        if type(grad) is SparseSum:
            grad = grad.dense()
        if ids[-1] in sources:
            found[ids[-1]] = grad
        if not unobserved:
            _step(record, [grad], pending, withheld)
            continue

        # The rule as a `Shortcut`. This stays inline: on small arrays, a call would cost as much.
        first, last = ids[template.first], ids[template.last]
        a, b = pending.get(first, ZERO), pending.get(last, ZERO)
        key = grad._layout, a._layout, b._layout, first == last, revision
        try:
            shortcut = template.shortcuts[key]
        except KeyError:
            shortcut = template.shortcuts[key] = compile_rule(record, *key[:-1])
        if shortcut is None:
            _step(record, [grad], pending, withheld)
            continue
        run, layouts, others = shortcut
        results = run(grad._data, a._data, b._data, *values)
        if len(layouts) == 1:
            pending[first] = wrap(results, layouts[0])
            continue
        pending[first] = wrap(results[0], layouts[0])
        if first != last:
            pending[last] = wrap(results[1], layouts[1])
        for place, index in enumerate(others, -len(others)) if others else ():
            accumulate(pending, ids[index], layouts[place], wrap(results[place], layouts[place]))
    found.update({id: pending[id] for id in sources if id in pending})
    return found


def _profiled(
    records: list[Record], pending: Pending, sources: Collection[int], withheld: list[Cut] | None
) -> Pending:
    """Walks one record at a time, and reports each rule under the name of its op."""
    scope = local.scope
    assert scope.profiler
    found: Pending = {}
    unwatched = scope.replace(profiler=None)
    while records:
        template, ids, _, site = record = records.pop()
        plan = template.plan
        if plan.op.profiles_itself:
            _uncommon_step(record, pending, sources, found, withheld)
        elif not pending.keys().isdisjoint(outputs := ids[len(plan.inputs) :]):
            wanted = [id for id in outputs if id in sources]
            with entered(unwatched):
                start = time.perf_counter_ns()
                found.update(backward([record], pending, wanted, withheld))
            nbytes = sum(x.nbytes for x, needed in zip(plan.inputs, template.tracked) if needed)
            scope.profiler(plan.op.name, site, True, start, nbytes)
    with attributed_to(current_site()):  # so that the last sums count as backward
        return found | {id: densify(pending[id]) for id in sources if id in pending}


def _step(
    record: Record, grads: Sequence[Tensor], pending: Pending, withheld: list[Cut] | None
) -> None:
    template, ids, _, site = record
    with attributed_to(site):
        fuses = local.scope.plain and not local.scope.tapes and is_fusible(template)
        parts = (fused_gradients if fuses else input_gradients)(record, grads)
        for id, x, tracked, part in zip(ids, template.plan.inputs, template.tracked, parts):
            if part is not None:
                accumulate(pending, id, x, part)
            elif tracked and withheld is not None:
                withheld.append(Cut(id, f"the rule of {label(record)}", site, ids[-1]))


def _uncommon_step(
    record: Record,
    pending: Pending,
    sources: Collection[int],
    found: Pending,
    withheld: list[Cut] | None,
) -> None:
    """For an op that stops gradients, or has several outputs, of which unused ones get zeros."""
    template, ids, _, _ = record
    outputs = ids[len(template.tracked) :]
    arrived = {id: densify(pending.pop(id)) for id in outputs if id in pending}
    found.update({id: grad for id, grad in arrived.items() if id in sources})
    if arrived and True in template.continues:
        layouts = zip(outputs, template.plan.outputs)
        grads = [arrived[id] if id in arrived else zeros(x.shape, x.dtype) for id, x in layouts]
        _step(record, grads, pending, withheld)
