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
    assert (error.op_name, error.index) == ("Cube", (abs(X).argmax(),))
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


@pytest.mark.parametrize("transform", [lambda f: f, tape.vmap, tape.checkpoint])
def test_a_custom_gradient_is_named_by_its_own_name(transform):
    @tape.custom_gradient
    def softplus(x, sharpness):
        return np.log1p(np.exp(sharpness * x)), lambda grad: (grad / (1 + np.exp(-x)), None)

    assert failure(transform(lambda x: softplus(np.sin(x), 2).sum()), X).op_name == "softplus"


def test_a_wrong_rule_is_not_excused_as_a_kink(new_op):
    leaky = new_op(lambda x: np.maximum(x, 0), lambda op, grad: grad, "Rectify")
    assert failure(leaky, np.zeros(5)).op_name == "Rectify"


def test_a_nan_at_a_kink(new_op):
    def rule(op, grad):
        return grad * op.inputs[0] / op.outputs[0]

    error = failure(new_op(np.linalg.norm, rule, "Length"), np.zeros(5))
    assert error.op_name == "Length" and np.isnan(error.analytic)


def test_a_rule_that_is_wrong_only_at_zero(new_op):
    def rule(op, grad):
        return np.where(op.inputs[0] == 0, 0.0, grad * op.outputs[0] / op.inputs[0])

    error = failure(new_op(np.prod, rule, "Product"), np.array([2.0, 0.0, 3.0]))
    assert (error.index, error.analytic, error.numerical) == ((1,), 0, pytest.approx(6))


def test_a_rule_that_ignores_the_gradient_it_is_given(new_op):
    assert (
        failure(new_op(np.sin, lambda op, _: np.cos(op.inputs[0]), "Deaf"), 1.0).op_name == "Deaf"
    )


def test_a_forgotten_conjugate(new_op):
    square = new_op(np.square, lambda op, grad: 2 * grad * op.inputs[0], "Twice")
    check_gradients(square, X)
    assert failure(square, X + 1j).op_name == "Twice"


def test_a_forgotten_output(new_op):
    both = new_op(lambda x: (np.sin(x), 2 * x), lambda op, a, b: a * np.cos(op.inputs[0]), "Both")
    error = failure(both, X)
    assert (error.analytic, error.numerical) == (0, pytest.approx(2)) and "outputs[1]" in str(error)


@pytest.mark.parametrize(
    "around",
    [
        lambda y, x: y + 1e13,
        lambda y, x: y * 1e-200,
        lambda y, x: y.sum() + abs(x - X).sum(),
        lambda y, x: y + np.log(x),
        lambda y, x: {"large": 1e9 * x, "small": [1e-9 * y]},
    ],
)
def test_nothing_around_a_wrong_rule_hides_it(cube_off_by, around):
    cube = cube_off_by(1.0005)
    assert failure(lambda x: around(cube(x), x), X).op_name == "Cube"


def test_a_small_argument_is_not_hidden_by_large_ones(cube_off_by):
    cube = cube_off_by(1.0005)
    error = failure(lambda xs: 1e6 * sum(xs[:-1]).sum() + cube(xs[-1]).sum(), [X] * 9)
    assert error.op_name == "Cube"


def test_a_rule_that_only_a_captured_variable_needs(cube_off_by):
    cube, w = cube_off_by(1.0005), tape.Variable(X, np.float32)
    assert failure(lambda x: cube(w) * x, X).op_name == "Cube"
    assert w.dtype == np.float32


def test_an_overridden_rule():
    with tape.override_gradients({"Sin": lambda op, grad: [grad]}):
        assert failure(np.sin, X).op_name == "Sin"


def test_inside_a_compiled_function(cube_off_by):
    cube = cube_off_by(1.0005)
    assert failure(tape.function(lambda x: cube(np.sin(x))), X).op_name == "Cube"


@pytest.mark.parametrize("cut", [tape.stop_gradient, tape.Tensor.numpy])
def test_a_cut_is_named_when_every_rule_is_right(cut):
    error = failure(lambda x: x * cut(x), X)
    assert error.op_name is None and "by args[0][" in str(error)
    assert f"{'StopGradient' if cut is tape.stop_gradient else '.numpy()'} (test_" in str(error)


def test_a_rule_that_is_wrong_only_in_forward_mode(new_op):
    backwards = new_op(lambda grad: 2 * grad, lambda op, grad: 3 * grad)
    double = new_op(lambda x: 2 * x, lambda op, grad: backwards(grad), "Double")
    error = failure(double, X)
    assert "Double is wrong in forward mode" in str(error)
    assert (error.analytic, error.numerical) == (3, pytest.approx(2))
