"""A `prange` gives on any number of threads what it gives on one, and the same bits each time."""

import numpy as np
import pytest
from numba import prange
from numpy.testing import assert_allclose, assert_array_equal

import tape

X = np.random.default_rng(0).standard_normal((50, 6))


def pairs(x):
    total = 0.0
    for i in prange(len(x)):
        for j in range(i):
            total += np.exp(-np.sum((x[i] - x[j]) ** 2))
    return total


def rows(x):
    out = np.empty(len(x))
    for i in prange(len(x)):
        work = x[i] * x[i - 1]
        work[1:] += work[0]
        out[i] = work.sum()
    return np.sum(np.sin(out))


def steps(x):
    u, new = x.copy(), x.copy()
    for _ in range(3):
        for i in prange(1, len(u) - 1):
            new[i] = np.tanh(u[i - 1] + u[i + 1]) * u[i]
        u, new = new, u
    return np.sum(u * u)


def shared_scalar(x):
    scale, out = x[0, 0] ** 2, np.zeros(len(x))
    for i in prange(len(x)):
        out[i] = scale * x[i, 1] * x[0, 2]
    return np.sum(np.sin(out))


@pytest.fixture(autouse=True)
def three_threads():
    before = tape.get_num_threads()
    tape.set_num_threads(3)
    yield
    tape.set_num_threads(before)


@pytest.mark.parametrize("f", [pairs, rows, steps, shared_scalar])
@pytest.mark.parametrize(
    "transform", [lambda f: f, tape.grad, lambda f: lambda x: tape.hvp(f, (x,), (x,))[-1]]
)
def test_threads_change_nothing(f, transform):
    parallel, x = transform(tape.njit(f, parallel=True)), tape.asarray(X)
    assert_allclose(first := parallel(x), transform(tape.njit(f))(x), 1e-10, 1e-13)
    for _ in range(20):
        assert_array_equal(parallel(x), first)


def test_an_error_in_a_task_is_raised():
    @tape.njit(parallel=True)
    def f(x):
        total = 0.0
        for i in prange(len(x)):
            total += x[i * i, 0]
        return total

    with pytest.raises(IndexError, match="index 64"):
        tape.grad(f)(X)
