"""Runs a built-in rule as one compiled program, when nothing is following the backward pass.

The program is traced from the rule itself, and includes undoing the broadcast and adding to the
gradient so far. So there is no second, hand-fused copy of any rule to keep right.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from tape.compiler.compile import fuse
from tape.core.recording import DROPPED, Record, RecordTemplate, gradient_of
from tape.core.tensor import Tensor, wrap
from tape.gradients.invoke import input_gradients, with_values
from tape.gradients.sums import Pending, accumulate, dense_part, densify
from tape.kernels.runtime.layout import Kind, Layout, layout
from tape.ops.basic.creation import zeros

_Step: TypeAlias = Callable[[Record, Sequence[Any]], list[Tensor]]

# The gradient so far, when there is none. No real gradient has its layout.
ZERO = wrap(DROPPED, layout((0,), DROPPED.dtype, (0,), Kind.WEAK))


class Shortcut(NamedTuple):
    """`run(grad, first's gradient so far, last's, *values)` gives the new gradients of the first
    and last tracked inputs (once, if they are one value), and then the parts for the `others`."""

    run: Callable[..., Any]
    layouts: tuple[Layout, ...]
    others: tuple[int, ...]


def is_fusible(template: RecordTemplate) -> bool:
    plan = template.plan
    fuses = gradient_of(plan.op).fuse
    if template.rule or not (fuses(plan) if callable(fuses) else fuses):
        return False
    return not any(x.device for x in plan.inputs + plan.outputs)


def hollow(record: Record) -> Record:
    """A record to trace a rule from. A program may outlive the values, and must not hold them."""
    template, ids, values, site = record
    return template, ids, [x if x is DROPPED else None for x in values], site


def run_fused(step: _Step, record: Record, given: Sequence[Tensor | None]) -> Iterator[Tensor]:
    """`step(record, given)` as one program, which is compiled once for these layouts."""
    template, _, values, _ = record
    likes = [None if x is None else x._layout for x in given]
    if (key := (step, *likes)) not in template.shortcuts:
        template.shortcuts[key] = _compile_step(step, hollow(record), likes)
    run, layouts = template.shortcuts[key]
    arrays = run(*[x._data for x in given if x is not None], *values)
    return map(wrap, arrays if len(layouts) > 1 else [arrays], layouts)


def _compile_step(step: _Step, blank: Record, given: Sequence[Layout | None]) -> Any:
    def traced(*tensors: Tensor) -> list[Tensor]:
        rest = iter(tensors)
        own = [x and next(rest) for x in given]
        return step(with_values(blank, [*rest]), own)

    plan = blank[0].plan
    return fuse(traced, (*filter(None, given), *plan.inputs, *plan.outputs))


def fused_gradients(record: Record, grads: Sequence[Tensor]) -> list[Tensor | None]:
    """`input_gradients` as one program, for the records that a `Shortcut` cannot serve."""
    results = run_fused(_needed_gradients, record, grads)
    return [next(results) if need else None for need in record[0].tracked]


def _needed_gradients(record: Record, grads: Sequence[Tensor]) -> list[Tensor]:
    template = record[0]
    parts = zip(input_gradients(record, grads), template.plan.inputs, template.tracked)
    needed = [(dense_part(part, x), x) for part, x, need in parts if need]
    return [zeros(x.shape, x.dtype) if part is None else part for part, x in needed]


def compile_rule(
    record: Record, grad: Layout, first: Layout | None, last: Layout | None, same: bool
) -> Shortcut | None:
    template, _, _, _ = blank = hollow(record)
    plan = template.plan
    if not is_fusible(template) or first is None or last is None:
        return None
    ends = (template.first,) if same else (template.first, template.last)
    others = tuple([i for i in range(template.first + 1, template.last) if template.tracked[i]])

    def step(grad: Tensor, *tensors: Tensor) -> list[Tensor]:
        so_far = zip(ends, tensors, (first, last))
        pending: Pending = {end: total for end, total, x in so_far if x is not ZERO._layout}
        for index, part in enumerate(input_gradients(with_values(blank, tensors[2:]), [grad])):
            if part is not None:
                place = template.first if same and index == template.last else index
                accumulate(pending, place, plan.inputs[index], part)
        wanted = [(index, plan.inputs[index]) for index in ends + others]
        return [densify(pending[i]) if i in pending else zeros(x.shape, x.dtype) for i, x in wanted]

    run, layouts = fuse(step, (grad, first, last, *plan.inputs, *plan.outputs))
    return Shortcut(run, layouts, others)
