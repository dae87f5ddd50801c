"""The interpreter behind `vmap`, which carries out each op of one example on all of them.

Tapes inside it record the ops of one example, and tapes outside it those of the batch.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NoReturn

from tape.autodiff.vmap import rules  # noqa: F401  (it gives the core ops their rules)
from tape.compiler.composite import Composite
from tape.compiler.guards import ShapeGuard
from tape.core.arrays import Placeholder
from tape.core.definition import Attrs, OpDef, Plan, replacements
from tape.core.errors import ConversionError, ShapeError
from tape.core.execute import apply, apply_all
from tape.core.families import Elementwise
from tape.core.location import current_site
from tape.core.recording import CARRY_GRADIENTS, GRADIENTS, Flags, gradient_of, new_template
from tape.core.scope import Scope, entered, local
from tape.core.spec import TensorSpec, broadcast_shapes, shapes_differ
from tape.core.tensor import Tensor, snapshot, wrap
from tape.core.user_ops import UserOp
from tape.gradients.custom import CUSTOM_GRADIENT, Closure, attach
from tape.gradients.invoke import input_gradients
from tape.gradients.registry import ForwardOp, Gradients
from tape.gradients.sums import dense_part
from tape.kernels.runtime.layout import Array, Layout, Shape
from tape.ops.basic import batching
from tape.ops.basic.batching import BATCHING, BatchRule, Tensors
from tape.ops.basic.casts import asarray
from tape.ops.basic.shapes import BROADCAST_TO


class Mapped(Placeholder):
    """A value that differs between examples. `beneath` holds them all, along its first axis."""

    __slots__ = ("batch", "beneath")
    beneath: Tensor

    def __init__(self, batch: "Batch", beneath: Tensor) -> None:
        self.batch, self.beneath = batch, beneath

    def __repr__(self) -> str:
        return f"mapped over {self.batch.size}"

    def read(self) -> Array:
        _leave_rule(self.beneath)
        problem = "a tensor that vmap maps has a value for each example, and Python needs just one"
        advice = (
            "Use tape.where in place of a branch, and tape.asarray(a)[i] to index an ndarray. "
            "Or else return the tensor and read it outside."
        )
        raise ConversionError(problem, advice)

    def refuse(self) -> NoReturn:
        problem = "a tensor that vmap maps cannot be assigned to a variable, or outlive its call"
        advice = "Return it from the mapped function, and write it into no tensor from outside."
        raise ConversionError(problem, advice)


def _leave_rule(tensor: Tensor) -> None:
    """A user's gradient rule that needs actual values is run again, one example at a time."""
    if on_exit := local.scope.on_exit:
        on_exit(wrap(Placeholder(), tensor._layout))


class Batch:
    """One level of mapping."""

    def __init__(self, size: int) -> None:
        self.size = size

    def entered(self) -> AbstractContextManager[None]:
        return entered(local.scope.inside(self))

    def maps(self, x: Tensor) -> bool:
        return type(x._data) is Mapped and x._data.batch is self

    def example(self, whole: Tensor) -> Tensor:
        """The tensor that stands for each entry along a first axis."""
        return wrap(Mapped(self, whole), batching.example_layout(whole._layout))

    def whole(self, x: Tensor) -> Tensor:
        """Undoes `example`. A tensor that the examples share is repeated."""
        if self.maps(x):
            return snapshot(x._data.beneath)
        return apply(BROADCAST_TO, asarray(x), shape=(self.size, *x.shape))

    def map(self, function: Callable[..., Sequence[Tensor]], *wholes: Tensor) -> list[Tensor]:
        with self.entered():
            results = function(*map(self.example, wholes))
        return [*map(self.whole, results)]

    def execute(self, plan: Plan, inputs: Tensors) -> Tensors:
        op, mapped = plan.op, (*map(self.maps, inputs),)
        if True not in mapped:
            return apply_all(op, inputs, plan.attrs)
        wholes = [x._data.beneath if flag else x for x, flag in zip(inputs, mapped)]
        rule = self._attach_again if op is CUSTOM_GRADIENT else _rule_for(plan)
        return [*map(self.example, rule(op, wholes, mapped, plan.attrs))]

    def gradients(
        self,
        op: OpDef,
        attrs: Attrs,
        tensors: Tensors,
        mapped: Flags,
        needs: Flags,
        grads: Tensors,
    ) -> Gradients:
        """Runs an op's rule for each example, given the whole of its inputs and then outputs."""
        flags = mapped + (True,) * len(grads)
        examples = [self.example(x) if flag else x for x, flag in zip(tensors, flags)]
        plan = op.plan(tuple([x._layout for x in examples[: len(mapped)]]), attrs)
        ids, values = zip(*[(x._id, x._data) for x in examples])
        record = new_template(plan, needs, "nothing", None), ids, values, current_site()
        with self.entered():
            parts = input_gradients(record, [*map(self.example, grads)])
            parts = [*map(dense_part, parts, plan.inputs)]
        wholes = [None if part is None else self.whole(part) for part in parts]
        return [x if x is None or flag else x.sum(0) for x, flag in zip(wholes, mapped)]

    def _attach_again(self, op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
        """The closure holds examples of this batch, so it must come back here to run."""
        rule: Closure = attrs["rule"]
        first, end = rule.outputs, rule.outputs + rule.sources
        values = batching.all_mapped(inputs, mapped)[:first]
        tensors = [*map(snapshot, [*inputs, *values])]
        needs = tuple(
            [first <= i < end and x.dtype.kind in CARRY_GRADIENTS for i, x in enumerate(inputs)]
        )

        def pull(*grads: Tensor) -> Gradients:
            return self.gradients(op, attrs, tensors, mapped, needs, grads)[first:end]

        def again(*sources: Tensor) -> Tensors:
            assert rule.again
            examples = [self.example(x) if flag else x for x, flag in zip(sources, mapped[first:])]
            with self.entered():
                results = rule.again(*examples)
            return [*map(self.whole, results)]

        batched = dataclasses.replace(rule, pull=pull, in_ops=True, again=rule.again and again)
        return attach(batched, values, inputs[first:])


def _rule_for(plan: Plan) -> BatchRule:
    op, gradient = plan.op, gradient_of(plan.op)
    rule = BATCHING.find(op.op if isinstance(op, ShapeGuard) else op)
    if isinstance(op, UserOp):
        return _as_promised if op.elementwise else batching.looping
    if not plan.outputs:
        return rule or _refuse_shape
    is_users = op.name in (local.scope.rules or ()) or (gradient.rule and not gradient.built_in)
    if is_users and not isinstance(op, Elementwise):
        return batching.looping  # a user's gradient rule was written for one example
    return rule or batching.looping


def _as_promised(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    inputs = batching.aligned(inputs, mapped)
    outputs = apply_all(op, inputs, attrs)
    shape = broadcast_shapes(op.name, *[x.shape for x in inputs])
    if strays := [x.shape for x in outputs if shapes_differ(x.shape, shape)]:
        raise ShapeError(f"{op.name} is registered as elementwise, but made {strays[0]} of {shape}")
    return outputs


def _refuse_shape(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> NoReturn:
    _leave_rule(inputs[0])
    problem = "under vmap a shape cannot depend on mapped values, as the shape of x[mask] does"
    raise ShapeError(problem, "Use tape.where(mask, x, 0.0), which keeps the shape.")


class _MappedComposite(Composite):
    """A composite over a batch. It is still one fused op, and keeps the composite's rule."""

    def __init__(self, op: Composite, mapped: Flags) -> None:
        name = f"Mapped{op.name}"
        super().__init__(name, self._infer, self._expand, can_fail=op.can_fail, register=False)
        self.op, self.mapped = op, mapped
        GRADIENTS[self] = gradient_of(op)._replace(rule=_mapped_gradient, built_in=True)

    def _infer(self, *inputs: Layout, **attrs: object) -> list[TensorSpec]:
        size = inputs[self.mapped.index(True)].shape[0]
        plan = self.op.plan(batching.example_layouts(inputs, self.mapped), attrs)
        return [TensorSpec((size, *x.shape), x.dtype) for x in plan.outputs]

    def _expand(self, *inputs: Tensor, **attrs: object) -> list[Tensor]:
        batch = Batch(batching.batch_size(inputs, self.mapped))
        examples = [batch.example(x) if flag else x for x, flag in zip(inputs, self.mapped)]
        with batch.entered():
            results = self.op.expand(*examples, **attrs)
        return [*map(batch.whole, [results] if isinstance(results, Tensor) else results)]


def _mapped_gradient(op: ForwardOp, *grads: Tensor) -> Gradients:
    inner, tensors = op._plan.op, op.inputs + op.outputs
    assert isinstance(inner, _MappedComposite)
    return Batch(grads[0].shape[0]).gradients(
        inner.op, op.attrs, tensors, inner.mapped, op._needs, grads
    )


@BATCHING.register(Composite)
def _as_one_op(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    return apply_all(_mapped_composite(op, mapped, len(replacements)), inputs, attrs)


@functools.lru_cache(maxsize=256)
def _mapped_composite(op: Composite, mapped: Flags, era: int) -> OpDef:
    return _MappedComposite(op, mapped)


def for_each_example(make: Callable[[Shape], Tensor]) -> Tensor:
    """A tensor that differs between the examples of every `vmap` that is running.

    `make(sizes)` gives all their values at once, with these sizes as its leading axes.
    """
    batches = [*running(local.scope)][::-1]
    result = make(tuple([batch.size for batch in batches]))
    for batch in batches:
        result = batch.example(result)
    return result


def running(scope: Scope | None) -> Iterator[Batch]:
    """The levels of mapping around a scope, innermost first."""
    while scope:
        if isinstance(scope.interpreter, Batch):
            yield scope.interpreter
        scope = scope.outer
