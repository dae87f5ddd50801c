"""Shares the turns of a `prange` among the pool's tasks, forward and in reverse.

Each task has sums of its own, and its own copy of any buffer that turns add to. Those are added up
in order afterwards, so nothing races, and the bits depend only on the number of threads.
"""

import dataclasses
import functools

from tape.adjoint import build
from tape.adjoint.analysis import Memory, accumulator, prune
from tape.adjoint.ir import (
    MEMORY_OPS,
    PRANGE,
    TASKS,
    TRUE,
    Function,
    Node,
    Var,
    constant,
    is_counted,
)
from tape.adjoint.transform import Copier

_TASKS_PER_THREAD = 4  # which evens out loops whose later turns are longer


def in_tasks(function: Function, threads: int) -> Function:
    with build.new_function(function.line) as body:
        copier = _Sharer(function, threads)
        copier.copy_block(function.body)
    return prune(Function(copier.inputs, copier.numbers, body, copier.results(), function.line))


class _Sharer(Copier):
    def __init__(self, function: Function, threads: int) -> None:
        super().__init__(function)
        self._threads, self._region = threads, Memory(function).region
        self._sizes = {x.outputs[0]: x.inputs[0] for x in function.body.nodes if x.op == "allocate"}
        self._own: dict[Var, tuple[Var, Var]] | None = None  # in a task: its copies, and where

    def copy(self, node: Node) -> None:
        if node.op == "accumulate" and self._own and node.inputs[0] in self._own:
            copies, start = self._own[node.inputs[0]]
            build.store(
                copies, build.add(start, self[node.inputs[1]]), self[node.inputs[2]], node.op
            )
        elif node.attr != PRANGE:
            super().copy(node)
        elif self._own is None and (shared := self._added_to(node)) is not None:
            self._share(node, shared)
        else:
            super().copy(dataclasses.replace(node, attr=None))

    def _added_to(self, loop: Node) -> list[Var] | None:
        """The buffers of which tasks need copies, or None if the turns must run in order."""
        (body,) = loop.blocks
        nodes = [*body.walk()]
        pushed, popped = ({x.attr for x in nodes if x.op == op} for op in ("push", "pop"))
        if self._threads == 1 or not is_counted(loop) or pushed != popped:
            return None
        carried = [i for i, x in enumerate(body.parameters) if i and body.results[i] is not x]
        if any(x.op == "call" for x in nodes) or not all(accumulator(loop, i) for i in carried):
            return None
        inside = {x.outputs[0] for x in nodes if x.op == "allocate"}
        accesses = [x for x in nodes if x.op in MEMORY_OPS and x.inputs[0] not in inside]
        shared = [*dict.fromkeys(x.inputs[0] for x in accesses if x.op == "accumulate")]
        used = {self._region(x.inputs[0]) for x in accesses if x.op != "accumulate"}
        is_once = (
            loop in self.function.body.nodes
        )  # or else the copies could cost more than the loop
        can_copy = all(is_once and x in self._sizes and self._region(x) not in used for x in shared)
        return shared if can_copy else None

    def _share(self, loop: Node, shared: list[Var]) -> None:
        (old,), count = loop.blocks, build.maximum(self[loop.inputs[0]], 0)
        tasks = constant(self._threads * _TASKS_PER_THREAD if not shared else self._threads)
        sizes = [self[self._sizes[x]] for x in shared]
        copies = [
            build.allocate(build.multiply(n, tasks), x.dtype, True) for x, n in zip(shared, sizes)
        ]
        places = [i for i, x in enumerate(old.parameters) if i and old.results[i] is not x]
        sums = [build.allocate(tasks, old.parameters[i].dtype) for i in places]
        self.bind(old.parameters, [*map(self.__getitem__, loop.inputs)])
        self.bind(loop.outputs, [count, *map(self.__getitem__, loop.inputs[1:])])

        with build.inside(build.loop_body(tasks, [])) as body:
            (task,) = body.parameters
            self._own = {
                x: (copy, build.multiply(task, n)) for x, copy, n in zip(shared, copies, sizes)
            }
            shares = [build.multiply(count, x) for x in (task, build.add(task, 1))]
            start, stop = (build.pure("floor_divide", x, tasks) for x in shares)

            def turn(index: Var, *carried: Var) -> list[Var]:
                self.bind(
                    [old.parameters[i] for i in (0, *places)], [build.add(start, index), *carried]
                )
                self.copy_block(old)
                return [self[old.results[i]] for i in places]

            zeros = [constant(0, x.dtype) for x in sums]
            for buffer, total in zip(sums, build.loop(build.subtract(stop, start), turn, *zeros)):
                build.store(buffer, task, total)
            body.results, self._own = [TRUE], None
        build.close_loop(tasks, [], body, TASKS)

        for place, buffer in zip(places, sums):
            totals = [build.load(buffer, constant(i)) for i in range(int(tasks.constant or 0))]
            self.new[loop.outputs[place]] = functools.reduce(
                build.add, totals, self[loop.inputs[place]]
            )
        for pointer, copy, size in zip(shared, copies, sizes):
            _add_up(self[pointer], copy, size, tasks)


def _add_up(total: Var, copies: Var, size: Var, count: Var) -> None:
    def add_copy(number: Var) -> None:
        start = build.multiply(number, size)
        build.loop(
            size,
            lambda i: build.store(total, i, build.load(copies, build.add(start, i)), "accumulate"),
        )

    build.loop(count, add_copy)
