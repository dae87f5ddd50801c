"""The one thread pool: its shared state, and how many threads it may use.

Workers are native threads that never hold the GIL (`codegen/pool.py`). A launch that finds the
pool busy runs its own tasks, so any number of Python threads may compute at once. How work is
divided depends only on the thread count, never on who turns up to do it.
"""

import contextlib
import ctypes
import math
import os
import threading
from collections.abc import Callable
from pathlib import Path

from tape.kernels.runtime import cache

MAX_THREADS = 256

# The words of the shared state. Those that threads contend for have a cache line each.
BUSY, UNCLAIMED, FINISHED = 0, 8, 16
KERNEL, OPERANDS, PARAMS, FAILED = 24, 25, 26, 27
HELPERS = 28  # how many workers may join in
DISTRIBUTE, WORKER_COUNT, LIMIT_KEY = 32, 33, 34
# Then come the workers, with a cache line each.
WORKERS, WORKER_WORDS = 40, 8
OWNER, LOCK, ASLEEP, NUMBER = 0, 1, 2, 3

_STATE_BYTES = 8 * (WORKERS + MAX_THREADS * WORKER_WORDS)


def _python_api(name: str, arity: int) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(*[ctypes.c_ssize_t] * (1 + arity))((name, ctypes.pythonapi))


def permanent_memory(size: int) -> int:
    """The address of zeroed cache lines that outlive the interpreter's clean-up, as workers do."""
    return -(-_python_api("PyMem_RawCalloc", 2)(1, size + 64) // 64) * 64


STATE = permanent_memory(_STATE_BYTES)
_state = (ctypes.c_int64 * (_STATE_BYTES // 8)).from_address(STATE)
_starting = threading.Lock()
_limit_key = _state[LIMIT_KEY] = _python_api("PyThread_tss_alloc", 0)()
_python_api("PyThread_tss_create", 1)(_limit_key)


def _available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cgroup_quota(root: Path = Path("/sys/fs/cgroup"), own: str = "") -> int:
    """How many cores' worth of time a container may use: the least that any group above allows."""
    quotas, group = [MAX_THREADS], Path(own.lstrip("/"))
    files = [[root / folder / "cpu.max"] for folder in (group, *group.parents)]
    files.append([root / "cpu" / f"cpu.cfs_{name}_us" for name in ("quota", "period")])  # version 1
    for paths in files:
        with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
            quota, period = map(int, " ".join(path.read_text() for path in paths).split())
            quotas += [math.ceil(quota / period)] if quota > 0 else []
    return min(quotas)


def _initial_count() -> int:
    own, memberships = "", Path("/proc/self/cgroup")
    if memberships.exists():
        own = memberships.read_text().partition("0::")[2].partition("\n")[0]
    limits = [_available_cores(), cgroup_quota(own=own)]
    for name in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        first = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP has one for each level
        if first.isdecimal() and int(first):
            return min(int(first), *limits)
    return min(limits)


count = _initial_count()


def share(work: float, grain: float) -> int:
    """How many tasks to divide work into, so that each has at least a `grain` of it."""
    return max(1, min(count, int(work // grain)))


def limit_this_thread(threads: int | None) -> None:
    """Caps how many threads share the launches that this one makes. Their results stay the same."""
    _python_api("PyThread_tss_set", 2)(_limit_key, threads or 0)


def start(threads: int) -> None:
    """Makes sure that the pool can run so many tasks at once, the caller's among them."""
    if threads - 1 <= _state[WORKER_COUNT]:
        return
    serve, distribute = cache.load("pool.worker"), cache.load("pool.distributor")
    with _starting:
        _state[DISTRIBUTE] = distribute
        for index in range(_state[WORKER_COUNT], threads - 1):
            worker = WORKERS + index * WORKER_WORDS
            lock = _python_api("PyThread_allocate_lock", 0)()
            _python_api("PyThread_acquire_lock", 2)(lock, 1)
            _state[worker + OWNER], _state[worker + LOCK], _state[worker + ASLEEP] = STATE, lock, 0
            _state[worker + NUMBER] = index
            _python_api("PyThread_start_new_thread", 2)(serve, STATE + 8 * worker)
            _state[WORKER_COUNT] = index + 1


def _forget_workers() -> None:
    """A forked child has no workers. It runs tasks itself until it plans a parallel program."""
    global _starting
    _starting = threading.Lock()
    ctypes.memset(STATE, 0, _STATE_BYTES)
    _state[LIMIT_KEY] = _limit_key


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
