"""Threads, processes and the thread count."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape

LARGE = np.random.default_rng(0).normal(size=(400, 500))


@pytest.fixture(autouse=True)
def several_threads():
    count = tape.get_num_threads()
    tape.set_num_threads(3)
    yield
    tape.set_num_threads(count)


def slope(scale):
    return tape.grad(lambda w: tape.sin(w * LARGE).sum())(float(scale))


def expected_slope(scale):
    return (LARGE * np.cos(scale * LARGE)).sum()


@tape.function
def compiled_slope(scale):
    return tape.grad(lambda w: tape.sin(w * LARGE).sum())(scale)


@pytest.mark.filterwarnings("ignore::tape.TraceWarning")
def test_threads_trace_and_update_through_one_function_at_once():
    total, together = tape.Variable(np.zeros(50_000)), threading.Barrier(8, timeout=60)
    add = tape.function(lambda x: (total.assign_add(x.sum()), None)[1])

    def work(number):
        together.wait()
        for _ in range(50):
            add(np.ones(number % 4 + 1))

    with ThreadPoolExecutor(8) as pool:
        [*pool.map(work, range(8))]
    assert set(total.tolist()) == {50 * 2 * (1 + 2 + 3 + 4)}


def test_a_tape_and_an_override_belong_to_their_thread():
    w = tape.Variable(2.0)
    with (
        ThreadPoolExecutor(1) as pool,
        tape.GradientTape() as t,
        tape.override_gradients({"Sin": lambda op, grad: grad}),
    ):
        assert pool.submit(lambda: float(w * w)).result() == 4
        assert pool.submit(tape.grad(tape.sin), 1.0).result() == pytest.approx(np.cos(1))
    assert t.records == []


def test_open_tapes_of_several_threads_share_a_variable():
    w, together = tape.Variable(2.0), threading.Barrier(4, timeout=60)

    def differentiate(scale):
        with tape.GradientTape() as t:
            together.wait()
            y = w * scale
            together.wait()
        return len(t.records), t.gradient(y, w).item()

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(differentiate, range(4))] == [(1, scale) for scale in range(4)]


def test_threads_that_compete_for_the_pool_get_the_same_bits():
    alone = [*map(slope, range(8))]
    assert_allclose(alone, [*map(expected_slope, range(8))], rtol=1e-10)
    with ThreadPoolExecutor(8) as pool:
        assert_array_equal([*pool.map(slope, [*range(8)] * 5)], alone * 5)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:os.fork:RuntimeWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_child_process_computes_after_its_parent_has(method):
    before = slope(1)
    assert compiled_slope(1.0) == pytest.approx(before)
    with multiprocessing.get_context(method).Pool(2) as pool:
        for f in slope, compiled_slope:
            assert_allclose(pool.map_async(f, [1.0] * 4).get(120), before)
        with pytest.raises(tape.ShapeError):
            pool.apply_async(tape.matmul, [tape.ones(2), tape.ones(3)]).get(120)
    assert slope(1) == before


@pytest.mark.parametrize("count", [1, 2, np.int64(5)])
def test_any_thread_count_gives_the_answer(count):
    tape.set_num_threads(count)
    assert tape.get_num_threads() == count
    assert slope(2) == pytest.approx(expected_slope(2))


@pytest.mark.parametrize("count", [0, -1, 10**6, 1.5, None, "2", np.array([1, 2])], ids=repr)
def test_a_bad_thread_count_changes_nothing(count):
    with pytest.raises(tape.ArgumentError):
        tape.set_num_threads(count)
    assert tape.get_num_threads() == 3
