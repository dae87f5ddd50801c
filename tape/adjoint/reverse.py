"""Reverse mode: a forward sweep that pushes what will be read, and a reverse sweep that pops it.

The reverse sweep never reads memory that may have changed, so nothing overwritten is put back.
"""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tape.adjoint import build, residuals, rules
from tape.adjoint.analysis import Activity, accumulator, prune, used_in, written_by
from tape.adjoint.build import state
from tape.adjoint.checkpoints import Checkpoint
from tape.adjoint.ir import (
    CHECKPOINT,
    FLOAT,
    IMPURE_OPS,
    MEMORY_OPS,
    PRANGE,
    ZERO,
    Block,
    Buffer,
    Function,
    Node,
    Slot,
    Var,
    constant,
    is_counted,
)
from tape.adjoint.transform import Copier, new_input


def adjoint(
    function: Function, inputs: Sequence[int], results: Sequence[int], with_value: bool = False
) -> Function:
    """A function of the inputs and the chosen results' gradients, which gives the chosen inputs'.

    `with_value` is for one scalar result: its gradient is 1, and all the results come first.
    """
    with build.new_function(function.line) as body:
        sweeps = _Sweeps(function, Activity(function, inputs, results))
        grads = {}
        for index, (old, new) in enumerate(zip(function.inputs, sweeps.inputs)):
            if index in inputs or old.pointer in sweeps.active:
                shadow = build.allocate(new.size, old.pointer.dtype, is_zeroed=True)
                sweeps.twins[old.pointer], grads[index] = shadow, Buffer(shadow, new.size)
        sweeps.copy_block(function.body)
        values = sweeps.results() if with_value else []
        seeds = (
            [] if with_value else [new_input(function.results[i].pointer.dtype) for i in results]
        )
        for place, index in enumerate(results):
            if (pointer := function.results[index].pointer) in sweeps.active:
                _seed(sweeps.twins[pointer], seeds[place] if seeds else None)
        sweeps.reverse_block(function.body, {})
    outputs = [*values, *[grads[index] for index in inputs]]
    return prune(Function([*sweeps.inputs, *seeds], sweeps.numbers, body, outputs, function.line))


def _seed(shadow: Var, given: Buffer | None) -> None:
    if given:
        pointer, size = given
        build.loop(size, lambda i: build.store(shadow, i, build.load(pointer, i), "accumulate"))
    else:
        build.store(shadow, ZERO, constant(1, shadow.dtype), "accumulate")


class _Scaled(NamedTuple):
    """A gradient that has arrived, times a product of slopes. The slopes are multiplied first, so
    that a turn which waits for the last one's gradient then has just one multiplication to do."""

    arrived: Var
    factor: Var

    def value(self) -> Var:
        return build.pure("chain", self.arrived, self.factor)


Adjoints = dict[Var, _Scaled]  # the gradient so far of each scalar of the function, if it has one


@dataclasses.dataclass
class _Saved:
    """What the forward sweep of a block leaves for its reverse. Its variables are the sweep's."""

    block: Block
    steps: list[tuple[Node, list[Var]]] = dataclasses.field(default_factory=list)  # and their reads
    needed: list[Var] = dataclasses.field(default_factory=list)  # for itself and the blocks inside
    slots: dict[Var, Slot] = dataclasses.field(default_factory=dict)


class _Sweeps(Copier):
    """As a `Copier` it writes the forward sweep, in which only pointers have twins."""

    def __init__(self, function: Function, active: Activity) -> None:
        super().__init__(function)
        self.active, self.stack = active, object()
        self.is_saving = True
        self._saved: dict[Block, _Saved] = {}
        self._checkpoints: dict[Node, Checkpoint] = {}
        self._sums: dict[
            Node, tuple[int, list[Var]]
        ] = {}  # the loops that are reversed as they run
        self._total: Var | None = None  # inside one of those, the sum as its turn leaves it
        self._unscaled: list[Var] = []
        self._sizes = {x.outputs[0]: x.inputs[0] for x in function.body.nodes if x.op == "allocate"}
        self._sizes.update(function.inputs)
        self._open: list[_Saved] = []
        self._stable: set[Var] = set()  # the loads whose memory never changes afterwards
        self._settled = self._find_settled_loads()
        self._again = collections.ChainMap[Var, Var]()  # forward values, in the reverse sweep
        self._slots_back: dict[object, Slot] = {}
        self._stacks_back: dict[object, object] = collections.defaultdict(object)

    def has_twin(self, x: Var) -> bool:
        return x.is_pointer and x in self.active

    def _find_settled_loads(self) -> set[Node]:
        region, loads = self.active.memory.region, set[Node]()
        changing: set[Var] = set()
        for statement in reversed(self.function.body.nodes):
            nodes = [statement, *[x for block in statement.blocks for x in block.walk()]]
            changing.update(region(x) for node in nodes for x in written_by(node))
            changing.update(region(node.outputs[0]) for node in nodes if node.op == "allocate")
            loads.update(x for x in nodes if x.op == "load" and region(x.inputs[0]) not in changing)
        return loads

    # The forward sweep.

    def copy_block(self, block: Block) -> None:
        if not self.is_saving:
            return super().copy_block(block)
        self._open.append(saved := _Saved(state.block))
        super().copy_block(block)
        self._saved[block] = self._open.pop()
        if self._open:  # the outermost block's values are still there when the reverse begins
            stored, outside = residuals.choose(saved.block, saved.needed, self._can_recompute)
            self._open[-1].needed += outside
            for x in stored:
                saved.slots[x] = Slot(self.stack, x.dtype, x.is_pointer)
                build.emit("push", [x], [], saved.slots[x])
        return None

    def copy(self, node: Node) -> None:
        if not self.is_saving:
            return super().copy(node)
        if node.op == "if":
            self._copy_branch(node)
        elif node.op == "loop" and (total := self._summed(node)):
            return self._copy_and_reverse(node, total)
        elif node.attr == CHECKPOINT and node in self.function.body.nodes:
            return self._skim(node)
        else:
            super().copy(node)
        if node in self._settled:
            self._stable.add(self[node.outputs[0]])
        if (reads := self._reads(node)) is not None:
            self._open[-1].steps.append((node, reads))
            self._open[-1].needed += reads
        return None

    def _summed(self, loop: Node) -> int:
        """The place of the sum, if a loop does nothing active but add to one, and if no one else
        writes to the shadows that its gradient goes to before that can be scaled. Otherwise 0."""
        (body,), statements = loop.blocks, self.function.body.nodes
        places = [i for i, x in enumerate(body.parameters) if x in self.active]
        if len(places) != 1 or not accumulator(loop, places[0]):
            return 0
        if loop not in statements:
            return places[0] if loop.outputs[places[0]] is self._total else 0
        for node in body.walk():
            if node.op in ("store", "accumulate", "push") and node.inputs[0] in self.active:
                return 0
            if node.op in ("allocate", "pop") and node.outputs[0] in self.active:
                return 0
        pointers, nodes = self._read_in(loop), [*self.function.body.walk()]
        later = nodes[nodes.index(loop) + 1 + len([*body.walk()]) :]
        touched = [x.inputs[0] for x in later if x.op in MEMORY_OPS]
        touched += [*self._unscaled, *[x.pointer for x in self.function.results]]
        regions = {*map(self.active.memory.region, touched)}
        is_alone = regions.isdisjoint(map(self.active.memory.region, pointers))
        return places[0] if is_alone and all(x in self._sizes for x in pointers) else 0

    def _read_in(self, loop: Node) -> list[Var]:
        pointers = [x.inputs[0] for x in loop.blocks[0].walk() if x.op == "load"]
        return [x for x in dict.fromkeys(pointers) if x in self.active]

    def _copy_and_reverse(self, loop: Node, place: int) -> None:
        """Reverses each turn of a sum at once, as if its gradient were 1. Nothing is kept, and
        the reverse sweep has only to scale what this finds."""
        (old,), receivers = loop.blocks, self.receivers(loop)
        outer = [*filter(self._is_active_scalar, used_in([old]))]
        count, initial = self[loop.inputs[0]], self.handed(loop.inputs[1:], receivers)
        carried, around = [*initial, *take({}, outer)], (self._open, self._total)
        self._open, self._total = [], old.results[place]
        with build.inside(build.loop_body(count, carried)) as body:
            self.new.update(zip(old.parameters, body.parameters))
            self.copy_block(old)
            own = self._started(outer, body.parameters[len(old.parameters) :])
            self.add(own, old.results[place], constant(1, old.results[place].dtype))
            self.reverse_block(old, own)
            body.results = [*map(self.__getitem__, old.results), *take(own, outer)]
        self._open, self._total = around
        outputs = build.close_loop(count, carried, body, _if_parallel(loop))
        self.new.update(zip(loop.outputs, outputs))
        self._sums[loop], grads = (place, outer), outputs[len(loop.outputs) :]
        self._unscaled += self._read_in(loop) if self._total is None else []
        self._open[-1].steps.append((loop, grads))
        self._open[-1].needed += grads

    def _skim(self, loop: Node) -> None:
        """Runs a checkpointed loop, and keeps only the state in which each turn began."""
        self.is_saving, self._checkpoints[loop] = False, Checkpoint(self, self.active.memory, loop)
        self.copy_loop(dataclasses.replace(loop, attr=None), self._checkpoints[loop].save)
        self.is_saving = True
        self._open[-1].steps.append((loop, [self[loop.outputs[0]]]))

    def _copy_branch(self, node: Node) -> None:
        """It stays a branch, since its blocks may hold values that are to be computed again."""
        blocks = Block(state.block), Block(state.block)
        for block, side in zip(blocks, node.blocks):
            with build.inside(block):
                block.results = self.copy_side(node, side)
        outputs = build.emit("if", [self[node.inputs[0]]], blocks[0].results, None, blocks)
        self.bind(node.outputs, outputs)

    def _reads(self, node: Node) -> list[Var] | None:
        """The forward values that a node's reverse reads, or None if it has no reverse."""
        inputs, active = [*map(self.__getitem__, node.inputs)], self.active
        if node.blocks:
            has_steps = any(self._saved[block].steps for block in node.blocks)
            if not has_steps and not any(self._is_active_scalar(x) for x in node.outputs):
                return None
            return inputs[:1] if node.op == "if" or is_counted(node) else [self[node.outputs[0]]]
        if node.op in MEMORY_OPS:
            moves = node.op == "store" or (node.inputs + node.outputs)[-1] in active
            is_active = node.inputs[0] in active and moves
            return [self.twin(node.inputs[0]), inputs[1]] if is_active else None
        if node.op in ("push", "pop"):
            return [] if self._is_active_scalar((node.inputs + node.outputs)[0]) else None
        if node.op in IMPURE_OPS or node.outputs[0] not in active:
            return None
        output = self[node.outputs[0]]
        return [rules.slope(node.op, inputs, output, place) for place in self._places(node)]

    def _places(self, node: Node) -> list[int]:
        places = rules.differentiable_places(node.op, node.inputs)
        return [place for place in places if node.inputs[place] in self.active]

    def _is_active_scalar(self, x: Var) -> bool:
        return not x.is_pointer and x in self.active

    def _can_recompute(self, x: Var) -> bool:
        assert x.node
        is_index = x.node.op not in IMPURE_OPS and not x.is_float
        return x.node.op in build.CHEAP_OPS or is_index or x in self._stable

    # The reverse sweep.

    def reverse_block(self, block: Block, adjoints: Adjoints, index: Var | None = None) -> None:
        saved = self._saved[block]
        self._again = self._again.new_child(
            dict(zip(saved.block.parameters, [index] if index else []))
        )
        for x, slot in reversed(saved.slots.items()):
            self._again[x] = build.emit("pop", [], [x], slot)[0]
        for x in saved.needed:  # here, rather than in each turn of a loop inside
            if x.block is saved.block:
                self._recalled(x)
        for node, reads in reversed(saved.steps):
            values = [*map(self._recalled, reads)]
            state.line = node.line
            self._reverse(node, values, adjoints)
        self._again = self._again.parents

    def _recalled(self, x: Var) -> Var:
        if x in self._again:
            return self._again[x]
        if not x.block or x.block in state.block.outwards():
            return x
        assert x.node
        (self._again[x],) = build.repeat(x.node, [*map(self._recalled, x.node.inputs)])
        return self._again[x]

    def add(self, adjoints: Adjoints, x: Var, grad: Var, factor: Var | None = None) -> None:
        if not self._is_active_scalar(x):
            return
        one = constant(1, x.dtype)
        part = _Scaled(grad, factor or constant(1, grad.dtype))
        if grad.dtype != FLOAT or x.dtype != FLOAT:  # a narrower range has no room for the product
            part = _Scaled(build.cast(part.value(), x.dtype), one)
        if (old := adjoints.get(x)) and old.arrived is part.arrived:
            part = _Scaled(old.arrived, build.pure("sum", old.factor, part.factor))
        elif old:
            part = _Scaled(build.pure("sum", old.value(), part.value()), one)
        adjoints[x] = part

    def _started(self, xs: Sequence[Var], grads: Sequence[Var]) -> Adjoints:
        return {x: _Scaled(grad, constant(1, x.dtype)) for x, grad in zip(xs, grads)}

    def _reverse(self, node: Node, values: list[Var], adjoints: Adjoints) -> None:
        if node.op == "if":
            self._reverse_branch(node, values[0], adjoints)
        elif node in self._sums:
            self._scale(node, values, adjoints)
        elif node.op == "loop":
            self._reverse_loop(node, values, adjoints)
        elif node.op in ("store", "accumulate"):
            self.add(adjoints, node.inputs[2], build.load(*values))
            if node.op == "store":
                build.store(values[0], values[1], constant(0, values[0].dtype))
        elif node.op == "push":
            self.add(
                adjoints, node.inputs[0], build.emit("pop", [], node.inputs, self._back(node))[0]
            )
        elif node.op == "pop":
            build.emit("push", take(adjoints, node.outputs), [], self._back(node))
        elif (grad := adjoints.pop(node.outputs[0], None)) is None:
            return
        elif node.op == "load":
            build.store(values[0], values[1], grad.value(), "accumulate")
        else:
            for place, slope in zip(self._places(node), values):
                self.add(
                    adjoints,
                    node.inputs[place],
                    grad.arrived,
                    build.pure("chain", grad.factor, slope),
                )

    def _scale(self, loop: Node, grads: list[Var], adjoints: Adjoints) -> None:
        place, outer = self._sums[loop]
        (seed,) = take(adjoints, [loop.outputs[place]])
        self.add(adjoints, loop.inputs[place], seed)
        for x, grad in zip(outer, grads):
            self.add(adjoints, x, build.pure("chain", build.cast(seed, grad.dtype), grad))

        def scale(pointer: Var) -> None:
            shadow, factor = self.twins[pointer], build.cast(seed, pointer.dtype)
            build.loop(
                self[self._sizes[pointer]],
                lambda i: build.store(
                    shadow, i, build.pure("chain", factor, build.load(shadow, i))
                ),
            )

        for pointer in self._read_in(loop) if loop in self.function.body.nodes else ():
            scale(pointer)

    def _back(self, node: Node) -> Slot:
        """The slot in which the gradient of a pushed value travels the other way."""
        old = node.attr
        assert isinstance(old, Slot)
        return self._slots_back.setdefault(old, Slot(self._stacks_back[old.stack], old.dtype))

    def _reverse_branch(self, node: Node, condition: Var, adjoints: Adjoints) -> None:
        outer = [*filter(self._is_active_scalar, used_in(node.blocks))]
        grads = [adjoints.pop(x, None) for x in node.outputs]

        def side(block: Block) -> Callable[[], list[Var]]:
            def run() -> list[Var]:
                own = {x: adjoints[x] for x in outer if x in adjoints}
                for x, grad in zip(block.results, grads):
                    if grad:
                        self.add(own, x, *grad)
                self.reverse_block(block, own)
                return take(own, outer)

            return run

        adjoints |= self._started(outer, build.branch(condition, *map(side, node.blocks)))

    def _reverse_loop(self, node: Node, values: list[Var], adjoints: Adjoints) -> None:
        (body,), turns = node.blocks, values[0]
        pairs = enumerate(zip(body.parameters, node.outputs))
        places = [i for i, pair in pairs if any(map(self._is_active_scalar, pair))]
        outer = [*filter(self._is_active_scalar, used_in([body]))]

        def turn(count: Var, *carried: Var) -> list[Var]:
            own = self._started(outer, carried[len(places) :])
            for place, grad in zip(places, carried):
                self.add(own, body.results[place], grad)
            index = build.subtract(build.subtract(turns, 1), count)
            if node in self._checkpoints:
                self.new[body.parameters[0]] = index
                self._checkpoints[node].restore()
                self.copy_block(body)
            self.reverse_block(body, own, None if node in self._checkpoints else index)
            return take(own, [*[body.parameters[place] for place in places], *outer])

        initial = take(adjoints, [*[node.outputs[place] for place in places], *outer])
        final = build.loop(turns, turn, *initial, attr=_if_parallel(node))
        adjoints |= self._started(outer, final[len(places) :])
        for place, grad in zip(places, final):
            self.add(adjoints, node.inputs[place], grad)


def _if_parallel(loop: Node) -> str | None:
    return PRANGE if loop.attr == PRANGE else None


def take(adjoints: Adjoints, xs: Sequence[Var]) -> list[Var]:
    return [adjoints.pop(x).value() if x in adjoints else constant(0, x.dtype) for x in xs]
