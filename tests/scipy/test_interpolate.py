import itertools

import numpy as np
import pytest
import scipy.interpolate

import tape
from tape.scipy import interpolate
from tests.scipy.table import Table, assert_same, row

RNG = np.random.default_rng(0)
X, Y, GRID = (
    np.array([0.0, 0.7, 1.5, 2.1, 3.2]),
    RNG.normal(size=(5, 2)),
    RNG.normal(size=(5, 3, 2)),
)
T = np.array([[0.3, 1.9], [2.8, 1.1]])
WIDE = np.array([-4.3, -0.2, 0.0, 0.35, 0.7, 1.9, 3.2, 3.5])


def spline(m, x, y, t):
    s = m.CubicSpline(x, y)
    return s(t), s(t, 2), s.antiderivative()(t), s.integrate(t[0, 0], t[1, 0])


def periodic(m, x, y, t):
    s = m.CubicSpline(x, np.concatenate([y[:-1], y[:1]]), bc_type="periodic")
    return s(3 * t), s.integrate(-t[0, 0], 4 * t[1, 0])


def line(kind):
    return row(
        f"interp1d {kind}",
        X[::-1],
        Y.T,
        T,
        call=lambda m, x, y, t: m.interp1d(x, y, kind)(t),
        order=1,
    )


class TestInterpolate(Table):
    module = "scipy.interpolate"
    rows = (
        row("CubicSpline", X, Y, T, call=spline, batches=True),
        row("CubicSpline periodic", X, Y, T, call=periodic, order=1),
        row(
            "CubicSpline with given ends",
            Y[:, 0],
            0.4,
            call=lambda m, y, s: m.CubicSpline(X, y, bc_type=((1, s), (2, s)))(T),
            order=1,
        ),
        row(
            "CubicHermiteSpline",
            X,
            Y,
            T,
            call=lambda m, x, y, t: m.CubicHermiteSpline(x, y, y * y)(t),
            order=1,
        ),
        line("linear"),
        line("cubic"),
        row(
            "RegularGridInterpolator",
            X,
            GRID,
            T,
            call=lambda m, x, values, t: m.RegularGridInterpolator((x, x[::-2]), values)(t),
            batches=True,
        ),
        row("interpn", GRID, T, call=lambda m, v, t: m.interpn((X, X[::2]), v, (t, t[0])), order=1),
    )


def both(call):
    assert_same(call(interpolate), call(scipy.interpolate), 1e-12)


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_every_end_condition_of_a_spline(size):
    x, y = X[:size], Y[:size].T
    ends = "not-a-knot", "natural", "clamped", (1, Y[0]), (2, Y[1])
    for pair in itertools.product(ends, ends):
        both(lambda m, pair=pair: m.CubicSpline(x, y, 1, pair)(WIDE.reshape(2, 4)))
    y = np.c_[y[:, :-1], y[:, :1]]
    both(lambda m: m.CubicSpline(x, y, -1, "periodic")(WIDE, 1))
    both(lambda m: m.CubicSpline(x, y, 1, extrapolate=False).derivative(4)(WIDE))
    both(lambda m: m.CubicSpline(x, y[0] - 0.1).roots())


@pytest.mark.parametrize(
    "kind", ["linear", "nearest", "nearest-up", "previous", "next", 0, 1, 2, 3]
)
def test_every_kind_of_line(kind):
    for fill in "extrapolate", 7.0, (Y[0], Y[1]):
        both(
            lambda m, fill=fill: m.interp1d(X, Y, kind, 0, bounds_error=False, fill_value=fill)(
                WIDE
            )
        )


@pytest.mark.parametrize("method", ["linear", "nearest", "slinear"])
def test_every_kind_of_grid(method):
    for fill, points in itertools.product(
        [None, np.nan], [(WIDE, WIDE[:, None]), [0.5, 1.0], (0.5, 1.0)]
    ):
        args = (X[::-1], X[::2]), GRID, method, False, fill
        both(lambda m, args=args, points=points: m.RegularGridInterpolator(*args)(points))


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.CubicSpline(X[::-1], Y),
        lambda m: m.CubicSpline(X, Y.T),
        lambda m: m.CubicSpline(X, Y, bc_type="periodic"),
        lambda m: m.CubicSpline(X, Y, bc_type="free"),
        lambda m: m.interp1d(X, Y[:, 0])(9.0),
        lambda m: tape.function(m.interp1d(X, Y[:, 0]).__call__)(WIDE),
        lambda m: m.RegularGridInterpolator((X, X), GRID),
        lambda m: m.RegularGridInterpolator((X,), Y)([9.0]),
    ],
)
def test_errors_are_those_that_scipy_raises(call):
    for module in scipy.interpolate, interpolate:
        with pytest.raises(ValueError):
            call(module)


def test_what_is_scipys_own_raises_if_a_gradient_is_lost():
    with pytest.raises(tape.ConversionError, match="interp1d with kind='quadratic'"):
        tape.grad(lambda y: interpolate.interp1d(X, y, "quadratic")(1.0))(Y[:, 0])
    with pytest.raises(tape.ConversionError, match=r"PPoly\.roots"):
        tape.grad(lambda y: interpolate.CubicSpline(X, y).roots()[0])(Y[:, 0])


def test_a_knot_of_interp1d_ignores_a_missing_neighbour():
    knots, values, x = [0, 1, 2, 3], [1, 2, np.nan, 4], [0.5, 1, 1.5, 3]
    ours, theirs = (m.interp1d(knots, values)(x) for m in (interpolate, scipy.interpolate))
    np.testing.assert_array_equal(ours, theirs)
