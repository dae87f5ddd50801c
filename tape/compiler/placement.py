"""Finds where each value lies. A view is no work: it is a place in the memory of its root,
which is an input, a constant or the result of an op that does work."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tape.compiler.graph import Graph, Node, Value
from tape.compiler.resizing import resized_op
from tape.core.definition import Attrs, Layouts, OpDef
from tape.core.families import Elementwise, View
from tape.core.location import current_site
from tape.core.sizes import NO_SIZES, Sizes
from tape.kernels.runtime.layout import Kind, Layout, contiguous, layout, layout_of

_COPY = Elementwise("Copy", "cast", np.array, lambda x: (x.dtype, x.dtype), 1, register=False)
_SMALL = 8  # how many times smaller than its root a view must be, to be worth copying


class Place(NamedTuple):
    root: Value
    offset: int
    layout: Layout
    is_whole: bool  # whether it is all of a contiguous root, in order


class Places(dict[Value, Place]):
    """Those of a graph's values, for inputs of these layouts, and these values of open sizes."""

    def __init__(self, inputs: Sequence[Value], layouts: Sequence[Layout], sizes: Sizes) -> None:
        super().__init__(
            {x: Place(x, 0, like, like.contiguous) for x, like in zip(inputs, layouts)}
        )
        self.sizes, self._inputs, self._views = sizes, inputs, list[Node]()

    def __missing__(self, x: Value) -> Place:
        """A constant, or a node's own result."""
        if x.constant is None:
            like = contiguous(self.sizes(x.layout).shape, x.layout.dtype)
        else:
            like = layout_of(x.constant, x.layout.kind)
        place = self[x] = Place(x, 0, like, like.contiguous)
        return place

    def layouts(self, values: Iterable[Value]) -> Layouts:
        return tuple([self[x].layout for x in values])

    def op(self, node: Node) -> tuple[OpDef, Attrs]:
        """A node's op and attrs, for these sizes."""
        return resized_op(node.op, self.sizes), self.sizes(node.attrs)

    def add_view(self, node: Node) -> bool:
        """Places the result of a view, unless that takes a copy."""
        (x,), source = node.outputs, self[node.inputs[0]]
        assert isinstance(node.op, View)
        if not (view := node.op.restride(source.layout, self.sizes(node.attrs))):
            return False
        shape, strides, offset = view
        kind = Kind.BORROWED if source.layout.kind is Kind.BORROWED else x.layout.kind
        like = layout(shape, x.layout.dtype, strides, kind)
        is_whole = like.contiguous and like.size == self[source.root].layout.size
        self[x] = Place(source.root, source.offset + offset, like, is_whole)
        self._views.append(node)
        return True

    def resized(self, layouts: Sequence[Layout], sizes: Sizes) -> "Places | None":
        """The same views for other sizes, if all are still views, and whole if they were."""
        new = Places(self._inputs, layouts, sizes)
        if not all(map(new.add_view, self._views)):
            return None
        return new if all(place.is_whole >= self[x].is_whole for x, place in new.items()) else None


def place(
    graph: Graph, layouts: Sequence[Layout], dense: Collection[int], sizes: Sizes = NO_SIZES
) -> tuple[Graph, Places]:
    """The graph with only the nodes that do work, and every value's place.

    An output is copied if it lies in borrowed memory, or is listed in `dense` and is not.
    """
    places = Places(graph.inputs, layouts, sizes)
    updated = {node.inputs[0] for node in graph.nodes if node.op.updates_first(node.attrs)}

    def pins(view: Node) -> bool:
        """Whether it is a small part of a root that could else be updated in place."""
        root = places[view.inputs[0]].root
        return root in updated and _SMALL * view.outputs[0].layout.size <= root.layout.size

    nodes = [
        node
        for node in graph.nodes
        if not isinstance(node.op, View) or pins(node) or not places.add_view(node)
    ]

    outputs = list(graph.outputs)
    for index, x in enumerate(outputs):
        if places[x].layout.kind is Kind.BORROWED or (index in dense and not places[x].is_whole):
            site = x.node.site if x.node else current_site()
            nodes.append(Node(_COPY, [x], {}, [x.layout], site, None))
            outputs[index] = nodes[-1].outputs[0]
    return Graph(graph.inputs, nodes, outputs), places
