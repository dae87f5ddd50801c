"""Rewrites that leave a function's meaning as it is: where buffers live, and what vectorises."""

import collections
import functools

from tape.adjoint import bounds, build, rules
from tape.adjoint.analysis import Memory, is_pure, prune, used_in
from tape.adjoint.ir import ONE, TRUE, ZERO, Block, Function, Node, Var, is_counted
from tape.adjoint.transform import Copier


def place_buffers(function: Function) -> None:
    """Lets each allocation in a loop use its buffers again.

    Only the enclosing loops' parameters can still point to an earlier one, so it is told to avoid
    those. If there are none, one buffer will do, made outside the loops that keep its size.
    """
    memory = Memory(function)

    def visit(block: Block, owners: list[Node]) -> None:
        for node in [*block.nodes]:
            for inner in node.blocks:
                visit(inner, [*owners, node])
            if node.op != "allocate":
                continue
            (pointer,), (size,) = node.outputs, node.inputs
            parameters = [x for each in block.outwards() for x in each.parameters]
            node.inputs += [x for x in parameters if memory.region(x) is memory.region(pointer)]
            depth = size.block.depth if size.block else 0
            loop = next((x for x in owners[depth:] if x.op == "loop"), None)
            if loop and not node.inputs[1:] and (home := loop.blocks[0].parent):
                block.nodes.remove(node)
                home.nodes.insert(home.nodes.index(loop), node)
                pointer.block = home

    visit(function.body, [])


def sink_into_branches(function: Function) -> None:
    """Gives a branch its own copy of the cheap values whose derivative only it needs.

    Then a turn that skips the branch, as a pair beyond a cutoff does, leaves nothing to reverse.
    """
    for block in [x for node in function.body.walk() for x in node.blocks]:
        for node in [x for x in block.nodes if x.op == "if"]:
            for side in node.blocks:
                _sink(block, side)


def _sink(block: Block, side: Block) -> None:
    wanted = {x for x in used_in([side]) if x.is_float}
    elsewhere = set(block.results)
    elsewhere.update(used_in(x for node in block.nodes for x in node.blocks if x is not side))
    moved: list[Node] = []
    for node in reversed(block.nodes):
        is_light = is_pure(node) and (node.op in build.CHEAP_OPS or node.op == "load")
        if is_light and node.outputs[0] in wanted and node.outputs[0] not in elsewhere:
            moved.append(node)
            wanted.update(x for x in node.inputs if x.is_float)
        elif not is_pure(node):
            elsewhere.update(node.inputs)
        elif node.outputs[0] in elsewhere or node.outputs[0] in wanted:
            places = rules.differentiable_places(node.op, node.inputs) * node.outputs[0].is_float
            elsewhere.update(node.inputs[place] for place in places)
    if not any(node.op == "load" for node in moved):
        return
    new = {node.outputs[0]: node.outputs[0].like(side) for node in moved}
    for node in moved:
        y = new[node.outputs[0]]
        y.node = Node(node.op, [*node.inputs], [y], side, node.line)  # the attr keeps it apart
        side.nodes.insert(0, y.node)
    lists = [xs for node in side.walk() for xs in (node.inputs, *[x.results for x in node.blocks])]
    for xs in side.results, *lists:
        xs[:] = [new.get(x, x) for x in xs]


def split_scatters(function: Function) -> Function:
    """The reverse of a stencil adds to neighbouring elements, so that each turn waits for the one
    before. All but one such addition move to loops of their own, and then each loop vectorises."""
    with build.new_function(function.line) as body:
        copier = _Splitter(function)
        copier.copy_block(function.body)
    return prune(Function(copier.inputs, copier.numbers, body, copier.results(), function.line))


class _Splitter(Copier):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._region = Memory(function).region
        self._held: dict[Node, tuple[Var, Var]] = {}  # a buffer for its terms, and the loop's index

    def copy(self, node: Node) -> None:
        if node in self._held:
            buffer, index = self._held[node]
            return build.store(buffer, self[index], self[node.inputs[2]])
        if node.op != "loop" or not (late := self._crowded(node)):
            return super().copy(node)
        body = node.blocks[0]
        others = dict.fromkeys(x.inputs[0] for x in body.nodes if x.op in ("load", "store"))
        pairs = [(a, b) for a in dict.fromkeys(x.inputs[0] for x in late) for b in others]
        pairs = [(a, b) for a, b in pairs if self._region(a) is self._region(b)]
        if any(a is b or b.block is body for a, b in pairs):
            return super().copy(node)
        tests = [build.pure("not_equal", self[a], self[b]) for a, b in pairs]
        sides = [functools.partial(self._split, node, each) for each in (late, [])]
        self.bind(node.outputs, build.branch(functools.reduce(build.both, tests, TRUE), *sides))

    def _crowded(self, loop: Node) -> list[Node]:
        """The additions to elements that are a constant distance from an earlier one's."""
        (body,) = loop.blocks
        if not is_counted(loop) or any(node.blocks or node.op == "call" for node in body.nodes):
            return []
        rows = collections.defaultdict[object, list[Node]](list)
        for node in body.nodes:
            if node.op == "accumulate" and node.inputs[0].block is not body:
                form = {x: c for x, c in node.inputs[1].form.items() if x}
                varying = [x for x in form if x.block is body]
                if varying == body.parameters[:1] and abs(form[varying[0]]) == 1:
                    rows[node.inputs[0], frozenset(form.items())].append(node)
        return [
            x for first, *rest in rows.values() for x in rest if x.inputs[1] is not first.inputs[1]
        ]

    def _split(self, loop: Node, late: list[Node]) -> list[Var]:
        count, index = self[loop.inputs[0]], loop.blocks[0].parameters[0]
        self._held = {x: (build.allocate(count, x.inputs[2].dtype), index) for x in late}
        self.copy_loop(loop)
        held, self._held = self._held, {}
        for node, (buffer, _) in held.items():
            form = node.inputs[1].form
            rest = bounds.substituted(form, index, {})
            start = functools.reduce(
                build.add, [build.multiply(self[x or ONE], c) for x, c in rest.items()], ZERO
            )

            def add_one(i: Var) -> None:
                place = build.add(start, build.multiply(i, form[index]))  # noqa: B023
                build.store(self[node.inputs[0]], place, build.load(buffer, i), "accumulate")  # noqa: B023

            build.loop(count, add_one)
        return [*map(self.__getitem__, loop.outputs)]
