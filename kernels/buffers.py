"""A bounded pool of large buffers.

A fresh large array faults each of its pages in, which costs more than most kernels do. So the
memory of one that dies waits here for the next of its size, the most recently used first.
The pool takes no lock: a buffer changes hands in one list or dict operation.
"""

import ctypes
import functools
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tape.kernels.layout import Array, Layout, contiguous

# Not an ndarray, or NumPy would have views refer to it and not to the array that we lend.
Block: TypeAlias = "ctypes.Array[ctypes.c_char]"

ALIGNMENT = 64
POOLED_FROM = 32 << 10  # bytes; below this, malloc keeps the memory warm and costs less
IDLE_LIMIT = 1 << 30  # the most bytes that may lie idle
HEADROOM = 1.5  # lent and idle bytes together stay within this multiple of the most ever lent

_idle: defaultdict[int, list[Block]] = defaultdict(list)
_lent: dict[int, tuple[weakref.ref[Array], Block]] = {}
idle_bytes = 0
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
        global idle_bytes
        try:
            block = idle.pop()
            idle_bytes -= size
        except IndexError:
            block = _new_block(size)
        array: Array = np.ndarray(shape, dtype, block)  # type: ignore[arg-type]
        watcher = weakref.ref(array, _take_back)
        _lent[id(watcher)] = watcher, block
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


def release(keep: float = 0) -> None:
    """Gives idle memory back, the largest buffers first, until at most `keep` bytes remain."""
    global idle_bytes, pool_bytes
    for size in sorted(_idle, reverse=True):
        while idle_bytes > keep and _idle[size]:
            del _idle[size][:1]
            idle_bytes -= size
            pool_bytes -= size


def _size_class(nbytes: int) -> int:
    """Rounds up by at most an eighth, so that arrays of nearly one size share buffers."""
    step = 1 << (nbytes.bit_length() - 4)
    return -(-nbytes // step) * step


def _new_block(size: int) -> Block:
    global pool_bytes, _most_lent
    lent = pool_bytes - idle_bytes + size
    release(keep=HEADROOM * max(_most_lent, lent) - lent)
    try:
        memory = np.empty(size + ALIGNMENT, np.uint8)
    except MemoryError:
        release()
        memory = np.empty(size + ALIGNMENT, np.uint8)
    pool_bytes += size
    _most_lent = max(_most_lent, lent)
    return (ctypes.c_char * size).from_buffer(memory.data, -memory.ctypes.data % ALIGNMENT)


def _take_back(watcher: "weakref.ref[Array]") -> None:
    global idle_bytes
    _, block = _lent.pop(id(watcher))
    _idle[len(block)].append(block)
    idle_bytes += len(block)
    if idle_bytes > IDLE_LIMIT:
        release(keep=IDLE_LIMIT)
