"""Finds the innermost loops whose turns are independent, so that LLVM may vectorise them.

What cannot be proved, such as that two pointers differ, is tested before the loop. The reverse of a
stencil adds to neighbouring elements: all but one such addition move to loops of their own.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable

from tape.adjoint import bounds, build
from tape.adjoint.analysis import Memory, accumulator, prune
from tape.adjoint.ir import (
    MEMORY_OPS,
    ONE,
    TRUE,
    ZERO,
    Affine,
    Function,
    Independent,
    Node,
    Var,
    constant,
    is_counted,
)
from tape.adjoint.transform import Copier

_NEAR = 16  # elements between two additions that are deferred


def vectorize(function: Function) -> Function:
    with build.new_function(function.line) as body:
        copier = _Vectorizer(function)
        copier.copy_block(function.body)
    return prune(Function(copier.inputs, copier.numbers, body, copier.results(), function.line))


@dataclasses.dataclass
class _Conditions:
    """On which a loop's turns are independent."""

    distinct: dict[tuple[Var, Var], None] = dataclasses.field(default_factory=dict)  # pointers
    far: list[tuple[Affine, int]] = dataclasses.field(default_factory=list)  # distances, and steps
    deferred: dict[Node, None] = dataclasses.field(default_factory=dict)


def _step(access: Node, index: Var) -> int:
    """How far an access moves in each turn, or 0 if it does not move steadily."""
    form = access.inputs[1].form
    varying = [x for x in (access.inputs[0], *form) if x and x.block is index.block]
    return form[index] if varying == [index] else 0


class _Vectorizer(Copier):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._region = Memory(function).region
        self._held: dict[Node, tuple[Var, Var, int]] = {}  # where a deferred addition's terms go
        self._index = ZERO  # of the loop that those are in
        self._sums: set[Var] = set()

    def copy(self, node: Node) -> None:
        if node in self._held:
            buffer, first, step = self._held[node]
            place = build.add(first, build.multiply(self[self._index], step))
            build.store(buffer, place, self[node.inputs[2]])
        elif node.op in ("add", "subtract") and node.outputs[0] in self._sums:
            a, b = map(self.__getitem__, node.inputs)
            self.new[node.outputs[0]] = build.pure(
                "sum", a, b if node.op == "add" else build.pure("negative", b)
            )
        elif node.op == "loop" and (conditions := self._conditions(node)):
            count = self[node.inputs[0]]
            tests = [build.less(0, count)] if conditions.deferred else []
            tests += [build.pure("not_equal", self[a], self[b]) for a, b in conditions.distinct]
            for distance, step in conditions.far:
                gap = build.pure("absolute", self._value(distance))
                tests.append(build.less_equal(build.multiply(count, abs(step)), gap))
            sides = [functools.partial(self._version, node, x) for x in (conditions, None)]
            self.bind(node.outputs, build.branch(functools.reduce(build.both, tests, TRUE), *sides))
        else:
            super().copy(node)

    def _value(self, form: Affine) -> Var:
        terms = [build.multiply(self[x or ONE], coefficient) for x, coefficient in form.items()]
        return functools.reduce(build.add, terms, ZERO)

    def _conditions(self, loop: Node) -> _Conditions | None:
        (body,), found = loop.blocks, _Conditions()
        if not is_counted(loop) or any(
            x.blocks or x.op in ("call", "check", "allocate") for x in body.nodes
        ):
            return None
        pairs = enumerate(zip(body.parameters, body.results))
        if not all(place == 0 or a is b or accumulator(loop, place) for place, (a, b) in pairs):
            return None
        index, accesses = body.parameters[0], [x for x in body.nodes if x.op in MEMORY_OPS]
        for a, b in itertools.combinations_with_replacement(accesses, 2):
            (p, i, *_), (q, j, *_) = a.inputs, b.inputs
            if a.op == b.op == "load" or self._region(p) is not self._region(q):
                continue
            if body in (p.block, q.block):
                return None
            distance = bounds.combined(i.form, j.form, -1)
            if p is not q:
                found.distinct[p, q] = None
            elif not _step(a, index) or _step(a, index) != _step(b, index):
                return None
            elif (gap := bounds.value_of(distance)) is None:
                found.far.append((distance, _step(a, index)))
            elif gap and not gap % _step(a, index):
                is_near = abs(_step(a, index)) == 1 and abs(gap) <= _NEAR
                if not is_near or any(x.op != "accumulate" for x in accesses if x.inputs[0] is p):
                    return None
                found.deferred.update({} if a in found.deferred else {b: None})
        return found

    def _version(self, loop: Node, conditions: _Conditions | None) -> list[Var]:
        if conditions:
            self._copy_independent(loop, [*conditions.deferred])
        else:
            self.copy_loop(loop)
        return [*map(self.__getitem__, loop.outputs)]

    def _copy_independent(self, loop: Node, deferred: list[Node]) -> None:
        (body,), count = loop.blocks, self[loop.inputs[0]]
        index, last_turn = body.parameters[0], bounds.combined(loop.inputs[0].form, ONE.form, -1)
        steps = [_step(x, index) for x in body.nodes if x.op in MEMORY_OPS]
        is_flipped = sum(steps) < 0 and not any(x.op == "push" for x in body.nodes)

        for place in range(1, len(body.parameters)):
            self._sums |= {x for x in accumulator(loop, place) if x.is_float}
        rows = collections.defaultdict[object, dict[Node, int]](dict)  # each with its offset
        for node in deferred:
            form, step = node.inputs[1].form, _step(node, index)
            start = bounds.substituted(form, index, last_turn if step < 0 else {})
            rows[node.inputs[0], step, frozenset((start | {None: 0}).items())][node] = start.get(
                None, 0
            )
        self._index = index
        finishers = [self._defer(row, count, index, last_turn) for row in rows.values()]
        self.copy_loop(dataclasses.replace(loop, attr=Independent(is_flipped)))
        self._held = {}
        for finish in finishers:
            finish()

    def _defer(
        self, row: dict[Node, int], count: Var, index: Var, last_turn: Affine
    ) -> Callable[[], object]:
        """Holds back additions that are constant distances apart, and gives a function that makes
        them. Their terms lie in buffers with zeros at the ends, so that one loop can add all."""
        lowest = min(row, key=row.__getitem__)
        step, buffers = _step(lowest, index), []
        length = build.add(count, span := max(row.values()) - row[lowest])
        for node, offset in row.items():
            buffers.append(buffer := build.allocate(length, node.inputs[2].dtype))
            shift = offset - row[lowest]
            for i in range(span):
                place = constant(i) if i < shift else build.add(count, i)
                build.store(buffer, place, constant(0, buffer.dtype))
            self._held[node] = (
                buffer,
                build.add(count, shift - 1) if step < 0 else constant(shift),
                step,
            )
        start = self._value(
            bounds.substituted(lowest.inputs[1].form, index, last_turn if step < 0 else {})
        )

        def add_one(i: Var) -> None:
            total = functools.reduce(build.add, [build.load(buffer, i) for buffer in buffers])
            build.store(self[lowest.inputs[0]], build.add(start, i), total, "accumulate")

        return lambda: build.loop(length, add_one)
