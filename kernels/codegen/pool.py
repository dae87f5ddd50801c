"""The threads that share the tasks of one launch.

One word, `UNCLAIMED`, holds the range of tasks that nobody has taken. The caller takes from its
front and workers from its back, so a thread tends to get the data that its cache already holds,
and the caller never waits for a worker that has not started.
"""

from collections.abc import Callable

from tape.kernels.codegen.words import (
    add_shared,
    c_function,
    exchange,
    invoke,
    pause,
    read,
    read_shared,
    replace,
    write,
)
from tape.kernels.runtime.threads import (
    ASLEEP,
    BUSY,
    FAILED,
    FINISHED,
    HELPERS,
    KERNEL,
    LIMIT_KEY,
    LOCK,
    NUMBER,
    OPERANDS,
    OWNER,
    PARAMS,
    UNCLAIMED,
    WORKER_COUNT,
    WORKER_WORDS,
    WORKERS,
)

_FRONT = 1 << 32  # UNCLAIMED is front * _FRONT + back
_SPINS = 20_000  # a few hundred microseconds: longer than Python takes between two ops

_acquire_lock = c_function("PyThread_acquire_lock", 2)
_thread_value = c_function("PyThread_tss_get", 1)
_release_lock = c_function("PyThread_release_lock", 1)


def distributor() -> Callable[[int, int, int], int]:
    """Runs the job, a table of kernel, operands and params. Returns -1 to leave it undone."""

    def distribute(state: int, job: int, tasks: int) -> int:
        limit = _thread_value(read(state, LIMIT_KEY))
        helpers = limit - 1 if limit else read(state, WORKER_COUNT)
        if not helpers or not replace(state, BUSY, 0, 1):
            return -1
        kernel, operands, params = read(job, 0), read(job, 1), read(job, 2)
        write(state, KERNEL, kernel)
        write(state, OPERANDS, operands)
        write(state, PARAMS, params)
        write(state, FAILED, 0)
        write(state, HELPERS, helpers)
        write(state, FINISHED, 0)
        exchange(state, UNCLAIMED, _FRONT + tasks)
        index = 0
        while index < tasks - 1 and index < helpers and index < read(state, WORKER_COUNT):
            worker = state + 8 * (WORKERS + index * WORKER_WORDS)
            if read_shared(worker, ASLEEP) and exchange(worker, ASLEEP, 0):
                _release_lock(read(worker, LOCK))
            index += 1

        failed, mine = invoke(kernel, operands, params, 0), 1
        while True:
            unclaimed = read_shared(state, UNCLAIMED)
            if unclaimed >> 32 == unclaimed & (_FRONT - 1):
                break
            if replace(state, UNCLAIMED, unclaimed, unclaimed + _FRONT):
                failed |= invoke(kernel, operands, params, unclaimed >> 32)
                mine += 1
        while read_shared(state, FINISHED) < tasks - mine:
            pause()
        failed |= read(state, FAILED)
        exchange(state, BUSY, 0)
        return failed

    return distribute


def worker() -> Callable[[int, int, int], int]:
    """The life of a worker thread: take tasks, spin a little when there are none, then sleep."""

    def serve(worker: int, _: int, __: int) -> int:
        state, spins = read(worker, OWNER), 0
        while state:
            unclaimed = read_shared(state, UNCLAIMED)
            back = unclaimed & (_FRONT - 1)
            if unclaimed >> 32 < back and read(worker, NUMBER) < read(state, HELPERS):
                if replace(state, UNCLAIMED, unclaimed, unclaimed - 1):
                    operands, params = read(state, OPERANDS), read(state, PARAMS)
                    if invoke(read(state, KERNEL), operands, params, back - 1):
                        exchange(state, FAILED, 1)
                    add_shared(state, FINISHED, 1)
                spins = 0
            elif spins < _SPINS:
                spins += 1
                pause()
            else:  # a job that arrives just now is missed, and its caller does the work
                exchange(worker, ASLEEP, 1)
                _acquire_lock(read(worker, LOCK), 1)
                spins = 0
        return 0

    return serve
