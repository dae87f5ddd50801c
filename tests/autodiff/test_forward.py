"""`jvp` and `hvp`, and which rules can be transposed. The op table checks each op's tangent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import tape

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -3.0])

AROUND = {
    "eager": lambda f: f,
    "compiled": tape.function,
    "mapped": lambda f: lambda *args: tape.vmap(f)(*[x[None] for x in args])[0],
}
everywhere = pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)


def tangent(f):
    return lambda x, v: tape.jvp(f, (x,), (v,))[1]


def with_rule(rule):
    identity = tape.register_op("Mine", lambda x: x)
    tape.register_gradient("Mine")(lambda op, grad: rule(grad, op.inputs[0]))
    return identity


def test_nests_and_aux():
    def f(p, scale):
        return {"y": p["a"] * p["b"] * scale, "same": p["a"], "flat": 1.0}, "aux"

    args, tangents = ({"a": X, "b": V}, 2.0), ({"a": V, "b": None}, 1.0)
    value, slope, aux = tape.jvp(f, args, tangents, has_aux=True)
    assert (type(value["y"]), type(slope["y"]), aux) == (np.ndarray, np.ndarray, "aux")
    assert_allclose(slope["y"], 2 * V * V + X * V)
    assert (slope["same"].tolist(), slope["flat"]) == (V.tolist(), 0)


def test_a_tangent_has_the_shape_and_dtype_of_its_value():
    slope = tangent(lambda x: x + np.ones((2, 3)))(X.astype(np.float32), V)
    assert_array_equal(slope, np.stack([V, V]), strict=True)


def test_levels_are_not_confused():
    assert tangent(lambda x: x * tangent(lambda y: x + y)(1.0, 1.0))(1.0, 1.0) == 1
    assert tape.grad(lambda x: x * tangent(lambda y: x + y)(x, 1.0))(1.0) == 1
    assert tape.grad(lambda x: x * tape.grad(lambda y: x + y)(1.0))(1.0) == 1


def test_complex_values():
    z, v = X + 1j * V, V - 2j * X
    assert_allclose(tangent(tape.exp)(z, v), np.exp(z) * v)
    assert_allclose(tangent(tape.abs)(z, v), (z.conj() * v).real / abs(z))
    assert_allclose(tangent(lambda x: tape.exp(1j * x))(X, V), 1j * np.exp(1j * X) * V)


@everywhere
def test_infinite_slopes_poison_nothing(around):
    f = around(tangent(lambda x: tape.where(x >= 0, tape.sqrt(x), x)))
    assert_array_equal(f(np.array([0, 0, -1, 4.0]), np.array([0, 1, 1, 1.0])), [0, np.inf, 1, 0.25])


def test_hvp():
    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    assert_allclose(tape.hvp(rosenbrock, (X,), (V,)), optimize.rosen_hess_prod(X, V))
    assert tape.hvp(lambda a, b: a * a * b, (2.0, 3.0), (1.0, 10.0)) == (46, 4)


LINEAR = {
    "product": (lambda grad, x: grad * tape.cos(x), V * np.cos(X)),
    "mask": (lambda grad, x: tape.where(x > 0, grad, 0.0), V * (X > 0)),
    "pole": (lambda grad, x: grad / (x - 0.5), [np.inf, -4 / 3, -2]),
    "shift": (lambda grad, x: tape.concat([tape.zeros(1), grad[:-1]]), [2, -3, 0]),
    "zeros": (lambda grad, x: 0 * x, [0, 0, 0]),
    "none": (lambda grad, x: [None], [0, 0, 0]),
    "reversed": (
        lambda grad, x: tape.custom_gradient(lambda y: (2 * y, tape.negative))(grad),
        2 * V,
    ),
}


@everywhere
@pytest.mark.parametrize(("rule", "expected"), LINEAR.values(), ids=LINEAR)
def test_a_linear_rule_is_transposed(around, rule, expected):
    assert_allclose(around(tangent(with_rule(rule)))(X, V), expected)


def test_a_rule_may_use_its_own_op():
    times = tape.register_op("Times", np.multiply)
    tape.register_gradient("Times")(lambda op, g: [times(g, x) for x in op.inputs[::-1]])
    assert_allclose(tangent(lambda x: times(x, x))(X, V), 2 * X * V)


NOT_LINEAR = {
    "clip": lambda grad, x: tape.clip(grad, -0.5, 0.5),
    "square": lambda grad, x: grad * grad,
    "sign": lambda grad, x: tape.sign(grad),
    "rounded": lambda grad, x: (2.5 * grad).astype(int) / 2.5,
    "guided": lambda grad, x: tape.where(grad > 0, grad, 0.0),
    "largest": lambda grad, x: grad.max() + 0 * x,
    "offset": lambda grad, x: grad + x,
    "forgotten": lambda grad, x: 2 * x,
    "branch": lambda grad, x: grad / 2 if grad.sum() > 0.5 else grad,
    "numpy": lambda grad, x: np.tanh(grad.numpy()),
}
each_rule = pytest.mark.parametrize("rule", NOT_LINEAR.values(), ids=NOT_LINEAR)


@everywhere
@each_rule
def test_any_other_rule_is_refused_by_name(around, rule):
    with pytest.raises(tape.GradientError, match=r"gradient of Mine .* reverse mode only"):
        around(tangent(with_rule(rule)))(X, V)


@pytest.mark.parametrize("around", [tape.function, lambda f: f])
@each_rule
def test_jacobian_then_uses_reverse_mode(around, rule):
    mine = with_rule(rule)

    def tall(x):
        return tape.concat([mine(x), -3 * x])

    rows = [tape.vjp(tall, X)[1](row)[0] for row in np.eye(6)]
    assert_allclose(around(tape.jacobian(tall))(X), rows)


@pytest.mark.parametrize("inner", [tape.vmap, tape.function, tape.checkpoint, lambda f: f])
def test_a_custom_gradient_is_refused_by_name(inner):
    @tape.custom_gradient
    def clipped(x):
        return x, lambda grad: tape.clip(grad, -1, 1)

    with pytest.raises(tape.GradientError, match=r"clipped is not linear .*Clip"):
        tangent(inner(clipped))(X, V)


def test_a_rule_in_a_compiled_call_is_refused_by_name():
    mine = with_rule(NOT_LINEAR["square"])
    with pytest.raises(tape.GradientError, match=r"Mine is not linear"):
        tangent(tape.function(lambda x: 2 * mine(x)))(X, V)


def test_a_compiled_call_may_assign_and_give_integers():
    calls = tape.Variable(0.0)

    @tape.function
    def f(x, scale):
        calls.assign_add(1.0)
        return x * x * scale, x.argmax()

    slope, flat = tangent(lambda x: f(x, 3.0))(X, V)
    assert_allclose(slope, 6 * X * V)
    assert (flat, calls.item()) == (0, 1)


def test_an_override_replaces_the_rule_and_not_its_transpose():
    with tape.override_gradients({"Multiply": lambda op, grad: (grad * 5.0, None)}):
        assert_allclose(tangent(lambda x: x * 2.0)(X, V), 5 * V)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tape.jvp(3, (X,), (V,)), "needs a function"),
        (lambda: tape.jvp(tape.sin, X, V), "args must be a tuple"),
        (lambda: tape.hvp(tape.sum, (X,), V), "tangents must be a tuple"),
        (lambda: tape.jvp(tape.sin, (X,), (V, V)), r"structure \(\*, \*\), not \(\*,\) "),
        (lambda: tape.jvp(tape.sin, (X,), (V[:2],)), r"tangents\[0\] has the shape"),
        (lambda: tape.jvp(tape.sin, (X,), (1j * V,)), r"tangents\[0\] is complex"),
        (lambda: tape.jvp(tape.sin, (1,), (1,)), r"args\[0\] has the dtype"),
        (lambda: tape.jvp(lambda x: x.item(), (1.0,), (1.0,)), r"\.item\(\)"),
        (lambda: tape.hvp(tape.sin, (X,), (V,)), "scalar"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tape.TapeError, match=message) as caught:
        call()
    assert caught.value.location.filename == __file__
