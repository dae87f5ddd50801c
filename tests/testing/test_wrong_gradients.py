"""The checker passes no wrong rule, and says where it is."""

import inspect

import numpy as np
import pytest

import tape
from tape.testing import GradientCheckError, check_gradients

X = np.random.default_rng(0).normal(size=5)


def failure(f, *args, **options):
    with pytest.raises(GradientCheckError) as caught:
        check_gradients(f, *args, **options)
    return caught.value


@pytest.fixture
def cube_off_by(new_op):
    def register(factor):
        def rule(op, grad):
            return grad * 3 * op.inputs[0] * op.inputs[0] * factor

        return new_op(lambda x: x**3, rule, "Cube")

    return register


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1.0, 1e6, 1e30])
def test_a_rule_that_is_a_twentieth_of_a_percent_off(cube_off_by, scale):
    error = failure(cube_off_by(1.0005), X * scale)
    true = 3 * (X * scale)[error.index] ** 2
    assert error.op_name == "Cube"
    np.testing.assert_allclose([error.numerical, error.analytic], [true, true * 1.0005], rtol=1e-7)
    assert isinstance(error, tape.TapeError) and isinstance(error, AssertionError)


def test_one_bad_rule_among_200_ops(new_op):
    bad = new_op(np.sin, lambda op, grad: grad * np.cos(op.inputs[0]) * 1.0005, "Bad")
    line = inspect.currentframe().f_lineno + 4

    def f(x):
        for step in range(100):
            x = x + (bad(x) if step == 61 else np.sin(x * 0.01))
        return x.sum()

    error = failure(f, X)
    assert (error.op_name, error.location.lineno) == ("Bad", line)
    assert f"test_wrong_gradients.py:{line}" in str(error)


@pytest.mark.parametrize("factor", [1.01, 0.0, np.nan, np.inf])
def test_one_wrong_element_among_many(cube_off_by, factor):
    x, factors = np.random.default_rng(1).uniform(1, 2, (100, 100)), np.ones((100, 100))
    factors[37, 58] = factor
    cube = cube_off_by(factors)
    error = failure(lambda x: cube(x).sum(), x)
    assert (error.op_name, error.index) == ("Cube", (37, 58))
    assert "outputs[0][37, 58] by inputs[0][37, 58]" in str(error)


def test_a_rule_that_is_wrong_only_at_second_order(new_op):
    def rule(op, grad):
        return grad * 3 * op.inputs[0] * tape.stop_gradient(op.inputs[0])

    cube = new_op(lambda x: x**3, rule, "Cube")
    check_gradients(cube, X)
    error = failure(lambda x: np.tanh(cube(x)), X, order=2)
    assert (error.op_name, error.order) == ("Cube", 2)


def test_a_custom_gradient_is_named_by_its_own_name():
    @tape.custom_gradient
    def softplus(x, sharpness):
        return np.log1p(np.exp(sharpness * x)), lambda grad: (grad / (1 + np.exp(-x)), None)

    assert failure(lambda x: softplus(np.sin(x), 2).sum(), X).op_name == "softplus"
