"""A compiled graph, as users see it."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from tape.compiler import graph as compiler
from tape.compiler.compile import Executable
from tape.compiler.graph import Value
from tape.compiler.loop import Loop
from tape.core import dot
from tape.core.families import View
from tape.core.location import Location, locate
from tape.kernels.runtime.layout import DType, Shape


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One value: an "Input", a "Constant", or an op's output. An op has a node for each."""

    index: int
    op: str
    inputs: tuple["Node", ...]
    attrs: Mapping[str, Any]
    shape: Shape
    dtype: DType
    location: Location | None
    kernel: int | None  # fused nodes share one; a view has none

    def __repr__(self) -> str:
        arguments = [f"%{x.index}" for x in self.inputs]
        arguments += [f"{name}={_brief(value)}" for name, value in self.attrs.items()]
        text = f"%{self.index}: {self.dtype}{list(self.shape)} = {self.op}({', '.join(arguments)})"
        return f"{text}  # {self.location}" if self.location else text


def _brief(attr: object) -> str:
    if isinstance(attr, list):
        return f"[{', '.join(map(_brief, attr))}]"
    return f"<{len(attr)} nodes>" if isinstance(attr, Graph) else repr(attr)


@dataclasses.dataclass(frozen=True, repr=False)
class Graph:
    """`nodes` are the ops, in order. `outputs` are the results and then variables' new values."""

    inputs: list[Node]
    constants: list[Node]
    nodes: list[Node]
    outputs: list[Node]

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        results = ", ".join(f"%{x.index}" for x in self.outputs)
        return "\n".join(
            [*map(repr, self.inputs + self.constants + self.nodes), f"return {results}"]
        )

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""

        def label(x: Node) -> str:
            return f"{x.op}\n{x.dtype}{list(x.shape)}" + (f"\n{x.location}" if x.location else "")

        boxes = {x.index: label(x) for x in self.nodes}
        ovals = {x.index: label(x) for x in self.inputs + self.constants}
        return dot.digraph(boxes, ovals, [(x.index, y.index) for y in self.nodes for x in y.inputs])


def describe(executable: Executable) -> Graph:
    graph = executable.graph
    kernels = {node: number for number, unit in enumerate(executable.units) for node in unit.nodes}
    for user in reversed(graph.nodes):  # an op without a unit is computed by those that use it
        for maker in filter(None, (x.node for x in user.inputs)):
            if user in kernels and not isinstance(maker.op, View):
                kernels.setdefault(maker, kernels[user])
    return _described(graph, kernels)


def _attrs(node: compiler.Node) -> dict[str, Any]:
    """Those of a loop or a branch include the graphs within it."""
    op = node.op
    graphs = [_described(x, {}) for x in op.graphs] if isinstance(op, compiler.Nested) else []
    if isinstance(op, Loop):
        return {"length": op.form.length, "reverse": op.form.reverse, "body": graphs[0]}
    return {"graphs": graphs} if graphs else dict(node.attrs)


def _described(graph: compiler.Graph, kernels: Mapping[compiler.Node, int]) -> Graph:
    shown: dict[Value, Node] = {}
    attrs_of = functools.cache(_attrs)

    def show(x: Value) -> Node:
        if x not in shown:
            shape, dtype, node = x.layout.shape, x.layout.dtype, x.node
            if node:
                inputs, line = tuple(map(show, node.inputs)), locate(node.site)
                op, attrs, kernel = node.op.name, attrs_of(node), kernels.get(node)
                shown[x] = Node(len(shown), op, inputs, attrs, shape, dtype, line, kernel)
            else:
                op = "Input" if x.constant is None else "Constant"
                attrs = {} if x.constant is None or shape else {"value": x.constant.item()}
                shown[x] = Node(len(shown), op, (), attrs, shape, dtype, None, None)
        return shown[x]

    inputs = [*map(show, graph.inputs)]
    nodes = [show(x) for node in graph.nodes for x in node.outputs]
    outputs = [*map(show, graph.outputs)]
    return Graph(inputs, [shown[x] for x in shown if x.constant is not None], nodes, outputs)
