"""The native solves and factorisations of small matrices, against LAPACK."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.kernels.plan.elimination import MAX_SIZE

each_size = pytest.mark.parametrize("size", [1, 2, 3, 8, 9, 17, MAX_SIZE, MAX_SIZE + 1])
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_agrees(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    tolerance = 1e4 * np.finfo(expected.dtype).eps
    assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def matrices(*shape, dtype=float):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@each_size
@each_dtype
def test_elimination(size, dtype):
    a = matrices(3, size, size, dtype=dtype).mT
    for b in matrices(size, 1), matrices(3, size, 19), matrices(2, 1, size, 8)[..., ::-1, :]:
        assert_agrees(tape.linalg.solve(a, b.astype(dtype)), np.linalg.solve(a, b.astype(dtype)))
    assert_agrees(tape.linalg.inv(a), np.linalg.inv(a))
    for result, expected in zip(tape.linalg.slogdet(a), np.linalg.slogdet(a)):
        assert_agrees(result, expected)


@each_size
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_substitution_reads_one_triangle(size, lower, unit):
    a, b = matrices(size, size) + 4 * np.eye(size), matrices(size, 11)
    expected = scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit)
    a[np.tri(size, k=unit - 1, dtype=bool).T if lower else np.tri(size, k=unit - 1, dtype=bool)] = (
        np.nan
    )
    assert_agrees(tape.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit), expected)


@each_size
@each_dtype
def test_cholesky(size, dtype):
    root = matrices(2, size, size + 3, dtype=dtype)
    assert_agrees(tape.linalg.cholesky(np.tril(root @ root.mT)), np.linalg.cholesky(root @ root.mT))


def test_a_stack_that_the_threads_share():
    a, b = matrices(1001, 4, 4), matrices(1001, 4, 2)
    assert_agrees(tape.linalg.solve(a, b), np.linalg.solve(a, b))
    a[-1, 2] = a[-1, 0]
    for solve in tape.linalg.solve, tape.function(tape.linalg.solve):
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            solve(a, b)


def test_a_zero_on_the_diagonal_is_pivoted_away():
    swap = np.array([[0, 1], [1, 0]])
    assert_array_equal(tape.linalg.inv(swap), swap)
    assert [*map(float, tape.linalg.slogdet(swap))] == [-1, 0]


def test_singular_and_undefined_determinants():
    a = np.array([[[1, 2], [2, 4]], [[0, 1], [0, 2]], [[1, 2], [np.nan, 4]]])
    sign, logarithm = tape.linalg.slogdet(a)
    assert_array_equal(sign[:2], [0, 0])
    assert_array_equal(logarithm, [-np.inf, -np.inf, np.nan])
