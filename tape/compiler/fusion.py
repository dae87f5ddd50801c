"""Divides a graph's nodes into units, each of which becomes one kernel, and puts them in order.

A group of elementwise ops and reductions runs as one loop over a common shape, its `space`.
Groups never span two turns of a Python loop, so each turn makes the same kernels.
"""

import dataclasses
import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tape.compiler.backend import Backend
from tape.compiler.graph import Graph, Node, Value
from tape.compiler.placement import Places
from tape.core.families import Elementwise, Reduction
from tape.core.location import turn_lengths
from tape.kernels.plan.nesting import CHEAP
from tape.kernels.runtime import threads
from tape.kernels.runtime.layout import Shape

_REPEATED = 8  # turns of a loop, from which its ops are worth compiling for however small
_MAX_GROUP = 96  # nodes
_MAX_TURN = 512  # nodes; the search for merges is quadratic in this
_MAX_RECOMPUTED = 8  # nodes
_SIBLINGS = 3  # how many earlier readers of a value an op may try to join
_SERIAL_SIZE = 1 << 15  # elements that one thread may as well do alone


@dataclasses.dataclass(eq=False)
class Unit:
    """A single node, or a group."""

    nodes: list[Node]
    space: Shape | None = None  # of a group
    # Sets of the nodes of a turn, as bits: the unit's own, and those that run before and after it.
    members: int = 0
    before: int = 0
    after: int = 0
    apart: int = 0  # those that cannot share its loop, since it reads their results out of order
    reduces: bool = False
    folds_rows: bool = False  # whether one of its reductions gives a result after each row

    @property
    def is_group(self) -> bool:
        return self.space is not None


def _body(node: Node) -> str | None:
    return node.op.body if isinstance(node.op, Elementwise) else None


def _row(space: Shape) -> Shape:
    return (*space[:-1], 1)


def _takes_as_rows(a: Unit, b: Unit) -> bool:
    """Whether `b` is elementwise on the results of a reduction of rows in `a`."""
    return a.folds_rows and not b.reduces and b.space == _row(a.space or ())


def _can_merge(a: Unit, b: Unit) -> bool:
    """Whether one loop can do both groups."""
    members = a.members | b.members
    between = (a.before | b.before) & (a.after | b.after) & ~members
    if between or (a.apart | b.apart) & members or len(a.nodes) + len(b.nodes) > _MAX_GROUP:
        return False
    return a.space == b.space or _takes_as_rows(a, b) or _takes_as_rows(b, a)


class Schedule:
    """The units in the order in which they run. A graph that `repeats` is the body of a loop."""

    def __init__(
        self, graph: Graph, places: Places, backend: Backend, repeats: bool = False
    ) -> None:
        self.places, self.backend = places, backend
        self._outputs = {places[x].root for x in graph.outputs}
        self._users: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for x in node.inputs:
                self._users[places[x].root].append(node)
        self._spaces: dict[Node, Shape] = {}  # of the nodes that may fuse
        visits = Counter(line for line, _ in itertools.groupby(n.site[2] for n in graph.nodes))
        for node in graph.nodes:
            self._consider_fusing(node, repeats or visits[node.site[2]] >= _REPEATED)
        self._order = {node: index for index, node in enumerate(graph.nodes)}
        fallible = [node for node in graph.nodes if node.op.can_fail]
        self._follows = dict(zip(fallible[1:], fallible))  # a guard may protect what comes next

        # The values that are not stored, because their users compute them, and in how many ops.
        self.inlined: dict[Value, int] = {}
        for node in graph.nodes:
            self._join_product(node)
        for node in graph.nodes:
            self._consider_recomputing(node)
        nodes = [node for node in graph.nodes if node.outputs[0] not in self.inlined]
        self._units = {node: Unit([node], self._spaces.get(node)) for node in nodes}
        lines, rest = (n.site[2] if n in self._spaces else None for n in nodes), iter(nodes)
        for length in turn_lengths(lines, _MAX_TURN):
            self._merge_within([*itertools.islice(rest, length)])
        is_fused = any(unit.nodes[1:] for unit in self._units.values())
        self.units = self._sorted(nodes) if is_fused else [*self._units.values()]

    def is_native(self, node: Node, places: Places | None = None) -> bool:
        """Whether the backend can make a node part of a program."""
        places = self.places if places is None else places
        (op, attrs), inputs = places.op(node), places.layouts(node.inputs)
        return self.backend.supports(op, inputs, places.layouts(node.outputs), attrs)

    def reads(self, node: Node) -> Sequence[Value]:
        """A node's inputs, with those that it computes itself replaced by their own."""
        if self.inlined.keys().isdisjoint(node.inputs):
            return node.inputs
        return [x for x in self._uses(node) if x not in self.inlined]

    def _consider_fusing(self, node: Node, is_repeated: bool) -> None:
        """An op repays fusing if it is large, is in a loop, or works on a fused op's rows."""
        if not isinstance(node.op, Elementwise | Reduction):
            return
        extent = (node.inputs if isinstance(node.op, Reduction) else node.outputs)[0].layout
        per_row = extent.shape[-1:] == (1,) and any(x.node in self._spaces for x in node.inputs)
        repays = extent.size >= self.backend.fused_from or is_repeated or per_row
        if repays and extent.size and self.is_native(node):
            self._spaces[node] = extent.shape

    def _join_product(self, node: Node) -> None:
        """Moves an addition into the product that makes one of its terms, where it is free."""
        if node not in self._spaces or _body(node) != "add":
            return
        out = node.outputs[0].layout
        for x, other in sorted(itertools.permutations(node.inputs), key=self._latest):
            is_private = len(self._users[x]) == 1 and x not in self._outputs
            fits = is_private and x.layout is out and other.layout.dtype == out.dtype
            if fits and x.node and x.node.op.takes_addend and self.is_native(x.node):
                del self._spaces[node]
                self.inlined[x] = 1
                return

    def _latest(self, pair: tuple[Value, ...]) -> int:
        return -self._order.get(pair[0].node, -1)  # type: ignore[arg-type]

    def _consider_recomputing(self, node: Node) -> None:
        """Cheap arithmetic on inputs that it broadcasts costs less to redo than to store."""
        x = node.outputs[0]
        if node not in self._spaces or _body(node) not in CHEAP:
            return
        cost = 1 + sum(self.inlined.get(y, 0) for y in node.inputs)
        spreads = all(y in self.inlined or 4 * y.layout.size <= x.layout.size for y in node.inputs)
        stays_in_loops = x not in self._outputs and all(
            self._spaces.get(user) == x.layout.shape
            and all(y is x or self.places[y].root is not x for y in user.inputs)
            for user in self._users[x]
        )
        if spreads and stays_in_loops and cost <= _MAX_RECOMPUTED:
            self.inlined[x] = cost

    def _makers(self, node: Node) -> list[Node]:
        """The nodes that must have run before this one."""
        roots = (self.places[x].root for x in self.reads(node))
        makers = [root.node for root in roots if root.node]
        return [*makers, self._follows[node]] if node in self._follows else makers

    def _uses(self, node: Node) -> Iterator[Value]:
        """A node's inputs, and those of the inputs that it computes itself."""
        for x in node.inputs:
            yield x
            if x in self.inlined and x.node:
                yield from self._uses(x.node)

    def _merge_within(self, turn: list[Node]) -> None:
        fusible = [node for node in turn if node in self._spaces]
        if len(fusible) < 2:
            return
        units, inside = self._units, set(turn)
        edges = [(m, node) for node in turn for m in self._makers(node) if m in inside]
        for place, node in enumerate(turn):
            units[node].members = 1 << place
        for node in fusible:
            unit = units[node]
            unit.reduces, unit.folds_rows = isinstance(node.op, Reduction), self._folds_rows(node)
            for x in self.reads(node):
                if (maker := self.places[x].root.node) in inside and not self._streams(x):
                    unit.apart |= units[maker].members
        for maker, node in edges:
            units[node].before |= units[maker].before | units[maker].members
        for maker, node in reversed(edges):
            units[maker].after |= units[node].after | units[node].members

        # First each op with its inputs' makers, then ops that read the same large input. The
        # nearest go first, or the forward pass would compute, and keep, half of the backward one.
        pairs = [(a, b) for a, b in edges if a in self._spaces and b in self._spaces]
        pairs.sort(key=lambda pair: self._order[pair[1]] - self._order[pair[0]])
        pairs *= 2  # work on rows can join a loop only once that holds their reduction
        readers: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in fusible:
            for x in dict.fromkeys(self._uses(node)):
                if x.layout.shape == self._spaces[node]:
                    pairs += [(other, node) for other in readers[x][-_SIBLINGS:]]
                    readers[x].append(node)
        alive = {units[node] for node in turn}
        for first, second in pairs:
            a, b = units[first], units[second]
            if a is not b and _can_merge(a, b):
                self._merge(a, b, alive)

    def _folds_rows(self, node: Node) -> bool:
        """Whether it reduces the last axis alone, with rows enough for the threads to share."""
        space, row = self._spaces[node], node.outputs[0].layout.shape
        rows_suffice = math.prod(row) >= 2 * threads.count or math.prod(space) <= _SERIAL_SIZE
        return isinstance(node.op, Reduction) and row == _row(space) and rows_suffice

    def _streams(self, x: Value) -> bool:
        """Whether the loop that makes a value could go on to use it."""
        node = x.node
        if node is None or node not in self._spaces:
            return False
        return isinstance(node.op, Elementwise) or self._folds_rows(node)

    def _merge(self, a: Unit, b: Unit, alive: set[Unit]) -> None:
        members = a.members | b.members
        before, after = (a.before | b.before) & ~members, (a.after | b.after) & ~members
        a.nodes = sorted(a.nodes + b.nodes, key=self._order.__getitem__)
        a.space = b.space if _takes_as_rows(b, a) else a.space
        a.members, a.before, a.after, a.apart = members, before, after, a.apart | b.apart
        a.reduces, a.folds_rows = a.reduces or b.reduces, a.folds_rows or b.folds_rows
        self._units.update(dict.fromkeys(b.nodes, a))
        alive.remove(b)
        for unit in alive:
            if unit.members & after:
                unit.before |= before | members
            elif unit.members & before:
                unit.after |= after | members

    def _sorted(self, nodes: list[Node]) -> list[Unit]:
        """Each unit as near as it can be to where its last node was."""
        waits: dict[Unit, set[Unit]] = {self._units[node]: set() for node in nodes}
        frees: defaultdict[Unit, list[Unit]] = defaultdict(list)
        for node in nodes:
            unit = self._units[node]
            for other in map(self._units.__getitem__, self._makers(node)):
                if other is not unit and other not in waits[unit]:
                    waits[unit].add(other)
                    frees[other].append(unit)
        ready = [(self._order[unit.nodes[-1]], unit) for unit, wait in waits.items() if not wait]
        heapq.heapify(ready)
        ordered = []
        while ready:
            ordered.append(unit := heapq.heappop(ready)[1])
            for other in frees[unit]:
                waits[other].remove(unit)
                if not waits[other]:
                    heapq.heappush(ready, (self._order[other.nodes[-1]], other))
        assert len(ordered) == len(waits)
        return ordered
