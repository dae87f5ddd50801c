"""Ops that run one of several graphs. Their first input chooses, and the graph takes the rest."""

import functools
from collections.abc import Callable, Sequence

from tape.compiler.body import Body
from tape.compiler.graph import Graph, Nested
from tape.compiler.portable import Portable
from tape.compiler.resizing import resized
from tape.core.definition import Attrs, Layouts
from tape.core.scope import ROOT, entered
from tape.core.sizes import Sizes
from tape.core.spec import TensorSpec
from tape.kernels.plan import loops, turns
from tape.kernels.runtime.layout import Array
from tape.kernels.runtime.program import Program, Ref

_LEAST_CAPACITY = 64


def _specs(graph: Graph) -> list[TensorSpec]:
    return [TensorSpec(x.layout.shape, x.layout.dtype) for x in graph.outputs]


class Cond(Nested):
    """Runs `yes` if a bool is true, and otherwise `no`."""

    def __init__(self, yes: Graph, no: Graph) -> None:
        super().__init__("Cond", [yes, no], _specs(yes))
        self._branches = {True: Body(yes), False: Body(no)}

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (*map(Portable, self.graphs),)

    def narrowed(
        self, used: Sequence[bool], checks: bool = True
    ) -> tuple[Nested, Sequence[int], Sequence[int]] | None:
        if not (given := [i for i, is_used in enumerate(used) if is_used]):
            return None
        parts = [
            Graph(g.inputs, g.nodes, [g.outputs[i] for i in given]).pruned(checks)
            for g in self.graphs
        ]
        reads = [(part.inputs, part.reads()) for part in parts]
        taken = [i for i in range(len(parts[0].inputs)) if any(xs[i] in read for xs, read in reads)]
        for part in parts:
            part.inputs = [part.inputs[i] for i in taken]
        return Cond(*parts), [0, *[1 + i for i in taken]], given

    def updated(self) -> Sequence[tuple[int, int]]:
        """Those that each branch only hands on, or changes in part."""
        yes, no = (
            [*map(branch.origin, range(len(branch.graph.outputs)))]
            for branch in self._branches.values()
        )
        pairs = {
            a: output for output, (a, b) in enumerate(zip(yes, no)) if a == b and a is not None
        }
        return [(1 + place, output) for place, output in pairs.items()]

    def resized(self, sizes: Sizes) -> Nested:
        return Cond(*[resized(graph, sizes) for graph in self.graphs])

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return all(branch.is_native(inputs[1:]) for branch in self._branches.values())

    def add_to(
        self, program: Program, ins: Sequence[Ref], outs: Sequence[Ref], attrs: Attrs
    ) -> None:
        operands, homes = [*ins[1:]], {}
        for place, output in self.updated():
            loops.copy(program, ins[place], outs[output])
            operands[place - 1], homes[output] = outs[output], place - 1
        for expected, branch in self._branches.items():
            with turns.only_if(program, ins[0], expected):
                results = branch.add_to(program, operands, homes.values())
                for output in sorted(range(len(outs)), key=homes.__contains__):
                    loops.copy(program, results[output], outs[output])

    def _run(self, *arrays: Array) -> tuple[Array, ...]:
        return self._branches[bool(arrays[0])](*arrays[1:])


def _received(yes: Portable, no: Portable) -> Cond:
    return Cond(yes.graph(), no.graph())


class Bounded(Nested):
    """Runs `graph_for(capacity)`, with a capacity of at least the count that it is given.

    A program's memory is fixed when it is compiled, and the gradient of a `while_loop` needs some
    for each turn. Capacities are powers of two, so few graphs are ever compiled.
    """

    def __init__(self, graph_for: Callable[[int], Graph]) -> None:
        self.graph_for = functools.cache(graph_for)
        first = self.graph_for(_LEAST_CAPACITY)
        super().__init__("Bounded", [first], _specs(first))
        self._body = functools.cache(lambda capacity: Body(self.graph_for(capacity)))

    def __reduce__(self) -> tuple[object, ...]:
        return Bounded, (self.graph_for.__wrapped__,)

    def resized(self, sizes: Sizes) -> Nested:
        def graph_for(capacity: int) -> Graph:
            with sizes.assumed(set()):  # so no other sizes may have this graph
                return resized(self.graph_for.__wrapped__(capacity), sizes)

        return Bounded(graph_for)

    def _run(self, *arrays: Array) -> tuple[Array, ...]:
        capacity = max(1 << (int(arrays[0]) - 1).bit_length(), _LEAST_CAPACITY)
        with entered(ROOT):
            return self._body(capacity)(*arrays[1:])
