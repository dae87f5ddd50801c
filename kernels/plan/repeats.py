"""Plans the search for repeated integers."""

import functools

import numpy as np

from tape.kernels.plan import loops
from tape.kernels.runtime import cache
from tape.kernels.runtime.program import Program, Ref

_INT64 = np.dtype(np.int64)


@functools.singledispatch
def first_occurrences(program: Program, keys: Ref, out: Ref) -> None:
    """For each element of a vector, the position of the first that equals it, in linear time."""
    count = keys.layout.size
    bits = count.bit_length() + 1  # so that the table is less than half full
    loops.fill(program, -1, table := program.scratch((1 << bits,), _INT64))
    keys = loops.dense(program, keys, (count,), _INT64)
    program.launch(cache.load("repeats.first_occurrences"), [keys, table, out], [count, bits])
