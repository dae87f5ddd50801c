"""Values and derivatives against mpmath's, in relative terms, out into the tails."""

import functools

import mpmath as mp
import numpy as np
import pytest

import tape
from tape import special


def derivative(function, argnums):
    """Elementwise, for each of these arguments in turn."""
    for argnum in argnums:
        function = tape.grad(lambda *args, f=function: f(*args).sum(), argnum)
    return function


def assert_accurate(function, exact, points, argnums, rtol):
    columns = [np.array(column, float) for column in zip(*points)]
    orders = [argnums.count(argnum) for argnum in range(len(columns))]
    with mp.workdps(40):
        expected = [float(mp.diff(exact, [*map(mp.mpf, point)], orders)) for point in points]
    np.testing.assert_allclose(derivative(function, argnums)(*columns), expected, rtol=rtol)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def gammaln(x):
    return mp.log(abs(mp.gamma(x)))


def betaln(a, b):
    return gammaln(a) + gammaln(b) - gammaln(a + b)


GAMMA_POINTS = [-100.25, -2.5, -1 - 1e-9, -1e-9, 1e-9, 0.3, 1 + 1e-9, 1.4616321, 1.47, 1.48, 9.9]
UNARY = {
    "erfc": (mp.erfc, [-5, -1e-9, 0.5, 6, 26]),
    "erfinv": (mp.erfinv, [-1 + 1e-12, -0.5, 1e-9, 0.999]),
    "ndtr": (mp.ncdf, [-37, -6, 1e-9, 2, 8]),
    "log_ndtr": (log_ndtr, [-1e9, -1e3, -40, -6.001, -5.999, -1, 0, 3, 9, 37]),
    "expit": (mp.sigmoid, [-700, -40, -1, 0.01, 40]),
    "logit": (lambda p: mp.log(p / (1 - p)), [1e-20, 0.2, 0.3, 0.5001, 1 - 1e-12]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [-40, -1, 0, 40, 700]),
    "entr": (lambda x: -x * mp.log(x), [1e-9, 0.5, 1 + 1e-9, 1e9]),
    "gamma": (mp.gamma, [*GAMMA_POINTS, 165]),
    "gammaln": (gammaln, [*GAMMA_POINTS, 1e15]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [-20, -1, 0, 1.99, 2, 9, 1e6]),
    "erfcinv": (lambda x: mp.erfinv(1 - x), [1e-12, 0.5, 1.999]),
    "ndtri": (lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), [1e-12, 0.3, 0.999]),
    "ellipk": (mp.ellipk, [-1e3, -2, -1e-9, 1e-9, 0.5, 0.99, 1 - 1e-9]),
    "ellipe": (mp.ellipe, [-1e3, -2, -1e-9, 1e-9, 0.5, 0.99, 1 - 1e-9]),
    "expi": (mp.ei, [-600, -1e-9, 2, 600]),
    "j0": (functools.partial(mp.besselj, 0), [-3, 1e-9, 30]),
    "y1": (functools.partial(mp.bessely, 1), [1e-9, 3, 30]),
    "k0": (functools.partial(mp.besselk, 0), [1e-9, 3, 600]),
    "i0": (functools.partial(mp.besseli, 0), [-700, -2, 1e-9, 30]),
    "i1": (functools.partial(mp.besseli, 1), [-700, -2, 1e-9, 30]),
}


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_argument(name):
    exact, points = UNARY[name]
    for order in range(3):
        assert_accurate(getattr(special, name), exact, [*zip(points)], [0] * order, 1e-12)


@pytest.mark.parametrize("argnums", [[], [0], [1], [0, 0], [0, 1]], ids=str)
def test_rel_entr(argnums):
    points = [(0.3, 0.3 + 1e-12), (1e-9, 0.5), (0.9, 1e-9), (3, 2)]
    assert_accurate(special.rel_entr, lambda x, y: x * mp.log(x / y), points, argnums, 1e-12)


@pytest.mark.parametrize("n", [0, 1, 2, 5, 20])
def test_polygamma(n):
    x = np.array([*GAMMA_POINTS, -30.5, 1.4616321449683622, 25, 1e12])
    with mp.workdps(80):
        expected = [float(mp.polygamma(n, point)) for point in x]
    np.testing.assert_allclose(special.polygamma(n, x), expected, rtol=1e-13)


@pytest.mark.parametrize("argnums", [[], [0], [1], [0, 0], [0, 1]], ids=str)
def test_betaln(argnums):
    points = [(1e-9, 2), (3, 9.9), (0.5, 10), (1e12, 0.5), (2, 1e9), (10, 10), (1e10, 1e14)]
    points += [(-0.5, 3), (-2.5, 12), (-2.5, 1e9)]
    assert_accurate(special.betaln, betaln, points, argnums, 1e-12)


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


@pytest.mark.parametrize("argnums", [[], [0], [1], [0, 0], [0, 1], [1, 0], [1, 1]], ids=str)
def test_incomplete_gamma(argnums):
    middle = [(1e-6, 0.5), (1e-6, 2), (0.5, 1.4), (0.5, 1.6), (1, 3), (3, 2.5), (500, 510)]
    below, above = [(2.5, 1e-30), (100, 1)], [(0.5, 600), (30, 200)]
    assert_accurate(special.gammainc, lower_gamma, middle + below, argnums, 1e-10)
    assert_accurate(special.gammaincc, upper_gamma, middle + above, argnums, 1e-10)


def betainc(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


@pytest.mark.parametrize(
    "argnums", [[], [0], [1], [2], [0, 0], [0, 1], [1, 1], [0, 2], [2, 1], [2, 2]], ids=str
)
def test_incomplete_beta(argnums):
    points = [(0.5, 0.6, 0.3), (2, 3, 0.2), (2, 3, 0.9), (1e-4, 2, 0.5), (3, 1e-4, 0.6)]
    points += [(5, 2.5, 1e-30), (2.5, 3, 1 - 1e-6), (300, 200, 0.61), (0.5, 1000, 0.002)]
    assert_accurate(special.betainc, betainc, points, argnums, 1e-10)


def test_third_derivatives_of_the_incomplete_integrals():
    for argnums in [0, 0, 0], [0, 0, 1]:
        assert_accurate(special.gammainc, lower_gamma, [(2.5, 1), (2, 7)], argnums, 1e-10)
    for argnums in [0, 1, 1], [0, 1, 2], [1, 1, 2]:
        assert_accurate(special.betainc, betainc, [(2.5, 3, 0.2), (2, 3, 0.8)], argnums, 1e-10)


def test_huge_shapes_approach_the_normal_distribution():
    a = np.array([1e7])
    peak = 1 / np.sqrt(2 * np.pi * a)
    np.testing.assert_allclose(derivative(special.gammainc, [0])(a, a), -peak, rtol=1e-6)
    by_a = derivative(special.betainc, [0])(a, a, np.array([0.5]))
    np.testing.assert_allclose(by_a, -peak / np.sqrt(2), rtol=1e-6)


def test_float32_keeps_its_digits_in_the_tails():
    x = np.array([-12.7, -5.9, 5.1], np.float32)
    for argnums in [], [0]:
        function = derivative(special.log_ndtr, argnums)
        assert function(x).dtype == np.float32
        np.testing.assert_allclose(function(x), function(x.astype(float)), rtol=1e-7)
