"""Forward mode, from the reverse rules.

A rule is a linear map from the outputs' gradients to the inputs'. Its transpose carries tangents
the other way. So we run the rule on placeholders, note the ops that it applies to them, and walk
back through those with the inputs' tangents.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NoReturn, TypeAlias

from tape.core.arrays import Placeholder
from tape.core.definition import Plan, Table, lookup
from tape.core.errors import GradientError
from tape.core.execute import apply_all
from tape.core.families import Elementwise
from tape.core.location import attributed_to, current_site
from tape.core.recording import DROPPED, Keyed, Record, label, next_id, template_for, with_own_plan
from tape.core.scope import entered, local
from tape.core.tensor import Tensor, outwards, wrap
from tape.gradients import slices
from tape.gradients.compiled import compile_rules
from tape.gradients.custom import CUSTOM_GRADIENT
from tape.gradients.invoke import gradient_for, input_gradients
from tape.gradients.registry import ForwardOp
from tape.gradients.runs import is_compilable
from tape.gradients.sums import Pending, accumulate, dense_part, densify
from tape.gradients.walk import backward
from tape.kernels.runtime.layout import Kind, Layout, layout
from tape.ops.basic.creation import zeros

Tangents: TypeAlias = Sequence[Tensor | None]  # None stands for zeros

# Forward rules, `rule(op, tangents)`, for the ops that hold graphs. No other op needs one.
TANGENTS: Table[Callable[[ForwardOp, Tangents], Tangents]] = Table()

_LINEAR = {*map(lookup, ("Add", "Subtract", "Negative", "Multiply", "Chain", "Divide", "Where"))}
_LINEAR |= {*map(lookup, ("AsType", "Real", "Imag", "Conj"))}


def forward(records: Sequence[Record], pending: Pending, targets: Collection[int]) -> Pending:
    """Carries the tangents in `pending` on to the targets, and returns those that arrive."""
    scope = local.scope
    unobserved = scope.plain and not scope.tapes
    last_use = {id: record for record in records for id in record[1]}
    for record in records:
        template, ids, values, _ = record
        given = [pending.get(id) if tracked else None for id, tracked in zip(ids, template.tracked)]
        if any(tangent is not None for tangent in given):
            fuses = unobserved and type(values) is not Keyed and is_compilable(template)
            tangents = (_fused if fuses else _output_tangents)(with_own_plan(record), given)
            for id, x, tangent in zip(ids[len(given) :], template.plan.outputs, tangents):
                if tangent is not None:
                    accumulate(pending, id, x, tangent)
        for id in ids:
            if last_use[id] is record and id not in targets:
                pending.pop(id, None)
    return pending


def _output_tangents(record: Record, tangents: Tangents) -> Tangents:
    if slices.is_built_in(record):
        return [slices.push_forward(record, tangents)]
    if rule := TANGENTS.find(record[0].plan.op):
        return [
            x if flows else None
            for x, flows in zip(rule(ForwardOp(record), tangents), record[0].continues)
        ]
    with attributed_to(record[3]):
        return _Transposition(record).push(tangents)


def _fused(record: Record, tangents: Tangents) -> Tangents:
    """`_output_tangents` as one compiled program."""
    template, _, values, _ = record
    given = tuple([None if x is None else x._layout for x in tangents])
    if (key := ("forward", given)) not in template.programs:
        template.programs[key] = compile_rules(_dense_tangents, [record], given)
    program, layouts = template.programs[key]
    arrays = program(*[DROPPED if x is None else x._data for x in tangents], *values)
    results = map(wrap, arrays if len(layouts) > 1 else [arrays], layouts)
    return [x if flows else None for x, flows in zip(results, record[0].continues)]


def _dense_tangents(run: list[Record], tangents: Tangents) -> list[Tensor]:
    (record,) = run
    pairs = zip(_output_tangents(record, tangents), record[0].plan.outputs)
    return [zeros(x.shape, x.dtype) if result is None else result for result, x in pairs]


class _Linear(Placeholder):
    """A value that depends on the gradients that a rule was given."""

    __slots__ = ("at_zero", "fault", "id", "owner")

    def __init__(self, owner: "_Transposition", at_zero: Tensor | None, fault: str | None) -> None:
        self.owner, self.id = owner, next_id()
        self.at_zero = at_zero  # its value if they are zero, where that is worked out
        self.fault = fault  # an op on the way to it that is not linear

    def __repr__(self) -> str:
        return "linear"

    def refuse(self) -> NoReturn:
        self.owner.refuse("it looks at the values of grad")


class _Transposition:
    """The interpreter under which one record's rule runs.

    Built-in rules are linear, so their placeholders need no values. Any other rule must show it.
    """

    def __init__(self, record: Record) -> None:
        self.record, self.plan = record, record[0].plan
        self.trusted = gradient_for(record).built_in and self.plan.op.cacheable
        self.records: list[Record] = []

    def push(self, tangents: Tangents) -> Tangents:
        scope, continues = local.scope.inside(self), self.record[0].continues
        grads = [
            self._placeholder(x, None if self.trusted else zeros(x.shape, x.dtype), None)
            if flows
            else zeros(x.shape, x.dtype)
            for x, flows in zip(self.plan.outputs, continues)
        ]
        ids = [grad._data.id if flows else 0 for grad, flows in zip(grads, continues)]
        with entered(scope):
            parts = [*map(dense_part, input_gradients(self.record, grads), self.plan.inputs)]
        seeds: Pending = {}
        for part, tangent in zip(parts, tangents):
            if part is not None and tangent is not None:
                self._check(part)
                if self._owns(part):
                    accumulate(seeds, part._data.id, part._layout, tangent)

        # An op that is linear has a rule that makes no use of the placeholders.
        records, self.records = self.records, []
        with entered(scope.replace(rules=None) if scope.rules else scope):
            found = {id: densify(x) for id, x in backward(records, seeds, ids).items()}
        self.records.clear()
        if any(self._owns(level) for x in found.values() for level in outwards(x)):
            self.refuse("its slope changes with grad")
        return [*map(found.get, ids)]

    def execute(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        op, flags = plan.op, (*map(self._owns, inputs),)
        if op is CUSTOM_GRADIENT and True in flags:  # what counts is what it computes
            return [wrap(x._data, x._layout) for x in inputs[: len(plan.outputs)]]
        if True not in flags:
            return apply_all(op, inputs, plan.attrs)
        values: Tangents = [None] * len(plan.outputs)
        if not self.trusted:
            at_zero = [x._data.at_zero if flag else x for x, flag in zip(inputs, flags)]
            values = results = apply_all(op, at_zero, plan.attrs)
            plan = plan.describing([*plan.inputs, *[_abstract(x._layout) for x in results]])

        kept = plan.templates.get(flags) or template_for(plan, flags)
        bends = not self.trusted and isinstance(op, Elementwise) and op not in _LINEAR
        faults = [x._data.fault for x, flag in zip(inputs, flags) if flag and x._data.fault]
        fault = faults[0] if faults else op.name if bends or False in kept.continues else None
        outputs = [self._placeholder(x, value, fault) for x, value in zip(plan.outputs, values)]
        tensors = (*inputs, *outputs)
        ids = tuple([x._data.id if self._owns(x) else x._id for x in tensors])
        data = kept.keep((*[x._data for x in tensors], DROPPED))
        self.records.append((kept, ids, data, current_site()))
        return outputs

    def refuse(self, reason: str) -> NoReturn:
        problem = f"the gradient of {label(self.record)} is not linear in grad ({reason})"
        advice = "Use tape.grad, tape.vjp or tape.jacobian."
        raise GradientError(f"{problem}, so it serves reverse mode only", advice, self.record[3])

    def _owns(self, x: Tensor) -> bool:
        return type(x._data) is _Linear and x._data.owner is self

    def _placeholder(self, like: Layout, at_zero: Tensor | None, fault: str | None) -> Tensor:
        return wrap(_Linear(self, at_zero, fault), _abstract(like))

    def _check(self, part: Tensor) -> None:
        if self._owns(part) and part._data.fault:
            self.refuse(f"it applies {part._data.fault} to it")
        if not self.trusted:
            *_, offset = outwards(part._data.at_zero if self._owns(part) else part)
            if (abs(offset) > 0).any():  # NaN passes: a linear rule may take 0 times infinity
                self.refuse("it is not zero when grad is")


def _abstract(x: Layout) -> Layout:
    return layout(x.shape, x.dtype, None, Kind.OWNED, x.device)
