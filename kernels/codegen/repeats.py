"""Finds repeated integers with a hash table."""

from collections.abc import Callable

from tape.kernels.codegen.lanes import Cell, Lanes, as_long_as, constant, kernel, loop, select
from tape.kernels.codegen.memory import words
from tape.kernels.codegen.words import read, write

_GOLDEN = -0x61C8864680B583EB  # 2**64 over the golden ratio, whose products spread any stride


def first_occurrences() -> Callable[..., int]:
    """For each key, the position of the first that equals it. The table starts full of -1."""

    @kernel
    def run(operands: Lanes, params: Lanes, task: Lanes) -> None:
        (keys, table, out), (count, bits) = words(operands, 3), words(params, 2)
        mask = (constant(1) << bits) - 1
        with loop(0, count) as position:
            key = read(keys, position)
            slot = Cell((key * _GOLDEN >> (64 - bits)) & mask)

            def first() -> Lanes:
                found = read(table, slot.value)
                return select(found < 0, position, found)

            with as_long_as(lambda: read(keys, first()) != key):
                slot.value = (slot.value + 1) & mask
            write(out, position, result := first())
            write(table, slot.value, result)

    return run
