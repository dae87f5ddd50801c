"""Roots and minima, against SciPy's, finite differences and closed forms."""

import math

import numpy as np
import pytest
import scipy.optimize

import tape
from tape.scipy import optimize
from tape.testing import check_gradients
from tests.scipy.table import Table, row

P = np.array([1.3, 0.7])
TIMES = np.linspace(0, 2, 7)
DATA = 2 * np.exp(-TIMES) + 0.1 * np.sin(5 * TIMES)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def equations(x, p):
    return [x[0] ** 3 + x[1] - p[0], x[1] * p[1] + np.sin(x[1]) - x[0]]


def bowl(x, p):
    return (x[0] - p[0]) ** 2 + p[1] * (x[1] - x[0] ** 2) ** 2 + x[1] ** 2


def slopes(x, p):
    bend = 2 * p[1] * (x[1] - x[0] ** 2)
    return np.stack([2 * (x[0] - p[0]) - 2 * x[0] * bend, bend + 2 * x[1]])


def fields(result, *names):
    return [result[name] for name in names]


def minimum(m, p):
    return fields(m.minimize(bowl, [0.0, 0.0], (p,), jac=slopes, tol=1e-12), "x", "fun")


def fit(m, data, **options):
    result = m.least_squares(
        lambda x: x[0] * np.exp(-x[1] * TIMES) - data, [1.0, 0.5], **TIGHT, **options
    )
    return fields(result, "x", "cost", "fun")


class TestOptimize(Table):
    module = "scipy.optimize"
    rows = (
        row(
            "brentq",
            P,
            call=lambda m, p: m.brentq(lambda x: x**3 + p[1] * x - p[0], 0, p[0] + 1),
            order=3,
            batches=True,
        ),
        row(
            "newton",
            P,
            call=lambda m, p: m.newton(lambda x, a: np.exp(x) - a, 1.0, args=(p[0],), tol=1e-13),
        ),
        row(
            "newton array",
            P,
            call=lambda m, p: m.newton(lambda x: x**2 - p, np.ones(2), lambda x: 2 * x),
        ),
        row(
            "newton complex",
            P,
            call=lambda m, p: m.newton(lambda z: z**2 + p[0], 0.1 + 1j, tol=1e-13),
            order=1,
        ),
        row(
            "fixed_point",
            P,
            call=lambda m, p: m.fixed_point(lambda x: np.cos(x * p), np.ones(2), xtol=1e-13),
        ),
        row(
            "fsolve",
            P,
            call=lambda m, p: m.fsolve(equations, [1.0, 1.0], (p,), xtol=1e-13),
            batches=True,
        ),
        row(
            "root",
            P,
            call=lambda m, p: m.root(equations, [1.0, 1.0], p, "lm", tol=1e-13).x,
            order=1,
        ),
        row("minimize", P, call=minimum, rtol=1e-7, order=0, batches=True),
        row("least_squares", DATA, call=fit, rtol=1e-6, order=0),
    )


def polished(condition, x):
    return scipy.optimize.fsolve(condition, np.asarray(x), xtol=1e-13, full_output=True)[0]


def differences(f, p, step=1e-4):
    return np.stack([(f(p + d) - f(p - d)) / (2 * step) for d in step * np.eye(len(p))], -1)


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "Newton-CG", "trust-exact", "Nelder-Mead"])
def test_minimize_by_any_method(method):
    def solution(p):
        return optimize.minimize(lambda x: bowl(x, p), np.ones(2), method=method, tol=1e-10).x

    expected = differences(lambda p: polished(lambda x: slopes(x, p), [1, 1]), P)
    np.testing.assert_allclose(tape.jacobian(solution)(P), expected, atol=1e-5)


def test_the_least_value_has_derivatives_of_any_order():
    def least(a):  # which is a - a log a
        return optimize.minimize(lambda x: np.exp(x[0]) - a * x[0], [0.0], tol=1e-12).fun

    assert tape.grad(least)(2.0) == pytest.approx(-math.log(2))
    assert tape.function(tape.hessian(least))(2.0) == pytest.approx(-0.5)
    assert tape.grad(tape.hessian(least))(2.0) == pytest.approx(0.25)


@pytest.mark.parametrize("transform", [lambda f: f, tape.function])
def test_bounds_and_constraints(transform):
    def clipped(p):
        return optimize.minimize(
            lambda x: ((x - p) ** 2).sum(), [0, 0], bounds=[(None, p[1]), (0, 9)]
        ).x

    def on_circle(p):
        inside = {"type": "ineq", "fun": lambda x: 1 - x @ x}
        slack = optimize.LinearConstraint([[1, 1]], -5, 5)
        cost = lambda x: ((x - p) ** 2).sum()  # noqa: E731
        return optimize.minimize(cost, [0.1, 0.1], constraints=[inside, slack], tol=1e-14).x

    np.testing.assert_allclose(transform(tape.jacobian(clipped))(P), [[0, 1], [0, 1]], atol=1e-9)
    expected = tape.jacobian(lambda p: p / np.sqrt(p @ p))(P)
    np.testing.assert_allclose(transform(tape.jacobian(on_circle))(P), expected, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"loss": "soft_l1", "f_scale": 0.1}, {"bounds": ([0, 0], [9, 0.8])}]
)
def test_least_squares_gradients(options):
    def solution(m, data):
        return fit(m, data, **options)[0]

    expected = differences(lambda data: solution(scipy.optimize, data), DATA, 1e-3)
    np.testing.assert_allclose(
        tape.jacobian(lambda d: solution(optimize, d))(DATA), expected, atol=2e-4
    )


def test_a_large_system_has_a_sparse_jacobian():
    def total(load):
        def relaxed(u):
            padded = np.concatenate([[0], u, [0]])
            return (padded[2:] + padded[:-2] + load + 5 * u - u**3) / 8

        return optimize.fixed_point(relaxed, np.ones(len(load)), method="iteration").sum()

    assert tape.grad(total)(np.full(20_000, 2.0))[10_000] == pytest.approx(0.25, rel=1e-4)


def test_closures_over_variables_and_nested_solves():
    a = tape.Variable(16.0)

    def square_root(y):
        return optimize.brentq(lambda x: x * x - y, 0, 20)

    with tape.GradientTape() as t:
        x = optimize.brentq(lambda x: square_root(x) - square_root(a) / 2, 1, 9)
    assert (x.item(), t.gradient(x, a).item()) == pytest.approx((4, 0.25))


def test_forward_mode():
    def solution(p):
        return optimize.fsolve(equations, [1.0, 1.0], (p,), xtol=1e-13)

    np.testing.assert_allclose(
        tape.jvp(solution, (P,), (P,))[1],
        differences(lambda p: solution(p).numpy(), P) @ P,
        rtol=1e-6,
    )


def test_a_function_may_branch_except_under_vmap():
    def solution(a):
        return optimize.brentq(lambda x: (x**2 if x > 0 else x) - a, -5, 5)

    check_gradients(solution, 2.0)
    check_gradients(solution, -2.0)
    with pytest.warns(tape.TraceWarning, match="brentq must trace"):
        assert tape.function(tape.grad(solution))(4.0) == pytest.approx(0.25)
    with pytest.raises(tape.TraceError, match="brentq must trace"):
        tape.vmap(solution)(np.ones(2))


@pytest.mark.parametrize("transform", [lambda f: f, tape.function])
def test_custom_gradients_and_loop_functions_inside(transform):
    @tape.custom_gradient
    def cube(x):
        return x**3, lambda grad: 3 * x**2 * grad

    for f in cube, tape.njit(lambda x: x**3):
        slope = transform(tape.grad(lambda a: optimize.brentq(lambda x: f(x) - a, 0, 5)))  # noqa: B023
        assert slope(8.0) == pytest.approx(1 / 12)


def test_a_function_that_leaves_the_tape_serves_only_as_a_constant():
    def scaled(a, b):
        return a * optimize.fsolve(lambda x: math.exp(x[0]) - b, 1.0)[0]

    assert tape.grad(scaled)(3.0, 2.0) == pytest.approx(math.log(2))
    with pytest.raises(tape.ConversionError):
        tape.grad(scaled, 1)(3.0, 2.0)


@pytest.mark.parametrize("transform", [lambda f: f, tape.function])
@pytest.mark.parametrize(
    "solve",
    [
        lambda a: optimize.root(lambda x: x**2 + a, [1.0]).x[0],
        lambda a: optimize.root(lambda x: x**2 + a, [1.0], method="lm").x[0],
        lambda a: (
            optimize.minimize(lambda x: bowl(x, [a, 9]), [5.0, 0], options={"maxiter": 1}).fun
        ),
        lambda a: optimize.brentq(lambda x: np.where(x < 1, x - 9, x + 9) * a, 0, 5),
    ],
)
def test_there_is_no_gradient_without_a_solution(transform, solve):
    solve(2.0)
    with pytest.raises((tape.GradientError, np.linalg.LinAlgError), match=r"no solution|singular"):
        transform(tape.grad(solve))(2.0)


def test_a_derivative_that_is_cut_on_purpose_does_not_mislead_the_solver():
    result = optimize.minimize(lambda x: (x[0].item() - 3) ** 2 + x[0] ** 2, [0.0])
    assert result.x[0].item() == pytest.approx(1.5, abs=1e-5)


def test_a_function_that_gives_its_gradient_is_called_once_for_both():
    calls = []
    result = optimize.minimize(
        lambda x: calls.append(x) or (bowl(x, P), slopes(x, P)), [0, 0], jac=True
    )
    assert result.success and len(calls) == result.nfev


def test_a_compiled_solver_serves_other_sizes():
    cube_roots = tape.function(lambda a: optimize.fsolve(lambda x: x**3 - a, np.ones(len(a))))
    for size in 2, 3, 4:
        np.testing.assert_allclose(cube_roots(np.full(size, 8.0)), np.full(size, 2.0))


def test_scipys_reports_and_errors():
    x, details = optimize.brentq(lambda x: x - 1, 0, 3, full_output=True)
    assert details.converged and details.root is x and details.iterations > 0
    _, info, status, message = optimize.fsolve(equations, [1.0, 1.0], P, full_output=True)
    assert status == 1 and "converged" in message and abs(info["fvec"]).max() < 1e-9
    with pytest.warns(RuntimeWarning):
        optimize.fsolve(lambda x: x**2 + 1, 1.0)
    with pytest.raises(ValueError, match="different signs"):
        optimize.brentq(lambda x: x + 1, 0, 3)
    with pytest.raises(tape.GradientError, match="hess_inv"):
        tape.grad(lambda p: optimize.minimize(bowl, [0.0, 0.0], (p,)).hess_inv.sum())(P)
