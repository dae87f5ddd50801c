"""Finds the inputs that a graph changes only in part, and so can change where they lie."""

from collections.abc import Mapping, Sequence

from tape.compiler.graph import Graph, Node, Value
from tape.kernels.runtime.buffers import POOLED_FROM


def chains(graph: Graph, updates: Mapping[int, int]) -> dict[int, list[Node]]:
    """For each output that is a large input with parts replaced, the nodes that replace them."""
    found = {}
    for output, source in updates.items():
        x, chain = graph.outputs[output], []
        while x.node and x.node.op.updates_first(x.node.attrs):
            chain.append(x.node)
            x = x.node.inputs[0]
        if chain and x is graph.inputs[source] and x.layout.nbytes >= POOLED_FROM:
            found[output] = chain[::-1]
    return found


def versions(chain: Sequence[Node]) -> list[Value]:
    """The input, and what each node makes of it."""
    return [chain[0].inputs[0], *[node.outputs[0] for node in chain]]
