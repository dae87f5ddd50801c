"""Rebuilds a graph with less in it: composites expanded, constants folded, repeats shared, and
each op rewritten by its entry in `REWRITES`."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from tape.compiler.graph import Builder, Graph, Value
from tape.core.definition import Attrs, OpDef, Plan, Table
from tape.core.families import View
from tape.core.location import Site, current_site
from tape.kernels.runtime.layout import contiguous, layout_of

# `rewrite(simplifier, plan, *inputs)` emits a simpler form of an op and gives its outputs, or
# gives None to keep the op.
Rewrite: TypeAlias = Callable[..., Value | Sequence[Value] | None]

REWRITES: Table[Rewrite] = Table()

_FOLDED_SIZE = 1 << 16  # a larger constant costs more to keep than to compute


def simplify(graph: Graph) -> Graph:
    simplifier = Simplifier()
    new = {x: simplifier.argument(x.layout) for x in graph.inputs}

    def renamed(x: Value) -> Value:
        if x not in new:
            assert x.constant is not None
            new[x] = simplifier.constant(x.constant, x.layout.kind)
        return new[x]

    for node in graph.pruned().nodes:
        simplifier.line = node.site
        attrs = {k: simplify(x) if isinstance(x, Graph) else x for k, x in node.attrs.items()}
        new.update(zip(node.outputs, simplifier.emit(node.op, [*map(renamed, node.inputs)], attrs)))
    return Graph(simplifier.inputs, simplifier.nodes, [*map(renamed, graph.outputs)]).pruned()


class Simplifier(Builder):
    """A builder that adds each op in its simplest form."""

    def __init__(self) -> None:
        super().__init__()
        self.line = current_site()  # of the node that is being simplified
        self._seen: dict[Hashable, Sequence[Value]] = {}

    def site(self) -> Site:
        return self.line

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
        if len(arrays) < len(inputs) or plan.op.can_fail:
            return None
        largest = inputs[0].layout.size if isinstance(plan.op, View) else _FOLDED_SIZE
        if any(x.size > min(largest, _FOLDED_SIZE) for x in plan.outputs):  # a broadcast is free
            return None
        layouts = tuple([layout_of(a, x.layout.kind) for a, x in zip(arrays, inputs)])
        outputs = tuple([contiguous(x.shape, x.dtype) for x in plan.outputs])
        results = plan.op.with_numpy(layouts, outputs, plan.attrs)(*arrays)
        results = results if isinstance(results, tuple) else (results,)
        return [self.constant(result, x.kind) for result, x in zip(results, plan.outputs)]
