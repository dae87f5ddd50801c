"""Running sums and products."""

from collections.abc import Callable

import numpy as np

from tape.kernels.codegen import bodies, memory
from tape.kernels.codegen.lanes import Cell, Lanes, constant, kernel, least, loop
from tape.kernels.runtime import target
from tape.kernels.runtime.layout import DType


def scan(body: str, dtype: DType, single: bool) -> Callable[..., int]:
    """Runs along the middle axis of a contiguous (outer, size, inner) array, with a column in
    each lane. Sums run in float64, and so stay accurate."""
    sums_floats = body == "add" and dtype.kind == "f"
    wide = np.dtype(float) if sums_floats else dtype
    identity = -0.0 if sums_floats else int(body == "multiply")
    lanes = 1 if single else target.VECTOR_BYTES // dtype.itemsize

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        source, out = memory.words(operands, 2)
        outer, share, size, inner = memory.words(params, 4)
        with loop(task * share, least((task + 1) * share, outer)) as o, loop(0, inner, lanes) as i:
            mask = None if single else memory.first_lanes(least(inner - i, lanes), lanes)
            total = Cell(constant(identity, wide, lanes))
            with loop(0, size) as k:
                at = ((o * size + k) * inner + i) * dtype.itemsize
                x = memory.load(source + at, dtype, lanes, mask).astype(wide)
                total.value = getattr(bodies, body)(total.value, x)
                memory.store(out + at, total.value.astype(dtype), mask)

    return emit
