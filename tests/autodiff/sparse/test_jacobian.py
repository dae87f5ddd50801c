"""Sparse Jacobians and Hessians, against dense ones."""

import numpy as np
import pytest
import scipy.sparse

import tape
from tape.autodiff import sweeps
from tape.scipy import sparse
from tape.testing import check_gradients

rng = np.random.default_rng(0)
X = rng.uniform(0.5, 1.5, 24)
BAND = np.eye(24) - 2 * np.eye(24, k=3)
PICKS = rng.integers(0, 24, 30)


def stencil(x):
    out = tape.zeros_like(x)
    out[1:-1] = x[:-2] - 2 * x[1:-1] ** 2 + x[2:]
    out[[0, -1]] = x[[-1, 0]]
    return out


@tape.njit
def looped(x):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = x[i] * x[i - 1]
    return out


@tape.custom_gradient
def reverse_only(x):
    return 2 * x, lambda grad: 2 * grad.numpy()


def added_at(x):
    out = tape.zeros(24)
    np.add.at(out, PICKS[:24], x**2)
    return out


FUNCTIONS = {
    "stencil": stencil,
    "gather": lambda x: x[PICKS] * x[PICKS[::-1]],
    "scatter": added_at,
    "constant matrix": lambda x: np.concatenate([BAND @ x, x @ BAND]),
    "matrices": lambda x: x.reshape(6, 2, 2) @ x.reshape(6, 2, 2).mT @ np.array([1.0, 0.0]),
    "solves": lambda x: np.linalg.inv(x.reshape(6, 2, 2) + 2 * np.eye(2)),
    "reduction": lambda x: x.reshape(6, 4).prod(1)[:, None] * x[:2],
    "composite": lambda x: tape.logsumexp(x.reshape(6, 4), 1) + x.reshape(4, 6).mean(0),
    "convolution": lambda x: np.convolve(x, [1.0, 2.0, 3.0]),
    "sparse product": lambda x: sparse.diags(x[1:], 1) @ x,
    "arrowhead": lambda x: np.concatenate([(x**2).sum()[None], x[0] * x[1:]]),
    "one dense column": lambda x: x * x[0],
    "compiled": tape.function(stencil),
    "loop": looped,
    "scan": lambda x: np.cumsum(x.reshape(6, 4) ** 2, 1),
    "reverse only": lambda x: reverse_only(x) * x[0],
    "unconnected": lambda x: (x > 1) + tape.stop_gradient(x),
}


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_the_elements_and_the_pattern_are_those_of_the_dense_jacobian(f):
    expected = tape.jacobian(f)(X).reshape(-1, 24)
    actual = tape.jacobian(f, sparse=True)(X)
    assert type(actual) is scipy.sparse.csr_array
    np.testing.assert_allclose(actual.toarray(), expected, atol=1e-13)
    assert actual.nnz <= 1.5 * np.count_nonzero(expected)


@pytest.mark.parametrize(
    ("name", "most"), [("stencil", 5), ("arrowhead", 3), ("one dense column", 2)]
)
def test_few_walks_serve_many_columns(monkeypatch, name, most):
    counts, compressed = [], sweeps.compressed
    monkeypatch.setattr(
        sweeps, "compressed", lambda *a: counts.append(a[4].max() + 1) or compressed(*a)
    )
    assert tape.jacobian(FUNCTIONS[name], sparse=True)(np.ones(100_000)).nnz < 300_000
    assert sum(counts) <= most


def test_a_long_loop_is_probed():
    x = np.arange(1.0, 50_001)
    jacobian = tape.jacobian(looped, sparse=True)(x)
    assert jacobian.nnz == 2 * 49_999 and (jacobian.diagonal(-1) == x[1:]).all()


def test_hessian():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    hessian = tape.hessian(rosenbrock, sparse=True)(X)
    assert hessian.nnz == 3 * 24 - 2
    np.testing.assert_allclose(hessian.toarray(), tape.hessian(rosenbrock)(X))


def test_trees_and_aux():
    def f(p, y):
        return {"a": p["x"] * y, "b": y[:2]}, y.sum()

    found, aux = tape.jacobian(f, (0, 1), has_aux=True, sparse=True)({"x": X}, 2 * X)
    assert (found["a"][0]["x"].diagonal() == 2 * X).all() and aux == pytest.approx(2 * X.sum())
    assert (found["b"][0]["x"].nnz, found["b"][1].shape) == (0, (2, 24))


@pytest.mark.parametrize("f", [stencil, looped])
def test_it_composes(f):
    def product(x):
        return tape.jacobian(f, sparse=True)(x) @ X

    at_zero = np.where(np.arange(24) % 3, X, 0)  # a zero element may still have a derivative
    check_gradients(product, at_zero)
    compiled = tape.function(tape.jacobian(f, sparse=True))
    for x in at_zero, X:
        np.testing.assert_allclose(compiled(x).toarray(), tape.jacobian(f)(x))
    np.testing.assert_allclose(tape.vmap(product)(np.stack([X, at_zero]))[1], product(at_zero))


def test_a_watched_matrix_is_not_taken_for_a_constant():
    grad = tape.grad(lambda a: tape.jacobian(lambda x: a @ x, sparse=True)(X).sum())(BAND)
    assert (grad == 1).all()


def test_refusals():
    with pytest.raises(MemoryError, match="not sparse at"):
        tape.jacobian(lambda x: x / x.sum(), sparse=True)(np.ones(1_000_000))
    with pytest.raises(tape.DTypeError, match="real"):
        tape.jacobian(lambda x: x * 1j, sparse=True)(X)
