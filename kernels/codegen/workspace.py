"""Memory whose size only the running kernel knows: an arena for arrays, and stacks that grow.

Fresh pages cost more than most loops do, so both come from a pool and go back to it. The pool is
a row of words, each of which holds one block or none, and changes hands atomically.
"""

import contextlib
import mmap
import sys
from collections.abc import Callable, Iterator

import numpy as np
from llvmlite import ir

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import (
    Cell,
    Lanes,
    builder,
    building,
    call,
    constant,
    greatest,
    when,
)
from tape.kernels.codegen.words import WORD, exchange, invoke, read, write

BYTES = ir.IntType(8).as_pointer()
HEADER = 64  # bytes before a block's contents, which begin with these words:
CAPACITY, NEXT, DESTRUCTOR, SIZE = range(4)
_KEPT_BYTES = 256 << 20  # a larger block does not go back to the pool
_HUGE_FROM = 4 << 20
_ARENA, _USED, _EXTRA = range(3)  # the words of an arena's state


def address_of(pointer: ir.Value) -> Lanes:
    return Lanes(builder().ptrtoint(pointer, WORD), np.int64)


def _c(name: str, *arguments: Lanes) -> Lanes:
    """A function of the C library, on words. Its name is hidden from LLVM's own expectations."""
    is_pointer = {"free": [True], "malloc": [False], "realloc": [True, False]}[name]
    values = [
        builder().inttoptr(x.value, BYTES) if p else x.value for x, p in zip(arguments, is_pointer)
    ]
    result = call(name, ir.VoidType() if name == "free" else BYTES, *values)
    return constant(0) if name == "free" else address_of(result)


def _capacity(block: Lanes) -> Lanes:
    result = Cell(constant(0))
    with when(block != 0):
        result.value = read(block, CAPACITY)
    return result.value


def _give_back(cell: Lanes, block: Lanes) -> None:
    unwanted = Cell(block)
    with when(_capacity(block) <= _KEPT_BYTES):
        unwanted.value = exchange(cell, 0, block)
    _c("free", unwanted.value)


def _outlined(emit: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """Makes a function of words one that each module defines once, and calls."""

    def run(*arguments: Lanes) -> Lanes:
        module = builder().module
        if (function := module.globals.get(emit.__name__)) is None:
            signature = ir.FunctionType(WORD, [WORD] * len(arguments))
            function = ir.Function(module, signature, emit.__name__)
            function.linkage = "internal"
            function.attributes.add("noinline")
            with defining(function):
                builder().ret(emit(*[Lanes(x, np.int64) for x in function.args]).value)
        return Lanes(builder().call(function, [x.value for x in arguments]), np.int64)

    return run


@contextlib.contextmanager
def defining(function: ir.Function) -> Iterator[None]:
    entry, start = function.append_basic_block(), function.append_basic_block()
    with building(ir.IRBuilder(entry)):
        builder().branch(start)
        builder().position_at_end(start)
        yield


@_outlined
def release(block: Lanes) -> Lanes:
    """Frees a linked list of blocks, each after its destructor, if it has one."""
    current = Cell(block)
    test = builder().append_basic_block()
    builder().branch(test)
    builder().position_at_end(test)
    with when((block := current.value) != 0):
        current.value = read(block, NEXT)
        with when(read(block, DESTRUCTOR) != 0):
            invoke(read(block, DESTRUCTOR), block)
        _c("free", block)
        builder().branch(test)
    return constant(0)


@_outlined
def _take(state: Lanes, size: Lanes) -> Lanes:
    """Past the arena's end, blocks are allocated singly, and the next run gets a larger arena."""
    arena, used = read(state, _ARENA), read(state, _USED)
    total = (size + 2 * HEADER - 1) & -HEADER
    write(state, _USED, used + total)
    block = Cell(((arena + 2 * HEADER - 1) & -HEADER) + used)
    with when(used + total + HEADER > _capacity(arena)):
        block.value = _c("malloc", total)
        with when(block.value == 0):
            builder().ret(constant(0).value)
        write(block.value, NEXT, read(state, _EXTRA))
        write(block.value, DESTRUCTOR, constant(0))
        write(state, _EXTRA, block.value)
    write(block.value, CAPACITY, size)
    return block.value + HEADER


@_outlined
def _resized(block: Lanes, size: Lanes) -> Lanes:
    """The block with room for so many bytes, or else 0, and then it is as it was."""
    with when((larger := _c("realloc", block, size + HEADER)) != 0):
        write(larger, CAPACITY, size)
    if sys.platform == "linux":  # as NumPy does for its large arrays
        with when((larger != 0) & (size >= _HUGE_FROM)):
            arguments = (larger + 4095) & -4096, size - 4096, constant(mmap.MADV_HUGEPAGE)
            call("madvise", ir.IntType(32), *[x.value for x in arguments])
    return larger


class Arena:
    def __init__(self, cell: Lanes) -> None:
        self._cell, self._state = cell, memory.on_stack(8 * 3)
        for word, value in enumerate([exchange(cell, 0, constant(0)), constant(0), constant(0)]):
            write(self._state, word, value)

    def take(self, size: Lanes) -> Lanes:
        """The address of so many bytes, after a header. It is 0 if there is no memory."""
        return _take(self._state, size)

    def close(self) -> None:
        arena, needed = Cell(read(self._state, _ARENA)), read(self._state, _USED) + HEADER
        release(read(self._state, _EXTRA))
        with when((needed > _capacity(arena.value)) & (needed <= _KEPT_BYTES)):
            _c("free", arena.value)
            arena.value = _resized(constant(0), needed)
        _give_back(self._cell, arena.value)


class Stack:
    """Its `top` is a true pointer, so that LLVM can vectorise the loops that push and pop."""

    def __init__(self, cell: Lanes) -> None:
        self._cell, self._block = cell, Cell(exchange(cell, 0, constant(0)))
        start = self._block.value + HEADER
        self._end = Cell(start + _capacity(self._block.value))
        self.top = Cell(Lanes(builder().inttoptr(start.value, BYTES), np.uint64))

    def reserve(self, size: Lanes, fail_if: Callable[[Lanes], None]) -> None:
        top = address_of(self.top.value.value)
        with when(size > self._end.value - top, likely=False):
            used = top - self._block.value - HEADER
            capacity = greatest(used + size + (used >> 1), 1 << 16)
            block = _resized(self._block.value, capacity)
            fail_if(block == 0)
            self._block.value, self._end.value = block, block + HEADER + capacity
            self.top.value = Lanes(
                builder().inttoptr((block + HEADER + used).value, BYTES), np.uint64
            )

    def move(self, distance: Lanes | int) -> ir.Value:
        """Moves the top, and gives the place of what is so pushed or popped."""
        old = self.top.value.value
        new = builder().gep(old, [(constant(0) + distance).value], inbounds=True)
        self.top.value = Lanes(new, np.uint64)
        return old if isinstance(distance, int) and distance > 0 else new

    def close(self) -> None:
        _give_back(self._cell, self._block.value)
