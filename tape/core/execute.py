"""The one door: find the op's plan, run it, and tell the tapes.

`apply_all` is the whole story. `apply_unary` and `binary` tell it again for the commonest calls,
without loops or further calls, because on small arrays those cost more than the kernel does.
"""

import operator
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.core.definition import Attrs, OpDef, Plan
from tape.core.location import INTERNAL, attribution, current_site, user_site
from tape.core.recording import DROPPED, next_id, template_for, template_keeping_all
from tape.core.scope import Scope, local
from tape.core.tensor import (
    COMMON_OPERANDS,
    Tensor,
    TensorLike,
    is_operand,
    new_handle,
    operand,
    wrap,
)
from tape.kernels.runtime.layout import Layout, layout_of

_data, _layout, _id, _aliases = map(operator.attrgetter, ("_data", "_layout", "_id", "_aliases"))
_NO_ATTRS: Attrs = {}


def apply(op: OpDef, /, *operands: object, **attrs: object) -> Tensor:
    """Runs an op of one output, with attrs that are already valid and cannot change."""
    if len(operands) == 1:
        return apply_unary(op, operands[0], attrs)
    return apply_all(op, operands, attrs)[0]


def apply_all(op: OpDef, operands: Sequence[object], attrs: Attrs) -> Sequence[Tensor]:
    """Runs any op, and gives all its outputs."""
    scope = local.scope
    inputs = [*map(operand, operands)]
    if scope.tracer:
        for x in filter(_aliases, inputs):
            for tape in scope.all_tapes():
                tape.tracks(x)  # which warns of a kept view, before a placeholder hides it
        inputs = [*map(scope.tracer.adopt, inputs)]
    if scope.device and op.follows_device and not scope.interpreter:
        plan = scope.device._plan(op, {**op.defaults, **attrs}, (*map(_layout, inputs),))
    else:
        plan = op.plan((*map(_layout, inputs),), attrs)
    if scope.interpreter:
        local.scope = scope.outside()
        try:
            outputs = scope.interpreter.execute(plan, inputs)
        finally:
            local.scope = scope
    elif plan.output and not scope.profiler:
        outputs = (wrap(plan.run(*map(_data, inputs)), plan.output),)
    else:
        start = time.perf_counter_ns()
        results = plan.run(*map(_data, inputs))
        results = results if isinstance(results, tuple) else (results,)
        outputs = [*map(wrap, results, plan.outputs or map(_layout_of, results))]
        if scope.profiler and not op.profiles_itself:
            nbytes = sum(x._layout.nbytes for x in outputs)
            scope.profiler(op.name, current_site(), attribution.site is not None, start, nbytes)
    if scope.rules is not None and local.monitor:
        local.monitor.observe(plan, inputs, outputs)
    if scope.tapes:
        record(scope, plan, inputs, outputs)
    return outputs


def _layout_of(value: Any) -> Layout:
    return layout_of(value) if isinstance(value, np.ndarray) else value.layout


def record(scope: Scope, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Tells the scope's tapes of an op."""
    tensors, site = (*inputs, *outputs), None
    for tape in scope.tapes:
        tracked = (*map(tape.tracks, inputs),)
        if True not in tracked:
            continue
        if outputs[0]._layout is not plan.output and (*map(_layout, outputs),) != plan.outputs:
            plan = plan.describing([*map(_layout, tensors)])
        if scope.rules is None:
            kept = plan.templates.get(tracked) or template_for(plan, tracked)
        else:
            kept = template_keeping_all(plan, tracked, scope.rules.get(plan.op.name))
        site = site or (scope.tracer.site() if scope.tracer else current_site())
        values = kept.keep((*map(_data, tensors), DROPPED))
        tape.records.append((kept, (*map(_id, tensors),), values, site))
        for output, continues in zip(outputs, kept.continues):
            if continues:
                tape.tracked.add(output._id)


def apply_unary(op: OpDef, x: object, attrs: Attrs) -> Tensor:
    """`apply` for an op of one input."""
    scope = local.scope
    if not scope.plain or not isinstance(x, Tensor):
        return apply_all(op, (x,), attrs)[0]
    plan = op.plan((x._layout,), attrs) if attrs else op.plans.get((x._layout,))
    if not plan or not plan.output:
        return apply_all(op, (x,), attrs)[0]
    out = new_handle(Tensor)
    out._data, out._layout, out._id = plan.run(x._data), plan.output, next_id()
    out._aliases = None
    site = attribution.site
    for tape in scope.tapes:
        if x._id in tape.tracked or ((x._id < 0 or x._aliases) and tape.tracks(x)):
            kept = plan.templates.get((True,)) or template_for(plan, (True,))
            site = site or user_site(sys._getframe(2))
            values = kept.keep((x._data, out._data, DROPPED))
            tape.records.append((kept, (x._id, out._id), values, site))
            if kept.continues[0]:
                tape.tracked.add(out._id)
    return out


def unary(op: OpDef) -> Callable[[TensorLike], Tensor]:
    """The function for an op of one input and no attrs."""
    return lambda x, /: apply_unary(op, x, _NO_ATTRS)


def binary(
    op: OpDef,
    is_operator: bool = False,
    reflected: bool = False,
    with_itself: Callable[[Tensor], Tensor] | None = None,
) -> Callable[[TensorLike, TensorLike], Tensor]:
    """`apply` for an op of two inputs and one output. An operator leaves an unknown type of
    operand to that type's own method. `with_itself` serves a tensor that is both operands."""
    plans = op.plans

    def run(a: object, b: object, /) -> Any:
        if not isinstance(a, Tensor):
            a = operand(a)
        if not isinstance(b, Tensor):
            if is_operator and type(b) not in COMMON_OPERANDS and not is_operand(b):
                return NotImplemented
            b = operand(b)
        if reflected:
            a, b = b, a
        elif a is b and with_itself:
            return with_itself(a)
        scope = local.scope
        if not scope.plain or not (plan := plans.get((a._layout, b._layout))):
            return apply(op, a, b)
        out = new_handle(Tensor)
        out._data, out._layout, out._id = plan.run(a._data, b._data), plan.output, next_id()
        out._aliases = None
        for tape in scope.tapes:
            first = a._id in tape.tracked or (
                (a._id < 0 or a._aliases is not None) and tape.tracks(a)
            )
            second = b._id in tape.tracked or (
                (b._id < 0 or b._aliases is not None) and tape.tracks(b)
            )
            if first or second:
                kept = plan.templates.get((first, second)) or template_for(plan, (first, second))
                caller = sys._getframe(1)
                if INTERNAL[caller.f_code.co_filename]:
                    site = attribution.site or user_site(caller)
                else:
                    site = caller.f_code, caller.f_lasti, 0
                values = kept.keep((a._data, b._data, out._data, DROPPED))
                tape.records.append((kept, (a._id, b._id, out._id), values, site))
                if kept.continues[0]:
                    tape.tracked.add(out._id)
        return out

    return run
