"""A program: kernel launches in a table, which one native call runs from start to end.

An eager op is a program of a launch or two, and a compiled function is one of thousands.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.kernels.runtime import arena, buffers, cache, threads
from tape.kernels.runtime.arena import Buffer
from tape.kernels.runtime.layout import Array, DType, Layout, Shape, contiguous, layout

# The table starts with these words. The allocators of the outputs and of the scratch block
# follow, then each distinct launch, then the steps.
POOL, RELEASES_GIL, OUTPUT_COUNT, ALLOCATOR_COUNT, FIRST_STEP, END, ALLOCATORS = range(7)
# A launch is these words, and then its params.
KERNEL, TASKS, OPERAND_COUNT, PARAMS = range(4)
# A step is the place of its launch, and then a word for each operand: offset << SLOT_BITS | slot.
SLOT_BITS = 24
MAX_OPERANDS = 512

_GIL_FREE_BYTES = 64 << 10  # for less work than this, winning the GIL back is the greater cost
_BYTES_PER_STEP = 256


class Ref(NamedTuple):
    """An array that a program will have when it runs."""

    buffer: Buffer
    offset: int
    layout: Layout

    def view(self, shape: Shape, strides: Shape, offset: int = 0) -> "Ref":
        return Ref(self.buffer, self.offset + offset, layout(shape, self.layout.dtype, strides))

    def reshape(self, shape: Shape) -> "Ref":
        """A contiguous array in another shape."""
        return Ref(self.buffer, self.offset, contiguous(shape, self.layout.dtype))


class KernelFailure(Exception):
    """A launch refused its input. `label` is what `Program.label` was when it was added."""

    def __init__(self, label: object) -> None:
        self.label = label


class Program:
    """Collects launches. `finish` turns them into a function of arrays."""

    def __init__(self) -> None:
        self.label: object = None
        self._inputs: list[Buffer] = []
        self._outputs: list[Ref] = []
        self._scratch: list[Buffer] = []
        self._steps: list[tuple[tuple[int, ...], Sequence[Ref]]] = []
        self._fallible: dict[int, object] = {}
        self._work = 0

    def input(self, layout: Layout) -> Ref:
        """The function's next argument."""
        self._inputs.append(Buffer(layout.nbytes))
        return Ref(self._inputs[-1], 0, layout)

    def output(self, shape: Shape, dtype: DType) -> Ref:
        """The function's next result: a contiguous array, fresh on each call."""
        fresh = contiguous(shape, dtype)
        self._outputs.append(Ref(Buffer(fresh.nbytes), 0, fresh))
        return self._outputs[-1]

    def scratch(self, shape: Shape, dtype: DType) -> Ref:
        """A contiguous, aligned array that lives from the first launch that uses it to the last."""
        fresh = contiguous(shape, dtype)
        self._scratch.append(Buffer(fresh.nbytes))
        return Ref(self._scratch[-1], 0, fresh)

    def launch(
        self,
        kernel: int,
        operands: Sequence[Ref],
        params: Sequence[int],
        tasks: int = 1,
        can_fail: bool = False,
        is_long: bool = False,
    ) -> None:
        """Adds a call of `kernel` for each task. The calls may run at the same time.

        A launch `is_long` if its operands' sizes say nothing of how long it takes.
        """
        self._work += is_long * _GIL_FREE_BYTES
        assert len(operands) <= MAX_OPERANDS
        step = len(self._steps)
        for buffer, _, operand in operands:
            if buffer.first < 0:
                buffer.first = step
            buffer.last = step
            self._work += operand.size * operand.dtype.itemsize
        if can_fail:
            self._fallible[step] = self.label
        if tasks > 1:
            threads.start(tasks)
        self._steps.append(((kernel, tasks, len(operands), *params), operands))

    def finish(self) -> Callable[..., Any]:
        """A function from the inputs to the one output, or else to a tuple of the outputs.

        It checks nothing: the arguments must have the layouts that `input` was given.
        """
        allocators = [buffers.allocator(output.layout) for output in self._outputs]
        arrays = self._inputs + [output.buffer for output in self._outputs]
        for slot, buffer in enumerate(arrays):
            buffer.slot = slot
        scratch = [buffer for buffer in self._scratch if buffer.first >= 0]
        if scratch:
            size = arena.pack(scratch) + buffers.ALIGNMENT
            if size >> (63 - SLOT_BITS):  # a step could not hold the offsets
                raise MemoryError(f"Unable to allocate {size >> 30} GiB for intermediate values")
            allocators.append(buffers.allocator(contiguous((size,), np.dtype(np.uint8))))
            for buffer in scratch:
                buffer.slot = len(arrays)
        run = _native_function((self._table(allocators), allocators))
        return _raising(run, self._fallible) if self._fallible else run

    def _table(self, allocators: list[Callable[[], Array]]) -> Array:
        table = [0] * ALLOCATORS + [id(allocator) for allocator in allocators]
        places: dict[tuple[int, ...], int] = {}
        steps = []
        for launch, operands in self._steps:
            if launch not in places:
                places[launch] = len(table)
                table += launch
            steps.append(places[launch])
            steps += [(b.start + offset) << SLOT_BITS | b.slot for b, offset, _ in operands]
        table[POOL] = threads.STATE
        table[RELEASES_GIL] = self._work + _BYTES_PER_STEP * len(self._steps) > _GIL_FREE_BYTES
        table[OUTPUT_COUNT], table[ALLOCATOR_COUNT] = len(self._outputs), len(allocators)
        table[FIRST_STEP], table[END] = len(table), len(table) + len(steps)
        return np.array(table + steps, np.int64)


def _raising(run: Callable[..., object], labels: dict[int, object]) -> Callable[..., Any]:
    def checked(*arrays: Array) -> Any:
        result = run(*arrays)
        if type(result) is int:
            raise KernelFailure(labels[result])
        return result

    return checked


_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@functools.cache
def _method_definition() -> int:
    """The address of a `PyMethodDef` for the runner."""
    name = b"program"
    address = threads.permanent_memory(4 * 8 + len(name) + 1)
    fields = (ctypes.c_int64 * 4).from_address(address)
    fields[:] = [address + 4 * 8, cache.load("runner.runner"), _METH_FASTCALL, 0]
    ctypes.memmove(fields[0], name, len(name))
    return address


def _native_function(state: tuple[Array, object]) -> Callable[..., Any]:
    """The runner as a built-in function bound to `state`: a tenth of a Numba dispatcher's cost."""
    function: Callable[..., Any] = _new_builtin(_method_definition(), state, None)
    return function
