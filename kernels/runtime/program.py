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
from tape.kernels.runtime.layout import Array, DType, Layout, Shape, contiguous, layout, layout_of

# The table starts with these words. The allocators of the outputs and of the scratch block follow,
# then the first value of each register, then each distinct launch, then the steps.
POOL, RELEASES_GIL, OUTPUT_COUNT, ALLOCATOR_COUNT, REGISTER_COUNT = range(5)
FIRST_STEP, END, ALLOCATORS = range(5, 8)
# A launch is these words, and then its params.
KERNEL, TASKS, OPERAND_COUNT, PARAMS = range(4)
# A launch of no tasks steers. Its kernel is given the registers in place of a task, and returns
# how many bytes of the table to skip, or 1 if it fails.
STEERS = 0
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

    def __reduce__(self) -> tuple[type, tuple[None]]:
        """Dask pickles an error with its context. The label means nothing in another process."""
        return KernelFailure, (None,)


class Step(NamedTuple):
    kernel: int
    operands: Sequence[Ref]
    params: Sequence[int]
    tasks: int = 1
    label: object = None  # see `KernelFailure`
    can_fail: bool = False
    keeps: Sequence[Buffer] = ()  # the buffers, besides its operands, that must last until it

    @property
    def table_bytes(self) -> int:
        return 8 * (1 + len(self.operands))


class Program:
    """Collects launches. `finish` turns them into a function of arrays."""

    def __init__(self) -> None:
        self.label: object = None
        self.steps: list[Step] = []
        self.temporaries: list[Buffer] = []
        self.work = 0  # roughly how many bytes a run touches
        self._inputs: list[Buffer] = []
        self._outputs: list[Ref] = []
        self._registers: dict[Buffer, Array | None] = {}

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
        self.temporaries.append(Buffer(fresh.nbytes))
        return Ref(self.temporaries[-1], 0, fresh)

    def constant(self, array: Array) -> Ref:
        """An array that the program holds."""
        self._registers[buffer := Buffer(array.nbytes)] = array
        return Ref(buffer, 0, layout_of(array))

    def register(self, buffer: Buffer) -> int:
        """Gives a buffer no memory, but the address that is in a new register when it is used."""
        self._registers[buffer] = None
        return len(self._registers) - 1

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
        assert len(operands) <= MAX_OPERANDS
        self.work += _BYTES_PER_STEP + is_long * _GIL_FREE_BYTES
        self.work += sum([x.size * x.dtype.itemsize for _, _, x in operands])
        if tasks > 1:
            threads.start(tasks)
        self.steps.append(Step(kernel, operands, params, tasks, self.label, can_fail))

    def finish(self) -> Callable[..., Any]:
        """A function from the inputs to the one output, or else to a tuple of the outputs.

        It checks nothing: the arguments must have the layouts that `input` was given.
        """
        allocators = [buffers.allocator(output.layout) for output in self._outputs]
        arrays = self._inputs + [output.buffer for output in self._outputs]
        for slot, buffer in enumerate(arrays):
            buffer.slot = slot
        for number, step in enumerate(self.steps):
            for buffer in *[x[0] for x in step.operands], *step.keeps:
                buffer.first, buffer.last = number if buffer.first < 0 else buffer.first, number
        scratch = [x for x in self.temporaries if x.first >= 0 and x not in self._registers]
        if scratch:
            size = arena.pack(scratch) + buffers.ALIGNMENT
            if size >> (63 - SLOT_BITS):  # a step could not hold the offsets
                raise MemoryError(f"Unable to allocate {size >> 30} GiB for intermediate values")
            allocators.append(buffers.allocator(contiguous((size,), np.dtype(np.uint8))))
            for buffer in scratch:
                buffer.slot = len(arrays)
        for slot, buffer in enumerate(self._registers, len(self._inputs) + len(allocators)):
            buffer.slot = slot
        table, labels = self._table(allocators)
        run = _native_function((table, (allocators, [*self._registers.values()])))
        return _raising(run, labels) if labels else run

    def _table(self, allocators: list[Callable[[], Array]]) -> tuple[Array, dict[int, object]]:
        """The table, and the label of each step that can fail, by where the step ends."""
        table = [0] * ALLOCATORS + [id(allocator) for allocator in allocators]
        table += [0 if x is None else x.ctypes.data for x in self._registers.values()]
        places: dict[tuple[int, ...], int] = {}
        steps, labels = [], {}
        for kernel, operands, params, tasks, label, can_fail, _ in self.steps:
            if (launch := (kernel, tasks, len(operands), *params)) not in places:
                places[launch] = len(table)
                table += launch
            steps.append(places[launch])
            steps += [(b.start + offset) << SLOT_BITS | b.slot for b, offset, _ in operands]
            if can_fail:
                labels[len(steps)] = label
        table[POOL], table[RELEASES_GIL] = threads.STATE, self.work > _GIL_FREE_BYTES
        table[OUTPUT_COUNT], table[ALLOCATOR_COUNT] = len(self._outputs), len(allocators)
        table[REGISTER_COUNT] = len(self._registers)
        table[FIRST_STEP], table[END] = len(table), len(table) + len(steps)
        return np.array(table + steps, np.int64), labels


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
