"""Finds where each value lies. A view is no work: it is a place in the memory of its root,
which is an input, a constant or the result of an op that does work."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tape.compiler.graph import Graph, Node, Value
from tape.core.definition import Layouts
from tape.core.families import Elementwise, View
from tape.core.location import current_site
from tape.kernels.runtime.layout import Kind, Layout, contiguous, layout, layout_of

_COPY = Elementwise("Copy", "cast", np.array, lambda x: (x.dtype, x.dtype), 1, register=False)
_SMALL = 8  # how many times smaller than its root a view must be, to be worth copying


class Place(NamedTuple):
    root: Value
    offset: int
    layout: Layout

    @property
    def is_whole(self) -> bool:
        """Whether it is all of a contiguous root, in order."""
        return self.layout.contiguous and self.layout.size == self.root.layout.size


class Places(dict[Value, Place]):
    def __missing__(self, x: Value) -> Place:
        """A constant, or a node's own result."""
        if x.constant is None:
            self[x] = Place(x, 0, contiguous(x.layout.shape, x.layout.dtype))
        else:
            self[x] = Place(x, 0, layout_of(x.constant, x.layout.kind))
        return self[x]

    def layouts(self, values: Iterable[Value]) -> Layouts:
        return tuple([self[x].layout for x in values])


def place(graph: Graph, layouts: Sequence[Layout], dense: Collection[int]) -> tuple[Graph, Places]:
    """The graph with only the nodes that do work, and every value's place.

    An output is copied if it lies in borrowed memory, or is listed in `dense` and is not.
    """
    places = Places({x: Place(x, 0, like) for x, like in zip(graph.inputs, layouts)})
    nodes = []
    updated = {node.inputs[0] for node in graph.nodes if node.op.updates_first(node.attrs)}

    def pins(view: Node) -> bool:
        """Whether it is a small part of a root that could else be updated in place."""
        root = places[view.inputs[0]].root
        return root in updated and _SMALL * view.outputs[0].layout.size <= root.layout.size

    for node in graph.nodes:
        op = node.op
        if (
            isinstance(op, View)
            and not pins(node)
            and (view := op.restride(places[node.inputs[0]].layout, node.attrs))
        ):
            (x,), source, (shape, strides, offset) = node.outputs, places[node.inputs[0]], view
            kind = Kind.BORROWED if source.layout.kind is Kind.BORROWED else x.layout.kind
            like = layout(shape, x.layout.dtype, strides, kind)
            places[x] = Place(source.root, source.offset + offset, like)
        else:
            nodes.append(node)

    outputs = list(graph.outputs)
    for index, x in enumerate(outputs):
        if places[x].layout.kind is Kind.BORROWED or (index in dense and not places[x].is_whole):
            site = x.node.site if x.node else current_site()
            nodes.append(Node(_COPY, [x], {}, [x.layout], site, None))
            outputs[index] = nodes[-1].outputs[0]
    return Graph(graph.inputs, nodes, outputs), places
