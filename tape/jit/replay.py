"""Runs a traced graph natively, and commits what it assigns."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tape.compiler.compile import Executable, explain, explained
from tape.compiler.graph import Graph, collector_paused
from tape.compiler.resizing import resized
from tape.core import updates
from tape.core.definition import Layouts
from tape.core.scope import local
from tape.core.sizes import NO_SIZES, Guard, Sizes
from tape.core.tensor import Tensor, Variable, wrap
from tape.core.user_ops import UserOp
from tape.jit.undo import Undo, can_undo
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array, contiguous
from tape.kernels.runtime.program import KernelFailure

Results: TypeAlias = Array | tuple[Array, ...]  # a lone output is not in a tuple

_MAX_COMPILED = 16  # schedules of a graph with open sizes

_resizing = updates.fork_safe_lock()
_data = operator.attrgetter("_data")


class Replay:
    """A graph for inputs of these layouts, compiled when it first runs.

    Its last outputs are new values for the inputs whose places are `assigned`. Calls that assign
    take turns by holding `turn`, which the replays of one function share.
    """

    def __init__(self, graph: Graph, layouts: Layouts, assigned: Sequence[int]) -> None:
        self.turn = updates.fork_safe_lock()
        self._graph, self._layouts, self._sizes = graph, layouts, NO_SIZES
        self._compiled: list[tuple[Executable, set[Guard]]] = []  # for any sizes that pass those
        self._updates = dict(enumerate(assigned, len(graph.outputs) - len(assigned)))

    def resized(self, layouts: Layouts, sizes: Sizes) -> "Replay":
        """For these values of the graph's open sizes."""
        other = Replay(self._graph, layouts, [*self._updates.values()])
        other._sizes, other._compiled = sizes, self._compiled
        return other

    @functools.cached_property
    def graph(self) -> Graph:
        return resized(self._graph, self._sizes)

    @functools.cached_property
    def executable(self) -> Executable:
        layouts = tuple([contiguous(x.shape, x.dtype) if x.device else x for x in self._layouts])
        compile = functools.partial(
            Executable, layouts=layouts, updates=self._updates, may_patch=can_undo
        )
        sizes, guards = self._sizes, set[Guard]()
        if not sizes.values:
            return compile(self._graph)
        # What the compiler cannot do with open sizes, it does below, and any error is raised there.
        with _resizing, collector_paused(), contextlib.suppress(Exception):
            for executable, assumed in self._compiled:
                if sizes.satisfy(assumed) and (found := executable.resized(layouts, sizes)):
                    return found
            with sizes.assumed(guards):
                executable = compile(self._graph, sizes=sizes)
            self._compiled[:] = (executable, guards), *self._compiled[: _MAX_COMPILED - 1]
            return executable
        return compile(self.graph)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Computes and commits. It gives all the graph's outputs."""
        if not self._updates:
            run, lazily = self.compute if local.scope.profiler else self._run, map(_data, inputs)
            arrays = updates.read_together(inputs) if updates.overwriting else [*lazily]
            return self.outputs(run(*arrays))
        with self.turn:
            if self._overwritable and not local.scope.profiler:
                return self._run_in_place(inputs)
            outputs = self.outputs(self.compute(*updates.read_together(inputs)))
            self.commit(inputs, outputs)
            return outputs

    def compute(self, *arrays: Array) -> Results:
        """The outputs for the inputs' arrays, which it leaves as they are."""
        if local.scope.profiler:
            return self._run_timed(*arrays)
        given = [allocate() for _, allocate in self._destinations]
        if not self._patched:
            return self._run(*arrays, *given)
        try:
            return self.executable.run(*self._with_copies(arrays, set()), *given)  # type: ignore[no-any-return]
        except KernelFailure as failure:
            explain(failure, self.graph, self._layouts, arrays)

    def outputs(self, results: Results) -> list[Tensor]:
        layouts = self.executable.layouts
        return [wrap(results, layouts[0])] if len(layouts) == 1 else [*map(wrap, results, layouts)]

    def commit(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Gives all the assigned inputs their new values at once."""
        old = [inputs[place]._data for place in self._updates.values()]
        updates.commit(self._changes(inputs, outputs))
        del old

    def _run_in_place(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs: list[Tensor] = []

        def update(arrays: list[Array], writable: set[int]) -> list[updates.Change]:
            destinations = [arrays[i] if i in writable else new() for i, new in self._destinations]
            run = functools.partial(self._patch, writable) if self._patched else self._run
            outputs.extend(self.outputs(run(*arrays, *destinations)))
            return self._changes(inputs, outputs)

        updates.overwrite(inputs, self._overwritable, update)
        return outputs

    def _patch(self, writable: set[int], *arrays: Array) -> Results:
        """Runs the program, which writes to parts of its inputs. A failure restores them."""
        operands, inputs = self._with_copies(arrays, writable), arrays[: len(self._layouts)]
        try:
            saved = self._undo.save(*inputs)
        except Exception:  # the program will fail too, and say why
            return self.compute(*inputs)
        try:
            return self.executable.run(*operands)  # type: ignore[no-any-return]
        except BaseException as error:
            self._undo.restore(operands, saved)
            if isinstance(error, KernelFailure):
                explain(error, self.graph, self._layouts, inputs)
            raise

    def _with_copies(self, arrays: Sequence[Array], writable: set[int]) -> list[Array]:
        shared = self._patched - writable
        return [buffers.copy_of(x) if place in shared else x for place, x in enumerate(arrays)]

    @functools.cached_property
    def _patched(self) -> set[int]:
        return {self._updates[output] for output in self.executable.patched}

    @functools.cached_property
    def _undo(self) -> Undo:
        with self._sizes.assumed(set()):
            return Undo(self.executable, self._layouts, self._sizes)

    def _changes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[updates.Change]:
        changes: list[updates.Change] = []
        for output, place in self._updates.items():
            target, new = inputs[place], outputs[output]
            changes += (target, "_data", new._data), (target, "_layout", new._layout)
            if not isinstance(target, Variable):
                changes.append((target, "_id", new._id))
        return changes

    @functools.cached_property
    def _run(self) -> Callable[..., Results]:
        run = self.executable.run
        return explained(
            run, self._graph, self._layouts, lambda inputs: self.graph.evaluate(inputs)
        )

    @functools.cached_property
    def _run_timed(self) -> Callable[..., Results]:
        """The same kernels, each in a program of its own."""
        timed = Executable(self.graph, self._layouts, self._updates, timed=True)
        return explained(timed.run, self.graph, self._layouts)

    @functools.cached_property
    def _destinations(self) -> list[tuple[int, Callable[[], Array]]]:
        """For each output that is written to a given array: its input's place, and an allocator."""
        outputs, layouts = self.executable.in_place, self.executable.layouts
        return [(self._updates[i], buffers.allocator(layouts[i])) for i in outputs]

    @functools.cached_property
    def _overwritable(self) -> list[int]:
        """The inputs to update in place. A user's kernel may read them, or wait for who does."""
        ops = (getattr(op, "op", op) for op in {*self._graph.ops()})  # see `ShapeGuard`
        is_ours = not any(isinstance(op, UserOp) for op in ops)
        return [*[place for place, _ in self._destinations], *self._patched] if is_ours else []
