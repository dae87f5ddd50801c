"""The native solves and factorisations of small matrices, against LAPACK."""

import sys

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


def cofactors(a):
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(len(a))] for i in range(len(a))]
    return np.linalg.det(minors) * (-1.0) ** np.add.outer(*[range(len(a))] * 2)


@pytest.mark.parametrize("rank", range(6))
def test_the_determinant_and_its_cofactors_at_any_rank(rank):
    rng = np.random.default_rng(rank)
    a = (rng.integers(-3, 4, (5, rank)) @ rng.integers(-3, 4, (rank, 5))).astype(float)
    gappy = rng.permutation(np.triu(rng.normal(size=(5, 5)), 1) + np.diag(np.arange(5) >= 5 - rank))
    for each in a, gappy, gappy.T:
        value, gradient = tape.value_and_grad(np.linalg.det)(each)
        np.testing.assert_allclose(value, np.linalg.det(each), atol=1e-9)
        np.testing.assert_allclose(gradient, cofactors(each), atol=1e-9)


def test_a_determinant_in_range_whose_partial_products_are_not():
    scales = np.array([1e200, 1e200, 1e200, 1e-300, -1e-300])
    for each in scales, scales[::-1]:
        value, gradient = tape.value_and_grad(np.linalg.det)(np.diag(each))
        np.testing.assert_allclose([value, *np.diag(gradient)], [-1, *-1 / each], rtol=1e-14)


def test_a_small_determinant_and_its_gradient_never_leave_the_native_program():
    compiled = tape.function(tape.value_and_grad(lambda a: np.log(np.linalg.det(a))))
    compiled(np.eye(2))
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_filename))
    try:
        compiled(np.eye(2) * 2)
    finally:
        sys.setprofile(None)
    assert not [name for name in calls if "linalg" in name or "lapack" in name]
