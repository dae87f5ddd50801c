"""A compiled call as one op: for a tape to record, or for a device to run."""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from tape.autodiff.forward import jvp
from tape.autodiff.reverse import vjp
from tape.compiler.compile import fuse
from tape.compiler.composite import Composite
from tape.compiler.graph import Graph, Node, Value
from tape.compiler.portable import Portable
from tape.compiler.resizing import resized
from tape.compiler.simplify import simplify
from tape.core.definition import Attrs, Layouts, Plan
from tape.core.execute import apply_all
from tape.core.recording import CARRY_GRADIENTS, Cut, gradient_of, next_id
from tape.core.scope import local
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, wrap
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.gradients.transpose import TANGENTS, Tangents
from tape.jit.trace import Trace
from tape.ops.basic.transfers import device_of, to_device


class GraphOp(Composite):
    """The op that evaluates a graph."""

    takes_strings = profiles_itself = True

    def __init__(self, graph: Graph) -> None:
        specs = [TensorSpec(x.layout.shape, x.layout.dtype) for x in graph.outputs]
        super().__init__("Call", lambda *_: specs, lambda *x: graph.evaluate(x), register=False)
        self.graph = graph

    def __reduce__(self) -> Any:
        return _received, self.shipment

    @functools.cached_property
    def shipment(self) -> tuple[str, Portable]:
        return uuid.uuid4().hex, Portable(simplify(self.graph))

    def _host_plan(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Plan:
        run, layouts = fuse(self.expand, inputs)
        return Plan(self, attrs, inputs, layouts, run)


class CallOp(GraphOp):
    """A trace as an op. Its gradient is another compiled function."""

    def __init__(self, trace: Trace, name: str, compile: Callable[..., Any]) -> None:
        super().__init__(trace.graph)
        self.trace, self._name = trace, name
        if not trace.derivatives:
            trace.derivatives += compile(self._pull_back), compile(self._push_forward)
        self.pull_back, self.push_forward = trace.derivatives
        results = self._results(self.graph)
        self._connected, self._stops = _connected(results), _stops(results)

    def label(self, attrs: Attrs) -> str:
        return self._name

    def run(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Computes and commits."""
        trace, pairs = self.trace, zip(inputs, self._connected)
        visible = [x if connected else wrap(x._data, x._layout) for x, connected in pairs]
        time = next_id()
        with trace.replay.turn:
            outputs = [*apply_all(self, visible, {})]
            for index, source in enumerate(trace.assigned, len(trace.results.values)):
                outputs[index] = to_device(outputs[index], device_of(inputs[source]))
            trace.replay.commit(inputs, outputs)
        for x, connected, stop in zip(inputs, self._connected, self._stops):
            if stop and not connected:  # so that tapes can explain the missing gradient
                how, heirs = f"{stop.op.name} in {self._name}", tuple([y._id for y in outputs])
                for tape in local.scope.tapes:
                    if tape.tracks(x):
                        tape.cuts.append(Cut(x._id, how, stop.site, time, heirs, is_op=True))
        return outputs

    def _host_plan(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Plan:
        if inputs != self.trace.layouts:
            return super()._host_plan(inputs, outputs, attrs)
        return Plan(
            self, attrs, inputs, self.trace.replay.executable.layouts, self.trace.replay.compute
        )

    def _pull_back(self, inputs: list[Tensor], grads: list[Tensor], wanted: tuple[int, ...]) -> Any:
        """Runs the graph again under a tape. The compiler drops what the gradients do not need."""
        return vjp(self._varying(inputs, wanted), *[inputs[index] for index in wanted])[1](grads)

    def _push_forward(self, inputs: list[Tensor], tangents: dict[int, Tensor]) -> Any:
        sources = [inputs[index] for index in tangents]
        return jvp(self._varying(inputs, (*tangents,)), sources, [*tangents.values()])[1]

    def _varying(self, inputs: list[Tensor], places: tuple[int, ...]) -> Callable[..., Any]:
        """The results, as a function of some of the inputs."""

        sizes = self.trace.sizes_for(inputs)
        assert sizes
        results = self._results(resized(self.trace.open_graph, sizes))

        def forward(*sources: Tensor) -> list[Tensor]:
            chosen = dict(zip(places, sources))
            return results.evaluate([chosen.get(i, x) for i, x in enumerate(inputs)])

        return forward

    def _results(self, graph: Graph) -> Graph:
        return Graph(graph.inputs, graph.nodes, graph.outputs[: self.trace.differentiable])


def _connected(graph: Graph) -> list[bool]:
    """For each input, whether a gradient can reach it."""
    reached = set(graph.outputs)
    for node in reversed(graph.nodes):
        carries = any(x in reached and x.layout.dtype.kind in CARRY_GRADIENTS for x in node.outputs)
        if carries and gradient_of(node.op).differentiable:
            reached.update(node.inputs)
    return [x in reached for x in graph.inputs]


def _stops(graph: Graph) -> list[Node | None]:
    """For each input, the first op on some way to the outputs through which no gradient passes."""
    ways: dict[Value, Node | None] = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        for x in filter(ways.__contains__, node.outputs):
            passes = gradient_of(node.op).differentiable and x.layout.dtype.kind in CARRY_GRADIENTS
            ways.update(dict.fromkeys(node.inputs, ways[x] if passes else node))
    return [*map(ways.get, graph.inputs)]


@built_in(CallOp, "inputs", fuse=False)
def _call_gradient(op: ForwardOp, *grads: Tensor) -> Gradients:
    call, inputs = op._plan.op, op.inputs
    assert isinstance(call, CallOp)
    wanted = tuple(filter(op.needs_gradient, range(len(inputs))))
    results = call.pull_back([*inputs], [*grads[: call.trace.differentiable]], wanted)
    by_index = dict(zip(wanted, results))
    return [by_index.get(index) for index in range(len(inputs))]


@TANGENTS.register(CallOp)
def _call_tangents(op: ForwardOp, tangents: Tangents) -> Tangents:
    call, given = op._plan.op, {index: x for index, x in enumerate(tangents) if x is not None}
    assert isinstance(call, CallOp)
    return [*call.push_forward([*op.inputs], given)]


@functools.lru_cache(maxsize=256)
def _slot(token: str) -> list[GraphOp]:
    return []


def _received(token: str, graph: Portable) -> GraphOp:
    """The op in another process, which compiles it once however often it is sent."""
    if not (slot := _slot(token)):
        op = GraphOp(graph.graph())
        vars(op)["shipment"] = token, graph
        slot.append(op)
    return slot[0]
