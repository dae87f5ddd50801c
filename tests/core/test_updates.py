"""Variables change together or not at all, whatever threads, signals and `fork` do."""

import contextlib
import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tape
from tape.core.scope import local
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import contiguous

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and fork")
LARGE = 1 << 20


@contextlib.contextmanager
def repeating(step):
    """Runs a function over and over on another thread."""
    done = threading.Event()

    def repeat():
        while not done.is_set():
            step()

    step()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
            future.result()


@contextlib.contextmanager
def alarms(handler):
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        yield lambda delay, interval=0: signal.setitimer(signal.ITIMER_REAL, delay, interval)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def quick_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def counters():
    a, b = tape.Variable(np.zeros(LARGE)), tape.Variable(np.zeros(LARGE))

    @tape.function
    def step():
        a.assign_add(1.0)
        b.assign_add(1.0)

    return a, b, step


def test_no_reader_sees_a_large_update_half_done(tmp_path):
    a, b, step = counters()
    with repeating(step):
        for _ in range(20):
            with tape.GradientTape() as t:
                total = np.sum(a**2)
            tape.save(tmp_path / "both", [a, b])
            saved = np.concatenate([*tape.load(tmp_path / "both").values()])
            for values in a.numpy(), a.copy().numpy(), t.gradient(total, a).numpy(), saved.numpy():
                assert values.min() == values.max()


def test_a_signal_handler_sees_whole_steps_of_an_optimiser():
    variables = [tape.Variable(np.zeros(LARGE)) for _ in range(3)]
    optimiser, seen = tape.optim.SGD(variables, 1.0), []
    gradients = [-tape.ones(LARGE)] * 3
    optimiser.step(gradients)

    def look(*_):
        ends = [x.numpy()[[0, -1]] for x in variables]
        seen.append({*np.concatenate([*ends, optimiser.state_dict()["steps"].numpy()])})

    with alarms(look) as start:
        for turn in range(20):
            start(1e-4 * (1 + turn))
            while len(seen) <= turn:
                optimiser.step(gradients)
    assert {*map(len, seen)} == {1}


def interrupt(*_):
    raise KeyboardInterrupt


def test_ctrl_c_at_any_moment_leaves_no_tape_active_and_the_pool_sound():
    x, allocate = (
        tape.Variable(np.ones(8192)),
        buffers.allocator(contiguous((8192,), np.dtype("d"))),
    )

    def work():
        with tape.GradientTape():
            allocate()
        with tape.GradientTape() as t:
            y = (x * 2).sum()
        return t.gradient(y, x)

    work()
    with alarms(interrupt) as start:
        for delay in np.random.default_rng(0).uniform(1e-6, 1e-4, 3000):
            with contextlib.suppress(KeyboardInterrupt):
                start(delay)
                for _ in range(50):
                    work()
                start(0)
            assert local.scope.is_idle
    assert (work().numpy() == 2).all()


@pytest.mark.filterwarnings("ignore::tape.TraceWarning")
def test_assigning_calls_take_turns_after_the_eager_fallback(quick_switches):
    total, rng = tape.Variable(0.0), np.random.default_rng(0)
    step = tape.function(lambda: total.assign(total + (1 + 0 * rng.random())))
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(lambda _: step(), range(2000))]
    assert total.item() == 2000


@pytest.mark.filterwarnings("ignore::tape.TraceWarning")
def test_threads_share_a_trace_cache_that_overflows(quick_switches):
    scaled = tape.function(lambda x, n: x * n)
    factors = [n % 150 for n in range(1200)]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda n: scaled(np.ones(1), n)[0], factors)] == factors


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_during_an_update_has_whole_variables_and_goes_on():
    a, b, step = counters()

    def child():
        step()
        sys.exit(len({*a.numpy()[[0, -1]], *b.numpy()[[0, -1]]}) - 1)

    with repeating(step):
        for _ in range(5):
            (process := multiprocessing.get_context("fork").Process(target=child)).start()
            process.join(60)
            process.kill()
            assert process.exitcode == 0
