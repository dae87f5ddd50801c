"""An error names its cause and the user's line, and is also the one that NumPy would raise."""

import pickle

import numpy as np
import pytest

import tape

X = tape.asarray(np.ones((2, 3)))

MISTAKES = [
    (lambda: X @ X, ValueError, r"MatMul cannot multiply \(2, 3\) by \(2, 3\)"),
    (lambda: X + np.ones(2), ValueError, "sizes 3 and 2 differ"),
    (lambda: np.add(X, np.ones(2)), ValueError, "sizes 3 and 2 differ"),
    (lambda: np.sum(X, axis=2), np.exceptions.AxisError, "no axis 2"),
    (lambda: X[2], IndexError, "index 2 is out of range"),
    (lambda: X[:, [0, -4]], IndexError, "index -4 is out of range"),
    (lambda: tape.nn.cross_entropy(X, [0, 3]), IndexError, "label 3 is out of range"),
    (lambda: ~X, TypeError, "not defined for float64"),
    (lambda: tape.asarray([[1], [1, 2]]), ValueError, "no array of numbers"),
    (lambda: tape.execute("Nothing"), KeyError, "no op named 'Nothing'"),
    (lambda: tape.grad(tape.sin)(1), TypeError, "an integer or a bool has no gradient"),
    (lambda: tape.grad(float)(1.0), TypeError, "would lose its gradient"),
    (lambda: tape.GradientTape().gradient(X, X + 1), ValueError, "does not depend"),
]


@pytest.mark.parametrize(("mistake", "built_in", "message"), MISTAKES)
def test_an_error_names_the_line_and_survives_pickling(mistake, built_in, message):
    with pytest.raises(built_in, match=message) as caught:
        mistake()
    error, line = caught.value, mistake.__code__.co_firstlineno
    assert isinstance(error, tape.TapeError)
    assert error.location == (__file__, line)
    assert f"(test_errors.py:{line})" in str(error)
    copy, _ = pickle.loads(pickle.dumps((error, error.__context__)))  # Dask sends both
    assert (type(copy), str(copy)) == (type(error), str(error))


@pytest.mark.parametrize("mistake", [mistake for mistake, _, _ in MISTAKES])
def test_a_tape_survives_an_error(mistake):
    w = tape.Variable(3.0)
    with tape.GradientTape() as t:
        t.watch(X)
        y = w * w
        with pytest.raises(tape.TapeError):
            mistake()
        y = y * w
    assert t.gradient(y, w) == 27
