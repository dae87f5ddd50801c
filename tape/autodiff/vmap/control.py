"""The batching rules of loops, branches and loop functions.

Where the examples all take the same way, the graph inside is batched. Where they need not, the op
becomes the body of a loop over the examples, so that each runs only its own turns and branches.
"""

import functools
from collections.abc import Callable, Sequence

from tape.adjoint.kernel import LoopOp
from tape.autodiff.vmap.interpreter import Batch
from tape.compiler.choice import Bounded, Cond
from tape.compiler.graph import Graph, Nested, graph_of
from tape.compiler.loop import GOES_ON, Form, Loop
from tape.core.definition import Attrs, OpDef
from tape.core.execute import apply_all
from tape.core.recording import Flags, gradient_of
from tape.core.scope import local
from tape.core.sizes import estimate
from tape.core.tensor import Tensor, Tensors
from tape.kernels.runtime.layout import Kind, layout
from tape.ops.basic.batching import BATCHING, batch_size, example_layouts, looping
from tape.ops.basic.shapes import broadcast_to, swapaxes

_ROLLED_FROM = 8  # examples


@BATCHING.register(Loop)
def _loop(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    assert isinstance(op, Loop)
    body, form, size = op.body, op.form, batch_size(inputs, mapped)
    flags = [*mapped[: len(body.inputs)]]
    while True:  # a carry differs between examples if any turn can make it
        reached = body.reached_from([x for x, flag in zip(body.inputs, flags) if flag])
        outputs = [x in reached for x in body.outputs]
        outputs[: form.carries] = carries = [*map(max, flags[: form.carries], outputs)]
        if carries == flags[: form.carries]:
            break
        flags[: form.carries] = carries
    ends_apart = flags[GOES_ON] if form.length is None else form.is_limited and mapped[-1]
    if ends_apart or not _can_batch(body, flags):
        return _one_by_one(op, inputs, mapped)

    def whole(x: Tensor, is_whole: bool) -> Tensor:
        return x if is_whole else broadcast_to(x, (size, *x.shape))

    starts, scanned, shared = form.split(inputs)
    starts = [whole(x, was or not now) for x, was, now in zip(starts, mapped, flags)]
    scanned = [swapaxes(x, 0, 1) if flag else x for x, flag in zip(scanned, form.split(flags)[1])]
    results = [*Loop(_batched(body, size, flags, outputs), form)(*starts, *scanned, *shared)]
    for place in filter(outputs.__getitem__, range(form.carries, len(results))):
        results[place] = swapaxes(results[place], 0, 1)
    return [*map(whole, results, outputs)]


@BATCHING.register(Cond, Bounded)
def _choice(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    assert isinstance(op, Nested)
    if mapped[0] or not all(_can_batch(graph, mapped[1:]) for graph in op.graphs):
        return _one_by_one(op, inputs, mapped)
    size, outputs = batch_size(inputs, mapped), [True] * len(op.graphs[0].outputs)
    batched = functools.partial(_batched, size=size, mapped=mapped[1:], outputs=outputs)
    if isinstance(op, Bounded):
        return Bounded(lambda capacity: batched(op.graph_for(capacity)))(*inputs)
    return Cond(*map(batched, op.graphs))(*inputs)


@BATCHING.register(LoopOp)
def _loop_function(op: OpDef, inputs: Tensors, mapped: Flags, attrs: Attrs) -> Tensors:
    """A trace would otherwise have a node for each example."""
    assert isinstance(op, LoopOp)
    if op.draws or not local.scope.tracer or estimate(batch_size(inputs, mapped)) < _ROLLED_FROM:
        return looping(op, inputs, mapped, attrs)
    return _one_by_one(lambda *example: apply_all(op, example, attrs), inputs, mapped)


def _can_batch(graph: Graph, mapped: Sequence[bool]) -> bool:
    """A batch cannot be weak, and a rule's closure holds the values of the graph as it is."""
    is_weak = any(flag and x.layout.kind is Kind.WEAK for x, flag in zip(graph.inputs, mapped))
    return not is_weak and not any(gradient_of(op).is_closure for op in graph.ops())


def _batched(graph: Graph, size: int, mapped: Sequence[bool], outputs: Sequence[bool]) -> Graph:
    def evaluate(*inputs: Tensor) -> Tensors:
        batch = Batch(size)
        examples = [batch.example(x) if flag else x for x, flag in zip(inputs, mapped)]
        with batch.entered():
            results = graph.evaluate(examples)
        return [batch.whole(x) if flag else x for x, flag in zip(results, outputs)]

    pairs = zip([x.layout for x in graph.inputs], mapped)
    return graph_of(
        evaluate, [layout((size, *x.shape), x.dtype, None) if f else x for x, f in pairs]
    )


def _one_by_one(op: Callable[..., Tensors], inputs: Tensors, mapped: Flags) -> Tensors:
    body = graph_of(op, example_layouts([x._layout for x in inputs], mapped))
    order = sorted(range(len(inputs)), key=lambda place: not mapped[place])
    body.inputs = [body.inputs[place] for place in order]
    form = Form(carries=0, scanned=sum(mapped), length=batch_size(inputs, mapped))
    return Loop(body, form)(*[inputs[place] for place in order])
