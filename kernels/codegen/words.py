"""Memory, atomics and C calls for plain Numba code, in which every value is an int64."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import Lanes, builder, call, staged
from tape.kernels.runtime import target

_WORD = ir.IntType(64)

read = staged(memory.word)


@staged
def write(table: Lanes, index: Lanes, value: Lanes) -> None:
    memory.store(table + index * 8, value)


@staged
def read_shared(table: Lanes, index: Lanes) -> Lanes:
    """Reads a word that other threads change."""
    return Lanes(builder().load_atomic(_entry(table, index), "seq_cst", 8), np.int64)


@staged
def exchange(table: Lanes, index: Lanes, value: Lanes) -> Lanes:
    """Writes a shared word, and returns what it held."""
    old = builder().atomic_rmw("xchg", _entry(table, index), value.value, "seq_cst")
    return Lanes(old, np.int64)


@staged
def add_shared(table: Lanes, index: Lanes, amount: Lanes) -> None:
    builder().atomic_rmw("add", _entry(table, index), amount.value, "seq_cst")


@staged
def replace(table: Lanes, index: Lanes, old: Lanes, new: Lanes) -> Lanes:
    """Writes a shared word if it still holds `old`, and says whether it did."""
    outcome = builder().cmpxchg(_entry(table, index), old.value, new.value, "seq_cst")
    return Lanes(builder().extract_value(outcome, 1), np.bool_)


@staged
def pause() -> None:
    """Tells the processor that this thread is spinning."""
    if target.IS_X86:
        call("llvm.x86.sse2.pause", ir.VoidType())
    elif target.TRIPLE.startswith(("aarch64", "arm64")):
        call("llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))


@staged
def invoke(kernel: Lanes, operands: Lanes, params: Lanes, task: Lanes) -> Lanes:
    """Calls the kernel at an address."""
    function = builder().inttoptr(kernel.value, ir.FunctionType(_WORD, [_WORD] * 3).as_pointer())
    return Lanes(builder().call(function, [operands.value, params.value, task.value]), np.int64)


def c_function(name: str, arity: int) -> Callable[..., int]:
    """A function of this process, such as one of Python's C API."""
    function: Callable[..., int] = types.ExternalFunction(name, types.int64(*[types.int64] * arity))
    return function


def _entry(table: Lanes, index: Lanes) -> ir.Value:
    return memory.pointer(table + index * 8, np.int64)
