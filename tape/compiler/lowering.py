"""Turns consecutive units into launches of a program."""

from collections.abc import Collection, Mapping, Sequence

from tape.compiler.fusion import Schedule, Unit
from tape.compiler.graph import Nested, Node, Value
from tape.compiler.placement import Places
from tape.core.definition import Run
from tape.core.families import Elementwise, Reduction
from tape.kernels.plan.formula import Formula, FormulaBuilder
from tape.kernels.runtime.layout import Shape
from tape.kernels.runtime.program import Program, Ref


def updated(node: Node) -> Sequence[tuple[int, int]]:
    """Pairs of an input and an output that starts as its copy."""
    if isinstance(node.op, Nested):
        return node.op.updated()
    return [(0, 0)] if node.op.updates_first(node.attrs) else []


class Lowering:
    """Some units, which read the roots that are their `imports`."""

    def __init__(self, schedule: Schedule, units: Sequence[Unit]) -> None:
        self._schedule, self._units = schedule, units
        self._places, self._backend = schedule.places, schedule.backend
        self._formulas: dict[Unit, tuple[Formula, list[Value], list[Value]]] = {}
        self._stored: set[Value] = set()  # the roots that something outside their own unit reads
        self._last_reader: dict[Value, Unit] = {}
        for unit in units:
            roots = [self._places[x].root for node in unit.nodes for x in schedule.reads(node)]
            self._stored.update(root for root in roots if root.node not in unit.nodes)
            self._last_reader.update(dict.fromkeys(roots, unit))
        made = {x for unit in units for node in unit.nodes for x in node.outputs}
        self.imports = [root for root in self._last_reader if root not in made]

    def as_program(
        self,
        places: Places,
        exports: Mapping[Value, Value],
        given: Sequence[Value],
        homes: Mapping[Value, Value],
    ) -> Run:
        """A function of the imports, and then of an array for each of `given`, which are roots
        that it writes there. It returns the `exports`, in the shapes of the values they map to.
        A root that has a home is written over that import."""
        program = self._backend.program()
        roots = {x: program.input(places[x].layout) for x in (*self.imports, *given)}
        for root, x in exports.items():
            roots[root] = program.output(places[x].layout.shape, x.layout.dtype)
        roots |= {x: roots[home] for x, home in homes.items() if home in roots and x not in roots}
        self.emit(program, places, roots, kept=roots)
        return program.finish()

    def emit(
        self, program: Program, places: Places, roots: Mapping[Value, Ref], kept: Collection[Value]
    ) -> None:
        """Adds the launches. `roots` says where the imports and any other roots lie. Those that
        are `kept` are still there afterwards, and the rest may have been overwritten."""
        self._program, self._places, self._roots, self._kept = program, places, dict(roots), kept
        self._stored.update(kept)
        for unit in self._units:
            self._program.label = unit.nodes[0]
            if unit.space is not None:
                self._lower_group(unit, places.sizes(unit.space))
            else:
                self._lower_node(unit)

    def ref(self, x: Value) -> Ref:
        root, offset, layout, _ = self._places[x]
        if root not in self._roots:
            self._roots[root] = self._program.scratch(self._places[root].layout.shape, layout.dtype)
        buffer, start, _ = self._roots[root]
        return Ref(buffer, start + offset, layout)

    def _lower_node(self, unit: Unit) -> None:
        (node,) = unit.nodes
        outputs, extra = node.outputs, {}
        for place, output in updated(node):
            self._reuse_memory(node.inputs[place], outputs[output], unit)
        for x, other in zip(node.inputs, node.inputs[::-1]):
            if x in self._schedule.inlined:  # a product, which does this addition as well
                assert x.node
                self._reuse_memory(other, outputs[0], unit)
                node, extra = x.node, {"addend": self.ref(other)}
        ins, outs = [*map(self.ref, node.inputs)], [*map(self.ref, outputs)]
        op, attrs = self._places.op(node)
        self._backend.lower_op(self._program, op, ins, outs, {**attrs, **extra})

    def _reuse_memory(self, old: Value, new: Value, unit: Unit) -> None:
        """Lets a node's output use the memory of a value that dies here, and so skip a copy."""
        (node,), place = unit.nodes, self._places[old]
        root = place.root
        readings = sum(self._places[x].root is root for x in self._schedule.reads(node))
        dies = self._last_reader[root] is unit and readings == 1 and root not in self._kept
        fits = place.is_whole and place.layout is self._places[new].layout
        if dies and fits and new not in self._roots:
            self._roots[new] = self.ref(old)

    def _lower_group(self, unit: Unit, space: Shape) -> None:
        if unit not in self._formulas:
            self._formulas[unit] = self._formula(unit.nodes)
        formula, inputs, outputs = self._formulas[unit]
        ins, outs = [*map(self.ref, inputs)], [*map(self.ref, outputs)]
        self._backend.lower_loop(self._program, formula, space, ins, outs)

    def _formula(self, nodes: list[Node]) -> tuple[Formula, list[Value], list[Value]]:
        """With the values that it reads, and those that it writes."""
        builder = FormulaBuilder()
        terms: dict[Value, int] = {}
        inputs: list[Value] = []

        def term(x: Value) -> int:
            if x not in terms:
                if x.node and (x.node in nodes or x in self._schedule.inlined):
                    terms[x] = computed(x.node)
                else:
                    terms[x] = builder.input(x.layout.dtype)
                    inputs.append(x)
            return terms[x]

        def computed(node: Node) -> int:
            args = [*map(term, node.inputs)]
            if isinstance(node.op, Reduction):
                return node.op.term(builder, args[0], node.outputs[0].layout.dtype)
            assert isinstance(node.op, Elementwise)
            dtypes = node.op.typing(*(x.layout for x in node.inputs), **node.attrs)
            return node.op.term(builder, args, dtypes)

        outputs = [node.outputs[0] for node in nodes if node.outputs[0] in self._stored]
        return builder.finish(*map(term, outputs)), inputs, outputs
