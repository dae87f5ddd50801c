"""Philox4x32-10 (Salmon and others, 2011), and the shuffle that its bits drive."""

from collections.abc import Callable

import numpy as np

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import (
    Lanes,
    builder,
    constant,
    kernel,
    least,
    llvm_type,
    loop,
    shuffle,
    when,
)
from tape.kernels.plan.philox import BLOCK_BYTES, KEY_STEPS, LOW, MULTIPLIERS, ROUNDS
from tape.kernels.runtime import target
from tape.kernels.runtime.layout import DType

_BLOCKS = target.VECTOR_BYTES // 4  # two vectors of them, so that one waits while the other works


def _blocks(key: Lanes, draw: Lanes, numbers: Lanes) -> Lanes:
    """The blocks with these numbers, in order, as pairs of 64 bits.

    A word lies in the low half of a 64-bit lane, where a widening multiplication wants it.
    """
    a, b, c, d = numbers, numbers >> 32, draw.spread(_BLOCKS), draw >> 32
    keys = [key, key >> 32]
    for _ in range(ROUNDS):
        first, second = (a & LOW) * MULTIPLIERS[0], (c & LOW) * MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second, (first >> 32) ^ d ^ keys[1], first
        keys = [word + step for word, step in zip(keys, KEY_STEPS)]
    order = [lane + half for lane in range(_BLOCKS) for half in (0, _BLOCKS)]
    return shuffle((a & LOW) | (b << 32), (c & LOW) | (d << 32), order)


def _elements(bits: Lanes, dtype: DType) -> Lanes:
    if dtype.kind != "f":
        return bits
    unsigned, digits = np.dtype(f"u{dtype.itemsize}"), np.finfo(dtype).nmant + 1
    kind = llvm_type(unsigned, bits.width * 8 // dtype.itemsize)
    top = Lanes(builder().bitcast(bits.value, kind), unsigned) >> (8 * dtype.itemsize - digits)
    return top.view(f"i{dtype.itemsize}").astype(dtype) * 2.0**-digits


def draw(dtype: DType) -> Callable[..., int]:
    """Fills a contiguous array. Each task has a `share` of the elements, in whole blocks."""
    per_block = BLOCK_BYTES // dtype.itemsize
    step = _BLOCKS * per_block

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        *state, out = memory.words(operands, 3)
        key, number = (memory.load(address, np.uint64) for address in state)
        count, share = memory.words(params, 2)
        end = least(task * share + share, count)
        with loop(task * share, end, step) as at:
            numbers = (at // per_block).astype(np.uint64) + constant(range(_BLOCKS), np.uint64)
            x = _elements(_blocks(key, number, numbers), dtype)
            with when(end - at >= step, likely=True):
                memory.store(out + at * dtype.itemsize, x)
            with when(end - at < step):
                memory.store(out + at * dtype.itemsize, x, memory.first_lanes(end - at, step))

    return emit


def permutation() -> Callable[..., int]:
    """Fisher and Yates's shuffle of 0, 1, 2..., for each contiguous row of bits."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> None:
        bits, out = memory.words(operands, 2)
        rows, size = memory.words(params, 2)
        with loop(0, rows) as row, loop(0, size) as i:
            here = row * size + i
            pick = memory.load(bits + here * 8, np.uint64) % (i + 1).astype(np.uint64)
            there = row * size + pick.astype(np.int64)
            memory.store(out + here * 8, memory.word(out, there))
            memory.store(out + there * 8, i)

    return emit
