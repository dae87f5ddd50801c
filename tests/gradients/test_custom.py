"""`custom_gradient`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape


@tape.custom_gradient
def clipped(x):
    """The same, with a gentler gradient."""
    return x, lambda grad: tape.clip(grad, -1, 1)


@tape.custom_gradient
def softplus(x):
    return tape.log(1 + tape.exp(x)), lambda grad: grad * tape.nn.sigmoid(x)


@tape.custom_gradient
def numpy_sine(x):
    array = np.asarray(x)
    return np.sin(array), lambda grad: grad * np.cos(array)


def test_the_rule_stands_in_for_the_functions_ops():
    assert tape.grad(lambda x: 5 * clipped(x) + 3 * x)(2.0) == 4
    assert tape.grad(softplus)(1000.0) == 1
    assert clipped(np.array([5.0])).tolist() == [5]
    assert (clipped.__name__, clipped.__doc__) == ("clipped", "The same, with a gentler gradient.")


def test_a_rule_in_ops_is_differentiated_again():
    @tape.custom_gradient
    def exp(x):
        y = tape.exp(x)
        return y, lambda grad: grad * y

    assert tape.grad(tape.grad(softplus))(0.0) == 0.25
    assert tape.grad(tape.grad(tape.grad(exp)))(1.0) == pytest.approx(math.e)


def test_a_function_in_numpy_serves_first_order_only():
    assert tape.grad(numpy_sine)(1.0) == pytest.approx(math.cos(1))
    with pytest.raises(tape.GradientError, match="numpy_sine is not written in ops"):
        tape.grad(tape.grad(numpy_sine))(1.0)


def test_a_tape_inside_the_function_still_guards_its_tensors():
    @tape.custom_gradient
    def outer(x):
        slope = tape.grad(lambda y: y + math.sin(y))(x)
        return x, lambda grad: grad * slope

    with pytest.raises(tape.ConversionError):
        tape.grad(outer)(1.0)


def test_arguments_and_results_may_be_nested_and_keywords_are_settings():
    @tape.custom_gradient
    def f(pair, count, last, *, scale):
        def gradient(grads):
            return {"a": scale * grads["x"], "b": None}, None, count * grads["y"]

        return {"x": pair["a"] + pair["b"], "y": last}, gradient

    def loss(pair, last):
        results = f(pair, 7, last, scale=5)
        return results["x"] + 2 * results["y"]

    assert tape.grad(loss, (0, 1))({"a": 1.0, "b": 1.0}, 1.0) == ({"a": 5, "b": 0}, 14)


@pytest.mark.parametrize("wrap", [lambda grads: grads, lambda grads: (grads,)])
@pytest.mark.parametrize("container", [list, tuple])
def test_the_gradient_of_an_only_argument_may_be_wrapped_or_not(wrap, container):
    @tape.custom_gradient
    def first(items):
        return items[0], lambda grad: wrap(container([2 * grad, 3 * grad]))

    assert tape.grad(first)(container([1.0, 1.0])) == container([2, 3])


def test_it_serves_as_a_method():
    class Reversal:
        strength = 2.0

        @tape.custom_gradient
        def __call__(self, x):
            return x, lambda grad: (None, -self.strength * grad)

    assert tape.grad(Reversal())(1.0) == -2


def test_the_rule_sees_a_variable_as_it_was():
    w = tape.Variable([0.0, 0.0])
    with tape.GradientTape() as t:
        y = softplus(w)
    w.assign(100.0)
    assert_allclose(t.gradient(y, w), 0.5)


@pytest.mark.parametrize("use", [lambda x, w: x * w, lambda x, w: x * float(w), lambda x, w: w])
def test_a_watched_value_that_is_no_argument_is_an_error_if_its_gradient_is_wanted(use):
    x, w = tape.Variable(2.0), tape.Variable(3.0)

    @tape.custom_gradient
    def leaky(x):
        return use(x, w), lambda grad: 7 * grad

    with tape.GradientTape(persistent=True) as t:
        y = leaky(x) + w
    assert t.gradient(y, x) == 7
    with pytest.raises(tape.GradientError, match=r"leaky .* no argument"):
        t.gradient(y, w)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, pair: x,
        lambda x, pair: (x, x),
        lambda x, pair: (x, lambda grad: grad),
        lambda x, pair: (x, lambda grad: (grad, None, None)),
        lambda x, pair: (x, lambda grad: (grad[:1], None)),
        lambda x, pair: (x, lambda grad: (grad, [grad])),
    ],
)
def test_a_mistake_names_the_function(body):
    @tape.custom_gradient
    def faulty(x, pair):
        return body(x, pair)

    with pytest.raises(tape.GradientError, match="faulty"):
        tape.grad(lambda x: faulty(x, [x, x]).sum())(np.ones(2))
