"""Makes one op of a loop or a branch, by tracing its functions."""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from tape.compiler.choice import Cond
from tape.compiler.graph import Graph, Node, Value, graph_of
from tape.compiler.loop import Form, Loop
from tape.core.definition import lookup
from tape.core.sizes import is_open
from tape.core.tensor import Tensor, Tensors
from tape.jit.bodies import BodyTrace, write_back
from tape.jit.carries import converted
from tape.jit.floats import WEAKEN, WeakScalar
from tape.kernels.runtime.layout import Array, Kind, Layout
from tape.ops.basic.batching import example_layout
from tape.ops.basic.shapes import concat, moveaxis, reshape
from tape.ops.indexing.gathering import GATHER

# From the carries and a row of each scanned input, to the next carries and a row of each output.
# It empties the list of carries, so that the body can write to one in place.
Turn: TypeAlias = Callable[[list[Tensor], Tensors], tuple[list[Tensor], Tensors]]
Staged: TypeAlias = Callable[[], Tensors]  # runs the op; until then, nothing has happened

_NOTHING = np.empty(0)  # the output of an op that would have none
_SIGNS = {lookup("Add"): 1, lookup("Subtract"): -1}


def stage_loop(
    turn: Turn,
    functions: Sequence[object],
    carries: Tensors,
    scanned: Tensors,
    form: Form,
    in_blocks: bool = False,
    start: int | None = None,
) -> Staged:
    """It gives the last carries and then the stacked outputs. With a `start`, the first carry
    counts the turns from there."""
    count, rows = len(carries), [example_layout(x._layout) for x in scanned]

    def flat(inputs: Tensors) -> Tensors:
        return [*itertools.chain(*turn([*inputs[:count]], inputs[count:]))]

    while True:  # a Python number takes the dtype that a turn gives it, which may change others
        trace = BodyTrace(flat, [*[x._layout for x in carries], *rows], functions)
        if all(x.layout is y.layout for x, y in zip(trace.inputs[:count], trace.outputs)):
            break
        carries = [converted(x, y.layout) for x, y in zip(carries, trace.outputs)]

    written, shared = [*trace.targets], trace.shared
    reads = {} if start is None else _row_reads(trace, start, form.length or 0)
    new_rows = [node.outputs[0] for node in reads]
    inputs = [*trace.inputs[:count], *written, *trace.inputs[count:], *new_rows, *shared]
    nodes = [node for node in trace.nodes if node not in reads]
    outputs = [*trace.outputs[:count], *map(trace.final, written), *trace.outputs[count:]]
    body = Graph(inputs, nodes, outputs or [trace.constant(_NOTHING)])
    starts = [*carries, *[trace.lifted[x] for x in written]]
    form = form._replace(
        carries=len(starts), scanned=len(scanned) + len(reads), recomputes=trace.recomputes
    )

    def run() -> Tensors:
        loop = Loop(body, form)
        parts = [
            moveaxis(shared[x.inputs[0]], x.attrs["axis"], 0)[part] for x, part in reads.items()
        ]
        operands = [*starts, *scanned, *parts, *shared.values()]
        results = _in_blocks(loop, operands) if in_blocks else loop(*operands)
        write_back(trace.targets.values(), results[count : form.carries])
        return [*results[:count], *results[form.carries : len(outputs)]]

    return run


def _row_reads(trace: BodyTrace, start: int, length: int) -> dict[Node, slice]:
    """The nodes that read `x[i + k]`, for the counter `i`, and the rows that each reads in turn.
    As scanned inputs these need no check of the index, and their gradients no scatter."""
    firsts, shared, reads = {trace.inputs[0]: start}, trace.shared, {}
    for node in trace.nodes:
        x, *others = node.inputs or node.outputs
        if node.op is WEAKEN and x in firsts:
            firsts[node.outputs[0]] = firsts[x]
        elif node.op in _SIGNS and x in firsts and _is_integer(step := others[0].constant):
            firsts[node.outputs[0]] = firsts[x] + _SIGNS[node.op] * int(step)
        elif node.op is GATHER and x in shared and len(others) == 1 and others[0] in firsts:
            first = firsts[others[0]]
            if 0 <= first <= x.layout.shape[node.attrs["axis"]] - length:
                reads[node] = slice(first, first + length)
    return reads


def _is_integer(x: Array | None) -> TypeGuard[Array]:
    return x is not None and x.shape == () and x.dtype == np.int64


def block_size(length: int) -> int:
    """A power of two near the square root. One serves many lengths, if the length is open."""
    size = 1
    while 2 * size * size < length:
        size *= 2
    return size


def _in_blocks(loop: Loop, operands: Tensors) -> Tensors:
    """As a loop of loops. The gradient of the outer one keeps a carry for each block, and runs the
    inner one again, so about twice the square root of the length are held at once."""
    form = loop.form
    if not form.length:
        return loop(*operands)
    carries, scanned, shared = form.split(operands)
    size = block_size(form.length)
    blocks, rest = divmod(form.length, size)
    whole = slice(rest, None) if form.reverse else slice(blocks * size)
    blocked = [reshape(x[whole], (blocks, size, *x.shape[1:])) for x in scanned]
    layouts = [x.layout for x in loop.body.inputs]
    layouts[form.carries : form.carries + form.scanned] = [
        example_layout(x._layout) for x in blocked
    ]
    block = graph_of(Loop(loop.body, form._replace(length=size)), layouts)
    outer = Loop(block, form._replace(length=blocks, recomputes=False))
    results = outer(*carries, *blocked, *shared)
    stacks = [reshape(x, (blocks * size, *x.shape[2:])) for x in results[form.carries :]]
    if is_open(rest) or rest:
        last = [x[:rest] if form.reverse else x[blocks * size :] for x in scanned]
        results = Loop(loop.body, form._replace(length=rest))(
            *results[: form.carries], *last, *shared
        )
        order = -1 if form.reverse else 1
        stacks = [concat(pair[::order]) for pair in zip(stacks, results[form.carries :])]
    return [*results[: form.carries], *stacks]


def stage_cond(
    predicate: Tensor,
    branch: Callable[[Any], Tensors],
    functions: Sequence[object],
    match: Callable[[Sequence[Layout], Tensors], Tensors],
) -> Staged:
    """`branch` calls one of the `functions`, and `match` checks that their results are alike."""

    def traced(function: object) -> BodyTrace:
        return BodyTrace(lambda _: branch(function), [], [function])

    yes, no = traces = [*map(traced, functions)]
    no.outputs = no.call(lambda *new: match([x.layout for x in yes.outputs], new), no.outputs, {})
    likes = [x.layout for x in no.outputs]
    yes.outputs = yes.call(lambda *old: [*map(converted, old, likes)], yes.outputs, {})

    # Both take all that either uses, and give all that either writes.
    targets = {id(x): x for trace in traces for x in trace.targets.values()}
    finals = [[_final(trace, x) for x in targets.values()] for trace in traces]
    inputs = [*map(_by_tensor, traces)]
    lifted = {
        key: (x, trace.lifted[x]) for trace, own in zip(traces, inputs) for key, x in own.items()
    }
    graphs = [
        Graph(
            [own.get(key, x) for key, (x, _) in lifted.items()], trace.nodes, trace.outputs + more
        )
        for trace, own, more in zip(traces, inputs, finals)
    ]
    for trace, graph in zip(traces, graphs):
        graph.outputs = graph.outputs or [trace.constant(_NOTHING)]

    def run() -> Tensors:
        results = Cond(*graphs)(predicate, *[x for _, x in lifted.values()])
        write_back(targets.values(), results[len(likes) :])
        return [_weak_if(x, like) for x, like in zip(results, likes)]

    return run


def _by_tensor(trace: BodyTrace) -> dict[Hashable, Value]:
    """Its inputs, by keys that are equal in another trace for the same tensor from outside."""
    repeats: Counter[tuple[int, int]] = Counter()
    inputs: dict[Hashable, Value] = {}
    for x, tensor in trace.lifted.items():
        repeats[key := (id(tensor._data), tensor._id)] += 1
        inputs[key, repeats[key]] = x
    return inputs


def _final(trace: BodyTrace, handle: Tensor) -> Value:
    written = [value for value, target in trace.targets.items() if target is handle]
    return trace.final(written[0]) if written else trace.lift(handle)


def _weak_if(x: Tensor, like: Layout) -> Tensor:
    return WeakScalar.of(x) if like.kind is Kind.WEAK else x
