"""Rules that run together give what they give one by one."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.gradients import compiled, runs
from tape.ops.indexing import direct

X, Y = np.random.default_rng(0).standard_normal((2, 130, 64))
W = np.random.default_rng(1).standard_normal((64, 64)) / 8


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """Every run is compiled at once, and from smaller arrays than usual."""
    monkeypatch.setattr(compiled, "_programs", {})
    monkeypatch.setattr(compiled, "_HOT", 0)
    monkeypatch.setattr(runs, "LARGE", 4096)
    monkeypatch.setattr(direct, "_LARGE", 4096)
    return compiled._programs


def test_a_run_is_compiled_once_it_is_hot_and_gives_the_same_bits(programs, monkeypatch):
    def f(x, y):
        for _ in range(2):
            x = np.tanh(np.sin(x[1:]) * x[:-1] / 3 + x[1:] * 0.7) ** 2 + y[: len(x) - 1]
        return np.exp(x).mean()

    monkeypatch.setattr(compiled, "_HOT", 3 * X.size)
    gradient = tape.grad(f, (0, 1))
    cold = gradient(X, Y)
    assert max(len(templates) for templates, *_ in programs) == 1
    for _ in range(5):
        for now, then in zip(gradient(X, Y), cold):
            assert_array_equal(now, then)
    assert max(len(templates) for templates, *_ in programs) > 1


def recurrence(x, w, steps=3):
    for _ in range(steps):
        z = x @ w
        np.exp(z)  # a record that no gradient reaches
        x = np.concat([np.tanh(z[:, :32]) * z[:, 32:], x[:, :32] - z[:, 32:].mean(0)], 1)
    return (x * x).sum()


def test_a_run_agrees_with_finite_differences(programs):
    for_x, for_w = tape.grad(recurrence, (0, 1))(X, W)
    ahead, behind = (recurrence(X + h * Y, W + h * W.T) for h in (1e-6, -1e-6))
    assert_allclose(np.vdot(for_x, Y) + np.vdot(for_w, W.T), (ahead - behind) / 2e-6, rtol=1e-6)
    assert programs


def test_the_turns_of_a_loop_share_programs(programs):
    first = tape.grad(recurrence)(X, W / 4, 6)
    count = len(programs)
    tape.grad(recurrence)(X, W / 4, 60)
    assert len(programs) == count
    assert_array_equal(tape.grad(recurrence)(X, W / 4, 6), first)


def test_the_same_ops_wired_otherwise_are_another_run():
    def f(x, y, swap):
        a, b = np.sin(x), np.sin(y)
        return (a * (b if swap else a) + b).sum()

    assert_allclose(tape.grad(f)(X, Y, False), 2 * np.sin(X) * np.cos(X))
    assert_allclose(tape.grad(f)(X, Y, True), np.sin(Y) * np.cos(X))


def test_an_intermediate_source_and_a_variable_that_changed():
    v = tape.Variable(X)
    with tape.GradientTape() as t:
        middle = np.sin(v) * 2
        v.assign(Y)
        result = np.exp(middle) * v
    for_middle, for_v = t.gradient(result, [middle, v])
    assert_allclose(for_middle, np.exp(2 * np.sin(X)) * Y)
    assert_allclose(for_v, np.exp(2 * np.sin(X)) * (1 + 2 * Y * np.cos(X)))


def test_a_run_adds_to_a_sparse_gradient():
    gradient = tape.grad(lambda x: (np.sin(x) * x).sum() + x[3, 5] + x[[1, 1]].sum())(X)
    expected = np.sin(X) + X * np.cos(X)
    expected[3, 5] += 1
    expected[1] += 2
    assert_allclose(gradient, expected)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: (np.sin(x) * x).sum(),
        lambda x: tape.nn.cross_entropy(x, np.arange(130) % 61),
        lambda x: np.linalg.solve(x[:7, :7], x[7, :7]).sum(),
    ],
)
@pytest.mark.parametrize("mode", [lambda f, x: tape.grad(f)(x), lambda f, x: tape.jvp(f, [x], [x])])
def test_a_program_keeps_no_value_alive(loss, mode):
    x = tape.asarray(X)[:, :61].copy() + 1
    watcher = weakref.ref(x._data)
    mode(loss, x)
    del x
    gc.collect()
    assert watcher() is None


def test_a_custom_gradients_closure_dies_with_its_tape():
    watchers = []

    @tape.custom_gradient
    def exp(x):
        y = np.exp(x)
        watchers.append(weakref.ref(y._data))
        return y, lambda grad: grad * y

    assert_allclose(tape.grad(lambda x: (exp(x) * 2).sum())(X), 2 * np.exp(X))
    gc.collect()
    assert [watcher() for watcher in watchers] == [None]


def test_records_made_under_an_override_share_programs(programs):
    v, counts = tape.Variable(X), []
    for _ in range(3):
        with tape.GradientTape() as t, tape.override_gradients({"Floor": lambda op, grad: grad}):
            y = np.sin(np.floor(v)) * v
        assert_allclose(t.gradient(y, v), np.sin(np.floor(X)) + X * np.cos(np.floor(X)))
        counts.append(len(programs))
    assert counts == [1, 1, 1]


def test_a_slice_that_recurs_keeps_its_gradient():
    gradient = tape.grad(lambda x: (np.sin(x[1:, 2:]) * x[:-1, :-2]).sum() + x[0, 0])
    first = gradient(X[:9, :7])
    for _ in range(70):
        assert_array_equal(gradient(X[:9, :7]), first)


def cell(x, y, turns):
    for _ in range(turns):
        gate = np.tanh(x[:, 1:] * y[:, :-1] + x[:, :-1] / 3)
        mixed = gate * x[:, 1:] - np.sin(gate) * 0.7 + x[:, :-1] ** 2 / 9
        x = x + 0.01 * np.concat([mixed, y[:, :1]], 1) * np.cos(x)
    return (x * x).sum()


def pendulum(q, v, turns):
    for _ in range(turns):
        v = v - 0.1 * np.sin(q) * q.reshape(-1).reshape(q.shape)
        q = q + 0.1 * v
    return (q * v).sum()


def layers(x, y, turns):
    bias = y.mean(0)
    for _ in range(turns):
        centred = x - x.mean(-1)[:, None]
        x = x + 0.01 * np.tanh(centred @ (y.T @ y) + bias) * centred.sum() / (x * bias).max()
    return (x * x).sum()


@pytest.mark.parametrize("f", [cell, pendulum, layers])
@pytest.mark.parametrize("part", [np.s_[:3, :5], np.s_[:45, :31]])
def test_small_rules_run_together_once_hot_with_the_same_bits(f, part, programs, monkeypatch):
    gradient, args = tape.grad(f, (0, 1)), (X[part] / 9, Y[part] / 9, 70)
    monkeypatch.setattr(compiled, "_HOT", float("inf"))
    cold = gradient(*args)
    assert not [templates for templates, *_ in programs if templates[1:]]
    monkeypatch.setattr(compiled, "_HOT", 0)
    for now, then in zip(gradient(*args), cold):
        assert_array_equal(now, then)
    assert 0 < len([templates for templates, *_ in programs if templates[1:]]) <= 4
    ahead, behind = (f(args[0] + h, *args[1:]) for h in (1e-6, -1e-6))
    assert_allclose(cold[0].sum(), (ahead - behind) / 2e-6, rtol=1e-5)


def test_a_small_run_stops_at_a_source_and_skips_what_no_gradient_reaches():
    v = tape.Variable(X[0, :4])
    with tape.GradientTape() as t:
        steps = [v]
        for _ in range(20):
            np.exp(steps[-1])
            steps.append(steps[-1] * 1.5)
    for_v, for_middle = t.gradient(steps[-1], [v, steps[12]])
    assert_allclose(for_v, 1.5**20)
    assert_allclose(for_middle, 1.5**8)
