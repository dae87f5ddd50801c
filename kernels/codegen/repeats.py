"""Finds repeated integers with a hash table."""

from collections.abc import Callable

from tape.kernels.codegen.words import read, write

_GOLDEN = -0x61C8864680B583EB  # 2**64 over the golden ratio, whose products spread any stride


def first_occurrences() -> Callable[..., int]:
    """For each key, the position of the first that equals it. The table starts full of -1."""

    def run(operands: int, params: int, task: int) -> int:
        keys, table, out = read(operands, 0), read(operands, 1), read(operands, 2)
        count, bits = read(params, 0), read(params, 1)
        mask = (1 << bits) - 1
        for position in range(count):
            key = read(keys, position)
            slot = (key * _GOLDEN >> (64 - bits)) & mask
            while read(table, slot) >= 0 and read(keys, read(table, slot)) != key:
                slot = (slot + 1) & mask
            if read(table, slot) < 0:
                write(table, slot, position)
            write(out, position, read(table, slot))
        return 0

    return run
