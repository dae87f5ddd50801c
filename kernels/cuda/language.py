"""What a GPU's kernel is written in, besides arithmetic: threads, memory and control flow.

A kernel is a function `emit(operands, params, *settings)`, which runs once, to write the source.
Operands are addresses, and they and the params are `WORD`s. So a negative index is a huge one, and
a single comparison checks both ends of a range.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.kernels.codegen.lanes import Lanes, building, constant, llvm_type
from tape.kernels.cuda.source import Name, SourceBuilder, spelling, writer

Kernel: TypeAlias = Callable[..., None]
Words: TypeAlias = Sequence[Lanes]

WORD = np.dtype(np.uint64)
MAX_BLOCK = 256  # threads


@functools.lru_cache(maxsize=4096)
def write(emit: Kernel, operand_count: int, param_count: int, *settings: Hashable) -> str:
    """The source of a kernel, which takes each operand's entry, their offsets, and the params.

    An operand lies at its offset from the address that its entry holds. So a launch whose
    arguments a graph has fixed can follow an array that moves.
    """
    counts = {"entry": operand_count, "offset": operand_count, "param": param_count}
    names = [[f"{kind}{i}" for i in range(count)] for kind, count in counts.items()]
    with building(source := SourceBuilder()):
        entries, offsets, params = (
            [Lanes(Name(name, llvm_type(WORD)), WORD) for name in each] for each in names
        )
        emit([load(x, WORD) + offset for x, offset in zip(entries, offsets)], params, *settings)
    return source.source(emit.__name__.strip("_"), [*itertools.chain(*names)])


def word(number: int) -> Lanes:
    return constant(number, WORD)


def _evaluated(expression: str, dtype: DTypeLike) -> Lanes:
    return Lanes(writer().assign(expression, llvm_type(dtype)), dtype)


def _text(x: Lanes) -> str:
    return writer().text(x.value)


def register(name: str) -> Lanes:
    """The value of "threadIdx", "blockIdx", "blockDim" or "gridDim"."""
    return _evaluated(f"uint64(cuda.{name}.x)", WORD)


def load(address: Lanes, dtype: DTypeLike) -> Lanes:
    if np.dtype(dtype).kind == "b":
        return load(address, np.uint8) != 0
    return _evaluated(f"load({_text(address)}, {spelling(llvm_type(dtype))})", dtype)


def store(address: Lanes, x: Lanes) -> None:
    value = x.astype(np.uint8) if x.dtype.kind == "b" else x
    writer().line(f"store({_text(address)}, {_text(value)})")


def element(array: Lanes, index: Lanes, dtype: DTypeLike) -> Lanes:
    """array[index], for a contiguous array."""
    return load(array + index * np.dtype(dtype).itemsize, dtype)


def set_element(array: Lanes, index: Lanes, x: Lanes) -> None:
    store(array + index * x.dtype.itemsize, x)


class Cell:
    """A variable that loops and branches may assign."""

    def __init__(self, initial: Lanes) -> None:
        self._variable = _evaluated(_text(initial), initial.dtype)

    @property
    def value(self) -> Lanes:
        return _evaluated(_text(self._variable), self._variable.dtype)

    @value.setter
    def value(self, new: Lanes) -> None:
        assert new.dtype == self._variable.dtype
        writer().line(f"{_text(self._variable)} = {_text(new)}")


class Shared:
    """A value for each thread, which the others of its block can read after a `barrier`."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._name = writer().declare(
            f"cuda.shared.array({MAX_BLOCK}, {spelling(llvm_type(dtype))})"
        )

    def __getitem__(self, thread: Lanes) -> Lanes:
        return _evaluated(f"{self._name}[{_text(thread)}]", self._dtype)

    def __setitem__(self, thread: Lanes, x: Lanes) -> None:
        writer().line(f"{self._name}[{_text(thread)}] = {_text(x)}")


def barrier() -> None:
    """Waits until all the block's threads have come here."""
    writer().line("cuda.syncthreads()")


def when(condition: Lanes) -> contextlib.AbstractContextManager[None]:
    """`if condition:` at run time."""
    return writer().block(f"if {_text(condition)}")


@contextlib.contextmanager
def loop_while(test: Callable[[], Lanes]) -> Iterator[None]:
    """`while test():` at run time."""
    goes_on = Cell(test())
    with writer().block(f"while {_text(goes_on._variable)}"):
        yield
        goes_on.value = test()


@contextlib.contextmanager
def loop(start: Lanes | int, stop: Lanes, step: Lanes | int = 1) -> Iterator[Lanes]:
    """`for index in range(start, stop, step)` at run time."""
    index = Cell(start if isinstance(start, Lanes) else word(start))
    with writer().block(f"while {_text(index._variable)} < {_text(stop)}"):
        yield (current := index.value)
        index.value = current + step


def each(count: Lanes) -> contextlib.AbstractContextManager[Lanes]:
    """A loop over `range(count)`, which the grid's threads share."""
    block = register("blockDim")
    first = register("blockIdx") * block + register("threadIdx")
    return loop(first, count, register("gridDim") * block)


def unravel(index: Lanes, sizes: Words) -> list[Lanes]:
    """The coordinates of an element, from its number in C order."""
    coordinates = []
    for size in reversed(sizes[1:]):
        quotient = index // size
        coordinates.append(index - quotient * size)
        index = quotient
    return [index, *reversed(coordinates)] if sizes else []


def moved(address: Lanes, coordinates: Words, strides: Words) -> Lanes:
    for coordinate, stride in zip(coordinates, strides, strict=True):
        address = address + coordinate * stride
    return address
