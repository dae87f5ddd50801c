"""Trades time for memory: a long loop runs in segments, and the reverse sweep runs each again."""

from tape.adjoint import build
from tape.adjoint.analysis import Memory, prune, used_in, written_by
from tape.adjoint.ir import (
    CHECKPOINT,
    FLOAT,
    INT,
    TRUE,
    Buffer,
    Function,
    Node,
    Slot,
    Var,
    flows,
    is_counted,
)
from tape.adjoint.transform import Copier
from tape.core.errors import GradientError

_OPEN_ENDED = 256  # turns in a segment of a loop whose length is not known


def in_segments(function: Function) -> Function:
    """The function, with each outermost loop of n turns as sqrt(n) segments of sqrt(n)."""
    with build.new_function(function.line) as body:
        copier = _Segmenter(function)
        copier.copy_block(function.body)
    return prune(Function(copier.inputs, copier.numbers, body, copier.results(), function.line))


def _copied(x: Buffer) -> Var:
    result = build.allocate(x.size, x.pointer.dtype)
    build.loop(x.size, lambda i: build.store(result, i, build.load(x.pointer, i)))
    return result


class _Segmenter(Copier):
    def __init__(self, function: Function) -> None:
        """A checkpoint may overwrite whatever a loop carries, so that must be no input itself."""
        super().__init__(function)
        nodes = function.body.walk()
        handed_on = {source for node in nodes for source, _ in flows(node)}
        for old, new in zip(function.inputs, self.inputs):
            if old.pointer in handed_on:
                self.new[old.pointer] = _copied(new)

    def copy(self, node: Node) -> None:
        if node.attr != CHECKPOINT:
            return super().copy(node)
        (old,) = node.blocks
        count, *initial = map(self.__getitem__, node.inputs)
        count = build.maximum(count, 0)
        length = build.add(build.cast(build.pure("sqrt", build.cast(count, FLOAT)), INT), 1)
        length = length if is_counted(node) else build.minimum(length, _OPEN_ENDED)
        segments = build.pure("floor_divide", build.add(count, build.subtract(length, 1)), length)
        with build.inside(build.loop_body(segments, initial)) as outer:
            start, carried = (
                build.multiply(outer.parameters[0], length),
                [TRUE, *outer.parameters[1:]],
            )
            turns = build.minimum(length, build.subtract(count, start))
            with build.inside(build.loop_body(turns, carried)) as inner:
                index = build.add(start, inner.parameters[0])
                self.bind(old.parameters, [index, *inner.parameters[2:]])
                self.copy_block(old)
                inner.results = [self[old.results[0]], *map(self.__getitem__, old.results)]
            outer.results = build.close_loop(turns, carried, inner)[1:]
        self.bind(node.outputs, build.close_loop(segments, initial, outer, CHECKPOINT))
        return None


class Checkpoint:
    """What a turn of a loop starts from: the carried values, and buffers that may yet change."""

    def __init__(self, copier: Copier, memory: Memory, loop: Node) -> None:
        (body,) = loop.blocks
        self._copier, self._stack = copier, object()
        self._carried, self._receivers = body.parameters[1:], copier.receivers(loop)
        nodes = [*copier.function.body.walk()]
        changing = {
            memory.region(x) for node in nodes[nodes.index(loop) :] for x in written_by(node)
        }
        pointers = [x for x in (*self._carried, *used_in([body])) if x.is_pointer]
        self._buffers = [x for x in pointers if memory.region(x) in changing and not x.is_input]
        self._slots: list[Slot] = []
        for node in body.walk():
            has_effects = getattr(node.attr, "has_effects", False)
            is_varying = node.op == "allocate" and node.inputs[1:] and node.inputs[0].block
            if (is_varying and node.inputs[0].block is not body.parent) or has_effects:
                what = "calls code that cannot be run again" if has_effects else "resizes an array"
                problem = f"checkpoint=True cannot serve a loop that {what}"
                advice = "Move that out of the loop, or leave the option out."
                raise GradientError(problem, advice, node.line)

    def save(self) -> None:
        for pointer in map(self._copier.__getitem__, self._buffers):
            (size,) = build.emit("size", [pointer], [Var(INT, None)])
            build.loop(size, lambda i: self._push(build.load(pointer, i)))  # noqa: B023
            self._push(size)
        for x in self._copier.handed(self._carried, self._receivers):
            self._push(x)

    def restore(self) -> None:
        count = len(self._slots) - 2 * len(self._buffers)
        self._copier.bind(self._carried, [self._pop() for _ in range(count)][::-1], self._receivers)
        for pointer in map(self._copier.__getitem__, reversed(self._buffers)):
            last = build.subtract(size := self._pop(), 1)
            build.loop(size, lambda i: build.store(pointer, build.subtract(last, i), self._pop()))  # noqa: B023

    def _push(self, x: Var) -> None:
        self._slots.append(Slot(self._stack, x.dtype, x.is_pointer))
        build.emit("push", [x], [], self._slots[-1])

    def _pop(self) -> Var:
        slot = self._slots.pop()
        return build.emit("pop", [], [Var(slot.dtype, None, slot.is_pointer)], slot)[0]
