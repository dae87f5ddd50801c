"""A user's function as a graph, and the tensors that it closes over. An op that is given those as
inputs can send them gradients, and can run the function when Python is no longer there to."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import NoReturn

import numpy as np

from tape.autodiff.vmap.interpreter import running
from tape.compiler.body import Body
from tape.compiler.graph import Graph, Node, Value, evaluate, needed_for
from tape.core.arrays import Placeholder
from tape.core.definition import Plan
from tape.core.errors import GradientError, TraceError
from tape.core.execute import apply_all
from tape.core.location import current_site
from tape.core.recording import Recorder
from tape.core.scope import entered, local
from tape.core.sizes import is_open
from tape.core.tensor import Tensor, Tensors, from_array, outwards, snapshot, wrap
from tape.gradients.custom import CUSTOM_GRADIENT
from tape.jit.bodies import BodyTrace
from tape.jit.captures.search import Untraceable
from tape.kernels.runtime.layout import Kind, layout

Function = Callable[..., Tensors]


class Pure:
    """A function of its arguments and then of what it has captured, which uses nothing else."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        if local.scope.is_idle:
            return [from_array(x.copy()) for x in self._compiled(*[x._data for x in inputs])]
        known = dict(zip(self.graph.inputs, inputs, strict=True))
        for is_custom, nodes in itertools.groupby(self.graph.nodes, _is_custom):
            (_call_again if is_custom else evaluate)(nodes, known)
        return [known[x] if x in known else x.constant_tensor() for x in self.graph.outputs]

    def closed(self, captured: Tensors) -> Function:
        return lambda *arguments: self(*arguments, *captured)

    @functools.cached_property
    def _compiled(self) -> Body:
        return Body(self.graph)


def _is_custom(node: Node) -> bool:
    return node.op is CUSTOM_GRADIENT


def _call_again(nodes: Iterable[Node], known: dict[Value, Tensor]) -> None:
    """A custom gradient's closure holds the values of one call, so each call needs its own."""
    for node in nodes:
        rule = node.attrs["rule"]
        used = [
            known[x] if x in known else x.constant_tensor() for x in node.inputs[rule.outputs :]
        ]
        sources, others = used[: rule.sources], used[rule.sources :]
        if not rule.again or is_tracked(*others):
            problem = f"{rule} has a custom gradient, but uses a watched value that is no argument"
            raise GradientError(problem, "Pass the value as a positional argument.", node.site)
        known.update(zip(node.outputs, rule.again(*sources)))


def has_values() -> bool:
    """Whether tensors hold arrays now, which they do not in a trace or under `vmap`."""
    return not local.scope.tracer and not any(running(local.scope))


def is_watched() -> bool:
    """Whether anything may come to ask for a derivative of what is computed now."""
    return any(local.scope.all_tapes()) or local.scope.tracer is not None


def is_tracked(*tensors: Tensor) -> bool:
    levels = [level for x in tensors for level in outwards(x)]
    return any(tape.tracks(x) for tape in local.scope.all_tapes() for x in levels)


def may_vary(*tensors: Tensor) -> bool:
    """Whether any of these may have a derivative. A trace may be differentiated later."""
    return local.scope.tracer is not None or is_tracked(*tensors)


def traced(f: Function, *likes: Tensor) -> tuple[Pure, list[Tensor]]:
    """The function for any arguments of these layouts, and what it captures. It raises
    `Untraceable` if the function branches on its arguments, say, or has side effects."""
    layouts = [layout(x.shape, x.dtype, None) for x in likes]
    try:
        trace = BodyTrace(lambda arguments: f(*arguments), layouts, [f])
    except Exception as error:
        raise Untraceable(f"tracing it raised {error!r}") from error
    if trace.targets:
        raise Untraceable("it writes to a tensor from outside")
    graph = Graph([*trace.inputs, *trace.lifted], trace.nodes, trace.outputs)
    require_fixed_sizes([x.layout for x in graph.inputs], [node.attrs for node in graph.nodes])
    return Pure(graph), [*trace.lifted.values()]


def require_fixed_sizes(*things: object) -> None:
    """A solver's op serves one size. `tape.function` then traces again, with none left open."""
    if is_open(things):
        raise Untraceable("its sizes are left open")


def staged(name: str, f: Function, *likes: Tensor) -> tuple[Pure, list[Tensor]]:
    """`traced`, for a solver that has no other way. A fault of the function's own is raised."""
    try:
        return traced(f, *likes)
    except Untraceable as reason:
        if reason.__cause__:
            raise reason.__cause__ from None
        give_up(f"{name} must trace its function, but {reason}", "Use tape.where for a branch.")


def give_up(reason: str, advice: str) -> NoReturn:
    """`tape.function` then warns and runs eagerly, and `vmap` raises."""
    if tracer := local.scope.tracer:
        tracer.abandon(f"{reason}. {advice.removesuffix('.')}")
    raise TraceError(f"under vmap, {reason}", advice)


def followed(f: Function, *arguments: Tensor) -> tuple[Pure, list[Tensor]]:
    """As `traced`, from a call on real values. So the function may branch, and the graph holds
    only near these arguments. To convert them to NumPy is an error, as on any tape."""
    arguments = tuple([wrap(x._data, x._layout) for x in map(snapshot, arguments)])
    follower, recorder = _Follower(arguments), Recorder(watch_variables=False)
    recorder.tracked.update([x._id for x in arguments])
    with entered(local.scope.inside(follower).with_tapes((recorder,))):
        results = f(*map(snapshot, arguments))
    outputs = [follower.value(snapshot(x)) for x in results]
    nodes = needed_for(outputs, follower.nodes)
    used = {*outputs, *[x for node in nodes for x in node.inputs]}
    captured = {x: tensor for x, tensor in follower.captured.items() if x in used}
    return Pure(Graph([*follower.inputs, *captured], nodes, outputs)), [*captured.values()]


class _Follower:
    """An interpreter that runs each op, and notes those that depend on some arguments."""

    def __init__(self, arguments: Tensors) -> None:
        self.inputs = [Value(x._layout, self) for x in arguments]
        self.nodes: list[Node] = []
        self.captured: dict[Value, Tensor] = {}
        self._dependent = {x._id: value for x, value in zip(arguments, self.inputs)}
        self._outside: dict[tuple[int, int], Value] = {}

    def execute(self, plan: Plan, inputs: Tensors) -> Tensors:
        outputs = apply_all(plan.op, inputs, plan.attrs)
        if any(x._id in self._dependent for x in inputs):
            values, layouts = [*map(self.value, inputs)], [x._layout for x in outputs]
            self.nodes.append(Node(plan.op, values, plan.attrs, layouts, current_site(), self))
            self._dependent.update(zip([x._id for x in outputs], self.nodes[-1].outputs))
        return outputs

    def value(self, x: Tensor) -> Value:
        key = x._id, id(x._data)  # a variable has one id for all its values
        if known := self._dependent.get(x._id) or self._outside.get(key):
            return known
        value = self._outside[key] = Value(x._layout, self)
        if x._layout.kind is Kind.OWNED or isinstance(x._data, Placeholder):
            self.captured[value] = wrap(x._data, x._layout, x._id)
        else:
            value.constant = np.array(x._data)
        return value
