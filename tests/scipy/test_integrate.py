"""Differential equations and integrals, against SciPy, finite differences and closed forms."""

import math

import numpy as np
import pytest
import scipy.integrate

import tape
from tape.scipy import integrate, sparse
from tape.scipy.integrate import odeint, quad, solve_ivp
from tests.scipy.table import Table, row

rng = np.random.default_rng(0)
Y, X = rng.normal(size=(3, 6)), np.cumsum(rng.uniform(0.5, 1, 6))
P = np.array([0.8, 1.5, 0.2, 1.7])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
METHODS = "RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"


def forced(t, y, k):
    return np.sin(t) - k * y


def decay(m, p, **options):
    """The rate, the first state, the first time and the last are all parameters."""
    times = p[2] + (p[3] - p[2]) * np.array([0, 0.3, 0.31, 0.32, 0.9])
    return m.solve_ivp(forced, (p[2], p[3]), p[1:2], t_eval=times, args=(p[0],), **options).y[0]


def exact_decay(p):
    k, y0, t0, t1 = p
    times = t0 + (t1 - t0) * np.array([0, 0.3, 0.31, 0.32, 0.9])
    steady = [(k * np.sin(t) - np.cos(t)) / (1 + k**2) for t in (t0, times)]
    return (y0 - steady[0]) * np.exp(-k * (times - t0)) + steady[1]


class TestIntegrate(Table):
    module = "scipy.integrate"
    rows = (
        row("solve_ivp", P, call=decay, order=0, batches=True),
        row(
            "odeint",
            P,
            call=lambda m, p: m.odeint(lambda y, t: -p[0] * y, p[1:3], [0, 1, 1, 2]),
            rtol=1e-6,
            order=0,
        ),
        row(
            "quad",
            P,
            call=lambda m, p: m.quad(lambda x: np.sin(p[0] * x) ** 2 * p[1], p[2], p[3])[0],
            batches=True,
        ),
        row(
            "quad infinite",
            P,
            call=lambda m, p: m.quad(lambda x, a: np.exp(-a * x * x), p[1], np.inf, p[0])[0],
            order=1,
        ),
        row("simpson", Y, X, batches=True),
        row("simpson odd", Y[:, :5], X[:5], order=1),
        row("simpson even steps", Y, kwargs={"dx": 0.3, "axis": 0}, order=1),
        row("simpson two", Y[:, :2], order=1),
        row("trapezoid", Y, X, order=1),
        row("trapezoid down", Y, Y**2, kwargs={"axis": 0}, order=1),
        row("cumulative_trapezoid", Y, X, kwargs={"initial": 0}, order=1),
        row("cumulative_trapezoid down", Y, kwargs={"dx": 0.5, "axis": 0}, order=1),
    )


@pytest.mark.parametrize("method", METHODS)
def test_derivatives_by_rates_states_and_times(method):
    tolerance = {"rtol": 1e-8, "atol": 1e-10}

    def solution(p):
        return decay(integrate, p, method=method, **tolerance)

    np.testing.assert_allclose(
        solution(P), decay(scipy.integrate, P, method=method, **tolerance), rtol=1e-6
    )
    np.testing.assert_allclose(tape.jacobian(solution)(P), tape.jacobian(exact_decay)(P), atol=1e-5)


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_it_composes(method):
    def total(p):
        return decay(integrate, p, method=method, **TIGHT).sum()

    def exact(p):
        return exact_decay(p).sum()

    for transform in (
        lambda f: lambda p: tape.jvp(f, (p,), (P,))[1],
        lambda f: lambda p: tape.hvp(f, (p,), (P,)),
        lambda f: tape.function(tape.grad(f)),
        lambda f: tape.grad(tape.function(f)),
    ):
        np.testing.assert_allclose(transform(total)(P), transform(exact)(P), atol=1e-5)
    batch = np.stack([P, 2 * P])
    found, expected = (tape.vmap(tape.grad(f))(batch) for f in (total, exact))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("method", METHODS[:3])
def test_the_native_loop_takes_scipys_steps(method):
    def solution(m, y0, end):
        def f(t, y):
            return np.stack([y[1], 5 * (1 - y[0] ** 2) * y[1] - y[0]])  # it has steps rejected

        return m.solve_ivp(f, (0, end), y0, method, end * np.linspace(0, 1, 40)).y

    compiled = tape.function(lambda *args: solution(integrate, *args))
    for end in 9.0, -0.2:
        np.testing.assert_allclose(
            compiled(P[:2], end), solution(scipy.integrate, P[:2], end), atol=1e-8
        )
    assert "Loop" in [node.op for node in compiled.graph(P[:2], 9.0).nodes]


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_the_last_state_dense_output_and_a_function_that_branches(method):
    def solution(p):
        def f(t, y):
            return p[0] * math.cos(t) * np.ones(1) if t < 1 else -p[1] * y

        result = solve_ivp(f, (0, p[3]), [0.0], method, dense_output=True, rtol=1e-9, atol=1e-11)
        return np.stack([result.y[0, -1], result.sol(p[2])[0], result.t[-1]])

    def exact(p):
        return np.stack([p[0] * np.sin(1) * np.exp(-p[1] * (p[3] - 1)), p[0] * np.sin(p[2]), p[3]])

    np.testing.assert_allclose(tape.jacobian(solution)(P), tape.jacobian(exact)(P), atol=1e-5)


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_a_terminal_event(method):
    def landing(p, **options):
        def ground(t, y):
            return y[0] - p[2]

        ground.terminal, ground.direction = True, -1
        never = lambda t, y: y[0] - 99  # noqa: E731
        result = solve_ivp(
            lambda t, y: [y[1], -p[0]],
            (0, 9),
            [p[1], 0],
            method,
            events=[never, ground],
            **TIGHT,
            **options,
        )
        assert len(result.t_events[0]) == 0
        if options:
            return np.stack([result.t_events[1][0], result.y_events[1][0, 1]])
        return np.stack([result.t[-1], result.y[1, -1]])

    def exact(p):
        time = np.sqrt(2 * (p[1] - p[2]) / p[0])
        return np.stack([time, -p[0] * time])

    expected, sampled = tape.jacobian(exact)(P), lambda p: landing(p, t_eval=[0.0, 0.1])
    np.testing.assert_allclose(tape.jacobian(landing)(P), expected, atol=1e-7)
    np.testing.assert_allclose(tape.function(tape.jacobian(sampled))(P), expected, atol=1e-7)
    np.testing.assert_allclose(tape.vmap(sampled)(np.stack([P, 2 * P]))[1], exact(2 * P))
    np.testing.assert_allclose(tape.hessian(landing)(P), tape.hessian(exact)(P), atol=1e-6)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_a_complex_state(method):
    def phase(k):
        return (
            solve_ivp(lambda t, y: 1j * k * y, (0, 1), [1 + 0j], method, rtol=1e-8, atol=1e-10)
            .y[0, -1]
            .imag
        )

    assert tape.grad(phase)(0.7) == pytest.approx(math.cos(0.7), rel=1e-5)


def test_a_large_stiff_system_stays_sparse():
    n = 2000
    mode = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    laplacian = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (n, n)) * (n + 1) ** 2

    def middle(k):
        result = solve_ivp(lambda t, u: k * (laplacian @ u), (0, 0.1), mode, "Radau", rtol=1e-6)
        return result.y[n // 2, -1]

    assert tape.grad(middle)(1.0) == pytest.approx(
        -0.1 * np.pi**2 * np.exp(-0.1 * np.pi**2), rel=1e-4
    )


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_solver_that_fails_says_so_and_gives_no_gradient(method):
    def blow_up(y0):
        return solve_ivp(lambda t, y: y**2, (0, 2), y0, method, [0.5])

    result = blow_up([1.0])
    assert not result.success and result.status == -1 and result.y.shape == (1, 1)
    with pytest.raises(tape.GradientError, match="solve_ivp failed"):
        tape.grad(lambda y0: blow_up(y0).y.sum())(np.ones(1))
    with pytest.raises(tape.TraceError, match="solve_ivp failed"):
        tape.function(lambda y0: blow_up(y0).y)(np.ones(1))


@pytest.mark.parametrize(
    "f", [lambda t, y, a: [1.0 if t < a else 0.0], lambda t, y, a: np.where(y < 0.5, a, 3.0)]
)
def test_a_jump_that_may_move_is_warned_of(f):
    with pytest.warns(UserWarning, match="moving the jump"):
        tape.grad(lambda a: a * solve_ivp(f, (0, 1), [0.0], args=(a,)).y[0, -1])(0.7)


def test_steps_that_are_results_cannot_be_traced():
    def last(k):
        return solve_ivp(lambda t, y: -k * y, (0, 1), [1.0]).y[0, -1]

    with pytest.warns(tape.TraceWarning, match="Pass t_eval"):
        assert tape.function(last)(1.0) == last(1.0)
    with pytest.raises(tape.TraceError, match="Pass t_eval"):
        tape.vmap(last)(np.ones(2))


@pytest.mark.parametrize("transform", [lambda f: f, tape.function])
def test_a_state_at_rest_needs_its_steps_limited(transform):
    def response(force, **options):
        return solve_ivp(lambda t, y: force - y, (0, 20), [0.0], t_eval=[20.0], **options).y[0, 0]

    with pytest.raises(tape.GradientError, match="at rest"):
        transform(tape.grad(response))(0.0)
    assert transform(tape.grad(response))(0.0, max_step=0.5) == pytest.approx(1)


def test_odeint_gives_up_after_too_many_steps():
    def blow_up(y0):
        return odeint(lambda y, t: y**2, y0, [0, 0.5, 2], mxstep=100)

    with pytest.warns(scipy.integrate.ODEintWarning):
        np.testing.assert_allclose(blow_up(1.0)[:, 0], [1, 2, np.nan], rtol=1e-6)
        with pytest.raises(tape.GradientError, match="odeint failed"):
            tape.grad(lambda y0: blow_up(y0)[2, 0])(1.0)


def test_odeint_by_its_times_and_with_no_time_to_pass():
    times = np.array([0.5, 1.0, 1.0, 2.0])
    found = tape.jacobian(lambda t: odeint(lambda y, t: -y, 1.0, t)[:, 0])(times)
    np.testing.assert_allclose(found, tape.jacobian(lambda t: np.exp(t[0] - t))(times), atol=1e-6)
    assert tape.grad(lambda y0: odeint(lambda y, t: -y, y0, [1.0]).sum())(2.0) == pytest.approx(1)


@pytest.mark.parametrize(
    "options",
    [
        {"t_eval": [2.0]},
        {"t_eval": [0.5, 0.1]},
        {"t_eval": [[0.5]]},
        {"method": "Euler"},
        {"args": 1.0},
    ],
)
def test_bad_input(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        solve_ivp(lambda t, y: y, (0, 1), [1.0], **options)


def test_the_derivative_of_an_integral_adapts_for_itself():
    assert tape.grad(lambda a: quad(lambda x: a * np.sin(40 * x) ** 2, 0, np.pi)[0])(
        0.0
    ) == pytest.approx(np.pi / 2)
    assert tape.grad(lambda a: quad(lambda x: a / np.sqrt(1 - x), 0, 1)[0])(1.0) == pytest.approx(2)
    assert tape.grad(lambda a: quad(lambda x: a * x, 1, 0)[0])(1.0) == pytest.approx(-0.5)

    def double(a):
        return quad(lambda x: quad(lambda y: a**2 * y, 0, x)[0], 0, 1)[0]

    assert tape.grad(double)(3.0) == pytest.approx(1)


def test_quad_refuses_what_it_cannot_differentiate():
    assert tape.grad(lambda a: a * quad(math.sin, 0, np.pi)[0])(1.0) == pytest.approx(2)
    with pytest.raises(tape.GradientError, match="quad must trace"):
        tape.grad(lambda a: quad(lambda x: a if x > 0.5 else 0, 0, 1)[0])(1.0)
    with pytest.raises(tape.ConversionError):
        tape.grad(lambda a: quad(lambda x: a * x, 0, 1, weight="cos", wvar=1)[0])(1.0)
    with (
        pytest.warns(scipy.integrate.IntegrationWarning),
        pytest.raises(tape.GradientError, match="converge"),
    ):
        tape.grad(lambda a: quad(lambda x: a / x, 0, 1)[0])(1.0)
    with pytest.warns(UserWarning, match="moving the jump"):
        tape.grad(lambda a: quad(lambda x: np.where(x < a, a, 0.0), 0, 1)[0])(0.5)
