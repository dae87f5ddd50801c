"""`vmap` gives what a loop over the examples gives. The op table checks that for each op."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 3))


def test_axes_are_nested_as_far_as_need_be():
    def f(params, x, label, *, shift):
        return {"y": params["w"] @ x + params["b"] + shift, "rest": (label, params["w"], 1.0)}

    in_axes, out_axes = [{"b": 0, "w": None}, -1, None], {"rest": (None, None, 0), "y": 1}
    result = tape.vmap(f, in_axes, out_axes)({"w": W, "b": X}, X.T, "name", shift=np.arange(4))
    assert [*result] == ["y", "rest"]
    assert_allclose(result["y"], W @ X.T + X.T + np.arange(4))
    assert result["rest"][0] == "name"
    assert_array_equal(result["rest"][1], W)
    assert_array_equal(result["rest"][2], np.ones(4))


def test_arrays_give_arrays_and_tensors_give_tensors():
    assert type(tape.vmap(tape.sin)(X)) is np.ndarray
    assert type(tape.vmap(tape.sin)(tape.asarray(X))) is tape.Tensor


def test_levels_are_kept_apart():
    table = tape.vmap(lambda a: tape.vmap(lambda b: a * b - a)(X[0]))(X[1])
    assert_allclose(table, np.outer(X[1], X[0] - 1))


def test_an_empty_batch():
    double = tape.register_op("Double", lambda x: 2 * x, infer=lambda x: x)
    assert tape.vmap(lambda x: double(x.reshape(-1, 1)).argmax())(X[:0]).shape == (0,)


def test_assignment_stays_within_an_example():
    def f(x, i):
        y = tape.zeros(3)
        y[i] = x[0]
        x += y
        return x

    x, places = tape.asarray(X), np.array([0, 2, 1, 2])
    assert_allclose(tape.vmap(f)(x, places), X + np.eye(3)[places] * X[:, :1])
    assert_array_equal(x, X)


@pytest.mark.parametrize("compile", [tape.function, lambda f: f])
def test_per_example_gradients(compile):
    labels = np.array([0, 2, 1, 2])
    gradient = tape.grad(lambda w, x, label: tape.nn.cross_entropy(x @ w, label))
    errors = np.exp(X @ W) / np.exp(X @ W).sum(1, keepdims=True) - np.eye(3)[labels]
    actual = compile(tape.vmap(gradient, (None, 0, 0)))(W, X, labels)
    assert_allclose(actual, X[:, :, None] * errors[:, None])


def test_tapes_inside_record_an_example_and_tapes_outside_the_batch():
    w, shapes = tape.Variable(W[0]), []

    def f(x):
        with tape.GradientTape() as inner:
            y = tape.sin(w * x)
        shapes.append(inner.records[-1].outputs[0].shape)
        return inner.gradient(y, w)

    with tape.GradientTape() as outer:
        grads = tape.vmap(f)(X)
    assert (shapes, outer.records[-1].outputs[0].shape) == ([(3,)], (4, 3))
    assert_allclose(outer.gradient(grads, w), (-np.sin(W[0] * X) * X**2).sum(0))


def test_a_tape_outside_can_be_paused_inside():
    w = tape.Variable(2.0)

    def f(x):
        with t.stop_recording():
            y = w * x
        return w * y

    with tape.GradientTape() as t:
        result = tape.vmap(f)(X)
    assert_allclose(t.gradient(result, w), 2 * X.sum())


def test_a_composite_stays_one_record():
    logits = tape.Variable(X)
    with tape.GradientTape() as t:
        tape.vmap(tape.nn.cross_entropy)(logits, np.zeros(4, int))
    assert [op.name for op in t.records] == ["MappedCrossEntropy"]


@pytest.mark.parametrize(("elementwise", "count"), [(True, 1), (False, 4)])
def test_a_users_op_is_looped_over_unless_it_is_elementwise(elementwise, count):
    calls = []
    cube = tape.register_op("Cube", lambda x: calls.append(x) or x**3, elementwise=elementwise)
    tape.register_gradient("Cube")(lambda op, grad: 3 * op.inputs[0].numpy() ** 2 * grad.numpy())
    assert_allclose(tape.vmap(tape.grad(lambda x: cube(x).sum()))(X), 3 * X**2)
    assert len(calls) == count


@tape.custom_gradient
def scaled(x, w):
    def gradient(grad):
        unit = grad / tape.sqrt((grad * grad).sum())
        return unit * w, unit * x

    return x * w, gradient


@pytest.mark.parametrize("compile", [tape.function, lambda f: f])
def test_a_custom_gradient_sees_one_example(compile):
    def loss(x, w):
        return (tape.vmap(scaled, (0, None))(x, w) * X).sum()

    units = X / np.linalg.norm(X, axis=1, keepdims=True)
    for_x, for_w = compile(tape.grad(loss, (0, 1)))(X, 2.0)
    assert_allclose(for_x, 2 * units)
    assert_allclose(for_w, (units * X).sum())


def test_a_custom_gradient_may_not_close_over_what_a_tape_outside_watches():
    def loss(w):
        return tape.vmap(tape.custom_gradient(lambda x: (x * w, lambda grad: grad)))(X).sum()

    with pytest.raises(tape.GradientError, match="no argument"):
        tape.grad(loss)(1.0)


def test_an_override_inside_reaches_a_tape_outside_and_sees_one_example():
    def f(x):
        with tape.override_gradients({"Sum": lambda op, grad: grad * tape.arange(3.0)}):
            return x.sum()

    assert_array_equal(tape.grad(lambda x: tape.vmap(f)(x).sum())(X), [[0, 1, 2]] * 4)


def slope(f):
    return lambda x: tape.jvp(f, (x,), (tape.ones_like(x),))[1]


# For an elementwise function, each of these gives either the function or its derivative.
NESTINGS = {
    "vmap": (0, lambda f: lambda x: tape.vmap(f)(tape.stack([x, x]))[1]),
    "function": (0, tape.function),
    "checkpoint": (0, tape.checkpoint),
    "grad": (1, lambda f: tape.grad(lambda x: f(x).sum())),
    "jvp": (1, slope),
    "jacobian": (1, lambda f: lambda x: tape.jacobian(f)(x).sum(0)),
}


@pytest.mark.parametrize("names", [*itertools.product(NESTINGS, repeat=3)], ids="-".join)
def test_transforms_nest_in_any_order(names):
    @tape.custom_gradient
    def exp(x):
        y = tape.exp(x)
        return y, lambda grad: grad * y

    f, order = lambda x: x * exp(x), 0
    for count, transform in map(NESTINGS.get, names):
        f, order = transform(f), order + count
    assert_allclose(f(tape.asarray(X[0])), (X[0] + order) * np.exp(X[0]))


@pytest.mark.parametrize("compile", [tape.function, lambda f: f])
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x if x[0] > 0 else -x, "tape.where"),
        (lambda x: x[0].item(), "a value for each example"),
        (lambda x: np.asarray(x), "a value for each example"),
        (lambda x: x[x > 0], "shape cannot depend"),
    ],
)
def test_python_cannot_look_at_a_mapped_value(compile, f, message):
    with pytest.raises(tape.TapeError, match=message) as caught:
        compile(tape.vmap(f))(X)
    assert caught.value.location.filename == __file__


@pytest.mark.parametrize("compile", [tape.function, lambda f: f])
def test_a_variable_cannot_take_a_mapped_value(compile):
    total = tape.Variable(np.zeros(3))
    with pytest.raises(tape.TapeError, match="variable"):
        compile(tape.vmap(total.assign_add))(X)
    assert_array_equal(total, np.zeros(3))


def test_a_mapped_value_cannot_outlive_its_call():
    kept = []
    tape.vmap(kept.append)(X)
    with pytest.raises(tape.TapeError, match="outlive"):
        kept[0] + 1


def test_an_op_that_is_wrongly_called_elementwise_is_caught():
    total = tape.register_op("Total", lambda x: x.sum(0), elementwise=True)
    with pytest.raises(tape.ShapeError, match="Total is registered as elementwise"):
        tape.vmap(total)(W)


def test_examples_must_agree_on_the_shapes_of_a_users_op():
    positive = tape.register_op("Positive", lambda x: x[x > 0])
    with pytest.raises(tape.ShapeError, match="Positive"):
        tape.vmap(positive)(np.array([[1, 1], [1, 0]]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tape.vmap(3), "needs a function"),
        (lambda: tape.vmap(tape.add)(X, W), r"4 in args\[0\] and 3 in args\[1\]"),
        (lambda: tape.vmap(tape.add)(X, 1.0), r"axis 0 of args\[1\]"),
        (lambda: tape.vmap(tape.add)(X, "x"), r"args\[1\]"),
        (lambda: tape.vmap(tape.sin, 2)(X), "in_axes names axis 2"),
        (lambda: tape.vmap(tape.sin, 0, 2)(X), "out_axes names axis 2"),
        (lambda: tape.vmap(tape.sin, (0, 0))(X), "in_axes=.* does not fit"),
        (lambda: tape.vmap(tape.sin, 0, (0, 0))(X), "out_axes=.* does not fit"),
        (lambda: tape.vmap(tape.sin, 0.5), "integers and None"),
        (lambda: tape.vmap(tape.sin, None)(X), "an argument to map"),
        (lambda: tape.vmap(tape.sin, 0, None)(X), "differs between examples"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tape.TapeError, match=message):
        call()
