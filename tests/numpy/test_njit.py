"""`tape.njit` in a module that imports `tape.numpy`."""

import pickle

import numba
import numpy
import pytest

import tape
from tape import numpy as np
from tape.numpy import exp


@tape.njit
def smoothed(x):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = helper(x[i - 1], x[i])
    return np.sum(out) + np.count_nonzero(WEIGHTS)


@numba.njit
def helper(a, b):
    return WEIGHTS[0] * np.sin(a) + WEIGHTS[1] * exp(b)


WEIGHTS = np.array([0.25, 0.75])  # after the functions that read it
X = numpy.array([0.3, -0.2, 0.9])


def test_with_arrays_and_with_tensors():
    expected = (0.25 * numpy.sin(X[:-1]) + 0.75 * numpy.exp(X[1:])).sum() + 2
    assert smoothed(X) == pytest.approx(expected)
    assert pickle.loads(pickle.dumps(smoothed))(X) == pytest.approx(expected)
    assert float(smoothed(np.array(X))) == pytest.approx(expected)
    tape.testing.check_gradients(smoothed, X)


def test_a_constant_that_a_tape_watches_is_refused():
    for function in smoothed, tape.function(lambda x: smoothed(x)):
        function(np.array(X))
        with tape.GradientTape() as t, pytest.raises(tape.ConversionError, match="'WEIGHTS'"):
            t.watch(WEIGHTS)
            function(np.array(X))


def test_a_closure_and_a_function_as_an_argument():
    scale = np.array([2.0])

    @tape.njit
    def apply(f, x):
        return scale[0] * f(x)

    assert float(tape.grad(lambda x: apply(np.sin, x))(0.0)) == 2
