"""Compiled functions inside and outside tapes, transforms and each other."""

import itertools

import numpy as np
import pytest

import tape


@pytest.mark.parametrize("compiled", [*itertools.product([False, True], repeat=4)])
def test_function_and_grad_nest_in_any_order(compiled):
    f = lambda x: tape.sin(x) * x  # noqa: E731
    for order, compile in enumerate(compiled):
        f = tape.grad(f) if order else f
        f = tape.function(f) if compile else f
    for x in 0.5, 1.5:
        np.testing.assert_allclose(f(x), -3 * np.sin(x) - x * np.cos(x))


def test_a_call_is_one_record_and_reaches_captured_variables():
    w, unused, calls = tape.Variable([1.0, 2.0]), tape.Variable(1.0), tape.Variable(0)

    @tape.function
    def f(x):
        calls.assign_add(1)
        return (w * w * x).sum() + tape.stop_gradient(unused), x.argmax()

    for _ in range(2):
        with tape.GradientTape(persistent=True) as t:
            loss, _ = f(np.array([3.0, 4.0]))
        assert [op.name for op in t.records] == ["Call"]
        w.assign_add(0.0)
        assert t.gradient(loss, w).tolist() == [6, 16]
        with pytest.raises(tape.UnconnectedError):
            t.gradient(loss, unused)
    assert calls.item() == 2


def test_gradients_follow_the_branch_that_was_taken():
    f = tape.grad(tape.function(lambda x: x * x if x > 0 else -3 * x))
    assert [f(x) for x in (2.0, -2.0, 3.0)] == [4, -3, 6]


@pytest.mark.parametrize("outer", [True, False])
def test_custom_gradients_survive(outer):
    @tape.custom_gradient
    def clipped(x):
        return x, lambda grad: tape.clip(grad, -1, 1)

    def f(x):
        return 5 * clipped(x * 2)

    df = tape.function(tape.grad(f)) if outer else tape.grad(tape.function(f))
    assert [df(1.0), df(2.0)] == [2, 2]


def test_a_rule_that_uses_numpy_is_replayed():
    cube = tape.register_op("CubeInNumPy", lambda x: x**3, replace=True)
    tape.register_gradient("CubeInNumPy")(lambda op, g: g.numpy() * 3 * op.inputs[0].numpy() ** 2)
    df = tape.function(tape.grad(cube))
    assert [df(float(x)) for x in range(30)] == [3 * x * x for x in range(30)]


def test_leaving_the_tape_inside_a_compiled_call_is_still_an_error():
    with pytest.raises(tape.ConversionError):
        tape.grad(tape.function(lambda x: x * float(x)))(2.0)


def test_a_variable_is_read_before_and_after_its_update():
    w = tape.Variable(2.0)

    @tape.function
    def step():
        with tape.GradientTape() as t:
            loss = w**3
        w.assign(10.0)
        return t.gradient(loss, w), w * 1

    assert [x.item() for x in step()] == [12, 10]
    assert [x.item() for x in step()] == [300, 10]
