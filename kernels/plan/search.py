"""Plans the search for the position of an extreme."""

import functools
import math

from tape.kernels.plan import loops
from tape.kernels.runtime import cache
from tape.kernels.runtime.program import Program, Ref


@functools.singledispatch
def arg_extreme(program: Program, x: Ref, axis: int | None, largest: bool, out: Ref) -> None:
    """The first position of the largest or smallest element, or of a NaN, along an axis."""
    shape, dtype = x.layout.shape, x.layout.dtype
    if axis is None:
        shape, axis = (x.layout.size,), 0
    x = loops.dense(program, x, x.layout.shape, dtype)
    params = [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]
    program.launch(cache.load("search.arg_extreme", dtype, largest), [x, out], params)
