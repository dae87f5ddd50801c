"""What the checker accepts, what it does to precision and to variables, and what it refuses."""

import collections

import numpy as np
import pytest

import tape
from tape.testing import GradientCheckError, check_gradients, numerical_gradient

X = np.random.default_rng(0).normal(size=5)
Pair = collections.namedtuple("Pair", "left right")


def test_nested_arguments_and_integers_left_alone():
    index = np.array([0, 3, 3])

    def f(tree, given, power, name):
        assert given is index and type(power) is int and name == "a"
        y = tree["pair"].left[given] ** power * tree["rest"][0]
        return {"y": y, "both": (tree["pair"].right * y.sum(), y.argmax())}

    tree = {"pair": Pair(X, tape.asarray(X)), "rest": [2.0, None]}
    assert check_gradients(f, tree, index, 2, "a", order=2).forward_mode


def test_captured_floats_are_promoted():
    narrow = X.astype(np.float32)
    tensor, variable = tape.asarray(narrow), tape.Variable(narrow)

    def f(x):
        return np.tanh(tensor * variable) * np.exp(x.astype(np.float16) * narrow)

    assert check_gradients(f, narrow).precision == np.float64


def test_variables_are_restored_between_evaluations_and_afterwards():
    w, mean = tape.Variable(X, np.float32), tape.Variable(X, np.float32)
    calls = tape.Variable(0)

    def f(given):
        assert given is w
        calls.assign_add(1)
        mean.assign(0.9 * mean + 0.1)
        return np.sin(given) * w * calls * mean

    check_gradients(f, w, order=2)
    assert calls.item() == 0
    for variable in (w, mean):
        np.testing.assert_array_equal(variable.numpy(), X.astype(np.float32), strict=True)


def test_variables_are_restored_after_an_exception():
    w = tape.Variable(X)
    with pytest.raises(ZeroDivisionError):
        check_gradients(lambda x: (w.assign_add(1.0), 1 / 0), X)
    np.testing.assert_array_equal(w, X)


def test_a_function_of_variables_alone():
    w = tape.Variable(X)
    assert check_gradients(lambda: np.tanh(w).sum(), order=2).kinks == ()


def test_a_captured_variable_that_has_no_gradient_is_a_constant(new_op):
    w, ruleless = tape.Variable(X), new_op(np.sin, None)
    assert check_gradients(lambda x: x * ruleless(w) * tape.stop_gradient(w), X).forward_mode


def test_the_caller_s_tape_sees_nothing():
    w = tape.Variable(X)
    with tape.GradientTape() as t:
        check_gradients(np.sin, w)
    assert t.records == []


def refusing(x):
    if x.dtype != np.float32:
        raise TypeError("float32 only")
    return np.sin(x)


@pytest.mark.parametrize("kernel", [refusing, lambda x: np.sin(x.astype(np.float32))])
def test_a_float32_kernel_gets_looser_tolerances_which_are_reported(new_op, kernel):
    right = new_op(kernel, lambda op, grad: grad * np.cos(op.inputs[0]))
    wrong = new_op(kernel, lambda op, grad: grad * np.cos(op.inputs[0]) * 1.01)
    x = X.astype(np.float32)
    with pytest.warns(UserWarning, match="only in float32.*0.001"):
        report = check_gradients(lambda x: right(x * 2).sum(), x, order=2)
    assert (report.precision, report.tolerance) == (np.float32, 1e-3)
    with pytest.raises(GradientCheckError, match=r"float32, to a tolerance of 0\.001"):
        check_gradients(wrong, x)


def test_a_kernel_that_rounds_to_float32_in_secret(new_op):
    def kernel(x):
        return np.sin(x.astype(np.float32)).astype(x.dtype)

    check_gradients(new_op(kernel, lambda op, grad: grad * np.cos(op.inputs[0])), X)
    with pytest.raises(GradientCheckError):
        check_gradients(new_op(kernel, lambda op, grad: grad * np.cos(op.inputs[0]) * 1.01), X)


@pytest.mark.parametrize(
    "rule", [lambda op, grad: 2 * grad.numpy(), lambda op, grad: tape.clip(2 * grad, -9, 9)]
)
def test_a_rule_for_reverse_mode_only_passes(new_op, rule):
    assert not check_gradients(new_op(lambda x: 2 * x, rule), X).forward_mode


def test_a_symmetric_gradient_of_one_triangle_is_wrong(new_op):
    corner = new_op(lambda a: a[1, 0], lambda op, grad: grad * (1 - np.eye(2)) / 2)
    with pytest.raises(GradientCheckError):
        check_gradients(corner, np.array([[2.0, 1.0], [1.0, 3.0]]))


@pytest.mark.parametrize("f", [np.linalg.cholesky, np.linalg.eigvalsh])
def test_factorisations_of_symmetric_matrices(f):
    a = np.array([[2.0, 1.0], [1.0, 3.0]])
    assert check_gradients(f, a).kinks == ()
    assert len(check_gradients(lambda b: abs(f(b) - f(a)), a).kinks) == 1


def test_random_draws_are_repeated():
    rng, fresh = tape.random.Generator(0), tape.random.Generator(0)
    check_gradients(lambda x: x * rng.random(5), X)
    np.testing.assert_array_equal(rng.random(5), fresh.random(5))


@pytest.mark.parametrize(
    ("f", "args", "options", "message"),
    [
        (np.sin, [1], {}, "no floating-point argument"),
        (np.argmax, [X], {}, "gives no floats"),
        (np.sin, [X], {"order": 0}, "order must be"),
        (X, [X], {}, "must be the function"),
        (np.log, [-1.0], {}, "no element of the result is finite"),
        (lambda x, rng: x * rng.random(), [X, np.random.default_rng(0)], {}, "another result"),
    ],
)
def test_what_cannot_be_checked_does_not_pass(f, args, options, message):
    with pytest.raises(tape.TapeError, match=message):
        check_gradients(f, *args, **options)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (np.sin, X, np.cos(X)),
        (np.sin, X * 1e6, np.cos(X * 1e6)),
        (np.exp, X * 1e-12, np.ones(5)),
        (np.log, np.array([1e-20, 1.0, 1e20]), [1e20, 1.0, 1e-20]),
        (lambda z: abs(z) ** 2, X + 2j, 2 * X + 4j),
        (lambda x: np.sin(x.numpy()).sum(), X, np.cos(X)),
    ],
)
def test_numerical_gradient(f, x, expected):
    np.testing.assert_allclose(numerical_gradient(f, x), expected, rtol=1e-7)


def test_numerical_gradient_has_the_structure_of_the_arguments():
    w = tape.Variable(3.0)
    grads = numerical_gradient(lambda a, n, v: a["x"] ** n * v, {"x": 2.0}, 3, w)
    assert grads == ({"x": pytest.approx(36)}, None, pytest.approx(8))
