"""Zeros, poles, infinities and the ends of domains."""

import numpy as np
import pytest
import scipy.special
from numpy import inf, nan

import tape
from tape import special
from tests.ops.math.special.test_accuracy import derivative

EDGES = np.array([-inf, -3, -1, -0.0, 0, 0.5, 1, 2, 200, inf, nan])


@pytest.mark.parametrize(
    "name", ["digamma", "entr", "erfc", "expit", "gamma", "log_expit", "log_ndtr", "logit", "ndtr"]
)
def test_edges_have_scipys_values(name):
    expected = getattr(scipy.special, name)(EDGES)
    np.testing.assert_allclose(getattr(special, name)(EDGES), expected, rtol=1e-13)


@pytest.mark.parametrize("name", ["gamma", "gammaln"])
def test_poles_are_the_same_without_a_native_kernel(name):
    function = getattr(special, name)
    expected = np.asarray(function(EDGES))
    np.testing.assert_allclose(function(EDGES.astype(np.longdouble)), expected, rtol=1e-13)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py", "rel_entr"])
def test_zero_times_a_logarithm_is_zero(name):
    x, y = EDGES[:, None], EDGES
    np.testing.assert_allclose(getattr(special, name)(x, y), getattr(scipy.special, name)(x, y))


def test_betaln_at_the_ends_of_its_domain():
    a, b = np.array([0, 0, 1, 20, nan]), np.array([1, 20, inf, inf, 20])
    np.testing.assert_array_equal(special.betaln(a, b), [inf, inf, -inf, -inf, nan])


def test_polygamma_takes_an_array_of_orders():
    n, x = np.array([[0], [1], [2], [1]]), np.array([-2, 0, 0.5, 7, inf])
    np.testing.assert_allclose(special.polygamma(n, x), scipy.special.polygamma(n, x), rtol=1e-13)


@pytest.mark.parametrize("n", [-1, 1.5, 1000])
def test_polygamma_refuses_other_orders(n):
    with pytest.raises(tape.ArgumentError, match="order"):
        special.polygamma(n, 1.0)


DERIVATIVES = [
    (special.xlogy, [1], (0, 0), 0),
    (special.xlogy, [1, 1], (0, 0), 0),
    (special.xlogy, [0], (0, 2), np.log(2)),
    (special.xlogy, [1, 0], (0, 2), 0.5),
    (special.xlog1py, [1], (0, -1), 0),
    (special.entr, [0], (0,), inf),
    (special.rel_entr, [0], (0, 2), -inf),
    (special.rel_entr, [1], (0, 0), 0),
    (special.rel_entr, [0, 1], (0, 2), -0.5),
    (special.rel_entr, [1, 0], (0, 2), -0.5),
    (special.expit, [0], (inf,), 0),
    (special.expit, [0, 0], (-inf,), 0),
    (special.log_expit, [0], (-inf,), 1),
    (special.logit, [0], (0,), inf),
    (special.ndtr, [0, 0], (inf,), 0),
    (special.log_ndtr, [0], (inf,), 0),
    (special.log_ndtr, [0], (-inf,), inf),
    (special.log_ndtr, [0, 0], (-inf,), -1),
    (special.log_ndtr, [0, 0], (0,), -2 / np.pi),
    (special.erfinv, [0], (1,), inf),
    (special.i0, [0, 0], (0,), 0.5),
    (special.i0, [0], (-inf,), -inf),
    (special.i1, [0], (0,), 0.5),
    (special.i1, [0, 0, 0], (0,), 0.375),
    (special.gammainc, [0], (2, 0), 0),
    (special.gammainc, [0], (2, inf), 0),
    (special.gammainc, [0], (2, -1), nan),
    (special.gammainc, [0], (-2, 1), nan),
    (special.gammainc, [0], (0, 2), -scipy.special.exp1(2)),
    (special.gammainc, [1], (0.5, 0), inf),
    (special.gammainc, [1], (1, 0), 1),
    (special.gammainc, [1], (2, 0), 0),
    (special.gammainc, [1], (2, inf), 0),
    (special.gammainc, [1, 1], (1, 0), -1),
    (special.gammainc, [1, 1], (2, 0), 1),
    (special.gammainc, [0, 1], (2, 0), 0),
    (special.gammainc, [1, 0], (2, 0), 0),
    (special.gammaincc, [0, 0], (2, inf), 0),
    (special.betainc, [0], (2, 3, 0), 0),
    (special.betainc, [1, 1], (2, 3, 1), 0),
    (special.betainc, [0], (2, 3, 1.5), nan),
    (special.betainc, [2], (1, 3, 0), 3),
    (special.betainc, [2], (2, 1, 1), 2),
    (special.betainc, [2, 2], (2, 3, 0), 12),
    (special.betainc, [2, 1], (2, 3, 1), 0),
]


@pytest.mark.parametrize(("function", "argnums", "point", "expected"), DERIVATIVES)
@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_derivatives(wrap, function, argnums, point, expected):
    actual = wrap(derivative(function, argnums))(*[np.array([x], float) for x in point])
    np.testing.assert_allclose(actual, [expected], rtol=1e-13)


def test_a_weight_of_zero_hides_its_term_and_keeps_its_gradient():
    a, b = np.array([1000.0, 1.0, 0.0]), np.array([0.0, 2.0, 0.0])
    value, (by_a, by_b) = tape.value_and_grad(lambda a, b: special.logsumexp(a, b=b), (0, 1))(a, b)
    np.testing.assert_allclose(value, 1 + np.log(2))
    np.testing.assert_allclose(by_a, [0, 1, 0])
    np.testing.assert_allclose(by_b, [inf, 0.5, 0.5 / np.e])
