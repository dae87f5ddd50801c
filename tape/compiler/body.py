"""A graph that belongs to an op, as part of that op's program or as a function of arrays."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from tape.compiler.backend import CPU_BACKEND
from tape.compiler.compile import Executable, explained
from tape.compiler.fusion import Schedule
from tape.compiler.graph import Graph
from tape.compiler.lowering import Lowering, updated
from tape.compiler.placement import place
from tape.compiler.simplify import simplify
from tape.core.definition import Layouts, Run
from tape.kernels.runtime.layout import NATIVE_DTYPES, Array, Kind, Layout, contiguous, layout
from tape.kernels.runtime.program import Program, Ref


class Body:
    """The graph of a loop's turn, or of a branch."""

    def __init__(self, graph: Graph, is_simple: bool = False, is_fixed: bool = True) -> None:
        self.graph, self.is_simple = graph, is_simple
        self.is_fixed = is_fixed  # or else its sizes are open, and no kernel may hold them
        self._schedules: dict[Layouts, tuple[Graph, Schedule]] = {}

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        results = self._function(*[np.asarray(x, order="C") for x in arrays])
        return results if isinstance(results, tuple) else (results,)

    def is_native(self, layouts: Sequence[Layout]) -> bool:
        """Whether one program can hold it."""
        ends = [*self.graph.inputs, *self.graph.outputs]
        if any(x.layout.dtype not in NATIVE_DTYPES for x in ends):
            return False
        _, schedule = self._scheduled(layouts)
        return all(unit.is_group or schedule.is_native(unit.nodes[0]) for unit in schedule.units)

    def add_to(self, program: Program, ins: Sequence[Ref], donated: Iterable[int]) -> list[Ref]:
        """Adds its launches, which may overwrite the `donated` inputs, and gives its outputs."""
        graph, schedule = self._scheduled([x.layout for x in ins])
        lowering = Lowering(schedule, schedule.units)
        results = [schedule.places[x].root for x in graph.outputs]
        roots = dict(zip(graph.inputs, ins))
        for x in dict.fromkeys([*lowering.imports, *results]):
            if x.constant is not None:
                roots[x] = program.constant(x.constant)
        lowering.emit(
            program,
            schedule.places,
            roots,
            kept=roots.keys() - {graph.inputs[i] for i in donated} | {*results},
        )
        return [*map(lowering.ref, graph.outputs)]

    def origin(self, output: int) -> int | None:
        """The input that an output is, but for some parts that have been replaced."""
        x, inputs = self._simple.outputs[output], self._simple.inputs
        while x.node and (places := [i for i, j in updated(x.node) if x.node.outputs[j] is x]):
            x = x.node.inputs[places[0]]
        return inputs.index(x) if x in inputs and x.layout.kind is not Kind.WEAK else None

    @functools.cached_property
    def _simple(self) -> Graph:
        return self.graph if self.is_simple else simplify(self.graph)

    @functools.cached_property
    def _function(self) -> Run:
        dense = [contiguous(x.layout.shape, x.layout.dtype) for x in self.graph.inputs]
        layouts = self._as_inputs(dense)
        return explained(Executable(self.graph, layouts).run, self.graph, layouts)

    def _scheduled(self, given: Sequence[Layout]) -> tuple[Graph, Schedule]:
        if (layouts := self._as_inputs(given)) not in self._schedules:
            graph, places = place(self._simple, layouts, dense=())
            self._schedules[layouts] = graph, Schedule(graph, places, CPU_BACKEND, repeats=True)
        return self._schedules[layouts]

    def _as_inputs(self, layouts: Sequence[Layout]) -> Layouts:
        pairs = zip(layouts, self.graph.inputs, strict=True)
        return tuple([layout(x.shape, x.dtype, x.strides, own.layout.kind) for x, own in pairs])
