"""What the transforms share: a copy of a function, in which active buffers have shadows.

A shadow holds the derivatives of a buffer's elements, at the same indices. So views and aliases
need no analysis.
"""

from collections.abc import Callable, Container, Sequence

from tape.adjoint import build
from tape.adjoint.build import state
from tape.adjoint.ir import INT, Block, Buffer, Buffers, Function, Node, Slot, Var, constant
from tape.kernels.runtime.layout import DType


def new_input(dtype: DType) -> Buffer:
    pointer, size = Var(dtype, state.block, is_pointer=True), Var(INT, state.block)
    pointer.is_input, size.least = True, {}
    return Buffer(pointer, size)


class Copier:
    """Writes a function again. `new` maps its variables to the copy's, and `twins` maps some of
    them to a second variable, which loops and branches then hand on beside the first."""

    def __init__(self, function: Function, twinned: Container[object] = ()) -> None:
        self.function, self.twinned = function, twinned
        self.inputs = [new_input(x.pointer.dtype) for x in function.inputs]
        self.numbers = [x.like(state.block) for x in function.numbers]
        self.new = dict(zip(function.numbers, self.numbers))
        for old, number in self.new.items():
            number.least = old.least
        for buffer, copy in zip(function.inputs, self.inputs):
            self.new.update(zip(buffer, copy))
        self.twins: dict[Var, Var] = {}
        self._shadows: dict[object, Buffers] = {}
        self._slots: dict[object, Slot] = {}

    def __getitem__(self, x: Var) -> Var:
        return self.new[x] if x.constant is None else x

    def has_twin(self, x: Var) -> bool:
        return x in self.twinned

    def twin(self, x: Var) -> Var:
        return self.twins[x] if self.has_twin(x) else constant(0, x.dtype)

    def results(self) -> list[Buffer]:
        return [Buffer(*map(self.__getitem__, x)) for x in self.function.results]

    def copy_block(self, block: Block) -> None:
        for node in block.nodes:
            state.line = node.line
            self.copy(node)

    def copy(self, node: Node) -> None:
        if node.op == "loop":
            self.copy_loop(node)
        elif node.op == "if":
            sides = [lambda side=side: self.copy_side(node, side) for side in node.blocks]
            self.bind(node.outputs, build.branch(self[node.inputs[0]], *sides))
        else:
            self._copy_plain(node)

    def copy_side(self, node: Node, side: Block) -> list[Var]:
        self.copy_block(side)
        return self.handed(side.results, node.outputs)

    def copy_loop(self, node: Node, begin_turn: Callable[[], None] = lambda: None) -> None:
        (old,) = node.blocks
        receivers = self.receivers(node)
        count, initial = self[node.inputs[0]], self.handed(node.inputs[1:], receivers)
        with build.inside(build.loop_body(count, initial)) as body:
            self.new[old.parameters[0]] = body.parameters[0]
            self.bind(old.parameters[1:], body.parameters[1:], receivers)
            for place in range(1, len(old.parameters)):
                if old.results[place] is (unchanging := old.parameters[place]):
                    self.bind([unchanging], self.handed([node.inputs[place]], [unchanging]))
            begin_turn()
            self.copy_block(old)
            body.results = [self[old.results[0]], *self.handed(old.results[1:], receivers)]
        state.line = node.line
        self.new[node.outputs[0]], *final = build.close_loop(count, initial, body, node.attr)
        self.bind(node.outputs[1:], final, receivers)

    def receivers(self, loop: Node) -> list[Var]:
        """For each carried value, its parameter or its output: whichever has a twin."""
        pairs = zip(loop.blocks[0].parameters[1:], loop.outputs[1:])
        return [a if self.has_twin(a) else b for a, b in pairs]

    def handed(self, xs: Sequence[Var], receivers: Sequence[Var]) -> list[Var]:
        twins = [self.twin(x) for x, receiver in zip(xs, receivers) if self.has_twin(receiver)]
        return [*map(self.__getitem__, xs), *twins]

    def bind(self, xs: Sequence[Var], new: Sequence[Var], receivers: Sequence[Var] = ()) -> None:
        self.new.update(zip(xs, new))
        twinned = [x for x, receiver in zip(xs, receivers or xs) if self.has_twin(receiver)]
        self.twins.update(zip(twinned, new[len(xs) :]))

    def _copy_plain(self, node: Node) -> None:
        inputs = [*map(self.__getitem__, node.inputs)]
        if node.op == "pop" and self.has_twin(x := node.outputs[0]):
            self.twins[x] = build.emit("pop", [], [x], self._twin_slot(node))[0]
        self.new.update(zip(node.outputs, build.repeat(node, inputs)))
        if node.op == "push" and self.has_twin(x := node.inputs[0]):
            build.emit("push", [self.twins[x]], [], self._twin_slot(node))
        elif node.op == "allocate" and self.has_twin(x := node.outputs[0]):
            others = map(self.twin, node.inputs[1:])
            shadows = self._shadows.setdefault(node.attr, Buffers(is_zeroed=True))
            (self.twins[x],) = build.emit("allocate", [inputs[0], *others], [x], shadows)

    def _twin_slot(self, node: Node) -> Slot:
        old = node.attr
        assert isinstance(old, Slot)
        return self._slots.setdefault(old, Slot(old.stack, old.dtype, old.is_pointer))
