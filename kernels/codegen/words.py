"""Tables of words, atomics and calls, for staged code in which every value is an int64."""

import numpy as np
from llvmlite import ir

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import Lanes, builder, call, constant
from tape.kernels.runtime import target

WORD = ir.IntType(64)

read = memory.word


def write(table: Lanes, index: Lanes | int, value: Lanes | int) -> None:
    memory.store(table + index * 8, _word(value))


def read_shared(table: Lanes, index: int) -> Lanes:
    """Reads a word that other threads change."""
    return Lanes(builder().load_atomic(_entry(table, index), "seq_cst", 8), np.int64)


def exchange(table: Lanes, index: int, value: Lanes | int) -> Lanes:
    """Writes a shared word, and returns what it held."""
    old = builder().atomic_rmw("xchg", _entry(table, index), _word(value).value, "seq_cst")
    return Lanes(old, np.int64)


def add_shared(table: Lanes, index: int, amount: int) -> None:
    builder().atomic_rmw("add", _entry(table, index), _word(amount).value, "seq_cst")


def replace(table: Lanes, index: int, old: Lanes | int, new: Lanes | int) -> Lanes:
    """Writes a shared word if it still holds `old`, and says whether it did."""
    outcome = builder().cmpxchg(_entry(table, index), _word(old).value, _word(new).value, "seq_cst")
    return Lanes(builder().extract_value(outcome, 1), np.bool_)


def pause() -> None:
    """Tells the processor that this thread is spinning."""
    if target.IS_X86:
        call("llvm.x86.sse2.pause", ir.VoidType())
    elif target.TRIPLE.startswith(("aarch64", "arm64")):
        call("llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))


def invoke(address: Lanes, *arguments: Lanes | int) -> Lanes:
    """Calls the function at an address, such as a kernel."""
    kind = ir.FunctionType(WORD, [WORD] * len(arguments))
    function = builder().inttoptr(address.value, kind.as_pointer())
    return Lanes(builder().call(function, [_word(x).value for x in arguments]), np.int64)


def c_call(name: str, *arguments: Lanes | int) -> Lanes:
    """Calls a function of this process, such as one of Python's C API."""
    return Lanes(call(name, WORD, *[_word(x).value for x in arguments]), np.int64)


def _word(x: Lanes | int) -> Lanes:
    return x if isinstance(x, Lanes) else constant(x)


def _entry(table: Lanes, index: int) -> ir.Value:
    return memory.pointer(table + index * 8, np.int64)
