"""Plans loops within a program.

The launches of one turn are added as usual. A buffer whose address changes from turn to turn is a
*cursor*: it walks along the rows of an array, or trades places with another. The turn then goes
between two launches that steer, or becomes a single kernel if its launches are tiny.
"""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tape.kernels.plan import loops
from tape.kernels.runtime import cache
from tape.kernels.runtime.arena import Buffer
from tape.kernels.runtime.layout import contiguous, layout
from tape.kernels.runtime.program import MAX_OPERANDS, STEERS, Program, Ref, Step

ENDLESS = (1 << 63) - 1  # turns

_NO_LIMIT = np.array(ENDLESS)
_NO_LAYOUT = contiguous((0,), np.dtype(bool))
_INLINED = "loop.nest", "gather.offsets", "gather.rows"
_TINY_BYTES = 4096  # of an operand; on more, a launch's own cost no longer matters
_MAX_INLINED = 48  # launches, each of which adds to the time to compile
_CHECKED_BYTES = 1 << 27  # of work between two looks for Ctrl-C
_USUAL_TURNS = 16  # of a loop that ends on a condition, for estimates of work


class Launch(NamedTuple):
    """A launch within a fused loop."""

    origin: tuple[str, tuple[Hashable, ...]] | None  # of a kernel to inline; others are called
    operands: tuple[tuple[int, int], ...]  # each a buffer's number and an offset
    params: tuple[int, ...] | int  # the params, or how many are given at run time
    can_fail: bool


class Loop:
    """At most `count` turns, and at most as many as the int64 `limit` says. With a `flag`, they
    go on only while that bool holds. In `reverse`, the first turn has the last row."""

    def __init__(
        self, program: Program, count: int, limit: Ref | None, reverse: bool, may_fuse: bool
    ) -> None:
        self._may_fuse = may_fuse and count > 1
        self.flag: Ref | None = None
        self._program, self._count, self._reverse = program, count, reverse
        self._limit = limit or program.constant(_NO_LIMIT)
        self._starts: dict[Buffer, Ref] = {}  # of each cursor
        self._strides: dict[Buffer, int] = {}
        self._partners: dict[Buffer, Buffer] = {}
        self._first_temporary = 0  # of the turn

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """The block in which the launches of one turn are added."""
        program = self._program
        first, work = len(program.steps), program.work
        self._first_temporary = len(program.temporaries)
        yield
        body, work, program.work = program.steps[first:], program.work - work + 1, work
        del program.steps[first:]
        program.work += work * (_USUAL_TURNS if self._count == ENDLESS else self._count)
        period = (1 << (_CHECKED_BYTES // work).bit_length()) - 1
        if self._may_fuse and _is_tiny(body):
            self._add_fused(body, period)
        else:
            self._add_steered(body, period)

    def rows(self, stacked: Ref) -> Ref:
        """Each turn's own row of an array."""
        like = stacked.layout
        row = Ref(Buffer(0), 0, layout(like.shape[1:], like.dtype, like.strides[1:]))
        self._walk(row.buffer, stacked)
        return row

    def stack(self, x: Ref, stacked: Ref) -> None:
        """Makes the value that `x` has in each turn a row of a contiguous array."""
        self._walk(self._own(x), stacked)

    def carry(self, place: Ref) -> Ref:
        """A value that starts in a contiguous place, and that each turn may replace."""
        self._starts[buffer := Buffer(place.layout.nbytes)] = place
        return Ref(buffer, 0, place.layout)

    def replace(self, carry: Ref, new: Ref) -> None:
        """Makes `new` the carry of the next turn."""
        if new != carry:
            self._partners[carry.buffer] = partner = self._own(new)
            self._starts[partner] = self._program.scratch(new.layout.shape, new.layout.dtype)

    def _walk(self, cursor: Buffer, stacked: Ref) -> None:
        self._starts[cursor], stride = stacked, stacked.layout.strides[0]
        self._strides[cursor] = -stride if self._reverse else stride

    def _own(self, x: Ref) -> Buffer:
        """A buffer that holds just `x`, and is free to become a cursor: its own, or a copy's."""
        is_whole = x.layout.contiguous and x.layout.nbytes == x.buffer.nbytes
        is_new = x.buffer in self._program.temporaries[self._first_temporary :]
        if is_whole and is_new and x.buffer not in self._starts:
            return x.buffer
        copy = self._program.scratch(x.layout.shape, x.layout.dtype)
        loops.copy(self._program, x, copy)
        return copy.buffer

    def _cursors(self) -> list[Buffer]:
        """Those that walk, then pairs that trade places, then those that stay."""
        pairs = [x for pair in self._partners.items() for x in pair]
        return [*dict.fromkeys([*self._strides, *pairs, *self._starts])]

    def _add_steered(self, body: list[Step], period: int) -> None:
        program, cursors = self._program, self._cursors()
        counter, *_ = map(program.register, [Buffer(0), *cursors])
        starts, first, again = [self._starts[x] for x in cursors], [], []
        if flag := self.flag:
            first = [self._starts.get(flag.buffer, flag)]
            again = [flag._replace(buffer=self._partners.get(flag.buffer, flag.buffer))]
        length = sum(step.table_bytes for step in body) + 8 * (1 + len(again))
        inner = {*program.temporaries[self._first_temporary :]}
        used = [x.buffer for step in body for x in step.operands if x.buffer not in inner]
        used += [x for step in body for x in step.keeps if x not in inner]
        params = [counter, length, len(first), self._count, len(starts)]
        params += len(self._strides) * self._reverse, *self._strides.values()
        enter = Step(cache.load("turns.enter"), [self._limit, *starts, *first], params, STEERS)
        params = [counter, length, len(again), period, len(self._partners), len(self._strides)]
        params += self._strides.values()
        kept = [*used, *[x.buffer for x in starts]]
        repeat = Step(cache.load("turns.repeat"), again, params, STEERS, keeps=kept)
        program.steps += enter, *body, repeat
        for carry, partner in self._partners.items():
            home = self._starts[carry]
            loops.copy(program, Ref(carry, 0, home.layout), home)
            last = program.steps[-1]
            program.steps[-1] = last._replace(keeps=[*last.keeps, self._starts[partner].buffer])

    def _add_fused(self, body: list[Step], period: int) -> None:
        used = [x.buffer for step in body for x in step.operands]
        buffers = [*dict.fromkeys([*self._cursors(), *used])]
        number = {buffer: index for index, buffer in enumerate(buffers)}
        launches, params = [], [self._count, period, self._reverse, *self._strides.values()]
        for step in body:
            origin = _inlined(step)
            operands = tuple([(number[x.buffer], x.offset) for x in step.operands])
            # The size of a large array may be the loop's length, which must not change the kernel.
            is_small = all(x.layout.nbytes <= _TINY_BYTES for x in step.operands)
            if origin and origin[0] == _INLINED[0] and is_small:
                launches.append(Launch(origin, operands, tuple(step.params), False))
            else:
                launches.append(Launch(origin, operands, len(step.params), step.can_fail))
                params += [*step.params, step.kernel]
        sizes = tuple([x.nbytes for x in self._partners])
        flag = number[self.flag.buffer] if self.flag else None
        kernel = cache.load("turns.fused", (*launches,), len(self._strides), sizes, flag)
        starts = [self._starts.get(x) or Ref(x, 0, _NO_LAYOUT) for x in buffers]
        label, can_fail = self._program.label, any(step.can_fail for step in body)
        self._program.steps.append(Step(kernel, [self._limit, *starts], params, 1, label, can_fail))


def _inlined(step: Step) -> tuple[str, tuple[Hashable, ...]] | None:
    origin = cache.origins.get(step.kernel)
    return origin if origin and origin[0] in _INLINED else None


def _is_tiny(body: Sequence[Step]) -> bool:
    """Whether to launch the steps one by one would cost about as much as their work."""
    smallest = [min([x.layout.nbytes for x in step.operands]) for step in body if step.operands]
    return (
        all(step.tasks == 1 for step in body)
        and max(smallest, default=0) <= _TINY_BYTES
        and sum(map(bool, map(_inlined, body))) <= _MAX_INLINED
        and len({x.buffer for step in body for x in step.operands}) <= MAX_OPERANDS // 3
    )


@contextlib.contextmanager
def only_if(program: Program, flag: Ref, expected: bool) -> Iterator[None]:
    """The launches that are added in this block run only if a bool is as expected."""
    first = len(program.steps)
    yield
    params = [sum(step.table_bytes for step in program.steps[first:]), expected]
    program.steps.insert(first, Step(cache.load("turns.skip"), [flag], params, STEERS))
