"""A graph with open sizes, for given values of them."""

import weakref

from tape.compiler.graph import Graph, Nested, Node, Value
from tape.core.definition import OpDef
from tape.core.sizes import Sizes, is_open

_ops: weakref.WeakKeyDictionary[Sizes, dict[OpDef, OpDef]] = weakref.WeakKeyDictionary()


def resized(graph: Graph, sizes: Sizes) -> Graph:
    """It is the graph itself if none of its sizes is open."""
    if not sizes.values or not has_open_sizes(graph):
        return graph
    new = {x: Value(sizes(x.layout), None) for x in graph.inputs}
    nodes = []
    for node in graph.nodes:
        inputs, layouts = (
            [new.get(x, x) for x in node.inputs],
            [sizes(x.layout) for x in node.outputs],
        )
        op = resized_op(node.op, sizes)
        nodes.append(Node(op, inputs, sizes(node.attrs), layouts, node.site, None))
        new.update(zip(node.outputs, nodes[-1].outputs))
    return Graph([new[x] for x in graph.inputs], nodes, [new.get(x, x) for x in graph.outputs])


def resized_op(op: OpDef, sizes: Sizes) -> OpDef:
    if not sizes.values or not isinstance(op, Nested):
        return op
    if op not in (known := _ops.setdefault(sizes, {})):
        known[op] = op.resized(sizes)
    return known[op]


def has_open_sizes(graph: Graph) -> bool:
    return any(is_open(x.layout) for x in graph.inputs) or any(map(has_open_size, graph.nodes))


def has_open_size(node: Node) -> bool:
    """A nested op may have one within."""
    layouts = [x.layout for x in (*node.inputs, *node.outputs)]
    return is_open([node.attrs, *layouts]) or isinstance(node.op, Nested)
