"""The settings of the whole process."""

import numbers

from tape.eager.definition import OPS, replacements
from tape.eager.errors import ArgumentError
from tape.kernels import threads


def get_num_threads() -> int:
    """How many threads a kernel may use. At first, one for each core that the process may use."""
    return threads.count


def set_num_threads(count: int) -> None:
    """Sets how many threads a kernel may use, the caller's included."""
    if not isinstance(count, numbers.Integral) or not 1 <= count <= threads.MAX_THREADS:
        raise ArgumentError(
            f"the thread count must be from 1 to {threads.MAX_THREADS}, not {count!r}"
        )
    if count != threads.count:
        threads.count = int(count)
        replacements.append("threads")
        for op in OPS.values():
            op.plans.clear()
