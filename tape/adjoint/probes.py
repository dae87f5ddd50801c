"""Copies of a function that watch it run, so that diagnostics can name the lines inside it."""

import dataclasses
import functools

from tape.adjoint import build
from tape.adjoint.ir import (
    IMPURE_OPS,
    INT,
    TASKS,
    TRUE,
    ZERO,
    Buffer,
    Failure,
    Function,
    Node,
    Var,
    constant,
)
from tape.adjoint.transform import Copier
from tape.core.errors import AnomalyError
from tape.core.location import Location

_NOT_FINITE = Failure(AnomalyError, "a number is not finite")


def checking_numbers(function: Function) -> Function:
    """The function, but it raises at the first op that turns finite numbers into others."""
    with build.new_function(function.line) as body:
        copier = _Checker(function)
        copier.copy_block(function.body)
    return Function(copier.inputs, copier.numbers, body, copier.results(), function.line)


class _Checker(Copier):
    def copy(self, node: Node) -> None:
        super().copy(node)
        if node.op not in IMPURE_OPS and node.outputs[0].is_float:
            *given, made = [build.pure("isfinite", self[x]) for x in (*node.inputs, *node.outputs)]
            were_finite = functools.reduce(build.both, given, TRUE)
            build.check(build.either(made, build.invert(were_finite)), _NOT_FINITE)


def timing_loops(function: Function) -> tuple[Function, list[Location]]:
    """The function with one more result: the clock's ticks on each of these lines. A loop's line
    has the time of all that is in it, but for other loops."""
    loops = [node.line for node in function.body.walk() if node.op == "loop"]
    lines = [*dict.fromkeys([function.line, *loops])]
    with build.new_function(function.line) as body:
        copier = _Timer(function, lines)
        copier.copy_block(function.body)
        copier.charge(function.line)
    results = [*copier.results(), copier.ticks]
    return Function(copier.inputs, copier.numbers, body, results, function.line), lines


class _Timer(Copier):
    def __init__(self, function: Function, lines: list[Location]) -> None:
        super().__init__(function)
        self._lines, self._open, count = lines, [function.line], constant(len(lines))
        self.ticks = Buffer(build.allocate(count, INT, is_zeroed=True), count)
        self._last = build.allocate(constant(1), INT)
        build.store(self._last, ZERO, self._now())

    def copy(self, node: Node) -> None:
        if node.op == "loop":
            self.charge(self._open[-1])
            self._open.append(node.line)
        super().copy(dataclasses.replace(node, attr=None) if node.attr == TASKS else node)
        if node.op == "loop":
            self.charge(self._open.pop())

    def charge(self, line: Location) -> None:
        elapsed = build.subtract(now := self._now(), build.load(self._last, ZERO))
        build.store(self.ticks.pointer, constant(self._lines.index(line)), elapsed, "accumulate")
        build.store(self._last, ZERO, now)

    def _now(self) -> Var:
        return build.emit("clock", [], [ZERO])[0]
