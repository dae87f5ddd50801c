"""Bounds checks for kernels, which use raw pointers that NUMBA_BOUNDSCHECK cannot see.

Each native program is first rehearsed, on copies that lie against inaccessible pages: once with
every array's first byte there, and once with its last. A stray read or write then kills the
process, and faulthandler shows the caller. The rehearsals start from different rubbish, so their
results differ if a kernel reads memory that nothing wrote. `pytest --guard-pages` turns this on.
"""

import copy
import ctypes
import mmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tape.kernels.runtime.program import KernelFailure, Program

GAP = 1 << 20  # inaccessible bytes between arrays
MOST_ARRAYS = 10_000  # the system limits a process's mappings, so a longer program goes unchecked
MOST_BYTES = 1 << 34
PROT_NONE = 0

mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
plain_finish = Program.finish


def install():
    Program.finish = guarded_finish


def guarded_finish(program):
    outputs = [ref.buffer for ref in program._outputs]
    made = outputs + [x for x in program.temporaries if x not in program._registers]
    if len(made) > MOST_ARRAYS or sum(buffer.nbytes for buffer in made) > MOST_BYTES:
        return plain_finish(program)
    twin = copy.copy(program)  # it allocates nothing, and is given all its memory
    twin._inputs, twin._outputs, twin.temporaries = program._inputs + made, [], []
    rehearsal, run = plain_finish(twin), plain_finish(program)
    sizes = [buffer.nbytes for buffer in made]

    def rehearse(arrays, at_end, rubbish):
        spans = [byte_bounds(x) if x.size else (x.ctypes.data,) * 2 for x in arrays]
        blocks = fenced([high - low for low, high in spans] + sizes, at_end)
        fresh = blocks[len(arrays) :]
        for block in fresh:
            block.fill(rubbish)
        for index, (x, (low, high)) in enumerate(zip(arrays, spans)):
            ctypes.memmove(blocks[index].ctypes.data, low, high - low)
            if x.size:
                blocks[index] = blocks[index][x.ctypes.data - low :]
        try:
            rehearsal(*blocks)
        except KernelFailure:
            return None
        return [block.tobytes() for block in fresh[: len(outputs)]]

    def guarded(*arrays):
        operands = [*map(np.asarray, arrays)]
        if rehearse(operands, False, 0x00) != rehearse(operands, True, 0xFF):
            raise AssertionError("a program's result depends on memory that it did not write")
        return run(*arrays)

    return guarded


def fenced(sizes, at_end):
    """Arrays of so many bytes, each just after an inaccessible page, or else just before one."""
    rooms = [-(-size // mmap.PAGESIZE) * mmap.PAGESIZE for size in sizes]
    length = sum(rooms) + GAP * (len(sizes) + 1)
    memory = np.frombuffer(mmap.mmap(-1, length, mmap.MAP_PRIVATE), np.uint8)
    base, start, blocks = memory.ctypes.data, GAP, []
    assert mprotect(base, length, PROT_NONE) == 0
    for size, room in zip(sizes, rooms):
        assert mprotect(base + start, room, mmap.PROT_READ | mmap.PROT_WRITE) == 0
        blocks.append(memory[start + (room - size) * at_end :][:size])
        start += room + GAP
    return blocks
