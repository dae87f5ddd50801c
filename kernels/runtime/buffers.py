"""A bounded pool of large buffers.

A fresh large array faults each of its pages in, which costs more than most kernels do. So the
memory of one that dies waits here for the next of its size, the most recently used first.
The pool takes no lock: a buffer changes hands in one list or dict operation.
"""

import contextlib
import ctypes
import functools
import math
import os
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tape.kernels.runtime.layout import Array, Layout, contiguous

# Not an ndarray, or NumPy would have views refer to it and not to the array that we lend.
Block: TypeAlias = "ctypes.Array[ctypes.c_char]"

ALIGNMENT = 64
POOLED_FROM = 32 << 10  # bytes; below this, malloc keeps the memory warm and costs less
IDLE_LIMIT = 2 << 30  # the most bytes that may lie idle
HEADROOM = 1.5  # lent and idle bytes together stay within this multiple of the most ever lent


class _Loan(weakref.ref[Array]):
    """Watches the array to which a block is lent."""

    __slots__ = ("block",)
    block: Block


_idle: defaultdict[int, list[_Loan]] = defaultdict(list)  # those whose arrays have died, by size
_loans: dict[int, _Loan] = {}  # the latest of each block, which this keeps alive
pool_bytes = 0
_most_lent = 0


def allocator(layout: Layout) -> Callable[[], Array]:
    """A function that gives an uninitialised array with this contiguous layout."""
    shape, dtype = layout.shape, layout.dtype
    if layout.nbytes < POOLED_FROM or dtype.kind not in "biufc":
        return functools.partial(np.empty, shape, dtype)
    size = _size_class(layout.nbytes)
    idle = _idle[size]

    def allocate() -> Array:
        try:
            block = idle.pop().block
        except (IndexError, AttributeError):  # none, or one that Ctrl-C cut short
            block = _new_block(size)
        array: Array = np.ndarray(shape, dtype, block)  # type: ignore[arg-type]
        # Python ignores a Ctrl-C that falls in a callback, so a small pool gives it none to run.
        take_back = idle.append if 2 * pool_bytes <= IDLE_LIMIT else _take_back_and_trim
        loan = _Loan(array, take_back)
        loan.block, _loans[id(block)] = block, loan  # no signal handler runs between these two
        return array

    return allocate


def copy_of(array: Array) -> Array:
    """A contiguous copy, in pooled memory if it is large."""
    if array.nbytes < POOLED_FROM:
        return array.copy()
    result = allocator(contiguous(array.shape, array.dtype))()
    result[...] = array
    return result


def owns_memory(array: Array) -> bool:
    """Whether the array is no view of something else."""
    return array.base is None or isinstance(array.base, ctypes.Array)


@functools.cache
def physical_memory() -> float:
    """In bytes, or infinity where the system does not say."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def idle_bytes() -> int:
    return sum([size * len(idle) for size, idle in [*_idle.items()]])


def release(keep: float = 0) -> None:
    """Gives idle memory back, the largest buffers first, until at most `keep` bytes remain."""
    global pool_bytes
    excess = idle_bytes() - keep
    for size in sorted(_idle, reverse=True):
        with contextlib.suppress(IndexError):
            while excess > 0:
                del _loans[id(_idle[size].pop(0).block)]
                excess -= size
                pool_bytes -= size


def _size_class(nbytes: int) -> int:
    """Rounds up by at most an eighth, so that arrays of nearly one size share buffers."""
    step = 1 << (nbytes.bit_length() - 4)
    return -(-nbytes // step) * step


def _new_block(size: int) -> Block:
    global pool_bytes, _most_lent
    lent = pool_bytes - idle_bytes() + size
    release(keep=HEADROOM * max(_most_lent, lent) - lent)
    try:
        memory = np.empty(size + ALIGNMENT, np.uint8)
    except MemoryError:
        release()
        memory = np.empty(size + ALIGNMENT, np.uint8)
    pool_bytes += size
    _most_lent = max(_most_lent, lent)
    return (ctypes.c_char * size).from_buffer(memory.data, -memory.ctypes.data % ALIGNMENT)


def _take_back_and_trim(loan: _Loan) -> None:
    _idle[len(loan.block)].append(loan)
    release(keep=IDLE_LIMIT // 2)
