"""What pointers may point to, which values carry a derivative, and which are needed at all."""

import collections
from collections.abc import Hashable, Iterable, Iterator

from tape.adjoint import rules
from tape.adjoint.ir import IMPURE_OPS, Block, Foreign, Function, Node, Var, flows


def reachable(
    edges: Iterable[tuple[Hashable, Hashable]], starts: Iterable[Hashable]
) -> set[Hashable]:
    following = collections.defaultdict(list)
    for source, target in edges:
        following[source].append(target)
    pending = [*starts]
    reached = set(pending)
    while pending:
        new = [x for x in following.pop(pending.pop(), ()) if x not in reached]
        reached.update(new)
        pending += new
    return reached


class Memory:
    """Pointers that may ever be equal are in one *region*, which one of them stands for."""

    def __init__(self, function: Function) -> None:
        nodes = [*function.body.walk()]
        self._flows = [(a, b) for node in nodes for a, b in flows(node) if a.is_pointer]
        pushed = {x.attr: x.inputs[0] for x in nodes if x.op == "push" and x.inputs[0].is_pointer}
        self._flows += [
            (pushed[x.attr], x.outputs[0]) for x in nodes if x.op == "pop" and x.attr in pushed
        ]
        self._merged: dict[Var, Var] = {}
        for a, b in self._flows:
            if self.region(a) is not self.region(b):
                self._merged[self.region(b)] = self.region(a)
        self._written = {x for node in nodes for x in written_by(node)}

    def region(self, x: Var) -> Var:
        """A scalar stands for itself."""
        while x in self._merged:
            x = self._merged[x]
        return x

    def is_written(self, origin: Var) -> bool:
        """Whether anything may write to the buffer that an argument or an allocation gave."""
        return not self._written.isdisjoint(reachable(self._flows, [origin]))


def written_by(node: Node) -> list[Var]:
    if isinstance(node.attr, Foreign) and node.attr.writes:
        return [x for x in node.inputs if x.is_pointer]
    return node.inputs[:1] if node.op in ("store", "accumulate") else []


class Activity:
    """The floats, regions and slots that depend on a chosen input and lead to a chosen result."""

    def __init__(self, function: Function, inputs: Iterable[int], results: Iterable[int]) -> None:
        self.memory = memory = Memory(function)
        edges = [edge for node in function.body.walk() for edge in self._edges(node)]
        starts = [memory.region(function.inputs[i].pointer) for i in inputs]
        ends = [memory.region(function.results[i].pointer) for i in results]
        self._varied = reachable(edges, starts)
        self._active = self._varied & reachable([(b, a) for a, b in edges], ends)

    def __contains__(self, x: object) -> bool:
        return (self.memory.region(x) if isinstance(x, Var) else x) in self._active

    def is_varied(self, x: Var) -> bool:
        return self.memory.region(x) in self._varied

    def _edges(self, node: Node) -> Iterator[tuple[Hashable, Hashable]]:
        ins, outs = ([*map(self.memory.region, xs)] for xs in (node.inputs, node.outputs))
        if node.blocks:
            yield from [(a, b) for a, b in flows(node) if a.is_float and not a.is_pointer]
        elif node.op == "call":
            targets = [*outs, *map(self.memory.region, written_by(node))]
            yield from [(a, b) for a in ins for b in targets if a.is_float and b.is_float]
        elif node.op in ("store", "accumulate"):
            yield from [(ins[2], ins[0])] * ins[2].is_float
        elif node.op == "push":
            yield from [(ins[0], node.attr)] * ins[0].is_float
        elif not outs or not outs[0].is_float or node.op == "allocate":
            return
        elif node.op in ("load", "pop"):
            yield ins[0] if ins else node.attr, outs[0]
        else:
            yield from [(ins[i], outs[0]) for i in rules.differentiable_places(node.op, ins)]


def prune(function: Function) -> Function:
    """Removes whatever neither the results nor a check or a foreign call depend on."""
    memory = Memory(function)
    needs: list[tuple[Hashable, Hashable]] = []  # each thing, with one that it needs
    roots: list[Hashable] = [x for buffer in function.results for x in buffer]
    roots += [(memory.region(x.pointer),) for x in function.results]  # the contents of a region

    def visit(block: Block, owner: Node | None) -> None:
        for node in block.nodes:
            inputs = node.inputs[:1] if node.blocks else node.inputs
            inputs = [*inputs, node.blocks[0].results[0]] if node.op == "loop" else inputs
            needs.extend((node, x) for x in (*inputs, owner))
            needs.extend((x, node) for x in node.outputs)
            needs.extend((b, a) for a, b in flows(node))
            needs.extend(((memory.region(x),), node) for x in written_by(node))
            if node.op in ("load", "call"):
                needs.extend((node, (memory.region(x),)) for x in inputs if x.is_pointer)
            elif node.op in ("push", "pop"):
                needs.extend([(node, node.attr), (node.attr, node)])
            if node.op == "check" or getattr(node.attr, "has_effects", False):
                roots.append(node)
            for inner in node.blocks:
                visit(inner, node)

    visit(function.body, None)
    _keep(function.body, reachable(needs, roots))
    return function


def _keep(block: Block, live: set[Hashable]) -> None:
    block.nodes = [node for node in block.nodes if node in live]
    for node in block.nodes:
        lists = [node.outputs, *[inner.results for inner in node.blocks]]
        kept = [x in live for x in node.outputs]
        if node.op == "loop":
            parameters = node.blocks[0].parameters
            lists += node.inputs, parameters
            kept = [i == 0 or kept[i] or x in live for i, x in enumerate(parameters)]
        for xs in lists if node.blocks else ():
            xs[:] = [x for x, is_kept in zip(xs, kept) if is_kept]
        for inner in node.blocks:
            _keep(inner, live)


def used_in(blocks: Iterable[Block]) -> list[Var]:
    """The variables from outside that some sibling blocks use."""
    used: list[Var] = []
    for block in blocks:
        inner = [x for node in block.walk() for x in node.blocks]
        mentioned = [x for node in block.walk() for x in node.inputs]
        mentioned += [x for each in (block, *inner) for x in each.results]
        used += [x for x in mentioned if x.block and x.block.depth < block.depth]
    return [*dict.fromkeys(used)]


def accumulator(loop: Node, place: int) -> set[Var]:
    """If a loop only ever adds to what it carries at a place, all the versions of that sum."""
    (body,) = loop.blocks
    nodes, start = [*body.walk()], body.parameters[place]
    edges = [edge for node in nodes for edge in flows(node)]
    sums = [node for node in nodes if node.op in ("add", "sum", "subtract", "where")]
    edges += [(x, node.outputs[0]) for node in sums for x in node.inputs]
    versions = {x for x in reachable(edges, [start]) if isinstance(x, Var)}
    allowed = {
        "add": [[True, False], [False, True]], "sum": [[True, False], [False, True]],
        "subtract": [[True, False]], "where": [[False, True, True]],
    }  # fmt: skip
    for node in nodes:
        among = [x in versions for x in (node.inputs[:1] if node.blocks else node.inputs)]
        if any(among) and among not in allowed.get(node.op, ()):
            return set()
        if any(b in versions and a not in versions for a, b in flows(node)):
            return set()
    ends = [index for index, x in enumerate(body.results) if x in versions]
    return versions if ends == [place] and not start.is_pointer else set()


def is_pure(node: Node) -> bool:
    """Whether it gives the same whenever it runs."""
    return node.op not in IMPURE_OPS or (node.op == "load" and node.inputs[0].is_input)
