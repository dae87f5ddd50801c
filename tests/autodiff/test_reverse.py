"""`grad`, `value_and_grad` and `vjp`."""

import collections
import math

import numpy as np
import optree
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import tape

Layer = collections.namedtuple("Layer", "weight bias")


@optree.register_pytree_node_class(namespace="tape")
class Box:
    def __init__(self, content):
        self.content = content

    def tree_flatten(self):
        return [self.content], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def test_arguments_may_be_nested():
    def f(p):
        return p["layer"].weight.sum() * p["layer"].bias + p["rest"][0].content ** 2

    grads = tape.grad(f)({"layer": Layer(np.ones(2), 3.0), "rest": [Box(4.0), None, 5.0]})
    assert (grads["layer"].weight.tolist(), grads["layer"].bias) == ([3, 3], 2)
    assert [grads["rest"][0].content, *grads["rest"][1:]] == [8, None, 0]


def test_argnums_choose_and_order_the_gradients():
    def f(a, label, b, *, power):
        assert label == "text"
        return a * b**power

    assert tape.grad(f, 2)(2.0, "text", 3.0, power=2) == 12
    assert tape.grad(f, (-1, 0))(2.0, "text", 3.0, power=2) == (12, 9)
    assert tape.grad(f, [0])(2.0, "text", 3.0, power=2) == (9,)


def test_argnums_may_be_a_numpy_integer():
    assert tape.grad(tape.multiply, np.int64(1))(2.0, 3.0) == 2


def test_aux_is_passed_along():
    def f(x):
        return x * x, {"double": 2 * x, "note": "text"}

    aux = {"double": 6, "note": "text"}
    assert tape.grad(f, has_aux=True)(3.0) == (6, aux)
    assert tape.value_and_grad(f, has_aux=True)(3.0) == ((9, aux), 6)
    assert tape.vjp(f, 3.0, has_aux=True)[::2] == (9, aux)


def test_numpy_in_gives_numpy_out_and_a_tensor_gives_tensors():
    f = tape.value_and_grad(lambda x, y: tape.sum(x * y))
    array, tensor = np.float32([1, 2]), tape.asarray([3.0, 4.0])
    for args in (array, array), (2.0, 3):
        assert [*map(type, f(*args))] == [np.ndarray] * 2
    for args in (array, tensor), (tensor, 2.0), (tape.Variable(array), array):
        assert [*map(type, f(*args))] == [tape.Tensor] * 2
    with tape.GradientTape():
        assert [*map(type, f(array, array))] == [tape.Tensor] * 2
    assert f(array, tensor)[1].dtype == np.float32


def test_numpy_results_are_the_callers_own():
    a, b = tape.grad(lambda a, b: (a + b).sum(), (0, 1))(np.zeros(2), np.zeros(2))
    a += 1
    assert (a.tolist(), b.tolist()) == ([2, 2], [1, 1])


def test_scipy_minimises_with_it():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    start, both = np.linspace(-1, 1, 4), tape.value_and_grad(rosenbrock)
    assert_allclose(both(start)[1], scipy.optimize.rosen_der(start))
    assert_allclose(scipy.optimize.minimize(both, start, jac=True, method="L-BFGS-B").x, 1, 1e-4)


def test_derivatives_of_any_order():
    def f(x):
        return tape.exp(x) * tape.sin(x)

    for order in range(1, 7):
        f = tape.grad(f)
        assert f(0.3) == pytest.approx(((1 + 1j) ** order * np.exp(0.3 + 0.3j)).imag)


def test_an_inner_derivative_is_not_confused_with_an_outer_one():
    assert tape.grad(lambda x: x * tape.grad(lambda y: x + y)(x))(3.0) == 1
    assert tape.grad(lambda x: x * tape.grad(lambda y: x * y)(x))(3.0) == 6


@pytest.mark.parametrize("make", [tape.asarray, tape.Variable])
@pytest.mark.filterwarnings("ignore:this uses a variable")
def test_other_uses_of_an_arguments_value_do_not_count(make):
    x = make(3.0)
    assert tape.grad(lambda a: a * x)(x) == 3
    assert tape.grad(lambda a, b: a * b * b, (0, 1))(x, x) == (9, 18)


@pytest.mark.filterwarnings("ignore:this uses a variable")
def test_a_tape_differentiates_a_transform_and_the_reverse():
    w = tape.Variable(2.0)
    with tape.GradientTape() as t:
        slope = tape.grad(lambda x: x**3 * w)(w)
    assert t.gradient(slope, w) == 36

    def inner_slope(x):
        with tape.GradientTape() as t:
            t.watch(x)
            y = x**3
        return t.gradient(y, x)

    assert tape.grad(inner_slope)(2.0) == 12


def test_python_control_flow_follows_the_values():
    def f(x):
        while x < 10:
            x = x * x
        return x

    assert [tape.grad(f)(x) for x in (2.0, 4.0, 20.0)] == [32, 8, 1]


@pytest.mark.parametrize("f", [lambda x: 1.0, lambda x: 0, lambda x: tape.stop_gradient(x).sum()])
def test_an_unused_argument_gets_zeros(f):
    assert_array_equal(tape.grad(f)(np.ones(2, "f4")), np.zeros(2, "f4"), strict=True)


def test_a_path_that_was_cut_is_an_error_unless_there_is_another():
    with pytest.raises(tape.UnconnectedError, match=r"\.item\(\) \(test_reverse.py"):
        tape.grad(lambda x: math.sin((2 * x).item()))(1.0)
    with pytest.raises(tape.UnconnectedError, match=r"args\[1\].*\.numpy\(\)"):
        tape.vjp(lambda x, y: x * y.numpy(), 1.0, 2.0)[1](1.0)
    assert tape.grad(lambda x: x * x.item())(3.0) == 3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tape.grad(tape.sin)(np.ones(2)), r"scalar result, not one of shape \(2,\)"),
        (lambda: tape.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: tape.grad(lambda x: None)(1.0), "scalar result"),
        (lambda: tape.grad(lambda x: x * 1j)(1.0), "real floating-point"),
        (lambda: tape.grad(lambda x: x > 0)(1.0), "real floating-point"),
        (lambda: tape.grad(tape.sin, has_aux=True)(1.0), "pair"),
        (lambda: tape.grad(3.0), "grad needs a function"),
        (lambda: tape.vjp(3.0, tape.sin), "vjp needs a function"),
        (lambda: tape.grad(tape.sin, 1)(1.0), "argnums"),
        (lambda: tape.grad(tape.sin, "x")(1.0), "argnums"),
        (lambda: tape.grad(tape.sum)({"n": np.arange(2)}), r"args\[0\]\['n'\] has the dtype int"),
        (lambda: tape.grad(tape.sum)([1.0, "text"]), r"args\[0\]\[1\]"),
        (lambda: tape.vjp(tape.sin, np.ones(2))[1](np.ones(3)), r"shape \(3,\), not \(2,\)"),
        (lambda: tape.vjp(lambda x: (x, x), 1.0)[1]([1.0]), "structure"),
    ],
)
def test_bad_input_is_explained(mistake, message):
    with pytest.raises(tape.TapeError, match=message) as caught:
        mistake()
    assert caught.value.location.filename == __file__
    assert type(tape.grad(tape.sin)(0.0)) is np.ndarray  # no recording was left open


def test_vjp_pulls_back_many_times_at_the_values_it_was_given():
    a = np.array([1.0, 2.0])
    value, pull_back = tape.vjp(
        lambda a, b: {"product": a * b, "same": a, "at": a.argmax()}, a, 3.0
    )
    assert (value["product"].tolist(), value["at"]) == ([3, 6], 1)
    a[:] = value["same"][:] = 0
    for weight in 1.0, 2.0:
        for_a, for_b = pull_back({"product": np.full(2, weight), "same": np.ones(2), "at": None})
        assert (for_a.tolist(), for_b) == ([3 * weight + 1] * 2, 3 * weight)


def labelled(x):
    return pytest.importorskip("xarray").DataArray(x, dims="i").sum()


def with_units(x):
    return pytest.importorskip("pint").Quantity(x.sum(), "m")


class OtherArray:
    def __init__(self, x):
        self.data = x.sum()

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.data, dtype)


def on_a_tape(f, x):
    with tape.GradientTape() as t:
        y = f(x := tape.Variable(x))
    return t.gradient(y, x, unconnected="zero")


@pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")
@pytest.mark.parametrize("wrap", [labelled, with_units, OtherArray])
@pytest.mark.parametrize(
    "differentiate",
    [
        lambda f, x: tape.grad(f)(x),
        lambda f, x: tape.vjp(lambda x: {"y": f(x)}, x),
        lambda f, x: tape.jvp(f, [x], [x]),
        lambda f, x: tape.jacobian(f)(x),
        on_a_tape,
    ],
)
def test_a_result_inside_another_library_s_array_is_refused(wrap, differentiate):
    with pytest.raises(tape.ConversionError, match="Return the tensor itself"):
        differentiate(lambda x: wrap(3 * x), np.ones(2))


def test_a_result_that_is_taken_out_of_its_wrapper_has_its_gradient():
    assert tape.grad(lambda x: labelled(3 * x).data + with_units(x).magnitude)(
        np.ones(2)
    ).tolist() == [4, 4]
    assert tape.grad(lambda x: OtherArray(np.ones(2)))(1.0) == 0
