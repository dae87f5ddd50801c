"""Plans running sums and products."""

import functools
import math
from typing import Literal

from tape.kernels.plan import loops
from tape.kernels.runtime import cache, threads
from tape.kernels.runtime.program import Program, Ref

_GRAIN = 128 << 10  # bytes


@functools.singledispatch
def scan(program: Program, body: Literal["add", "multiply"], x: Ref, axis: int, out: Ref) -> None:
    """Each element of `out` folds those of `x` up to its own place along an axis."""
    shape, dtype = out.layout.shape, out.layout.dtype
    if not out.layout.size:
        return
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    tasks = min(threads.share(out.layout.nbytes, _GRAIN), outer)
    kernel = cache.load("scan.scan", body, dtype, inner == 1)
    params = [outer, -(-outer // tasks), shape[axis], inner]
    program.launch(kernel, [loops.dense(program, x, shape, dtype), out], params, tasks)
