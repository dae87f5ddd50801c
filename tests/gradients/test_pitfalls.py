"""Derivatives of plain NumPy code that other libraries are known to get wrong."""

import numpy as np
import pytest

import tape

SPD = np.array([[4.0, 1.0], [1.0, 3.0]])

# A name, a scalar function, a point, an order, and the derivative of that order there.
CASES = [
    (
        "unselected branch",
        lambda x: np.where(x < 0, 1 / (1 - x), np.log(x + 1)).sum(),
        [1, -1],
        1,
        [0.5, 0.25],
    ),
    (
        "unselected branch, twice",
        lambda x: np.where(x > 0, np.sqrt(x), 0).sum(),
        [-1, 4],
        2,
        [[0, 0], [0, -1 / 32]],
    ),
    ("unused entry", lambda x: np.log(x)[1], [0, 2], 1, [0, 0.5]),
    ("zero distance", lambda x: np.sqrt((x[:, None] - x) ** 2).sum(), [0, 3], 1, [-2, 2]),
    ("polynomial at zero", lambda x: (x ** np.arange(3)).sum(), 0, 1, 1),
    ("fourth derivative at zero", lambda x: np.exp(-(x**2)), 0, 4, 12),
    ("power, mixed partials", lambda x: x[0] ** x[1], [5, 0], 2, [[0, 0.2], [0.2, np.log(5) ** 2]]),
    (
        "exponent of a zero base",
        lambda x: (np.array([0.0, 2.0]) ** x).sum(),
        [1, 1],
        1,
        [0, 2 * np.log(2)],
    ),
    ("product with a zero", lambda x: np.prod(x), [0, 2, 3], 1, [6, 0, 0]),
    ("cumulative product with a zero", lambda x: np.cumprod(x).sum(), [2, 0, 3], 1, [1, 8, 0]),
    ("tied maximum", lambda x: np.max(np.stack([x, x])), 2, 1, 1),
    ("squared norm at zero", lambda x: np.linalg.norm(x) ** 2, [0, 0], 1, [0, 0]),
    ("repeated gather", lambda x: x[np.array([0, 0, 2])].sum(), [1, 2, 3], 1, [2, 0, 1]),
    ("negative stride", lambda x: x[::-2].sum(), [1, 2], 1, [0, 1]),
    (
        "broadcast against nothing",
        lambda x: (np.ones((2, 0)) + x[:, None]).sum(),
        [1, 2],
        1,
        [0, 0],
    ),
    (
        "repeated einsum label",
        lambda x: np.einsum("n,nn->", np.array([1.0, 5.0]), x),
        SPD,
        1,
        [[1, 0], [0, 5]],
    ),
    (
        "broadcast matrix product",
        lambda x: (x @ np.ones((3, 2, 4))).sum(),
        SPD,
        1,
        [[12, 12], [12, 12]],
    ),
    ("singular determinant", lambda x: np.linalg.det(x), [[1, 2], [2, 4]], 1, [[4, -2], [-2, 1]]),
    (
        "log-determinant by Cholesky",
        lambda x: 2 * np.log(np.diag(np.linalg.cholesky((x + x.T) / 2))).sum(),
        SPD,
        1,
        np.linalg.inv(SPD),
    ),
    ("saturated logaddexp", lambda x: np.logaddexp(0, x).sum(), [-800, 0, 800], 1, [0, 0.5, 1]),
]


@pytest.mark.parametrize("mode", [lambda f: f, tape.function], ids=["eager", "compiled"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_derivatives(case, mode):
    _, f, x, order, expected = case
    for _ in range(order):
        f = tape.jacobian(f)
    actual, expected = mode(f)(np.array(x, float)), np.array(expected, float)
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, strict=True)
