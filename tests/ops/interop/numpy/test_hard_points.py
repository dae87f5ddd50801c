"""Zeros, ties, infinities, NaN, repeats and empty axes, against derivatives worked out by hand."""

import warnings

import numpy as np
import pytest

import tape

inf, nan = np.inf, np.nan
KNOTS = np.array([0.0, 1.0, 3.0])

# A function, a point, and the gradient of its sum there.
GRADIENTS = {
    "cumprod, a zero": (np.cumprod, [2, 0, 3], [1, 8, 0]),
    "cumprod, two zeros": (np.cumprod, [0, 2, 0, 5], [3, 0, 0, 0]),
    "cumprod, unused infinity": (lambda x: np.cumprod(x)[1], [2, 3, inf], [3, 2, 0]),
    "cumsum, unused NaN": (lambda x: np.cumsum(x)[1], [2, 3, nan], [1, 1, 0]),
    "sort, a tie": (lambda x: np.sort(x) * np.arange(3), [1, 1, 0], [1, 2, 0]),
    "median, infinities": (np.median, [-inf, 1, inf], [0, 1, 0]),
    "quantile, beside infinity": (lambda x: np.quantile(x, 0.5), [0, 1, inf], [0, 1, 0]),
    "quantile, the last level": (lambda q: np.quantile(KNOTS, q), [0, 1], [2, 4]),
    "std, no spread": (np.std, [2, 2], [0, 0]),
    "nanmean, an empty row": (
        lambda x: np.nanmean(x, 1)[0],
        [[1, nan], [nan, nan]],
        [[1, 0], [0, 0]],
    ),
    "nanstd": (np.nanstd, [1, nan, 3], [-0.5, 0, 0.5]),
    "nanmax, a tie": (np.nanmax, [2, nan, 2], [0.5, 0, 0.5]),
    "max, a masked tie": (lambda x: np.max(x, where=KNOTS > 0, initial=0), [2, 2, 1], [0, 1, 0]),
    "fmax": (lambda x: np.fmax(x, x[::-1]), [nan, 5, 1], [0, 1, 2]),
    "fmod at zero": (lambda x: np.fmod(x, 2), [0, -0.0, -3], [1, 1, 1]),
    "cbrt at zero": (np.cbrt, [0, -8], [inf, 1 / 12]),
    "sinc at zero": (np.sinc, [0, 1], [0, -1]),
    "angle at zero": (lambda x: np.angle(x[0] + 1j * x[1]), [0, 0], [0, 0]),
    "interp at knots": (
        lambda x: np.interp(x, KNOTS, KNOTS**2),
        [-1, 0, 1, 3, inf],
        [0, 1, 4, 4, 0],
    ),
    "interp, a repeated knot": (
        lambda y: np.interp([0.5, 1], [0, 1, 1], y),
        [1, 2, 3],
        [0.5, 0.5, 1],
    ),
    "nan_to_num": (lambda x: np.nan_to_num(x, posinf=1), [nan, inf, 1], [0, 0, 1]),
    "tril, a hidden infinity": (lambda x: np.tril(x * x), [[1, inf], [2, 3]], [[2, 0], [4, 6]]),
    "logaddexp.accumulate": (np.logaddexp.accumulate, [0, -inf, 0], [2.5, 0, 0.5]),
    "divide where": (lambda x: np.divide(1, x, where=x != 0), [0, 2], [0, -0.25]),
    "piecewise": (lambda x: np.piecewise(x, [x > 0], [np.sqrt, 0]), [-1, 4], [0, 0.25]),
    "unique": (np.unique, [3, 1, 3], [1, 1, 0]),
}
HESSIANS = {
    "cumprod, a zero": (np.cumprod, [2, 0, 3], [[0, 4, 0], [4, 0, 2], [0, 2, 0]]),
    "cumprod, zeros": (np.cumprod, [0, 0, 3], [[0, 4, 0], [4, 0, 0], [0, 0, 0]]),
    "var, no spread": (np.var, [1, 1], [[0.5, -0.5], [-0.5, 0.5]]),
    "sinc at zero": (np.sinc, [0, 1e-9], -np.eye(2) * np.pi**2 / 3),
    "vander at zero": (lambda x: np.vander(x, 4), [0], [[2]]),
    "polyval at zero": (lambda x: np.polyval([5, 3, 2, 1], x), [0], [[6]]),
}

both_modes = pytest.mark.parametrize(
    "mode", [lambda f: f, tape.function], ids=["eager", "compiled"]
)


@both_modes
@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name, mode):
    f, x, expected = GRADIENTS[name]
    gradient = mode(tape.grad(lambda x: f(x).sum()))(np.array(x, float))
    np.testing.assert_allclose(gradient, expected, atol=1e-14)


@both_modes
@pytest.mark.parametrize("name", HESSIANS)
def test_second_derivatives(name, mode):
    f, x, expected = HESSIANS[name]
    row = mode(tape.grad(lambda x, v: (tape.grad(lambda x: f(x).sum())(x) * v).sum()))
    hessian = [row(np.array(x, float), v) for v in np.eye(len(x))]
    np.testing.assert_allclose(hessian, expected, atol=1e-14)


def assert_as_numpy(f, x):
    with warnings.catch_warnings(action="ignore"):
        expected = np.asarray(f(x))
    np.testing.assert_allclose(f(tape.asarray(x)).numpy(), expected, 1e-6, strict=True)


FUNCTIONS = [
    *(np.cumsum, np.cumprod, np.sort, np.argsort, np.diff, np.median, np.var, np.flip, np.unique),
    *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanmedian, np.nancumsum, np.trapezoid),
    *(np.nan_to_num, np.round, np.signbit, np.logaddexp.reduce, np.maximum.accumulate),
    lambda x: np.roll(x, 1, -1),
    lambda x: np.repeat(x, 2, -1),
    lambda x: np.pad(x, 1),
    lambda x: np.median(x, -1),
    lambda x: np.fmod(x, 2),
    lambda x: np.heaviside(x, 0.5),
    lambda x: np.isclose(x, np.flip(x)),
    lambda x: np.interp(x, KNOTS, [-inf, 1, 2]),
]


@pytest.mark.parametrize("f", FUNCTIONS, ids=lambda f: f.__name__)
def test_values_of_special_numbers_integers_and_empty_arrays(f):
    assert_as_numpy(f, np.array([[0.5, -0.0, 0.5, -inf], [inf, nan, 0, 3], [nan] * 4]))
    assert_as_numpy(f, np.array([[3, -1, 3, 0]]))
    assert_as_numpy(f, np.empty((3, 0)))


@pytest.mark.parametrize("size", [1, 4, 5])
def test_every_method_of_quantile(size):
    x, levels = (
        np.random.default_rng(0).normal(size=(2, size)),
        [0, 0.125, 0.3, 0.5, 0.625, 0.75, 1],
    )
    for method in (
        *("linear", "lower", "higher", "nearest", "midpoint", "hazen", "weibull"),
        *("inverted_cdf", "averaged_inverted_cdf", "interpolated_inverted_cdf"),
        *("closest_observation", "median_unbiased", "normal_unbiased"),
    ):
        assert_as_numpy(lambda x, method=method: np.quantile(x, levels, 1, method=method), x)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_running_sum_stays_accurate_in_single_precision(axis):
    x = np.full((100_000, 19), 0.1, np.float32).swapaxes(0, axis)
    exact = np.cumsum(x, axis, float).astype(np.float32)
    np.testing.assert_array_equal(np.cumsum(tape.asarray(x), axis), exact)


@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.hypot, np.logical_or])
def test_reduceat_runs_no_more_ops_for_more_segments(ufunc):
    def ops_for(count):
        rng = np.random.default_rng(count)
        starts = np.cumsum(rng.permutation(np.arange(count) % 64 + 1))
        x = rng.normal(size=starts[-1] + 1)
        with tape.profile() as profile:
            result = ufunc.reduceat(tape.asarray(x), starts)
        np.testing.assert_allclose(result, ufunc.reduceat(x, starts))
        return sum(row.calls for row in profile.rows)

    assert ops_for(640) == ops_for(128)
