"""Philox4x32-10 and the shuffle that its bits drive, with the same results as on the CPU."""

import math

import numpy as np

from tape.kernels.cuda.language import WORD, Words, each, element, load, loop, set_element, when
from tape.kernels.cuda.program import GpuProgram
from tape.kernels.plan import loops, philox
from tape.kernels.plan.philox import BLOCK_BYTES, KEY_STEPS, LOW, MULTIPLIERS, ROUNDS
from tape.kernels.runtime.layout import DType
from tape.kernels.runtime.program import Ref


def _fill(operands: Words, params: Words, dtype: DType) -> None:
    """Each thread makes a block. A word of 32 bits lies in the low half of one of 64."""
    (*state, out), (blocks, count) = operands, params
    key, draw = (load(address, WORD) for address in state)
    with each(blocks) as number:
        a, b, c, d, keys = number, number >> 32, draw, draw >> 32, [key, key >> 32]
        for _ in range(ROUNDS):
            first, second = (a & LOW) * MULTIPLIERS[0], (c & LOW) * MULTIPLIERS[1]
            a, b, c, d = (second >> 32) ^ b ^ keys[0], second, (first >> 32) ^ d ^ keys[1], first
            keys = [word + step for word, step in zip(keys, KEY_STEPS)]
        if dtype.itemsize == 4:
            values = [word & LOW for word in (a, b, c, d)]
        else:
            values = [(a & LOW) | (b << 32), (c & LOW) | (d << 32)]
        for place, x in enumerate(values):
            if dtype.kind == "f":
                digits = np.finfo(dtype).nmant + 1
                x = (x >> (8 * dtype.itemsize - digits)).astype(dtype) * 2.0**-digits
            with when((index := number * len(values) + place) < count):
                set_element(out, index, x)


@philox.draw.register(GpuProgram)
def _draw(program: GpuProgram, key: Ref, number: Ref, out: Ref) -> None:
    blocks = -(-out.layout.nbytes // BLOCK_BYTES)
    params = [blocks, out.layout.size]
    program.call(_fill, [key, number, out], params, out.layout.dtype, threads=blocks)


def _shuffle(operands: Words, params: Words) -> None:
    """Fisher and Yates's shuffle is serial, so a row has one thread."""
    (bits, out), (rows, size) = operands, params
    with each(rows) as row, loop(0, size) as i:
        here = row * size + i
        there = row * size + element(bits, here, WORD) % (i + 1)
        set_element(out, here, element(out, there, WORD))
        set_element(out, there, i)


@philox.permutation.register(GpuProgram)
def _permutation(program: GpuProgram, bits: Ref, out: Ref) -> None:
    *batch, size = shape = bits.layout.shape
    bits, rows = loops.dense(program, bits, shape, bits.layout.dtype), math.prod(batch)
    program.call(_shuffle, [bits, out], [rows, size], threads=rows)
