"""Finds the position of an extreme."""

from collections.abc import Callable

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import Cell, Lanes, constant, kernel, loop, when
from tape.kernels.runtime.layout import DType


def arg_extreme(dtype: DType, largest: bool) -> Callable[..., int]:
    """Searches the middle axis of a contiguous (outer, size, inner) array."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        source, out = memory.words(operands, 2)
        outer, size, inner = memory.words(params, 3)
        with loop(0, outer) as o, loop(0, inner) as i:
            first = source + (o * size * inner + i) * dtype.itemsize
            best, position = Cell(memory.load(first, dtype)), Cell(constant(0))
            with loop(1, size) as k:
                x = memory.load(first + k * inner * dtype.itemsize, dtype)
                no_better = x <= best.value if largest else x >= best.value
                with when(~no_better & (best.value == best.value), likely=False):
                    best.value, position.value = x, k
            memory.store(out + (o * inner + i) * 8, position.value)

    return emit
