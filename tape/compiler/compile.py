"""From a graph to a function of arrays.

A stage is a program, made of consecutive units that the backend supports, or else one op in
Python. A generated function calls the stages in turn. Most graphs have only one.
"""

import copy
import functools
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, cast

from tape.compiler.backend import CPU_BACKEND, Backend
from tape.compiler.fusion import Schedule, Unit
from tape.compiler.graph import Graph, Node, Value, graph_of
from tape.compiler.guards import GUARD, GuardFailure
from tape.compiler.inplace import chains, versions
from tape.compiler.lowering import Lowering
from tape.compiler.placement import Places, place
from tape.compiler.resizing import has_open_size
from tape.compiler.simplify import simplify
from tape.core.definition import Layouts, Run
from tape.core.families import Elementwise, Reduction, View
from tape.core.location import attributed_to
from tape.core.scope import ROOT, entered, local
from tape.core.sizes import NO_SIZES, Sizes, is_open
from tape.core.tensor import Tensor, Tensors, wrap
from tape.kernels.runtime.buffers import POOLED_FROM
from tape.kernels.runtime.layout import Array
from tape.kernels.runtime.program import KernelFailure

_Stage: TypeAlias = tuple[bool, list[Unit]]  # whether it is a program, and its units
_Maker: TypeAlias = Callable[[Places], Run]

_FIXED_FROM = 32  # units; fewer are lowered again in less time than their own stage costs


class Executable:
    """`run(*inputs, *destinations)` gives the one output, or else a tuple of them.

    `updates` maps outputs to the inputs that they will replace. Those in `in_place` are written
    to a destination that the caller gives, which may be that very input: by then nothing needs
    the old value, and nothing can fail. Those in `patched` are made by nodes that overwrite parts
    of the input itself, if `may_patch` agrees. A `timed` one reports each unit to the profiler.
    """

    def __init__(
        self,
        graph: Graph,
        layouts: Layouts,
        updates: Mapping[int, int] = {},
        timed: bool = False,
        backend: Backend = CPU_BACKEND,
        may_patch: Callable[[Graph, list[Node]], bool] = lambda graph, chain: False,
        sizes: Sizes = NO_SIZES,
    ) -> None:
        self.graph, self.updates, self._timed = simplify(graph), updates, timed
        work, self._places = place(self.graph, layouts, updates, sizes)
        self._schedule = schedule = Schedule(work, self._places, backend)
        self.units = schedule.units
        stages: list[_Stage] = []
        for native, run in itertools.groupby(self.units, self._is_native):
            units = [*run]
            stages += (
                [(True, units)] if native and not timed else [(native, [unit]) for unit in units]
            )
        self._fixed = self._split_off_fixed(stages) if sizes.values else []
        self.in_place = self._find_in_place(
            work, updates, stages[-1][1] if stages and not timed else []
        )

        self.patched = {
            output: chain
            for output, chain in chains(work, updates).items()
            if self._can_patch(chain, work, stages) and may_patch(self.graph, chain)
        }
        self._homes = {x: old for old, *new in map(versions, self.patched.values()) for x in new}

        self._names: dict[Value, str] = {}
        self._lines: list[str] = []
        self._globals: dict[str, Callable[[Places], object]] = {}  # what makes each
        given = [work.outputs[index] for index in self.in_place]
        parameters = self._bind([*work.inputs, *given])
        self._names |= {x: self._names[old] for x, old in self._homes.items()}
        self._write_stages(stages, work.outputs, given)
        results = ", ".join(map(self._name, work.outputs))
        source = "\n ".join([f"def run({parameters}):", *self._lines, f"return ({results})"])
        self._code = compile(source, __file__, "exec")  # it holds no text of the user's
        self._outputs, self._stages = work.outputs, stages
        self._link(self._places)
        del self._names, self._lines
        if not sizes.values:
            del self._globals, self._schedule, self._places

    def resized(self, layouts: Layouts, sizes: Sizes) -> "Executable | None":
        """For other values of the graph's open sizes, if the same stages can serve them."""
        if (places := self._places.resized(layouts, sizes)) is None:
            return None
        for native, units in self._stages[: -1 if self._fixed else None]:
            alone = [
                x.nodes[0] for x in units if not isinstance(x.nodes[0].op, Elementwise | Reduction)
            ]
            if native and not all(self._schedule.is_native(node, places) for node in alone):
                return None
        other = copy.copy(self)
        other._link(places)
        return other

    def _link(self, places: Places) -> None:
        names: dict[str, Any] = {name: make(places) for name, make in self._globals.items()}
        exec(self._code, names)
        self.run: Run = names["run"]
        self.layouts = places.layouts(self._outputs)

    def _is_native(self, unit: Unit) -> bool:
        return unit.is_group or self._schedule.is_native(unit.nodes[0])

    def _reads(self, units: Iterable[Unit]) -> list[Value]:
        return [x for unit in units for node in unit.nodes for x in self._schedule.reads(node)]

    def _split_off_fixed(self, stages: list[_Stage]) -> list[Unit]:
        """The last units get a stage of their own if they are many and no open size concerns them,
        as is so of an optimiser's. Then all sizes share its program."""
        native, units = stages[-1] if stages else (False, [])
        count = len([*itertools.takewhile(self._is_fixed, reversed(units))])
        if not native or count < _FIXED_FROM or count == len(units):
            return []
        stages[-1:] = (True, units[:-count]), (True, units[-count:])
        return stages[-1][1]

    def _is_fixed(self, unit: Unit) -> bool:
        roots = [self._places[x].root.layout for x in self._reads([unit])]
        return not any(map(is_open, roots)) and not any(map(has_open_size, unit.nodes))

    def _find_in_place(
        self, work: Graph, updates: Mapping[int, int], last: list[Unit]
    ) -> list[int]:
        """The updates that can overwrite their input: a loop of the last stage makes the new value
        element by element, after the old one's last use and after every op that can fail."""
        tail = [*itertools.takewhile(lambda unit: not unit.nodes[0].op.can_fail, reversed(last))]
        makers = {node.outputs[0]: unit for unit in tail if unit.is_group for node in unit.nodes}
        position = {unit: index for index, unit in enumerate(self.units)}
        returned = Counter(self._places[x].root for x in work.outputs)
        chosen = []
        for output, source in updates.items():
            new, old = work.outputs[output], work.inputs[source]
            unit = makers.get(new)
            if not unit or old.layout.nbytes < POOLED_FROM or old in returned or returned[new] > 1:
                continue
            made = [x.node for x in self._reads([unit]) if x.node in unit.nodes]
            in_one_pass = not any(isinstance(node.op, Reduction) for node in made if node)
            in_order = all(x is old for x in self._reads([unit]) if self._places[x].root is old)
            if (
                in_one_pass
                and in_order
                and position[self._last_readers.get(old, unit)] <= position[unit]
            ):
                chosen.append(output)
        return chosen

    def _can_patch(self, chain: list[Node], work: Graph, stages: list[_Stage]) -> bool:
        """Whether one program runs the nodes, and each is the last to read what it overwrites."""
        natives = [{unit.nodes[0] for unit in units} for native, units in stages if native]
        returned = {self._places[x].root for x in work.outputs}
        for node in chain:
            old = node.inputs[0]
            readings = sum(self._places[x].root is old for x in node.inputs)
            if old in returned or readings > 1 or self._last_readers[old].nodes != [node]:
                return False
        is_dense = (
            self._places[chain[0].inputs[0]].layout is self._places[chain[0].outputs[0]].layout
        )
        return is_dense and any(nodes.issuperset(chain) for nodes in natives)

    @functools.cached_property
    def _last_readers(self) -> dict[Value, Unit]:
        return {self._places[x].root: unit for unit in self.units for x in self._reads([unit])}

    def _write_stages(self, stages: list[_Stage], outputs: list[Value], given: list[Value]) -> None:
        # For each root, the views of it that later stages read, and the last stage to read one.
        wanted: defaultdict[Value, set[Value]] = defaultdict(set)
        last_use: dict[Value, int] = {}
        stage_of = {
            n: i for i, (_, units) in enumerate(stages) for unit in units for n in unit.nodes
        }
        for index, (native, units) in enumerate([*stages, (False, [])]):
            for x in self._reads(units) if units else outputs:
                root = self._places[x].root
                if root.node and stage_of[root.node] != index:
                    wanted[root].add(root if native else x)
                    last_use[root] = index

        dying: defaultdict[int, list[Value]] = defaultdict(list)
        for index, (native, units) in enumerate(stages):
            if native:
                made = [x for unit in units for node in unit.nodes for x in node.outputs]
                roots = [x for x in made if x in wanted and x not in self._names]
                results = [self._exported(root, wanted[root]) for root in roots]
                lowering = Lowering(self._schedule, units)
                written = given if index == len(stages) - 1 else []
                exports = dict(zip(roots, results))
                make: _Maker = functools.partial(
                    lowering.as_program, exports=exports, given=written, homes=self._homes
                )
                if units is self._fixed:
                    views = [x for x in self._reads(units) if self._places[x].root is not x]
                    make = _remembered(make, [*lowering.imports, *views, *results])
                self._call(make, units, [*lowering.imports, *written], results)
            else:
                (node,) = units[0].nodes
                results = node.outputs
                self._call(functools.partial(self._python_step, node), units, node.inputs, results)
            for x in results:
                dying[last_use.get(self._places[x].root, index)].append(x)
            if dead := [self._names[x] for x in dying[index]]:
                self._lines.append(f"del {', '.join(dead)}")

    def _exported(self, root: Value, forms: set[Value]) -> Value:
        """A root that is read only through one reshape is allocated so, which saves the view."""
        only = next(iter(forms))
        return only if len(forms) == 1 and self._places[only].is_whole else root

    def _python_step(self, node: Node, places: Places) -> Run:
        inputs, outputs = places.layouts(node.inputs), places.layouts(node.outputs)
        (op, attrs), site = places.op(node), node.site
        run = self._schedule.backend.fallback(op, inputs, outputs, attrs)

        def step(*arrays: Array) -> object:
            with attributed_to(site):
                return run(*arrays)

        return step

    def _timing(self, run: Run, units: list[Unit]) -> Run:
        if not self._timed:
            return run
        last = units[0].nodes[-1]
        inlined = [
            x.node for x in last.inputs if x in self._schedule.inlined and not units[0].is_group
        ]
        name = "+".join(dict.fromkeys(node.op.name for node in (*inlined, *units[0].nodes) if node))
        backward = bool(last.site[2] and last.site[2].backward)

        def timed(*arrays: Array) -> object:
            start, results = time.perf_counter_ns(), run(*arrays)
            nbytes = sum(x.nbytes for x in (results if isinstance(results, tuple) else [results]))
            if profiler := local.scope.profiler:
                profiler(name, last.site, backward, start, nbytes)
            return results

        return timed

    def _call(
        self,
        make: _Maker,
        units: list[Unit],
        inputs: Sequence[Value],
        results: Sequence[Value],
    ) -> None:
        function = self._global(lambda places: self._timing(make(places), units))
        call = f"{function}({', '.join(map(self._name, inputs))})"
        self._lines.append(f"{self._bind(results)} = {call}" if results else call)

    def _bind(self, values: Sequence[Value]) -> str:
        for x in values:
            self._names[x] = f"v{len(self._names)}"
        return ", ".join(self._names[x] for x in values)

    def _global(self, make: Callable[[Places], object]) -> str:
        self._globals[name := f"g{len(self._globals)}"] = make
        return name

    def _name(self, x: Value) -> str:
        """An expression for a value. A view is made afresh for each use, and so dies with it."""
        if x in self._names:
            return self._names[x]
        if x.constant is not None:
            constant = self._schedule.backend.constant(x.constant)
            self._names[x] = self._global(lambda _: constant)
            return self._names[x]
        views = []
        while x not in self._names and x.node:
            views.append(x.node)
            x = x.node.inputs[0]
        return f"{self._global(functools.partial(self._viewer, views[::-1]))}({self._name(x)})"

    def _viewer(self, nodes: list[Node], places: Places) -> Run:
        viewer = self._schedule.backend.viewer
        functions = [viewer(cast(View, node.op), places.sizes(node.attrs)) for node in nodes]

        def view(x: Array) -> Array:
            for function in functions:
                x = function(x)
            return x

        return functions[0] if len(functions) == 1 else view


def _remembered(make: _Maker, values: Sequence[Value]) -> _Maker:
    """Makes a program again only if these values lie otherwise than they last did."""
    last: tuple[object, Run] | None = None

    def made(places: Places) -> Run:
        nonlocal last
        key = [(places[x].offset, places[x].layout) for x in values]
        if last is None or last[0] != key:
            last = key, make(places)
        return last[1]

    return made


def explain(
    failure: KernelFailure,
    graph: Graph,
    layouts: Layouts,
    arrays: Sequence[Array],
    rerun: Callable[[list[Tensor]], object] | None = None,
) -> NoReturn:
    """Raises the error in full, by running the graph (or `rerun`) op by op."""
    assert isinstance(failure.label, Node)
    if failure.label.op is GUARD:
        raise GuardFailure(failure.label.attrs["number"]) from None
    try:
        with entered(ROOT):
            (rerun or graph.evaluate)([*map(wrap, arrays, layouts)])
    except Exception as error:
        error.__suppress_context__ |= error.__context__ is failure
        raise
    raise AssertionError("an op failed in a program, and not on its own")


def explained(
    run: Run,
    graph: Graph,
    layouts: Layouts,
    rerun: Callable[[list[Tensor]], object] | None = None,
) -> Run:
    """`run`, but it explains the failure of a kernel."""

    def checked(*arrays: Array) -> object:
        try:
            return run(*arrays)
        except KernelFailure as failure:
            explain(failure, graph, layouts, arrays, rerun)

    return checked if any(node.op.can_fail for node in graph.nodes) else run


def fuse(function: Callable[..., Tensor | Tensors], layouts: Layouts) -> tuple[Run, Layouts]:
    """Compiles a fixed series of ops for these input layouts, and gives the output layouts."""
    executable = Executable(graph_of(function, layouts), layouts)
    # The graph holds the line of the first call, and an error must name that of its own.
    run = explained(executable.run, executable.graph, layouts, lambda inputs: function(*inputs))
    return run, executable.layouts
