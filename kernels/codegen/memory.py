"""Loads and stores for staged code. An address is an int64, and strides count bytes."""

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from tape.kernels.codegen.lanes import (
    Lanes,
    builder,
    call,
    constant,
    least,
    llvm_type,
    mangled,
    shuffle,
)
from tape.kernels.runtime.layout import DType

_ANY_ALIGNMENT = ir.IntType(32)(1)


def first_lanes(count: Lanes, width: int) -> Lanes:
    """A mask of the first `count` lanes, for the ragged end of a row."""
    return constant(range(width), np.int32) < least(count, width).astype(np.int32)


def word(table: Lanes | list[Lanes], index: Lanes | int) -> Lanes:
    """An entry of a table of int64, such as `operands` or `params`. A kernel that is inlined in
    another is given the entries themselves."""
    if isinstance(table, list):
        assert isinstance(index, int)
        return table[index]
    return load(table + index * 8, np.int64)


def words(table: Lanes, count: int) -> list[Lanes]:
    """The first entries of a table of int64."""
    return [word(table, index) for index in range(count)]


def load(address: Lanes, dtype: DTypeLike, width: int = 1, mask: Lanes | None = None) -> Lanes:
    """Consecutive elements. Lanes outside the mask are not read, and hold zero."""
    stored = _stored(dtype)
    source = pointer(address, stored, width)
    if mask is None:
        value = builder().load(source, align=1)
    else:
        zeros = constant(0, stored, width).value
        name = f"llvm.masked.load.{mangled(stored, width)}.p0"
        value = call(name, zeros.type, source, _ANY_ALIGNMENT, mask.value, zeros)
    return Lanes(value, stored).astype(dtype)


def store(address: Lanes, x: Lanes, mask: Lanes | None = None) -> None:
    """Writes consecutive elements. Lanes outside the mask are left alone."""
    x = x.astype(_stored(x.dtype))
    destination = pointer(address, x.dtype, x.width)
    if mask is None:
        builder().store(x.value, destination, align=1)
    else:
        name = f"llvm.masked.store.{mangled(x.dtype, x.width)}.p0"
        call(name, ir.VoidType(), x.value, destination, _ANY_ALIGNMENT, mask.value)


def load_every(step: int, address: Lanes, dtype: DTypeLike, width: int) -> Lanes:
    """Elements a few apart, by reading all between them: much quicker than a gather."""
    span = (width - 1) * step + 1
    return shuffle(load(address, dtype, span), None, range(0, span, step))


def store_every(step: int, address: Lanes, x: Lanes) -> None:
    """Writes elements a few apart, and leaves those between them alone."""
    for first in range(0, step * x.width, x.width):
        places = range(first, first + x.width)
        mask = constant([place % step == 0 for place in places], np.bool_)
        spaced = shuffle(x, None, [place // step for place in places])
        store(address + first * x.dtype.itemsize, spaced, mask)


def gather(addresses: Lanes, dtype: DTypeLike, mask: Lanes | None = None) -> Lanes:
    """An element from each of a vector of addresses."""
    stored, width = _stored(dtype), addresses.width
    zeros = constant(0, stored, width).value
    name = f"llvm.masked.gather.{mangled(stored, width)}.v{width}p0"
    sources = _pointers(addresses, stored)
    value = call(name, zeros.type, sources, _ANY_ALIGNMENT, _or_all(mask, width), zeros)
    return Lanes(value, stored).astype(dtype)


def scatter(addresses: Lanes, x: Lanes, mask: Lanes | None = None) -> None:
    """Writes each lane to its own address."""
    x = x.astype(_stored(x.dtype))
    name = f"llvm.masked.scatter.{mangled(x.dtype, x.width)}.v{x.width}p0"
    destinations = _pointers(addresses, x.dtype)
    call(name, ir.VoidType(), x.value, destinations, _ANY_ALIGNMENT, _or_all(mask, x.width))


def prefetch(address: Lanes) -> None:
    """Asks for a cache line that is about to be read."""
    read, keep, data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
    call("llvm.prefetch.p0", ir.VoidType(), pointer(address, np.uint8), read, keep, data)


def on_stack(size: int) -> Lanes:
    """The address of `size` bytes, aligned to a cache line, that last until the kernel returns."""
    with builder().goto_entry_block():
        block = builder().alloca(ir.ArrayType(ir.IntType(8), size))
        block.align = 64
    return Lanes(builder().ptrtoint(block, ir.IntType(64)), np.int64)


def pointer(address: Lanes, dtype: DTypeLike, width: int = 1) -> ir.Value:
    """An address as a raw LLVM pointer."""
    return builder().inttoptr(address.value, llvm_type(dtype, width).as_pointer())


def _pointers(addresses: Lanes, dtype: DTypeLike) -> ir.Value:
    kind = ir.VectorType(llvm_type(dtype).as_pointer(), addresses.width)
    return builder().inttoptr(addresses.value, kind)


def _or_all(mask: Lanes | None, width: int) -> ir.Value:
    return (constant(True, np.bool_, width) if mask is None else mask).value


def _stored(dtype: DTypeLike) -> DType:
    """A mask takes a bit in a register and a byte in memory."""
    return np.dtype(np.uint8 if np.dtype(dtype).kind == "b" else dtype)
