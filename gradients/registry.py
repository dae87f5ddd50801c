"""Says which rule differentiates which op, and what a rule is shown of that op."""

import contextlib
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar

from tape.core.arrays import Placeholder
from tape.core.definition import Attrs, OpDef, Plan, lookup, replacements
from tape.core.errors import ArgumentError, GradientError, RegistryError
from tape.core.location import Location, locate
from tape.core.recording import (
    DROPPED,
    GRADIENTS,
    NOT_DIFFERENTIABLE,
    GradientDef,
    Reads,
    Record,
    Rule,
)
from tape.core.scope import local
from tape.core.tensor import Tensor, wrap
from tape.kernels.runtime.layout import Kind, Layout, layout

Gradients: TypeAlias = Sequence[Any]  # for each input: a tensor, a `Piece` or `Rows`, or None

_R = TypeVar("_R", bound=Rule)
_READS = ("inputs", "outputs", "all", "nothing")


class _NotKept(Placeholder):
    def __repr__(self) -> str:
        return "not kept"

    def refuse(self) -> NoReturn:
        raise GradientError(
            "this value was not kept, because its op's rule is declared not to read it",
            "Widen `reads` in register_gradient, or enter override_gradients before the op runs.",
        )


_NOT_KEPT = _NotKept()


class ForwardOp:
    """One recorded op. A value that its rule does not read has only a shape and a dtype."""

    __slots__ = ("_ids", "_needs", "_plan", "_site", "_values")

    def __init__(self, record: Record) -> None:
        template, self._ids, self._values, self._site = record
        self._plan, self._needs = template.plan, template.tracked

    @property
    def name(self) -> str:
        return self._plan.op.name

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return _tensors(self._values, self._plan.inputs, self._ids)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        first = len(self._plan.inputs)
        return _tensors(self._values[first:], self._plan.outputs, self._ids[first:])

    @property
    def attrs(self) -> Attrs:
        return types.MappingProxyType(self._plan.attrs)

    @property
    def location(self) -> Location:
        """The user's line that ran the op."""
        return locate(self._site)

    def needs_gradient(self, index: int) -> bool:
        """Whether anything will use the gradient of an input. If not, a rule may give None."""
        return self._needs[index]

    def __repr__(self) -> str:
        arguments = [*map(repr, self._plan.inputs), *(f"{k}={v!r}" for k, v in self.attrs.items())]
        results = ", ".join(map(repr, self._plan.outputs))
        return f"{self.name}({', '.join(arguments)}) -> {results} ({self.location})"


def _tensors(
    values: Sequence[object], layouts: Sequence[Layout], ids: Sequence[int]
) -> tuple[Tensor, ...]:
    return tuple(map(_tensor, values, layouts, ids))


def _tensor(value: object, x: Layout, id: int) -> Tensor:
    if value is DROPPED:
        return wrap(_NOT_KEPT, layout(x.shape, x.dtype, None, Kind.OWNED, x.device), id)
    return wrap(value, x, id)


def register_gradient(
    name: str,
    reads: Literal["inputs", "outputs", "all", "nothing"] = "all",
    replace: bool = False,
) -> Callable[[_R], _R]:
    """A decorator that registers `rule(op, *grads)` as the gradient of the op of this name.

    The rule takes a `ForwardOp` and a gradient for each output, and returns a gradient, or None,
    for each input. A tape keeps only the values that `reads` names.
    """
    if reads not in _READS:
        raise ArgumentError(f"reads must be one of {_READS}, not {reads!r}")
    op = lookup(name)

    def register(rule: _R) -> _R:
        _define(op, GradientDef(_callable(name, rule), reads), replace)
        return rule

    return register


def built_in(
    op: str | OpDef | type[OpDef],
    reads: Reads,
    fuse: bool | Callable[[Plan], bool] = True,
    takes_none: bool = False,
    takes_totals: bool = False,
) -> Callable[[_R], _R]:
    """As `register_gradient`. With `fuse`, a first-order walk runs the rule compiled, for which
    it must be the same series of ops whatever the values are. A function decides for each plan."""

    def register(rule: _R) -> _R:
        key = lookup(op) if isinstance(op, str) else op
        assert key not in GRADIENTS
        GRADIENTS[key] = GradientDef(
            rule, reads, fuse, built_in=True, takes_none=takes_none, takes_totals=takes_totals
        )
        return rule

    return register


def other_factor(a: bool, b: bool) -> list[bool]:
    """What the rule of a product reads: for each factor's gradient, the other factor."""
    return [b, a, False]


def has_few_inputs(plan: Plan) -> bool:
    """A call with many is unlikely to recur, and so to repay compiling its rule."""
    return len(plan.inputs) <= 16


def not_differentiable(name: str, replace: bool = False) -> None:
    """Declares that gradients stop, on purpose, at the op of this name."""
    _define(lookup(name), NOT_DIFFERENTIABLE, replace)


def _callable(name: str, rule: Rule) -> Rule:
    if not callable(rule):
        raise ArgumentError(f"the rule for {name} must be a function, not {rule!r}")
    return rule


def _define(op: OpDef, gradient: GradientDef, replace: bool) -> None:
    if old := GRADIENTS.find(op):
        if not replace:
            has = "has a gradient" if old.rule else "is marked as not differentiable"
            raise RegistryError(f"{op.name} already {has}", "Pass replace=True to change that.")
        replacements.append(op.name)
    GRADIENTS[op] = gradient
    op.plans.clear()  # they remember what the old rule read


@contextlib.contextmanager
def override_gradients(rules: Mapping[str, Rule]) -> Iterator[None]:
    """Uses other rules, by op name, for what this thread records or differentiates in a block."""
    for name, rule in rules.items():
        lookup(name)
        _callable(name, rule)
    previous = local.scope.rules
    local.scope = local.scope.replace(rules={**(previous or {}), **rules})
    try:
        yield
    finally:
        local.scope = local.scope.replace(rules=previous)
