"""The op behind `scan`, `fori_loop` and `while_loop`."""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np

from tape.compiler.body import Body
from tape.compiler.graph import Graph, Nested
from tape.compiler.portable import Portable
from tape.compiler.resizing import resized
from tape.core.definition import Attrs, Layouts
from tape.core.sizes import Sizes
from tape.core.spec import TensorSpec
from tape.kernels.plan import loops, turns
from tape.kernels.runtime.layout import Array, Layout, contiguous, layout
from tape.kernels.runtime.program import MAX_OPERANDS, Program, Ref

_T = TypeVar("_T")

GOES_ON, COUNT = range(2)  # the first carries of a loop that has no length


class Form(NamedTuple):
    """All of a loop but its body."""

    carries: int  # how many values each turn hands to the next
    scanned: int  # how many inputs give each turn a row
    length: int | None  # without one, the loop runs while its first carry is true
    reverse: bool = False
    is_limited: bool = False  # whether a last input says how many of the rows take part
    recomputes: bool = False  # whether its gradient should keep only the carries of each turn

    def split(self, items: Sequence[_T]) -> tuple[list[_T], list[_T], list[_T]]:
        """A body's inputs, or the op's: the carries, the scanned and the rest."""
        rows = self.carries + self.scanned
        return [*items[: self.carries]], [*items[self.carries : rows]], [*items[rows:]]


class Loop(Nested):
    """Runs a graph from carries, rows and shared values to the next carries and more rows.

    It gives the last carries, and the stack of each row. Rows that take no part are zeros.
    """

    def __init__(self, body: Graph, form: Form, turn: Body | None = None) -> None:
        carries, rows = body.inputs[: form.carries], body.outputs[form.carries :]
        specs = [TensorSpec(x.layout.shape, x.layout.dtype) for x in carries]
        specs += [TensorSpec((form.length, *x.layout.shape), x.layout.dtype) for x in rows]
        super().__init__("Loop", [body], specs)
        self.body, self.form, self._turn = body, form, turn or Body(body)
        self.is_simple = self._turn.is_simple

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (Portable(self.body), self.form)

    def narrowed(
        self, used: Sequence[bool], checks: bool = True
    ) -> tuple[Nested, Sequence[int], Sequence[int]] | None:
        body, form = self.body, self.form
        given = {*itertools.compress(itertools.count(), used)}
        given |= {GOES_ON} if form.length is None else set()
        while True:
            part = Graph(body.inputs, body.nodes, [body.outputs[i] for i in sorted(given)]).pruned(
                checks
            )
            read = part.reads()
            carries = {i for i in range(form.carries) if i in given or body.inputs[i] in read}
            if carries <= given:
                break
            given |= carries
        if not given:  # it is here only because it can fail
            return None
        taken = [i for i, x in enumerate(body.inputs) if i in carries or x in read]
        part.inputs = [body.inputs[i] for i in taken]
        scanned = sum(form.carries <= i < form.carries + form.scanned for i in taken)
        narrow = Loop(
            part, form._replace(carries=len(carries), scanned=scanned), Body(part, self.is_simple)
        )
        return narrow, taken + [len(body.inputs)] * form.is_limited, sorted(given)

    def updated(self) -> Sequence[tuple[int, int]]:
        return [(i, i) for i in range(self.form.carries)]

    def resized(self, sizes: Sizes) -> Nested:
        body, form = resized(self.body, sizes), self.form._replace(length=sizes(self.form.length))
        is_fixed = body is self.body
        return Loop(body, form, self._turn if is_fixed else Body(body, self.is_simple, is_fixed))

    def work(self) -> Hashable:
        body = self.body
        return self.form, *body.inputs, *body.outputs[: self.form.carries]

    def joined(self, other: Self) -> tuple[Nested, int]:
        body, carries = self.body, self.form.carries
        nodes = [*dict.fromkeys(body.nodes + other.body.nodes)]
        outputs = body.outputs + other.body.outputs[carries:]
        return Loop(Graph(body.inputs, nodes, outputs), self.form), carries

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        carries, scanned, shared = self.form.split(inputs[: len(self.body.inputs)])
        layouts = [*[contiguous(x.shape, x.dtype) for x in carries], *map(_row, scanned), *shared]
        cursors = len(outputs) + len(carries) + len(scanned)
        return cursors + 2 <= MAX_OPERANDS and self._turn.is_native(layouts)

    def add_to(
        self, program: Program, ins: Sequence[Ref], outs: Sequence[Ref], attrs: Attrs
    ) -> None:
        form, label = self.form, program.label
        starts, scanned, shared = form.split(ins)
        limit = shared.pop() if form.is_limited else None
        homes, stacks = outs[: form.carries], outs[form.carries :]
        for start, home in zip(starts, homes):
            loops.copy(program, start, home)
        for stack in stacks if limit else ():
            loops.fill(program, 0, stack)
        count = turns.ENDLESS if form.length is None else form.length
        loop = turns.Loop(program, count, limit, form.reverse, may_fuse=self._turn.is_fixed)
        carries = [*map(loop.carry, homes)]
        rows = [loop.rows(_with_plain_rows(program, x)) for x in scanned]
        loop.flag = carries[GOES_ON] if form.length is None else None
        with loop.turn():
            results = self._turn.add_to(program, [*carries, *rows, *shared], range(len(carries)))
            for carry, new in zip(carries, results):
                loop.replace(carry, new)
            for row, stack in zip(results[form.carries :], stacks):
                loop.stack(row, stack)
            program.label = label

    def _run(self, *arrays: Array) -> tuple[Array, ...]:
        form = self.form
        carries, scanned, shared = form.split([np.asarray(x, order="C") for x in arrays])
        stacks = [np.zeros(x.shape, x.dtype) for x in self.specs((), {})[form.carries :]]
        if form.length is None:
            while carries[GOES_ON]:
                carries = [*self._turn(*carries, *shared)]
            return (*carries,)
        count = min(int(shared.pop()), form.length) if form.is_limited else form.length
        for i in range(count)[:: -1 if form.reverse else 1]:
            results = self._turn(*carries, *[x[i, ...] for x in scanned], *shared)
            carries = [*results[: form.carries]]
            for stack, row in zip(stacks, results[form.carries :]):
                stack[i] = row
        return *carries, *stacks


def _received(body: Portable, form: Form) -> Loop:
    return Loop(body.graph(), form)


def _has_plain_rows(x: Layout) -> bool:
    """Other strides may depend on the length, and then so would the body's kernels."""
    return not any(x.strides[1:]) or layout(x.shape[1:], x.dtype, x.strides[1:]).contiguous


def _row(x: Layout) -> Layout:
    dense = contiguous(x.shape[1:], x.dtype)
    return layout(dense.shape, x.dtype, x.strides[1:]) if _has_plain_rows(x) else dense


def _with_plain_rows(program: Program, x: Ref) -> Ref:
    like = x.layout
    return x if _has_plain_rows(like) else loops.dense(program, x, like.shape, like.dtype)
