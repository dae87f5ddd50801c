"""Calls one record's rule, checks what it returns, and gives that its input's shape and dtype."""

from collections.abc import Sequence
from typing import Any, NoReturn

from tape.core.arrays import Placeholder
from tape.core.errors import GradientError
from tape.core.execute import apply_all
from tape.core.location import locate
from tape.core.recording import (
    DROPPED,
    GRADIENTS,
    GradientDef,
    Record,
    Rule,
    gradient_of,
    label,
    new_template,
)
from tape.core.scope import entered, local
from tape.core.spec import TensorSpec, shapes_differ
from tape.core.tensor import Tensor, from_array, wrap
from tape.core.user_ops import UserOp
from tape.gradients.custom import CUSTOM_GRADIENT, passed_through
from tape.gradients.registry import ForwardOp
from tape.kernels.runtime.layout import Array, Layout, Shape
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.creation import zeros
from tape.ops.basic.shapes import reshape
from tape.ops.basic.transfers import gradient_to


class NotInOps(BaseException):
    """A rule left the world of ops while something was following them."""


def gradient_for(record: Record) -> GradientDef:
    """The gradient that serves a record here and now, which has a rule."""
    template, _, _, site = record
    op, overrides = template.plan.op, local.scope.rules or {}
    gradient, override = gradient_of(op), template.rule or overrides.get(op.name)
    if override and override is not gradient.rule:
        return GradientDef(override)
    if gradient.rule:
        return gradient
    advice = "Give it one with tape.register_gradient, or call tape.not_differentiable."
    raise GradientError(f"{op.name} has no gradient rule", advice, site)


def input_gradients(record: Record, grads: Sequence[Tensor]) -> list[Any]:
    """For each input, its gradient if it needs one and has one, and otherwise None."""
    if local.monitor:
        return local.monitor.run_rule(record, grads, lambda: _input_gradients(record, grads))
    return _input_gradients(record, grads)


def _input_gradients(record: Record, grads: Sequence[Tensor]) -> list[Any]:
    template, _, _, site = record
    gradient = gradient_for(record)
    rule = gradient.rule
    assert rule
    try:
        if gradient.built_in:
            results = rule(ForwardOp(record), *grads)
        else:
            results = _call_users(rule, record, grads)
        return [
            _restore(result, x) if needed and result is not None else None
            for result, x, needed in zip(results, template.plan.inputs, template.tracked)
        ]
    except Exception as error:
        error.add_note(f"in the gradient of {label(record)} ({locate(site)})")
        raise


def with_values(record: Record, tensors: Sequence[Tensor]) -> Record:
    """The record with other tensors as its inputs and outputs. Those it dropped stay dropped."""
    template, _, values, site = record
    plan = template.plan.describing([x._layout for x in tensors])
    data = [DROPPED if old is DROPPED else x._data for x, old in zip(tensors, values)]
    template = new_template(plan, template.tracked, "nothing", template.rule)
    return template, tuple([x._id for x in tensors]), tuple(data), site


def _restore(grad: Any, x: Layout) -> Any:
    """Undoes broadcasting, promotion and a copy to another device."""
    if not isinstance(grad, Tensor):  # a `Piece` or `Rows`
        moved = gradient_to(grad.grad, x)
        return grad if moved is grad.grad else grad._replace(grad=moved)
    shape = grad._layout.shape
    if shape is not x.shape and (len(shape) != x.ndim or shape != x.shape):
        extra = len(shape) - x.ndim
        axes = [a for a, n in enumerate(shape) if n != 1 and (a < extra or x.shape[a - extra] == 1)]
        grad = reshape(grad.sum(tuple(axes), keepdims=True) if axes else grad, x.shape)
    return gradient_to(grad if grad._layout.dtype == x.dtype else astype(grad, x.dtype), x)


def _call_users(rule: Rule, record: Record, grads: Sequence[Tensor]) -> list[Tensor | None]:
    scope = local.scope
    grads = [wrap(x._data, x._layout, x._id) for x in grads]  # handles that the rule may assign to
    if not scope.tapes and not scope.interpreter:
        return _checked(record, rule(ForwardOp(record), *grads))

    def on_exit(tensor: Tensor) -> tuple[()]:
        if isinstance(tensor._data, Placeholder) or any(
            t.tracks(tensor) for t in scope.all_tapes()
        ):
            raise NotInOps
        return ()

    try:
        with entered(scope.replace(on_exit=on_exit)):
            return _checked(record, rule(ForwardOp(record), *grads))
    except NotInOps:
        pass
    return _as_one_op(rule, record, grads)


def _checked(record: Record, results: object) -> list[Tensor | None]:
    plan, needs = record[0].plan, record[0].tracked
    if not isinstance(results, tuple | list):
        results = [] if results is None else [results]  # a bare None is a forgotten `return`
    if len(results) != len(plan.inputs):
        problem = f"returned {len(results)} gradients for {len(plan.inputs)} inputs"
        raise GradientError(
            f"the rule of {label(record)} {problem}", "Give None for one with none."
        )
    grads = [asarray(g) if need and g is not None else None for g, need in zip(results, needs)]
    shapes = [x.shape for x in plan.inputs + plan.outputs]
    for index, (grad, x) in enumerate(zip(grads, plan.inputs)):
        if grad is not None and not _fits(grad.shape, x.shape, shapes):
            place = index - passed_through(plan)
            problem = f"returned shape {grad.shape} for input {place}, of shape {x.shape}"
            raise GradientError(f"the rule of {label(record)} {problem}")
    return grads


def _fits(given: Shape, own: Shape, shapes: list[Shape]) -> bool:
    """Whether a gradient has its input's shape, or one that the op may have broadcast that to."""
    padded = (1,) * (len(given) - len(own)) + own
    return not shapes_differ(given, own) or (
        len(given) == len(padded)
        and all(
            size == padded[axis]
            or (padded[axis] == 1 and any(-axis <= len(s) and s[axis] == size for s in shapes))
            for axis, size in enumerate(given, -len(given))
        )
    )


def _as_one_op(rule: Rule, record: Record, grads: Sequence[Tensor]) -> list[Tensor | None]:
    """Runs a rule that uses NumPy as the kernel of an op, which can be looped over and replayed
    like any other, but not differentiated."""
    template, ids, values, site = record
    record = template, ids, (*values,), site  # the kernel must not set a checkpoint computing
    plan, forward = template.plan, ForwardOp(record)
    if plan.op is CUSTOM_GRADIENT and local.scope.tracer:  # its closure holds traced values
        local.scope.tracer.abandon(f"the gradient of {plan.label} is not written in ops")
    tensors = forward.inputs + forward.outputs
    kept = [place for place, value in enumerate(values) if value is not DROPPED]
    needed = [place for place, need in enumerate(template.tracked) if need]
    specs = [TensorSpec(tensors[place].shape, tensors[place].dtype) for place in needed]

    def kernel(*arrays: Array) -> list[Array]:
        given = [*map(from_array, arrays)]
        fresh = dict(zip(kept, given[count:]))
        here = with_values(record, [fresh.get(place, x) for place, x in enumerate(tensors)])
        here[0].rule = rule
        results = input_gradients(here, given[:count])
        return [
            (zeros(spec.shape, spec.dtype) if results[place] is None else results[place])._data
            for place, spec in zip(needed, specs)
        ]

    def refuse(*_: object) -> NoReturn:
        problem = f"the gradient of {label(record)} is not written in ops, so it serves first order"
        advice = "Write it with tensors throughout, or register its kernel as an op with a rule."
        raise GradientError(f"{problem} and reverse mode only", advice, site)

    count = len(grads)
    op = UserOp(f"{plan.op.name}Gradient", kernel, lambda *_: specs, register=False)
    GRADIENTS[op] = GradientDef(refuse, "nothing")
    results = dict(zip(needed, apply_all(op, [*grads, *(tensors[place] for place in kept)], {})))
    return [results.get(place) for place in range(len(plan.inputs))]
