"""Says which rule differentiates which op."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from tape.core.context import local
from tape.core.definition import OpDef, Plan, Reads, lookup, replacements
from tape.core.errors import ArgumentError, RegistryError

Gradients: TypeAlias = Sequence[Any]  # for each input: a tensor, a `Piece` or `Rows`, or None
Rule: TypeAlias = Callable[..., Any]

BUILT_IN: set[Rule] = set()  # the rules whose results need no checking

_R = TypeVar("_R", bound=Rule)
_READS = ("inputs", "outputs", "all", "nothing")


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
        _set_rule(op, _callable(name, rule), reads, replace)
        return rule

    return register


def built_in(
    name: str, reads: Reads, fuse: bool | Callable[[Plan], bool] = True
) -> Callable[[_R], _R]:
    """As `register_gradient`. With `fuse`, a first-order walk runs the rule compiled, for which
    it must be the same series of ops whatever the values are. A function decides for each plan."""

    def register(rule: _R) -> _R:
        op = lookup(name)
        _set_rule(op, rule, reads, replace=False)
        op.fuses_gradient = fuse
        BUILT_IN.add(rule)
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
    _set_rule(lookup(name), None, "nothing", replace)


def _callable(name: str, rule: Rule) -> Rule:
    if not callable(rule):
        raise ArgumentError(f"the rule for {name} must be a function, not {rule!r}")
    return rule


def _set_rule(op: OpDef, rule: Rule | None, reads: Reads, replace: bool) -> None:
    if op.gradient or not op.differentiable:
        if not replace:
            has = "has a gradient" if op.gradient else "is marked as not differentiable"
            raise RegistryError(f"{op.name} already {has}", "Pass replace=True to change that.")
        replacements.append(op.name)
    op.gradient, op.differentiable, op.reads = rule, rule is not None, reads
    op.fuses_gradient = False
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
