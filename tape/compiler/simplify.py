"""Rebuilds a graph with less in it: composites expanded, constants folded, repeats shared, and
each op rewritten by its entry in `REWRITES`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, cast

from tape.compiler.graph import Builder, Graph, Nested, Node, Value, needed_for
from tape.compiler.widening import WIDEN
from tape.core.definition import Attrs, OpDef, Plan, Table
from tape.core.families import View
from tape.core.location import Site, current_site
from tape.core.sizes import is_open
from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.kernels.runtime.layout import Array, contiguous, layout_of

# `rewrite(simplifier, plan, *inputs)` emits a simpler form of an op and gives its outputs, or
# gives None to keep the op.
Rewrite: TypeAlias = Callable[..., Value | Sequence[Value] | None]

REWRITES: Table[Rewrite] = Table()

_FOLDED_SIZE = 1 << 16  # a larger constant costs more to keep than to compute


class _Step(NamedTuple):
    node: Node
    op: OpDef
    inputs: Sequence[Value]
    outputs: Sequence[Value]


def simplify(graph: Graph, constants: Mapping[Value, Array] = {}) -> Graph:
    """The inputs that are among the `constants` stay, but nothing reads them."""
    simplifier = Simplifier()
    new = {x: simplifier.argument(x.layout) for x in graph.inputs}
    new |= {x: simplifier.constant(array, x.layout.kind) for x, array in constants.items()}

    def renamed(x: Value) -> Value:
        if x not in new:
            new[x] = simplifier.copied(x)
        return new[x]

    steps, results = _joined(graph)
    for node, op, inputs, outputs in _needed(steps, results):
        simplifier.line = node.site
        new.update(zip(outputs, simplifier.emit(op, [*map(renamed, inputs)], node.attrs)))
    outputs = [*map(renamed, results)]
    checks = {node for node in simplifier.nodes if node.op.can_fail} - simplifier.checked_again
    nodes = needed_for(outputs, simplifier.nodes, checks.__contains__)
    return Graph(simplifier.inputs, nodes, outputs)


def _joined(graph: Graph) -> tuple[list[_Step], list[Value]]:
    """The steps and the outputs, once nested ops that do the same work are one.

    The gradient of a loop runs it again for the values of each turn, and this makes that free.
    """
    steps: list[_Step] = []
    places: dict[Hashable, int] = {}
    same: dict[Value, Value] = {}
    for node in graph.nodes:
        op, inputs = node.op, [same.get(x, x) for x in node.inputs] if same else node.inputs
        if isinstance(op, Nested):
            place = places.setdefault((op.work(), *inputs), len(steps))
            if place < len(steps):
                first = steps[place]
                op, common = cast(Nested, first.op).joined(op)
                same.update(zip(node.outputs[:common], first.outputs))
                steps[place] = first._replace(
                    op=op, outputs=[*first.outputs, *node.outputs[common:]]
                )
                continue
        steps.append(_Step(node, op, inputs, node.outputs))
    return steps, [same.get(x, x) for x in graph.outputs]


def _needed(steps: list[_Step], results: list[Value]) -> list[_Step]:
    """As `Graph.pruned`, and a nested op also loses the outputs that nothing uses."""
    live, needed = set(results), []
    for step in reversed(steps):
        node, op, inputs, outputs = step
        if op.can_fail or not live.isdisjoint(outputs):
            if isinstance(op, Nested) and (narrow := op.narrowed([x in live for x in outputs])):
                op, taken, given = narrow
                step = _Step(node, op, [inputs[i] for i in taken], [outputs[i] for i in given])
            needed.append(step)
            live.update(step.inputs)
    return needed[::-1]


class Simplifier(Builder):
    """A builder that adds each op in its simplest form."""

    def __init__(self) -> None:
        super().__init__()
        self.line = current_site()  # of the node that is being simplified
        self.checked_again: set[Node] = set()  # nodes whose failures a later node would repeat
        self._seen: dict[Hashable, Sequence[Value]] = {}

    def site(self) -> Site:
        return self.line

    def copied(self, x: Value) -> Value:
        """A constant of another graph."""
        assert x.constant is not None
        return self.constant(x.constant, x.layout.kind)

    def apply(self, op: OpDef, *inputs: Value, **attrs: object) -> Value:
        """`emit`, for an op of one output."""
        return self.emit(op, inputs, attrs)[0]

    def emit(self, op: OpDef, inputs: Sequence[Value], attrs: Attrs) -> Sequence[Value]:
        key = (op, *inputs, *attrs.items()) if op.cacheable else object()
        if key not in self._seen:
            plan = op.plan(tuple([x.layout for x in inputs]), attrs)
            self._seen[key] = self._simplest(plan, inputs)
        return self._seen[key]

    def _simplest(self, plan: Plan, inputs: Sequence[Value]) -> Sequence[Value]:
        if plan.op.widens(plan.inputs):
            wide = [self.apply(WIDEN, x) if is_bfloat16(x.layout.dtype) else x for x in inputs]
            return self.emit(plan.op, wide, plan.attrs)
        if plan.op.expand:
            return self.call(plan.op.expand, inputs, plan.attrs)
        if folded := self._folded(plan, inputs):
            return folded
        rewrite = REWRITES.find(plan.op)
        if rewrite and (simpler := rewrite(self, plan, *inputs)):
            return [simpler] if isinstance(simpler, Value) else simpler
        return super().emit(plan.op, inputs, plan.attrs)

    def _folded(self, plan: Plan, inputs: Sequence[Value]) -> list[Value] | None:
        arrays = [x.constant for x in inputs if x.constant is not None]
        if len(arrays) < len(inputs) or plan.op.can_fail or isinstance(plan.op, Nested):
            return None
        if is_open([plan.attrs, *plan.outputs]):
            return None
        largest = inputs[0].layout.size if isinstance(plan.op, View) else _FOLDED_SIZE
        if any(x.size > min(largest, _FOLDED_SIZE) for x in plan.outputs):  # a broadcast is free
            return None
        layouts = tuple([layout_of(a, x.layout.kind) for a, x in zip(arrays, inputs)])
        outputs = tuple([contiguous(x.shape, x.dtype) for x in plan.outputs])
        results = plan.op.with_numpy(layouts, outputs, plan.attrs)(*arrays)
        results = results if isinstance(results, tuple) else (results,)
        return [self.constant(result, x.kind) for result, x in zip(results, plan.outputs)]
