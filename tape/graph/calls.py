"""A compiled call under a tape: one record, whose gradient is another compiled function."""

from collections.abc import Callable, Sequence
from typing import Any

from tape.autodiff.forward import jvp
from tape.autodiff.reverse import vjp
from tape.eager.context import local
from tape.eager.definition import Attrs, Layouts, OpDef, Plan
from tape.eager.execute import apply_all
from tape.eager.recording import Cut, ForwardOp
from tape.eager.spec import TensorSpec
from tape.eager.tensor import Tensor, next_id, wrap
from tape.gradients.registry import BUILT_IN, Gradients
from tape.graph.nodes import Graph, Node, Value
from tape.graph.path import Path
from tape.kernels.layout import Layout


class Differentiable:
    """A path, as an op's attr."""

    def __init__(self, path: Path, name: str, compile: Callable[..., Any]) -> None:
        self.path, self.name = path, name
        graph = path.graph
        self.results = Graph(graph.inputs, graph.nodes, graph.outputs[: path.result_count])
        self.connected = _connected(self.results)
        self.stops = _stops(self.results)
        self.pull_back = compile(self._pull_back)
        self.push_forward = compile(self._push_forward)

    def __repr__(self) -> str:
        return self.name

    def _pull_back(self, inputs: list[Tensor], grads: list[Tensor], wanted: tuple[int, ...]) -> Any:
        """Runs the graph again under a tape. The compiler drops what the gradients do not need."""
        return vjp(self._varying(inputs, wanted), *[inputs[index] for index in wanted])[1](grads)

    def _push_forward(self, inputs: list[Tensor], tangents: dict[int, Tensor]) -> Any:
        sources = [inputs[index] for index in tangents]
        return jvp(self._varying(inputs, (*tangents,)), sources, [*tangents.values()])[1]

    def _varying(self, inputs: list[Tensor], places: tuple[int, ...]) -> Callable[..., Any]:
        """The results, as a function of some of the inputs."""

        def forward(*sources: Tensor) -> list[Tensor]:
            chosen = dict(zip(places, sources))
            return self.results.evaluate([chosen.get(i, x) for i, x in enumerate(inputs)])

        return forward


def _connected(graph: Graph) -> list[bool]:
    """For each input, whether a gradient can reach it."""
    reached = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.op.differentiable and any(
            x in reached and x.layout.dtype.kind in "fc" for x in node.outputs
        ):
            reached.update(node.inputs)
    return [x in reached for x in graph.inputs]


def _stops(graph: Graph) -> list[Node | None]:
    """For each input, the first op on some way to the outputs through which no gradient passes."""
    ways: dict[Value, Node | None] = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        for x in filter(ways.__contains__, node.outputs):
            passes = node.op.differentiable and x.layout.dtype.kind in "fc"
            ways.update(dict.fromkeys(node.inputs, ways[x] if passes else node))
    return [*map(ways.get, graph.inputs)]


class _Call(OpDef):
    cacheable = False

    def _host_plan(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Plan:
        path = attrs["function"].path
        return Plan(self, attrs, inputs, path.executable.layouts, path.compute)


def _outputs(*inputs: Layout, function: Differentiable) -> list[TensorSpec]:
    return [TensorSpec(x.layout.shape, x.layout.dtype) for x in function.path.graph.outputs]


def _call_gradient(op: ForwardOp, *grads: Tensor) -> Gradients:
    function, inputs = op.attrs["function"], op.inputs
    wanted = tuple(filter(op.needs_gradient, range(len(inputs))))
    results = function.pull_back([*inputs], [*grads[: function.path.result_count]], wanted)
    by_index = dict(zip(wanted, results))
    return [by_index.get(index) for index in range(len(inputs))]


def _call_tangents(op: ForwardOp, tangents: Sequence[Tensor | None]) -> Sequence[Tensor]:
    given = {index: x for index, x in enumerate(tangents) if x is not None}
    return [*op.attrs["function"].push_forward([*op.inputs], given)]


CALL = _Call("Call", _outputs, lambda *x, function: function.path.compute(*x), register=False)
CALL.gradient, CALL.tangents, CALL.reads = _call_gradient, _call_tangents, "inputs"
BUILT_IN.add(_call_gradient)


def record(function: Differentiable, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Computes and commits, as one op on the tapes."""
    pairs = zip(inputs, function.connected)
    visible = [x if connected else wrap(x._data, x._layout) for x, connected in pairs]
    time = next_id()
    with function.path.lock:
        outputs = [*apply_all(CALL, visible, {"function": function})]
        function.path.commit(inputs, outputs)
    for x, connected, stop in zip(inputs, function.connected, function.stops):
        if stop and not connected:  # so that tapes can explain the missing gradient
            heirs = tuple([y._id for y in outputs])
            cut = Cut(x._id, f"{stop.op.name} in {function}", stop.site, time, heirs, is_op=True)
            for tape in local.scope.tapes:
                if tape.tracks(x):
                    tape.cuts.append(cut)
    return outputs
