"""Where a translation could drift from Numba unnoticed, it gives Numba's value or an error."""

import numba
import numpy as np
import pytest
from numba.extending import register_jitable
from numpy.testing import assert_allclose

import tape

X, BYTES = np.array([1.0, 2.7, 3.0]), np.uint8([200, 3])


@numba.njit("int64(float64)")
def truncated(a):
    return a


@numba.njit(locals={"k": numba.int64})
def with_locals(a):
    k = a
    return k * a


@register_jitable
def plain(a):
    return a * a


@numba.vectorize
def vectorized(a, b):
    return a * b if a > 2 else b


def diagonal(x):
    y = np.outer(x, x)
    np.fill_diagonal(y, 0.0)
    y.flat[1] = 5.0
    return (y * y).sum() + np.trace(y, 1) + np.diag(x, -1).sum() + np.diff(x, 2)[0]


def narrow_integers(x):
    return x[0] * (BYTES * BYTES)[0] - BYTES[0] * 0.5 + x[1] * -BYTES[0]


def declared_types(x):
    return x[1] * truncated(x[1]) + with_locals(x[1])


def other_helpers(x):
    return plain(x[0]) + vectorized(x, x[1]).sum()


def stack(x):
    todo, total = [0, 2], 0.0
    while todo:
        i = todo.pop()
        total += x[i] ** 2
        if i == 0:
            todo.append(1)
    return total * ([1, 2] == [1, 2])


@pytest.mark.parametrize("f", [diagonal, narrow_integers, declared_types, other_helpers, stack])
def test_the_value_is_numba_s(f):
    compiled, direction = tape.njit(f), np.array([0.3, -0.7, 0.2])
    value, gradient = tape.value_and_grad(compiled)(X)
    assert_allclose(value, compiled(X))
    slope = (compiled(X + 1e-6 * direction) - compiled(X - 1e-6 * direction)) / 2e-6
    assert_allclose(gradient @ direction, slope, 1e-6)


def worklist(x):
    todo, total = [0], 0.0
    for i in todo:
        total += x[i]
        if i < 2:
            todo.append(i + 1)
    return total


def strided_flat(x):
    y = x.copy()
    y[::2].flat[0] = 5.0
    return (y * y).sum()


def shared_name(x):
    total = 0.0

    def add(v):
        nonlocal total
        total += v

    add(x[0])
    return total


@pytest.mark.parametrize("f", [worklist, strided_flat, shared_name])
def test_the_rest_is_refused(f):
    with pytest.raises(tape.GradientError, match=r"test_as_numba\.py"):
        tape.grad(tape.njit(f))(X)


def test_a_signature_converts_the_arguments():
    f = tape.njit("float64(float64, float64)")(lambda x, n: x * n**-2)
    assert tape.grad(f)(3.0, 2) == 0.25


def test_a_captured_value_is_frozen_once_for_all_shapes():
    scale = 2.0
    f = tape.njit(lambda x: scale * x.sum())
    assert f(tape.ones(2)) == 4
    scale = 5.0
    assert f(tape.ones(3)) == 6


def test_a_late_rule_reaches_callers_and_copies_and_covers_keywords():
    product = tape.njit(lambda a, b=2.0: a * b)
    caller = tape.njit(lambda a: product(a, b=a))
    assert tape.grad(caller)(3.0) == 6
    product.register_partials(lambda a, b: (100.0, a))
    assert tape.grad(caller)(3.0) == 103
    assert tape.grad(tape.njit(product, checkpoint=True))(3.0) == 100
