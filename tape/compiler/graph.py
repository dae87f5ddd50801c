"""Graphs of ops, and the interpreter that builds one instead of computing."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NoReturn, Protocol, Self, TypeVar

from tape.core.arrays import Placeholder
from tape.core.definition import Attrs, OpDef, Plan
from tape.core.errors import TraceError
from tape.core.execute import apply_all
from tape.core.location import Site, attributed_to, current_site
from tape.core.scope import ROOT, Scope, entered, local
from tape.core.sizes import Sizes
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor, Tensors, wrap
from tape.kernels.runtime.layout import Array, Kind, Layout, contents, layout, layout_of


class Value(Placeholder):
    """An input of a graph, a constant, or an output of a node."""

    __slots__ = ("constant", "layout", "node", "owner")

    def __init__(self, like: Layout, owner: object, node: Node | None = None) -> None:
        kind = Kind.WEAK if like.kind is Kind.WEAK else Kind.OWNED
        self.layout = layout(like.shape, like.dtype, None, kind)
        self.owner, self.node = owner, node
        self.constant: Array | None = None

    def __repr__(self) -> str:
        return "traced"

    def tensor(self, id: int = 0) -> Tensor:
        return wrap(self, self.layout, id)

    def constant_tensor(self) -> Tensor:
        assert self.constant is not None
        return wrap(self.constant, layout_of(self.constant, self.layout.kind))

    def read(self) -> Array:
        tracer = local.scope.tracer
        return tracer.read(self) if tracer and tracer.owns(self) else self.refuse()

    def refuse(self) -> NoReturn:
        advice = "Return it from the compiled function, or assign it to a Variable."
        raise TraceError("a traced tensor was used outside the call that made it", advice)


class Node:
    """One op, applied to values."""

    __slots__ = ("attrs", "inputs", "op", "outputs", "site")

    def __init__(
        self,
        op: OpDef,
        inputs: Sequence[Value],
        attrs: Attrs,
        layouts: Iterable[Layout],
        site: Site,
        owner: object,
    ) -> None:
        self.op, self.inputs, self.attrs, self.site = op, inputs, attrs, site
        self.outputs = [Value(x, owner, self) for x in layouts]


@dataclasses.dataclass(eq=False, repr=False)
class Graph:
    """A function as a list of ops. It may belong to a `Nested` op, as the body of a loop does."""

    inputs: list[Value]
    nodes: list[Node]  # each after those that it uses
    outputs: list[Value]

    def pruned(self, checks: bool = True) -> Graph:
        """Without the nodes that lead to no output, but for the `checks`: those that can fail."""
        nodes = needed_for(self.outputs, self.nodes, lambda node: checks and node.op.can_fail)
        return Graph(self.inputs, nodes, self.outputs)

    def evaluate(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Runs the ops one by one, in whatever scope this is."""
        known = dict(zip(self.inputs, inputs))
        evaluate(self.nodes, known)
        return [known[x] if x in known else x.constant_tensor() for x in self.outputs]

    def reads(self) -> Counter[Value]:
        """How often each value is used, by a node or as an output."""
        return Counter(itertools.chain(self.outputs, *[node.inputs for node in self.nodes]))

    def ops(self) -> Iterator[OpDef]:
        """Those of its nodes, and of the graphs within them."""
        for node in self.nodes:
            yield node.op
            for graph in node.op.graphs if isinstance(node.op, Nested) else ():
                yield from graph.ops()

    def reached_from(self, values: Iterable[Value]) -> set[Value]:
        """These values, and all that are computed from them."""
        reached = set(values)
        for node in self.nodes:
            if not reached.isdisjoint(node.inputs):
                reached.update(node.outputs)
        return reached


class Nested(OpDef):
    """An op that runs graphs. Each use has an op of its own, with no attrs.

    A graph's inputs say which are weak, whatever the op is given. No output of the op is.
    """

    takes_strings = True

    def __init__(self, name: str, graphs: Sequence[Graph], specs: Sequence[TensorSpec]) -> None:
        can_fail = any(node.op.can_fail for graph in graphs for node in graph.nodes)
        super().__init__(name, lambda *_: specs, self._run, can_fail=can_fail, register=False)
        self.graphs = graphs

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        return apply_all(self, inputs, {})

    def narrowed(
        self, used: Sequence[bool], checks: bool = True
    ) -> tuple[Nested, Sequence[int], Sequence[int]] | None:
        """An op that gives at least the `used` outputs, and which inputs and outputs it keeps."""
        return None

    def updated(self) -> Sequence[tuple[int, int]]:
        """Pairs of an input and an output that starts as its copy, and so may take its memory."""
        return ()

    def resized(self, sizes: Sizes) -> Nested:
        """The op for these values of its open sizes."""
        raise NotImplementedError

    def work(self) -> Hashable:
        """Equal for two ops that do the same, and differ only in which values they give."""
        return self

    def joined(self, other: Self) -> tuple[Nested, int]:
        """An op that gives its own outputs and then those of one with the same `work`. The second
        result is how many of the first outputs the two have in common, which are given once."""
        return self, len(self.infer())  # type: ignore[arg-type]

    def _run(self, *arrays: Array) -> tuple[Array, ...]:
        """The op in Python, for graphs that no one program can hold."""
        raise NotImplementedError


class _Step(Protocol):
    @property
    def inputs(self) -> Iterable[Hashable]: ...
    @property
    def outputs(self) -> Iterable[Hashable]: ...


_S = TypeVar("_S", bound=_Step)


def needed_for(
    results: Iterable[Hashable],
    steps: Sequence[_S],
    is_kept: Callable[[_S], bool] = lambda _: False,
) -> list[_S]:
    """The steps that lead to some results, or to a step that is kept anyway."""
    live, needed = set(results), []
    for step in reversed(steps):
        if not live.isdisjoint(step.outputs) or is_kept(step):
            needed.append(step)
            live.update(step.inputs)
    return needed[::-1]


def evaluate(nodes: Iterable[Node], known: dict[Value, Tensor]) -> None:
    """Adds the nodes' outputs to `known`. An error names the line that was traced."""
    for node in nodes:
        inputs = [known[x] if x in known else x.constant_tensor() for x in node.inputs]
        with attributed_to(node.site):
            known.update(zip(node.outputs, apply_all(node.op, inputs, node.attrs)))


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Building a graph frees little, and the collector's passes over it would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Builder:
    """The plainest tracer: each op becomes a node, and each tensor from outside a constant."""

    _SHARED_BYTES = 1024

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self._constants: dict[object, Value] = {}

    def scope(self) -> Scope:
        """The scope in which ops come to this builder."""
        return Scope(interpreter=self, outer=ROOT, tracer=self)  # type: ignore[arg-type]

    def argument(self, like: Layout) -> Value:
        """The graph's next input."""
        self.inputs.append(Value(like, self))
        return self.inputs[-1]

    def call(
        self, function: Callable[..., Tensor | Tensors], inputs: Iterable[Value], attrs: Attrs
    ) -> list[Value]:
        """Adds the ops that a function runs, and gives its results."""
        with entered(self.scope()):
            results = function(*[x.tensor() for x in inputs], **attrs)
        return [
            self.adopt(x)._data for x in ([results] if isinstance(results, Tensor) else results)
        ]

    def emit(self, op: OpDef, inputs: Sequence[Value], attrs: Attrs) -> Sequence[Value]:
        """Adds an op, and gives its outputs."""
        plan = op.plan(tuple([x.layout for x in inputs]), attrs)
        self.nodes.append(Node(op, inputs, plan.attrs, plan.outputs, self.site(), self))
        return self.nodes[-1].outputs

    def owns(self, value: Value) -> bool:
        return value.owner is self

    def adopt(self, tensor: Tensor) -> Tensor:
        if type(tensor._data) is Value and not self.owns(tensor._data):
            tensor._data.refuse()
        if isinstance(tensor._data, Placeholder):
            return tensor
        return self.constant(tensor._data, tensor._layout.kind).tensor(tensor._id)

    def execute(self, plan: Plan, inputs: Tensors) -> Tensors:
        return [x.tensor() for x in self.emit(plan.op, [x._data for x in inputs], plan.attrs)]

    def assign(self, tensor: Tensor, value: Tensor) -> bool:
        return False

    def site(self) -> Site:
        return current_site()

    def constant(self, array: Array, kind: Kind = Kind.OWNED) -> Value:
        """The value for an array. Small arrays that are equal share one."""
        like = layout_of(array, kind)
        key = (like, contents(array)) if array.nbytes <= self._SHARED_BYTES else id(array)
        if key not in self._constants:
            value = self._constants[key] = Value(like, self)
            value.constant = array
        return self._constants[key]


def graph_of(function: Callable[..., Tensor | Tensors], layouts: Iterable[Layout]) -> Graph:
    """The ops that a function runs on inputs of these layouts. It must not read their values."""
    builder = Builder()
    outputs = builder.call(function, [*map(builder.argument, layouts)], {})
    return Graph(builder.inputs, builder.nodes, outputs)
