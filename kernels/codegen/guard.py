"""Checks that a value is still what it was when a function was traced."""

from collections.abc import Callable

import numpy as np

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import Cell, Lanes, constant, kernel, loop


def same_bytes() -> Callable[..., int]:
    """Fails unless two operands hold the same bytes."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> Lanes:
        a, b = memory.words(operands, 2)
        differs = Cell(constant(False, np.bool_))
        with loop(0, memory.word(params, 0)) as i:
            differs.value |= memory.load(a + i, np.uint8) != memory.load(b + i, np.uint8)
        return differs.value

    return emit
