"""Gradients where finite differences have no answer: at kinks, ties, infinities and NaN."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

import tape
from tape import nn


def fused(f, x):
    return tape.grad(lambda x: f(x).sum())(x)


def recorded(f, x):
    with tape.GradientTape():
        return fused(f, tape.Variable(x)).numpy()


def compiled(f, x):
    gradient = tape.function(lambda x: fused(f, x))
    gradient(x)
    return gradient(x)


CASES = {
    "abs": (tape.abs, [-2, 0, 2], [-1, 0, 1]),
    "relu": (nn.relu, [-2, 0, 2], [0, 0, 1]),
    "clip": (lambda x: tape.clip(x, -1, 1), [-2, -1, 0, 1, 2], [0, 1, 1, 1, 0]),
    "clip's bounds": (lambda x: tape.clip(1.0, x, 9), [0, 1, 2, 10], [0, 0, 1, 0]),
    "max": (tape.max, [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
    "min": (lambda x: x.min(axis=1), [[1, 1], [2, -inf]], [[0.5, 0.5], [0, 1]]),
    "max of NaN": (tape.max, [1, nan], [0, 1]),
    "maximum": (lambda x: tape.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
    "minimum": (lambda x: tape.minimum(1, x), [0, 1, 2], [1, 0.5, 0]),
    "maximum of itself": (lambda x: tape.maximum(x, x), [1, inf], [1, 1]),
    "prod": (lambda x: x.prod(axis=1), [[0, 2, 3], [0, 0, 3]], [[6, 0, 0], [0, 0, 0]]),
    "unselected log": (lambda x: tape.where(x > 0, tape.log(x), 0), [-1, 0, 2], [0, 0, 0.5]),
    "unselected root": (lambda x: tape.where(x > 0, x**0.5, x), [-1, 0, 4], [1, 1, 0.25]),
    "unselected quotient": (lambda x: tape.where(x != 0, x / x**2, 0), [0, 1], [0, -1]),
    "unselected overflow": (lambda x: tape.where(x < 9, tape.exp(x) ** 2, 0), [0, 999], [2, 0]),
    "masked entry": (lambda x: (x * x)[x == x], [nan, 2], [0, 4]),
    "unread entry": (lambda x: (1 / x)[1], [0, 1], [0, -1]),
    "zero distance": (lambda x: tape.sqrt((x * x).sum()), [0, 0], [0, 0]),
    "hypot": (lambda x: tape.hypot(x, x), [0], [0]),
    "hypot at the ends": (lambda x: tape.hypot(x, 0), [-inf, 1e-320, inf], [-1, 1, 1]),
    "hypot of infinities": (lambda x: tape.hypot(x, inf), [-inf, 1], [-(0.5**0.5), 0]),
    "logaddexp.reduce, a tie": (np.logaddexp.reduce, [-inf, -inf], [0.5, 0.5]),
    "atan2": (lambda x: tape.atan2(x, 0), [0], [0]),
    "through a singularity": (lambda x: tape.sqrt(x) ** 2, [0], [0]),
    "a true infinity": (tape.sqrt, [0], [inf]),
    "a true NaN": (tape.sqrt, [-1], [nan]),
    "powers of zero": (lambda x: x ** np.arange(4), [0, 0, 0, 0], [0, 1, 0, 0]),
    "powers of a negative": (lambda x: x**3, [-2], [12]),
    "exponents of zero": (lambda x: 0.0**x, [1, 2], [0, 0]),
    "saturation": (lambda x: tape.tanh(x) + nn.sigmoid(x), [-inf, -999, 999, inf], [0, 0, 0, 0]),
    "logaddexp": (lambda x: tape.logaddexp(x, -inf), [-inf, 0, inf], [0.5, 1, 1]),
    "logsumexp": (tape.logsumexp, [999, 999, -inf], [0.5, 0.5, 0]),
    "logsumexp of infinity": (tape.logsumexp, [inf, 1, -inf, inf], [0.5, 0, 0, 0.5]),
    "logsumexp of nothing possible": (tape.logsumexp, [-inf, -inf], [0.5, 0.5]),
    "logsumexp of the least float": (tape.logsumexp, [-inf, np.finfo(float).min], [0, 1]),
    "impossible events": (
        lambda x: np.logaddexp(tape.logsumexp(x[:2]), x[2]),
        [-inf, -inf, 1],
        [0, 0, 1],
    ),
    "weighted infinity": (lambda x: tape.special.logsumexp(x, b=[2, 3]), [inf, 1], [1, 0]),
    "masked softmax": (lambda x: nn.softmax(x)[0], [0, 0, -inf], [0.25, -0.25, 0]),
    "masked log_softmax": (lambda x: nn.log_softmax(x)[0], [0, 0, -inf], [0.5, -0.5, 0]),
    "unread row": (lambda x: nn.softmax(x)[0, 0], [[0, 0], [-inf, -inf]], [[0.25, -0.25], [0, 0]]),
    "masked class": (lambda x: nn.cross_entropy(x, 0), [0, 0, -inf], [-0.5, 0.5, 0]),
    "soft labels": (lambda x: nn.cross_entropy(x, [1.0, 0, 0]), [0, 0, -inf], [-0.5, 0.5, 0]),
}


@pytest.mark.parametrize("differentiate", [fused, recorded, compiled])
@pytest.mark.parametrize("name", CASES)
def test_first_derivatives(name, differentiate):
    f, x, expected = CASES[name]
    assert_allclose(differentiate(f, np.array(x, float)), expected)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: tape.sin(x) ** 2, 0.0, 2),  # the first pass sends a zero through `sin`
        (lambda x: x * x * x * x, 0.0, 0),
        (lambda x: x ** np.float64(2), 0.0, 2),
        (lambda x: x**1, 0.0, 0),
        (lambda x: tape.stack([x, x, x + 3]).prod(), 0.0, 6),
        (lambda x: tape.where(x > 0, tape.log(x), x * x), 0.0, 2),
    ],
)
def test_second_derivatives_at_zero(f, x, expected):
    assert tape.grad(tape.grad(f))(x) == expected


# A function, points at the ends of its domain, and the limits of its first two derivatives there.
LIMITS = [
    (np.sqrt, [0, inf], [inf, 0], [-inf, 0]),
    (np.exp, [-inf, inf], [0, inf], [0, inf]),
    (np.expm1, [-inf, inf], [0, inf], [0, inf]),
    (np.log, [0, inf], [inf, 0], [-inf, 0]),
    (np.log1p, [-1, inf], [inf, 0], [-inf, 0]),
    (np.square, [-inf, inf], [-inf, inf], [2, 2]),
    (np.abs, [-inf, inf], [-1, 1], [0, 0]),
    (np.reciprocal, [0, inf], [-inf, 0], [inf, 0]),
    (np.arcsin, [-1, 1], [inf, inf], [-inf, inf]),
    (np.arccos, [-1, 1], [-inf, -inf], [inf, -inf]),
    (np.arctan, [-inf, inf], [0, 0], [0, 0]),
    (np.sinh, [-inf, inf], [inf, inf], [-inf, inf]),
    (np.tanh, [-inf, inf], [0, 0], [0, 0]),
    (np.arcsinh, [-inf, inf], [0, 0], [0, 0]),
    (np.arccosh, [1, inf], [inf, 0], [-inf, 0]),
    (np.arctanh, [-1, 1], [inf, inf], [-inf, inf]),
    (tape.erf, [-inf, inf], [0, 0], [0, 0]),
    (nn.sigmoid, [-inf, inf], [0, 0], [0, 0]),
    (lambda x: np.logaddexp(x, 0), [-inf, inf], [0, 1], [0, 0]),
    (lambda x: np.hypot(x, 1), [-inf, inf], [-1, 1], [0, 0]),
    (lambda x: np.arctan2(x, 1), [-inf, inf], [0, 0], [0, 0]),
    (lambda x: x**-1.0, [0, inf], [-inf, 0], [inf, 0]),
    (lambda x: 0.5**x, [-inf, inf], [-inf, 0], [inf, 0]),
]


@pytest.mark.parametrize("differentiate", [fused, compiled])
@pytest.mark.parametrize(("f", "x", "first", "second"), LIMITS)
def test_limits_at_the_ends_of_a_domain(f, x, first, second, differentiate):
    x = np.array(x, float)
    assert_allclose(differentiate(f, x), first)
    assert_allclose(differentiate(lambda x: fused(f, x), x), second)


@pytest.mark.parametrize("mode", [lambda f: f, tape.function], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "f", [np.sum, np.prod, np.mean, np.var, np.cumprod, np.sort, np.linalg.norm, tape.logsumexp]
)
def test_an_empty_axis_sends_nothing_back(f, mode):
    def loss(x):
        return np.nansum(f(x[:, None] * np.ones(0), axis=1)) + x @ x

    assert_allclose(mode(tape.grad(loss))(np.ones(2)), [2, 2])
    assert_allclose(mode(tape.hessian(loss))(np.ones(2)), 2 * np.eye(2))


@pytest.mark.parametrize("dtype", ["float16", "float64", "complex128"])
def test_zero_wins_in_chain_and_not_in_multiply(dtype):
    a, b = np.array([0, 0, inf, nan, 2], dtype), np.array([inf, nan, 0, 0, 3], dtype)
    assert tape.chain(a, b).tolist() == [0, 0, 0, 0, 6]
    assert tape.isnan(tape.multiply(a, b)).tolist() == [True] * 4 + [False]


def test_a_complex_gradient_points_uphill():
    z = np.array([3 + 4j, 0])
    assert_allclose(fused(lambda z: abs(z) ** 2, z), 2 * z)
    assert_allclose(fused(lambda z: (z * (1 + 2j)).real, z), 1 - 2j)
    assert_allclose(fused(lambda x: tape.exp(1j * x).imag, z.real), np.cos(z.real))
