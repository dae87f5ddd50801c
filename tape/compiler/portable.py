"""A graph as flat lists, since pickling its linked nodes would recurse as deep as it is long."""

from tape.compiler.graph import Graph, Node, Value
from tape.kernels.runtime.layout import Layout


class Portable:
    def __init__(self, graph: Graph) -> None:
        used = [x for node in graph.nodes for x in node.inputs] + graph.outputs
        constants = [*dict.fromkeys(x for x in used if x.constant is not None)]
        made = [x for node in graph.nodes for x in node.outputs]
        number = {x: index for index, x in enumerate(graph.inputs + constants + made)}
        self.sources = [(x.layout, x.constant) for x in graph.inputs + constants]
        self.nodes = [
            (node.op, [number[x] for x in node.inputs], node.attrs, _layouts(node), node.site)
            for node in graph.nodes
        ]
        self.outputs = [number[x] for x in graph.outputs]

    def graph(self) -> Graph:
        values, nodes = [Value(like, None) for like, _ in self.sources], []
        for value, (_, constant) in zip(values, self.sources):
            value.constant = constant
        inputs = [x for x in values if x.constant is None]
        for op, numbers, attrs, layouts, site in self.nodes:
            nodes.append(Node(op, [values[n] for n in numbers], attrs, layouts, site, None))
            values += nodes[-1].outputs
        return Graph(inputs, nodes, [values[n] for n in self.outputs])


def _layouts(node: Node) -> list[Layout]:
    return [x.layout for x in node.outputs]
