"""Plans draws from Philox4x32-10, a generator whose output is a function of a key and a counter.

The counter of a block of 128 bits is its number within a draw, and then the number of the draw.
So threads can fill any part of an array, and the result does not depend on how many there are.
"""

import functools
import math

from tape.kernels.plan import loops
from tape.kernels.runtime import cache, threads
from tape.kernels.runtime.program import Program, Ref

ROUNDS = 10
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
BLOCK_BYTES = 16
LOW = 0xFFFFFFFF  # the mask of a word

_GRAIN = 96 << 10  # bytes that repay a thread
_SHARE_UNIT = 64  # elements: whole blocks and whole cache lines


@functools.singledispatch
def draw(program: Program, key: Ref, number: Ref, out: Ref) -> None:
    """Fills `out` with the bits of one draw, or with floats in [0, 1) that are made of them."""
    size, tasks = out.layout.size, threads.share(out.layout.nbytes, _GRAIN)
    share = -(-size // (tasks * _SHARE_UNIT)) * _SHARE_UNIT
    kernel = cache.load("philox.draw", out.layout.dtype)
    program.launch(kernel, [key, number, out], [size, share], tasks)


@functools.singledispatch
def permutation(program: Program, bits: Ref, out: Ref) -> None:
    """For each row of 64-bit words, the permutation that they choose."""
    *rows, size = shape = bits.layout.shape
    bits = loops.dense(program, bits, shape, bits.layout.dtype)
    program.launch(cache.load("philox.permutation"), [bits, out], [math.prod(rows), size])
