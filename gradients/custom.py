"""`custom_gradient`: a function that brings its own rule, as a closure over what it computed."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tape.compiler.simplify import REWRITES
from tape.core import trees
from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.errors import GradientError
from tape.core.execute import apply_all
from tape.core.recording import GRADIENTS, STAND_IN, GradientDef, Recorder, next_id
from tape.core.scope import entered, local
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, outwards, snapshot, wrap
from tape.gradients.registry import ForwardOp, Gradients
from tape.kernels.runtime.layout import Layout, layout_of
from tape.ops.basic.casts import asarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Closure:
    """The rule of one call. `pull(*grads)` gives a gradient for each of the op's sources."""

    name: str
    outputs: int
    sources: int
    pull: Callable[..., Sequence[Any]]
    in_ops: bool  # whether all that it holds was computed by ops, and can be differentiated
    again: Callable[..., Sequence[Tensor]] | None = None  # repeats the call, for other sources

    def __repr__(self) -> str:
        return self.name


class _CustomGradient(OpDef):
    """Passes its first inputs through. Their gradients go, by a `Closure`, to the other inputs."""

    cacheable = follows_device = False

    def label(self, attrs: Attrs) -> str:
        return str(attrs["rule"])

    def _new_plan(self, inputs: Layouts, attrs: Attrs) -> Plan:
        count = attrs["rule"].outputs
        return Plan(
            self, attrs, inputs, inputs[:count], lambda *x: x[:count] if count > 1 else x[0]
        )


def _passed(*inputs: Layout, rule: Closure) -> list[TensorSpec]:
    return [TensorSpec(x.shape, x.dtype) for x in inputs[: rule.outputs]]


def _custom_gradient(op: ForwardOp, *grads: Tensor) -> Gradients:
    closure: Closure = op.attrs["rule"]
    if not closure.in_ops and (on_exit := local.scope.on_exit):
        for source in op.inputs[closure.outputs :]:
            on_exit(source)  # the closure holds what NumPy made of these
    results = [*[None] * closure.outputs, *closure.pull(*grads)]
    captured = range(len(results), len(op.inputs))
    if any(map(op.needs_gradient, captured)):
        problem = f"{closure} has a custom gradient, but uses a watched value that is no argument"
        raise GradientError(problem, "Pass the value as a positional argument, with its gradient.")
    return results + [None] * len(captured)


CUSTOM_GRADIENT = _CustomGradient("CustomGradient", _passed, lambda *x, rule: x[: rule.outputs])
GRADIENTS[CUSTOM_GRADIENT] = GradientDef(_custom_gradient, "inputs", is_closure=True)
REWRITES[CUSTOM_GRADIENT] = lambda graph, plan, *inputs: inputs[: len(plan.outputs)]


def passed_through(plan: Plan) -> int:
    """How many of an op's first inputs are only the results of a function with its own rule."""
    return len(plan.outputs) if plan.op is CUSTOM_GRADIENT else 0


def attach(rule: Closure, values: Sequence[Tensor], sources: Sequence[Tensor]) -> Sequence[Tensor]:
    """The values again, now depending on the sources through `rule` and in no other way."""
    detached = [wrap(x._data, x._layout) for x in map(snapshot, values)]
    return apply_all(CUSTOM_GRADIENT, [*detached, *sources], {"rule": rule})


def custom_gradient(function: Callable[..., object]) -> Callable[..., Any]:
    """A decorator for a function that returns `(result, gradient_function)`.

    `gradient_function` takes a gradient for each output, and returns one, or None, for each
    positional argument. Keyword arguments are settings, and have no gradient.
    """
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function)
    def wrapper(*args: object, **kwargs: object) -> Any:
        leaves, structure = trees.flatten(args)
        leaves = [snapshot(asarray(x)) if hasattr(x, "__array__") else x for x in leaves]
        places = [place for place, x in enumerate(leaves) if isinstance(x, Tensor)]
        sources = [snapshot(leaves[place]) for place in places]
        call = functools.partial(function, *structure.unflatten(leaves), **kwargs)
        returned, in_ops, captured = _observe(call, sources)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise GradientError(f"{name} must return (result, gradient_function)")
        result, gradient_function = returned
        values, outputs = trees.flatten(result)

        def pull(*grads: Tensor) -> list[Any]:
            grad = outputs.unflatten(grads)
            given = gradient_function(*(grad if type(grad) in (tuple, list) else [grad]))
            flat = _per_leaf(name, given, structure)
            return [flat[place] for place in places]

        settings = [None if isinstance(x, Tensor) else x for x in leaves]

        def again(*tensors: Tensor) -> list[Tensor]:
            given = dict(zip(places, tensors))
            arguments = structure.unflatten([given.get(p, x) for p, x in enumerate(settings)])
            return trees.flatten(wrapper(*arguments, **kwargs))[0]

        rule = Closure(name, len(values), len(sources), pull, in_ops, again)
        return outputs.unflatten(attach(rule, [*map(asarray, values)], sources + captured))

    return wrapper


def _per_leaf(name: str, given: Any, structure: trees.Structure) -> list[Any]:
    arguments = structure.children()
    if type(given) not in (tuple, list) or (
        len(arguments) == 1 and not _is_wrapped(given, structure)
    ):
        given = (given,)
    if len(given) != len(arguments):
        problem = f"returned {len(given)} gradients for {len(arguments)} arguments"
        raise GradientError(f"the gradient function of {name} {problem}")
    flat: list[Any] = []
    for argument, grad in zip(arguments, given):
        try:
            flat += [None] * argument.num_leaves if grad is None else argument.flatten_up_to(grad)
        except ValueError:
            actual, expected = trees.outline(trees.flatten(grad)[1]), trees.outline(argument)
            problem = f"returned {actual} for an argument of structure {expected}"
            raise GradientError(f"the gradient function of {name} {problem}") from None
    return flat


def _is_wrapped(given: Sequence[object], structure: trees.Structure) -> bool:
    """Whether a sequence lists the arguments' gradients, and is not the only argument's own."""
    only = structure.child(0)
    return only.is_leaf() or (
        len(given) == 1 and (type(given), 1) != (only.type, only.num_children)
    )


def _observe(call: Callable[[], object], sources: list[Tensor]) -> tuple[Any, bool, list[Tensor]]:
    """Calls a function that may use NumPy. Also gives whether it kept to ops, and a stand-in for
    each tracked value that it used besides the sources, so that a walk which needs one objects."""
    scope, newest = local.scope, next_id()
    tapes = [*scope.all_tapes()]
    starts = [len(tape.records) for tape in tapes]
    exited: list[Tensor] = []

    def on_exit(tensor: Tensor) -> list[Recorder]:
        exited.append(tensor)
        return [*scope.all_tapes()]  # and not a tape that the function opens for itself

    with entered(scope.replace(on_exit=on_exit)):
        returned = call()
    used = {x._id for x in exited + trees.flatten(returned)[0] if isinstance(x, Tensor)}
    for tape, start in zip(tapes, starts):
        used.update(id for _, ids, _, _ in tape.records[start:] for id in ids)
    given = {level._id for x in sources for level in outwards(x)}
    outside = sorted({id for id in used if id < newest} - given)
    stand_ins = [wrap(STAND_IN, layout_of(STAND_IN), id) for id in outside]
    return returned, not exited, [x for x in stand_ins if any(t.tracks(x) for t in tapes)]
