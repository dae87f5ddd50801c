"""A program for a GPU: launches in order, made one by one or replayed as a CUDA graph."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tape.kernels.cuda.arrays import GpuArray
from tape.kernels.cuda.gpu import Gpu
from tape.kernels.cuda.language import Kernel, write
from tape.kernels.runtime import arena
from tape.kernels.runtime.arena import Buffer
from tape.kernels.runtime.layout import Array, Layout, Shape
from tape.kernels.runtime.program import KernelFailure, Program, Ref

Launch: TypeAlias = Callable[[Shape, Shape], None]  # takes entries and offsets: see `write`

_CAPTURED_FROM = 3  # launches; a replay is an upload and a launch itself


class _Step(NamedTuple):
    launch: Launch
    places: list[tuple[int, int]]  # a slot and an offset for each operand


class GpuProgram(Program):
    """If it `replays`, its second run captures a graph, which later runs launch."""

    def __init__(self, gpu: Gpu, replays: bool = False) -> None:
        super().__init__()
        self.gpu, self.replays = gpu, replays
        self.staged: dict[Ref, Ref] = {}  # copies of inputs, whose addresses never change
        self._launches: list[tuple[Launch, Sequence[Ref]]] = []
        self._held: dict[Buffer, GpuArray] = {}
        self._arguments: dict[Buffer, bool] = {}  # whether each is an input, or else an output
        self._can_fail = False

    def input(self, layout: Layout) -> Ref:
        self._arguments[(ref := super().input(layout)).buffer] = True
        return ref

    def output(self, *args: Any) -> Ref:
        self._arguments[(ref := super().output(*args)).buffer] = False
        return ref

    def constant(self, array: Array) -> Ref:
        return self._hold(self.gpu.upload(array))

    def flag(self) -> Ref:
        """The word that a kernel sets to fail. A program that has one waits for the answer."""
        self._can_fail = True
        return self._hold(self.gpu.flag)

    def is_input(self, x: Ref) -> bool:
        return self._arguments.get(x.buffer, False)

    def moves(self, x: Ref) -> bool:
        """Whether a graph can find an array only through the table, as cuBLAS cannot."""
        return self.replays and x.buffer in self._arguments

    def launch(self, *args: object, **options: object) -> None:
        raise AssertionError("a CPU's kernel was added to a GPU's program")

    def call(
        self,
        kernel: Kernel,
        operands: Sequence[Ref],
        params: Sequence[int],
        *settings: Hashable,
        threads: int,
    ) -> None:
        """Adds a kernel that has work for so many threads, and shares it among those it gets."""
        if not threads:
            return
        function = self.gpu.kernel(write(kernel, len(operands), len(params), *settings))
        grid, block = (-(-min(threads, self.gpu.capacity) // self.gpu.block),), (self.gpu.block,)
        numbers = tuple(map(int, params))
        self.add(
            lambda entries, offsets: function(grid, block, entries + offsets + numbers), operands
        )

    def add(self, launch: Launch, operands: Sequence[Ref]) -> None:
        self._launches.append((launch, operands))

    def finish(self) -> Callable[..., Any]:
        for number, (_, operands) in enumerate(self._launches):
            for buffer, _, _ in operands:
                buffer.first, buffer.last = number if buffer.first < 0 else buffer.first, number
        scratch = [x for x in self.temporaries if x.first >= 0]
        nbytes = arena.pack(scratch)
        # The slots are those of the inputs, the outputs, the scratch block and the address 0.
        arguments = self._inputs + [output.buffer for output in self._outputs]
        for slot, buffer in enumerate(arguments):
            buffer.slot = slot
        for buffer in scratch:
            buffer.slot = len(arguments)
        for buffer, array in self._held.items():
            buffer.slot, buffer.start = len(arguments) + 1, array.address
        steps = [
            _Step(launch, [(buffer.slot, buffer.start + offset) for buffer, offset, _ in operands])
            for launch, operands in self._launches
        ]
        kind = _Replayed if self.replays and len(steps) >= _CAPTURED_FROM else _Direct
        outputs = [output.layout for output in self._outputs]
        return kind(self.gpu, steps, outputs, nbytes, [*self._held.values()], self._can_fail)

    def _hold(self, array: GpuArray) -> Ref:
        self._held[buffer := Buffer(array.layout.nbytes)] = array
        return Ref(buffer, 0, array.layout)


class _Direct:
    """A function from the inputs to the one output, or else to a tuple of the outputs.

    It allocates before it launches, so it has done nothing if memory runs out.
    """

    def __init__(
        self,
        gpu: Gpu,
        steps: list[_Step],
        outputs: list[Layout],
        scratch_bytes: int,
        held: list[GpuArray],
        can_fail: bool,
    ) -> None:
        self._gpu, self._steps, self._outputs = gpu, steps, outputs
        self._scratch_bytes, self._held, self._can_fail = scratch_bytes, held, can_fail

    def __call__(self, *inputs: GpuArray) -> GpuArray | tuple[GpuArray, ...]:
        outputs = (*map(self._gpu.empty, self._outputs),)
        self._launch([x.address for x in inputs + outputs], self._gpu.scratch(self._scratch_bytes))
        if self._can_fail and self._gpu.has_failed():
            raise KernelFailure(None)
        return outputs[0] if len(outputs) == 1 else outputs

    def _launch(self, addresses: list[int], scratch: int) -> None:
        bases, zero = [*addresses, scratch, 0], (self._gpu.zero.address,)
        for launch, places in self._steps:
            launch(zero * len(places), tuple([bases[slot] + offset for slot, offset in places]))


class _Replayed(_Direct):
    """A graph fixes its launches' arguments. So their entries lie in a table, to which each run
    sends the addresses of its inputs and outputs, and no array is copied in or out. cuBLAS needs
    fixed addresses in the scratch block, so the graph is captured again if that has moved."""

    _has_run = False
    _captured_for: int | None = None  # the scratch block's address

    def _launch(self, addresses: list[int], scratch: int) -> None:
        if not self._has_run:  # it may never run again, and cuBLAS sets itself up in this run
            super()._launch(addresses, scratch)
            self._has_run = True
            return
        table = np.array(addresses, np.int64)
        if scratch != self._captured_for:
            self._capture(table, scratch)
        self._gpu.overwrite(self._table, table)
        self._replay()

    def _capture(self, addresses: Array, scratch: int) -> None:
        table = self._gpu.upload(addresses)
        entries = [*range(table.address, table.address + addresses.nbytes, addresses.itemsize)]
        entries += [self._gpu.zero.address] * 2
        bases = [0] * len(addresses) + [scratch, 0]

        def launch_all() -> None:
            for launch, places in self._steps:
                offsets = tuple([bases[slot] + offset for slot, offset in places])
                launch(tuple([entries[slot] for slot, _ in places]), offsets)

        self._replay, self._table, self._captured_for = (
            self._gpu.capture(launch_all),
            table,
            scratch,
        )
