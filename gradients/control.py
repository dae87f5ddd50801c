"""Rules of loops and branches. Each derivative is another loop or branch, made of the same graph.

New ops are added to the graph's own, and use its values as they are. So a `custom_gradient`, whose
closure holds those values, works as it does on a tape.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from tape.compiler.choice import Bounded, Cond
from tape.compiler.graph import Graph, Node, Value, graph_of, needed_for
from tape.compiler.loop import COUNT, Form, Loop
from tape.compiler.subgraph import Subgraph
from tape.core.errors import GradientError
from tape.core.execute import record
from tape.core.families import Elementwise, View
from tape.core.location import attributed_to
from tape.core.recording import Record, Recorder, gradient_of, next_id
from tape.core.scope import Scope, entered, local
from tape.core.sizes import estimate
from tape.core.tensor import Tensor, Tensors
from tape.core.user_ops import UserOp
from tape.gradients.registry import ForwardOp, Gradients, built_in
from tape.gradients.sums import Pending, accumulate, densify
from tape.gradients.transpose import TANGENTS, Tangents, forward
from tape.gradients.walk import backward, upstream
from tape.kernels.plan.nesting import CHEAP
from tape.kernels.runtime.layout import Layout, layout
from tape.ops.basic.creation import zeros
from tape.ops.indexing.gathering import GATHER

_Seeds: TypeAlias = Iterable[tuple[Value, Value]]  # a graph's values, with a derivative for each

_WIDER = 4  # how many times larger than a view its source may be, and be kept in its place


class _Extension(Subgraph):
    """Adds derivatives to a graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        used = [x for node in graph.nodes for x in (*node.inputs, *node.outputs)]
        self._ids = {x: next_id() for x in (*graph.inputs, *used, *graph.outputs)}

    def owns(self, value: Value) -> bool:
        return value in self._ids or super().owns(value)

    def like(self, x: Value) -> Value:
        """A new input, for a derivative of `x`."""
        return Value(layout(x.layout.shape, x.layout.dtype, None), self)

    def is_early(self, node: Node) -> bool:
        """Whether a new node is a composite of the graph's own values, and no larger than they."""
        is_known = node.op.expand is not None and all(x in self._ids for x in node.inputs)
        return is_known and _size(node.outputs) <= _size(node.inputs)

    def between(self, sources: Iterable[Value], targets: Iterable[Value]) -> set[Value]:
        """The values on the ways by which gradients pass from the targets to the sources."""
        records, tracked = self._recorded(sources)
        _, reached = upstream(records, [self._ids[x] for x in targets])
        return {x for x, id in self._ids.items() if id in reached and id in tracked}

    def pull_back(self, seeds: _Seeds, sources: Sequence[Value]) -> list[Value]:
        return self._walk(backward, seeds, self._recorded(sources)[0], sources)

    def push_forward(self, seeds: Mapping[Value, Value], targets: Sequence[Value]) -> list[Value]:
        records, _ = upstream(self._recorded(seeds)[0], [self._ids[x] for x in targets])
        return self._walk(forward, seeds.items(), records, targets)

    def _walk(
        self,
        walk: Callable[[list[Record], Pending, Collection[int]], Pending],
        seeds: _Seeds,
        records: list[Record],
        ends: Sequence[Value],
    ) -> list[Value]:
        pending: Pending = {}
        with entered(self.scope()):
            for x, seed in seeds:
                accumulate(pending, self._ids[x], x.layout, seed.tensor())
            found = walk(records, pending, {self._ids[x] for x in ends})
            results = [_or_zeros(found.get(self._ids[x]), x) for x in ends]
            return [self.adopt(densify(x))._data for x in results]

    def _recorded(self, sources: Iterable[Value]) -> tuple[list[Record], set[int]]:
        """The records that a tape which watched the sources would have, and the ids it tracks."""
        tape, ids = Recorder(watch_variables=False), self._ids
        tape.tracked.update([ids[x] for x in sources])
        scope = Scope(tapes=(tape,), rules={})  # which keeps every value
        for node in self.graph.nodes:
            plan = node.op.plan(tuple([x.layout for x in node.inputs]), node.attrs)
            ins, outs = ([x.tensor(ids[x]) for x in side] for side in (node.inputs, node.outputs))
            with attributed_to(node.site):
                record(scope, plan, ins, outs)
        return tape.records, tape.tracked


def _size(values: Iterable[Value]) -> int:
    return sum(estimate(x.layout.size) for x in values)


def _or_zeros(x: Tensor | None, like: Value) -> Tensor:
    return zeros(like.layout.shape, like.layout.dtype) if x is None else x


def _pick(items: Sequence[Value], places: Iterable[int]) -> list[Value]:
    return [items[i] for i in places]


def _given(derivatives: Tangents) -> list[int]:
    return [i for i, x in enumerate(derivatives) if x is not None]


def _present(derivatives: Tangents) -> list[Tensor]:
    return [x for x in derivatives if x is not None]


def _scattered(places: Iterable[int], derivatives: Iterable[Tensor], count: int) -> Tangents:
    return [*map(dict(zip(places, derivatives)).get, range(count))]


def _floats(values: Sequence[Value]) -> list[int]:
    return [i for i, x in enumerate(values) if x.layout.dtype.kind in "fc"]


def _active(
    extension: _Extension, carries: int, sources: Iterable[int], targets: Iterable[int]
) -> tuple[list[int], list[int]]:
    """The inputs and outputs of a body that lie between some of the op's inputs and outputs."""
    body, ins, outs = extension.graph, {*sources}, {*targets}
    while True:
        found = extension.between(_pick(body.inputs, ins), body.outputs)
        if not (more := {i for i in range(carries) if body.outputs[i] in found} - ins):
            break
        ins |= more
    while True:
        found = extension.between(_pick(body.inputs, ins), _pick(body.outputs, outs))
        if not (more := {i for i in range(carries) if body.inputs[i] in found} - outs):
            break
        outs |= more
    carried = [i for i in range(carries) if i in ins and i in outs]
    return (
        carried + [i for i in sorted(ins) if i >= carries and body.inputs[i] in found],
        carried + [i for i in sorted(outs) if i >= carries and body.outputs[i] in found],
    )


@TANGENTS.register(Loop)
def _loop_tangents(op: ForwardOp, tangents: Tangents) -> Tangents:
    """A loop that carries each tangent beside its value."""
    loop = op._plan.op
    assert isinstance(loop, Loop)
    body, form, extension = loop.body, loop.form, _Extension(loop.body)
    ins, outs = _active(extension, form.carries, _given(tangents), _floats(body.outputs))
    if not outs:
        return [None] * len(body.outputs)
    seeds = {body.inputs[i]: extension.like(body.inputs[i]) for i in ins}
    results = extension.push_forward(seeds, _pick(body.outputs, outs))

    given = dict(zip(body.inputs, op.inputs)) | extension.lifted
    given |= {seed: _or_zeros(tangents[i], seed) for i, seed in zip(ins, seeds.values())}
    carries, rows, shared = (
        [*group, *[seeds[x] for x in group if x in seeds]] for group in form.split(body.inputs)
    )
    inputs = [*carries, *rows, *shared, *extension.lifted]
    both = Graph(inputs, body.nodes + extension.nodes, body.outputs[: form.carries] + results)
    wider = Loop(both, form._replace(carries=len(carries), scanned=len(rows)))
    found = wider(*[given[x] for x in inputs], *op.inputs[len(body.inputs) :])
    return _scattered(outs, found[form.carries :], len(body.outputs))


@built_in(Loop, "all", fuse=False, takes_none=True, takes_totals=True)
def _loop_gradient(op: ForwardOp, *given: Tensor | None) -> Gradients:
    """A loop that keeps what each turn's rules read, and then one that goes the other way."""
    loop, inputs = op._plan.op, op.inputs
    assert isinstance(loop, Loop)
    body, grads, totals = loop.body, given[: len(op.outputs)], [*given[len(op.outputs) :]]
    extension, needed = _Extension(body), filter(op.needs_gradient, range(len(inputs)))
    ins, outs = _active(extension, loop.form.carries, needed, _given(grads))
    if not ins:
        return totals
    sweeps = _Sweeps.of(loop, extension, ins, outs)
    operands = [*inputs[: len(body.inputs)], *extension.lifted.values()]
    for i in ins[len(ins) - sweeps.sums :]:
        operands.append(_or_zeros(totals[i], body.inputs[i]))
        totals[i] = None
    operands += [_or_zeros(grads[i], body.outputs[i]) for i in outs]
    if loop.form.length is not None:
        found = sweeps(loop.form.length, *operands, *inputs[len(body.inputs) :])
    else:
        operands.append(count := op.outputs[COUNT])
        graph_for = functools.partial(_graph_for, sweeps, [x._layout for x in operands])
        found = Bounded(graph_for)(count, *operands)
    for i, part in zip(ins, found):
        totals[i] = part if (total := totals[i]) is None else total + part
    return totals


def _graph_for(sweeps: "_Sweeps", layouts: Sequence[Layout], capacity: int) -> Graph:
    return graph_of(functools.partial(sweeps, capacity), layouts)


@dataclasses.dataclass
class _Sweeps:
    """The gradient of a loop, for any length."""

    there: Loop  # which gives the residuals: the values of each turn that the way back reads
    back: Loop
    carried: int  # how many of the carries have a gradient
    sums: int  # and how many of the shared values
    lifted: int

    @staticmethod
    def of(loop: Loop, extension: _Extension, ins: list[int], outs: list[int]) -> "_Sweeps":
        body, form = loop.body, loop.form
        carries, rows, shared = form.split(body.inputs)
        sources, targets = _pick(body.inputs, ins), _pick(body.outputs, outs)
        seeds = [*map(extension.like, targets)]
        # A shared value's gradient starts from its sum so far, so that indexing adds in place.
        sums = {x: extension.like(x) for x in sources if x in shared}
        results = extension.pull_back([*sums.items(), *zip(targets, seeds)], sources)
        carried, first_sum = sum(i < form.carries for i in ins), len(ins) - len(sums)
        outputs = [*results[:carried], *results[first_sum:], *results[carried:first_sum]]

        nodes = needed_for(outputs, extension.nodes, lambda node: node.op.can_fail)
        if not form.recomputes:  # what a rule shares with its op's expansion is then computed once
            early = [*filter(extension.is_early, nodes)]
            body = Graph(body.inputs, body.nodes + early, body.outputs)
            nodes = [node for node in nodes if node not in early]
        read = [*itertools.chain(outputs, *[node.inputs for node in nodes])]
        kept = carries if form.recomputes else _residuals(body, form, {*read})
        known = set(kept)
        again = needed_for(read, [node for node in body.nodes if known.isdisjoint(node.outputs)])
        inputs = [*seeds[:carried], *sums.values(), *kept, *rows, *seeds[carried:], *shared]
        scanned = len(kept) + len(rows) + len(seeds) - carried
        back = Form(carried + len(sums), scanned, 0, not form.reverse)
        return _Sweeps(
            Loop(Graph(body.inputs, body.nodes, [*body.outputs[: form.carries], *kept]), form),
            Loop(Graph([*inputs, *extension.lifted], again + nodes, outputs), back),
            carried,
            len(sums),
            len(extension.lifted),
        )

    def __call__(self, length: int, *operands: Tensor) -> Tensors:
        """From the loop's inputs, the lifted tensors, the sums so far, the outputs' gradients and
        any limit, to the inputs' gradients."""
        there, back, carried = self.there.form, self.back.form, self.carried
        is_limited = there.is_limited or there.length is None
        rest, sizes = iter(operands), (len(self.there.body.inputs), self.lifted, self.sums)
        inputs, lifted, sums = ([*itertools.islice(rest, size)] for size in sizes)
        grads = [*rest]
        limit = [grads.pop()] if is_limited else []
        there, back = (x._replace(length=length, is_limited=is_limited) for x in (there, back))
        _, scanned, shared = there.split(inputs)
        kept = _run(Loop(self.there.body, there), [*inputs, *limit], first=there.carries)
        rows = *kept, *scanned, *grads[carried:]
        found = _run(
            Loop(self.back.body, back), [*grads[:carried], *sums, *rows, *shared, *lifted, *limit]
        )
        return [*found[:carried], *found[back.carries :], *found[carried : back.carries]]


def _run(op: Loop | Cond, inputs: Tensors, first: int = 0) -> Tensors:
    """The op's outputs, from the `first` on. Within another derivative it is given only what they
    need, since each turn there may have to keep that. Elsewhere the compiler sees to it."""
    used = [i >= first for i in range(len(op.graphs[0].outputs))]
    if True not in used:
        return []
    has_closure = any(gradient_of(x).is_closure for graph in op.graphs for x in graph.ops())
    is_nested = isinstance(local.scope.tracer, _Extension) and not has_closure
    if not (is_nested and (narrow := op.narrowed(used, checks=False))):
        return op(*inputs)[first:]
    return narrow[0](*[inputs[i] for i in narrow[1]])[-sum(used) :]


def _residuals(body: Graph, form: Form, read: set[Value]) -> list[Value]:
    """What to keep of each turn, so that the values that are `read` are known or cheap to get."""
    carries, rows, shared = form.split(body.inputs)
    read, varying = set(read), body.reached_from([*carries, *rows])
    for node in reversed(body.nodes):  # several views of one array are kept as that array
        (source, *_), (view, *_) = node.inputs or node.outputs, node.outputs
        is_view = isinstance(node.op, View) and view in read
        if is_view and _size([source]) <= _WIDER * _size([view]):
            read.add(source)
    kept = [x for x in carries if x in read]
    known = {*kept, *rows, *shared}
    for node in body.nodes:
        is_ready = all(x in known or x.constant is not None for x in node.inputs)
        is_fixed = node.outputs[0] not in varying and not isinstance(node.op, UserOp)
        if is_ready and (_is_cheap(node) or is_fixed):
            known.update(node.outputs)
        elif not read.isdisjoint(node.outputs):
            kept += filter(read.__contains__, node.outputs)
            known.update(filter(read.__contains__, node.outputs))
    return kept


def _is_cheap(node: Node) -> bool:
    op = node.op
    return (
        isinstance(op, View) or op is GATHER or (isinstance(op, Elementwise) and op.body in CHEAP)
    )


@built_in(Cond, "inputs", fuse=False, takes_none=True, takes_totals=True)
@built_in(Bounded, "inputs", fuse=False, takes_none=True, takes_totals=True)
def _choice_gradient(op: ForwardOp, *given: Tensor | None) -> Gradients:
    """The chosen graph runs again, and its rules with it."""
    grads, totals = given[: len(op.outputs)], [*given[len(op.outputs) + 1 :]]
    needed, outs = [i for i in range(len(totals)) if op.needs_gradient(i + 1)], _given(grads)
    ways = _ways(op, needed, outs)
    ins = sorted({i for found, graph in ways for i in needed if graph.inputs[i] in found})
    started = [i for i in ins if totals[i] is not None]

    def derive(extension: _Extension) -> tuple[list[Value], list[Value]]:
        graph = extension.graph
        seeds = [
            *map(extension.like, ends := _pick(graph.inputs, started) + _pick(graph.outputs, outs))
        ]
        return seeds, extension.pull_back(zip(ends, seeds), _pick(graph.inputs, ins))

    if ins:
        for i, total in zip(
            ins, _derived(op, derive, _present([*[totals[i] for i in ins], *grads]))
        ):
            totals[i] = total
    return [None, *totals]


@TANGENTS.register(Cond, Bounded)
def _choice_tangents(op: ForwardOp, tangents: Tangents) -> Tangents:
    ins = _given(tangents[1:])
    outs = [i for i, x in enumerate(op.outputs) if x.dtype.kind in "fc"]

    def derive(extension: _Extension) -> tuple[list[Value], list[Value]]:
        graph = extension.graph
        seeds = {x: extension.like(x) for x in _pick(graph.inputs, ins)}
        return [*seeds.values()], extension.push_forward(seeds, _pick(graph.outputs, outs))

    found = _derived(op, derive, _present(tangents)) if outs else []
    return _scattered(outs, found, len(op.outputs))


def _ways(op: ForwardOp, ins: list[int], outs: list[int]) -> Iterable[tuple[set[Value], Graph]]:
    choice = op._plan.op
    assert isinstance(choice, Cond | Bounded)
    for graph in choice.graphs:
        ends = _pick(graph.inputs, ins), _pick(graph.outputs, outs)
        yield _Extension(graph).between(*ends), graph


_Derive: TypeAlias = Callable[[_Extension], tuple[list[Value], list[Value]]]


def _derived(op: ForwardOp, derive: _Derive, seeds: Tensors) -> Tensors:
    """The same choice, among graphs to which `derive` has added inputs and given other outputs."""
    choice = op._plan.op
    if isinstance(choice, Bounded):
        graph_for = functools.partial(_extended_for, choice, derive)
        return Bounded(graph_for)(*op.inputs, *seeds)
    assert isinstance(choice, Cond)
    (yes, first), (no, second) = (_extended(graph, derive) for graph in choice.graphs)
    lifted = first | second
    for graph in yes, no:
        graph.inputs += lifted
    return _run(Cond(yes, no), [*op.inputs, *seeds, *lifted.values()])


def _extended(graph: Graph, derive: _Derive) -> tuple[Graph, dict[Value, Tensor]]:
    seeds, outputs = derive(extension := _Extension(graph))
    return Graph(graph.inputs + seeds, graph.nodes + extension.nodes, outputs), extension.lifted


def _extended_for(choice: Bounded, derive: _Derive, capacity: int) -> Graph:
    graph, lifted = _extended(choice.graph_for(capacity), derive)
    if lifted:
        problem = "a gradient rule within a while_loop uses a tensor from outside its op"
        advice = "For higher derivatives, make that tensor an input of the op."
        raise GradientError(problem, advice)
    return graph
