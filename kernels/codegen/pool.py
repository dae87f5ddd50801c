"""The threads that share the tasks of one launch.

One word, `UNCLAIMED`, holds the range of tasks that nobody has taken. The caller takes from its
front and workers from its back, so a thread tends to get the data that its cache already holds,
and the caller never waits for a worker that has not started.
"""

from collections.abc import Callable

from tape.kernels.codegen.lanes import (
    Cell,
    Lanes,
    as_long_as,
    constant,
    kernel,
    least,
    loop,
    select,
    when,
)
from tape.kernels.codegen.memory import words
from tape.kernels.codegen.words import (
    add_shared,
    c_call,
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


def distributor() -> Callable[..., int]:
    """Runs the job, a table of kernel, operands and params. Returns -1 to leave it undone."""

    @kernel
    def distribute(state: Lanes, job: Lanes, tasks: Lanes) -> Lanes:
        limit, workers = (
            c_call("PyThread_tss_get", read(state, LIMIT_KEY)),
            read(state, WORKER_COUNT),
        )
        helpers, failed = select(limit != 0, limit - 1, workers), Cell(constant(-1))
        with when(helpers != 0), when(replace(state, BUSY, 0, 1)):
            for field, value in zip((KERNEL, OPERANDS, PARAMS), call := words(job, 3)):
                write(state, field, value)
            for field, start in (FAILED, 0), (HELPERS, helpers), (FINISHED, 0):
                write(state, field, start)
            exchange(state, UNCLAIMED, tasks + _FRONT)
            with loop(0, least(tasks - 1, least(helpers, workers))) as index:
                _wake(state + 8 * (WORKERS + index * WORKER_WORDS))

            failed.value, mine = invoke(*call, 0), Cell(constant(1))
            unclaimed = Cell(read_shared(state, UNCLAIMED))
            with as_long_as(lambda: _front(unclaimed.value) != _back(unclaimed.value)):
                with when(replace(state, UNCLAIMED, unclaimed.value, unclaimed.value + _FRONT)):
                    failed.value |= invoke(*call, _front(unclaimed.value))
                    mine.value += 1
                unclaimed.value = read_shared(state, UNCLAIMED)
            with as_long_as(lambda: read_shared(state, FINISHED) < tasks - mine.value):
                pause()
            failed.value |= read(state, FAILED)
            exchange(state, BUSY, 0)
        return failed.value

    return distribute


def worker() -> Callable[..., int]:
    """The life of a worker thread: take tasks, spin a little when there are none, then sleep."""

    @kernel
    def serve(worker: Lanes, _: Lanes, __: Lanes) -> None:
        state, spins = read(worker, OWNER), Cell(constant(0))
        with as_long_as(lambda: state != 0):
            unclaimed = read_shared(state, UNCLAIMED)
            spins.value += 1
            has_tasks = _front(unclaimed) < _back(unclaimed)
            with when(has_tasks), when(read(worker, NUMBER) < read(state, HELPERS)):
                with when(replace(state, UNCLAIMED, unclaimed, unclaimed - 1)):
                    call = [read(state, field) for field in (KERNEL, OPERANDS, PARAMS)]
                    with when(invoke(*call, _back(unclaimed) - 1) != 0):
                        exchange(state, FAILED, 1)
                    add_shared(state, FINISHED, 1)
                spins.value = constant(0)
            with when(spins.value > 0):
                pause()
            with when(spins.value > _SPINS):  # a job that comes just now is left to its caller
                exchange(worker, ASLEEP, 1)
                c_call("PyThread_acquire_lock", read(worker, LOCK), 1)
                spins.value = constant(0)

    return serve


def _wake(worker: Lanes) -> None:
    with when(read_shared(worker, ASLEEP) != 0), when(exchange(worker, ASLEEP, 0) != 0):
        c_call("PyThread_release_lock", read(worker, LOCK))


def _front(unclaimed: Lanes) -> Lanes:
    return unclaimed >> 32


def _back(unclaimed: Lanes) -> Lanes:
    return unclaimed & (_FRONT - 1)
