"""Rewrites that leave a function's meaning as it is: where buffers and values live."""

from tape.adjoint import build, rules
from tape.adjoint.analysis import Memory, is_pure, used_in
from tape.adjoint.ir import PRANGE, Block, Function, Node


def place_buffers(function: Function) -> None:
    """Lets each allocation in a loop use its buffers again.

    Only the enclosing loops' parameters can still point to an earlier one, so it is told to avoid
    those. If there are none, one buffer will do, made outside the loops that keep its size,
    but inside any `prange`.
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
            depth = max([depth, *[i + 1 for i, x in enumerate(owners) if x.attr == PRANGE]])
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
