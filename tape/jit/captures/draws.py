"""Sources that give something new on each call: generators, clocks, iterators and files."""

import builtins
import io
import os
import pickle
import random
import sys
import time
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType

import numpy as np

from tape.jit.captures.watches import Snapshot

# The generators that libraries draw from when they are given none.
NUMPY_GENERATOR = np.random.rand.__self__  # type: ignore[attr-defined]
PYTHON_GENERATOR = random.seed.__self__  # type: ignore[attr-defined]

_CLOCKS = "time", "monotonic", "perf_counter", "process_time", "thread_time"
_SOURCES = {
    **{id(getattr(time, name + unit)): "a clock" for name in _CLOCKS for unit in ("", "_ns")},
    **dict.fromkeys(map(id, (time.localtime, time.gmtime, time.ctime, time.strftime)), "a clock"),
    **dict.fromkeys(map(id, (builtins.open, builtins.input, os.read, np.fromfile)), "a file"),
    **dict.fromkeys(map(id, (os.listdir, os.stat)), "a file"),
    id(os.urandom): "a random generator",
}


def source(x: object) -> str | None:
    """What to call an object from outside the trace, if no state of it can be compared."""
    if isinstance(x, io.IOBase):
        return "a file" if not x.closed and x.readable() and x not in _streams() else None
    if isinstance(x, Iterator):
        return "an iterator"
    if isinstance(x, BuiltinFunctionType) and x.__name__ in ("now", "today", "utcnow"):
        return "a clock"
    return _SOURCES.get(id(x))


def _streams() -> tuple[object, ...]:
    return sys.stdout, sys.stderr


def library_source(code: CodeType) -> str | None:
    """What a library's function draws from, as far as its own names show."""
    names = code.co_names
    if "_urandom" in names or "urandom" in names or code.co_qualname == "Random.__init__":
        return "a random generator"
    return "a file" if "open" in names or "stat" in names else None


def generator_watch(x: object) -> Snapshot | None:
    """A watch on the state of a random generator, if this is one."""
    if isinstance(x, np.random.Generator):
        x = x.bit_generator
    if isinstance(x, np.random.BitGenerator):
        return _pickled(x)
    if isinstance(x, np.random.RandomState):
        return Snapshot(
            lambda: pickle.dumps(x.get_state(legacy=False)),
            lambda old: x.set_state(pickle.loads(old)),
        )
    if isinstance(x, random.Random) and not isinstance(x, random.SystemRandom):
        return Snapshot(x.getstate, x.setstate)
    return None


def _pickled(x: np.random.BitGenerator) -> Snapshot:
    return Snapshot(
        lambda: pickle.dumps(x.state), lambda old: setattr(x, "state", pickle.loads(old))
    )


def numba_watch() -> Snapshot:
    """A watch on the generators that Numba's functions draw from, in this thread."""
    from tape.kernels.runtime.machine_code import generator_states, set_generator_states

    return Snapshot(
        lambda: pickle.dumps(generator_states()),
        lambda old: set_generator_states(pickle.loads(old)),
    )
