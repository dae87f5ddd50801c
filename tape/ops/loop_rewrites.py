"""The compiler's rewrite of a loop, which moves work out of its body: before it, or after it."""

from collections.abc import Sequence

from tape.compiler.body import Body
from tape.compiler.graph import Graph, Nested, Node, Value
from tape.compiler.loop import Loop
from tape.compiler.simplify import REWRITES, Simplifier, simplify
from tape.core.definition import Plan
from tape.core.sizes import estimate
from tape.core.user_ops import UserOp
from tape.ops.basic.casts import COPY
from tape.ops.basic.elementwise import ADD
from tape.ops.basic.shapes import RESHAPE, TRANSPOSE
from tape.ops.linalg.products import MATMUL

_LARGE_MATRIX = 1024  # elements; a product with a smaller one is quick in any form
_MORE_ROWS = 8  # how many times as large as a scanned input a new stack may be


@REWRITES.register(Loop)
def _loop(graph: Simplifier, plan: Plan, *inputs: Value) -> Sequence[Value] | None:
    op = plan.op
    assert isinstance(op, Loop)
    if op.is_simple:
        return None
    form, count = op.form, len(op.body.inputs)
    first = form.carries + form.scanned
    pairs = zip(op.body.inputs[first:], inputs[first:])
    body = simplify(op.body, {own: x.constant for own, x in pairs if x.constant is not None})
    rows = dict(zip(body.inputs[form.carries : first], inputs[form.carries :]))
    sums = _sums_of_products(body, form.carries, rows)
    factors = [x for node in sums.values() for x in node.inputs if x not in rows]
    carried = [i for i in range(form.carries) if i not in sums]
    outputs = [body.outputs[i] for i in carried] + body.outputs[form.carries :]
    stacked = [*dict.fromkeys(factors)]
    turn = Graph([], body.nodes, outputs + stacked).pruned()

    shared = _hoist(graph, turn, dict(zip(body.inputs[first:], inputs[first:])))
    turn.inputs = [*[body.inputs[i] for i in carried], *rows, *shared]
    ins = [*[inputs[i] for i in carried], *rows.values(), *shared.values(), *inputs[count:]]
    loop = Loop(turn, form._replace(carries=len(carried)), Body(turn, is_simple=True))
    found = [*graph.emit(loop, ins, {})] if turn.outputs or loop.can_fail else []

    results, rows = found[: len(outputs)], rows | dict(zip(stacked, found[len(outputs) :]))
    for i, node in sums.items():
        a, b = (graph.apply(RESHAPE, rows[x], shape=(-1, x.layout.shape[1])) for x in node.inputs)
        results.insert(i, graph.apply(ADD, inputs[i], graph.apply(MATMUL, a, b, **node.attrs)))
    return results


def _sums_of_products(body: Graph, carries: int, rows: dict[Value, Value]) -> dict[int, Node]:
    """The carries to which each turn only adds a.T @ b, as to the gradient of a weight. One long
    product of the stacked factors does that sooner."""
    reads, sums = body.reads(), {}
    for i, (old, new) in enumerate(zip(body.inputs[:carries], body.outputs)):
        if not (new.node and new.node.op is ADD and old in new.node.inputs):
            continue
        term = new.node.inputs[new.node.inputs[0] is old]
        node = term.node
        if not (node and node.op is MATMUL and reads[old] == reads[new] == reads[term] == 1):
            continue
        sizes = {x: estimate(x.layout.size) for x in node.inputs}
        room = _MORE_ROWS * max([size for x, size in sizes.items() if x in rows], default=0)
        is_plain = term.layout is old.layout and all(x.layout.ndim == 2 for x in node.inputs)
        is_inner = node.attrs["transpose_a"] and not node.attrs["transpose_b"]
        fits = 0 < min(sizes.values()) <= max(sizes.values()) <= room
        if is_plain and is_inner and fits and estimate(old.layout.size) >= _LARGE_MATRIX:
            sums[i] = node
    return sums


def _hoist(graph: Simplifier, body: Graph, outside: dict[Value, Value]) -> dict[Value, Value]:
    """Moves out what is the same in every turn. It gives the values that the rest share, each
    with its own in the outer graph."""
    nodes = []
    for node in body.nodes:
        if _is_movable(node) and all(x in outside or x.constant is not None for x in node.inputs):
            ins = [outside.get(x) or graph.copied(x) for x in node.inputs]
            if all(x.layout is y.layout for x, y in zip(ins, node.inputs)):
                outside.update(zip(node.outputs, graph.emit(node.op, ins, node.attrs)))
                continue
        if node.op is MATMUL and node.attrs["transpose_b"] and node.inputs[1] in outside:
            a, b = node.inputs
            is_large = b.layout.ndim == 2 and estimate(b.layout.size) >= _LARGE_MATRIX
            if is_large and a.layout.dtype == b.layout.dtype:
                # Each turn's product would transpose it again.
                flipped = graph.apply(COPY, graph.apply(TRANSPOSE, outside[b], axes=(1, 0)))
                outside[b := Value(flipped.layout, None)] = flipped
                node.inputs, node.attrs = [a, b], {**node.attrs, "transpose_b": False}
        nodes.append(node)
    body.nodes = nodes
    reads = body.reads()
    for x in outside:
        x.node = None
    return {x: theirs for x, theirs in outside.items() if x in reads}


def _is_movable(node: Node) -> bool:
    """A loop may have no turn, in which nothing fails. A user's kernel may draw in each."""
    return node.op.cacheable and not node.op.can_fail and not isinstance(node.op, UserOp | Nested)
