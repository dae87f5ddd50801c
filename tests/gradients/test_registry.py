"""A user's ops and rules: `register_op`, `register_gradient` and `override_gradients`."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape

X = np.array([1.0, 2.0])


def slope(f):
    return tape.grad(lambda x: f(x).sum())


@pytest.fixture
def cube():
    return tape.register_op("Cube", lambda x: x**3)


def test_a_numba_kernel_with_a_rule_in_ops_serves_any_order():
    @numba.njit
    def kernel(x, power=2):
        out = np.empty_like(x)
        for i in range(len(x)):
            out[i] = x[i] ** power
        return out

    power = tape.register_op("IntegerPower", kernel)

    @tape.register_gradient("IntegerPower", reads="inputs")
    def rule(op, grad):
        n = op.attrs["power"]
        return (tape.chain(grad, n * power(op.inputs[0], power=n - 1)),)

    assert tape.execute("IntegerPower", X).tolist() == [1, 4]
    assert slope(slope(lambda x: power(x[::-1], power=4)))(X).tolist() == [12, 48]
    with pytest.raises(tape.ArgumentError, match="exponent"):
        power(X, exponent=3)


def test_an_unused_output_gets_zeros_and_an_integer_one_is_not_followed():
    split = tape.register_op("Split", lambda x: (np.sin(x), x.argmax(), np.cos(x)))

    @tape.register_gradient("Split", reads="outputs")
    def rule(op, sine_grad, position_grad, cosine_grad):
        sine, _, cosine = op.outputs
        return sine_grad * cosine - cosine_grad * sine

    assert_allclose(slope(lambda x: split(x)[2] * float(split(x)[1]))(X), -np.sin(X))
    assert_allclose(slope(slope(lambda x: sum(split(x)[::2])))(X), -np.sin(X) - np.cos(X))


def test_a_rule_learns_which_gradients_are_needed_and_need_not_unbroadcast():
    scale, needs = tape.register_op("Scale", np.multiply), []

    @tape.register_gradient("Scale")
    def rule(op, grad):
        needs.append([op.needs_gradient(0), op.needs_gradient(1)])
        return [grad * other for other in op.inputs[::-1]]

    a, b = tape.Variable(np.float32(3)), tape.Variable(X)
    with tape.GradientTape() as t:
        y = scale(a, b)
    assert_array_equal(t.gradient(y, a), np.float32(3), strict=True)
    assert needs == [[True, False]]


def test_attrs_are_copied_and_nothing_that_a_kernel_holds_can_change_a_record():
    held = np.zeros(2)

    def kernel(x, *, weights):
        held[:] = x * weights
        x[:] = -1
        return held

    weigh, weights, w = tape.register_op("Weigh", kernel), np.array([3.0, 4.0]), tape.Variable(X)
    tape.register_gradient("Weigh")(lambda op, grad: grad * op.attrs["weights"])
    with tape.GradientTape() as t:
        y = weigh(w, weights=weights)
    weights[:] = held[:] = 0
    assert [x.tolist() for x in (w, y, t.gradient(y, w))] == [[1, 2], [3, 8], [3, 4]]


def test_a_watched_tensor_cannot_be_an_attr():
    scale = tape.register_op("Scale", lambda x, by: x * np.asarray(by))
    tape.register_gradient("Scale")(lambda op, grad: grad * op.attrs["by"])
    assert scale(X, by=tape.asarray(2.0)).tolist() == [2, 4]
    with pytest.raises(tape.ConversionError, match="attr"):
        slope(lambda x: scale(x, by=x))(X)


def test_a_python_float_takes_the_precision_of_the_other_inputs():
    assert tape.register_op("Plus", np.add)(np.float32([1]), 0.5).dtype == np.float32


def test_infer_gives_shapes_and_is_held_to_them():
    def infer(x, *, times):
        return tape.TensorSpec((2 * x.shape[0],), x.dtype)

    repeat = tape.register_op("Repeated", lambda x, times: np.repeat(x, times), infer)
    assert tape.infer_shapes(lambda x: repeat(x, times=2), X) == tape.TensorSpec((4,))
    assert repeat(X, times=2).tolist() == [1, 1, 2, 2]
    with pytest.raises(tape.ShapeError, match="Repeated"):
        repeat(X, times=3)


@pytest.mark.parametrize("result", [None, (), b"raw", (X, None), {"y": X}])
def test_a_kernel_must_return_arrays(result):
    with pytest.raises(tape.DTypeError, match="Broken"):
        tape.register_op("Broken", lambda x: result)(X)


def test_an_error_in_a_kernel_or_a_rule_keeps_its_type_and_names_the_op(cube):
    with pytest.raises(ZeroDivisionError, match=r"in the kernel of Broken \(test_registry.py"):
        tape.register_op("Broken", lambda x: 1 / 0)(X)
    tape.register_gradient("Cube")(lambda op, grad: 1 / 0)
    with pytest.raises(ZeroDivisionError, match=r"in the gradient of Cube \(test_registry.py"):
        slope(cube)(X)


def test_a_missing_rule_is_an_error_only_if_the_walk_needs_it(cube):
    a, b = tape.Variable(2.0), tape.Variable(3.0)
    with tape.GradientTape(persistent=True) as t:
        cube(b)
        y = cube(a) * b
    assert t.gradient(y, b) == 8
    with pytest.raises(tape.GradientError, match="Cube has no gradient rule") as caught:
        t.gradient(y, a)
    assert caught.value.location == t.records[1].location
    tape.register_gradient("Cube")(lambda op, grad: 3 * grad * op.inputs[0] ** 2)
    assert t.gradient(y, a) == 36


def test_not_differentiable_is_a_deliberate_stop(cube):
    tape.not_differentiable("Cube")
    assert slope(lambda x: cube(x) * x)(X).tolist() == [1, 8]
    with pytest.raises(tape.RegistryError, match="marked as not differentiable"):
        tape.register_gradient("Cube")(lambda op, grad: grad)


def test_a_name_is_taken_once_unless_it_is_replaced(cube):
    tape.register_gradient("Cube")(lambda op, grad: grad)
    for again in (
        lambda: tape.register_op("Cube", np.sin),
        lambda: tape.register_op("Sin", np.sin),
        lambda: tape.register_gradient("Cube")(lambda op, grad: -grad),
        lambda: tape.not_differentiable("Sin"),
    ):
        with pytest.raises(tape.RegistryError, match="replace=True"):
            again()
    assert slope(cube)(X).tolist() == [1, 1]
    tape.register_gradient("Cube", replace=True)(lambda op, grad: -grad)
    assert slope(cube)(X).tolist() == [-1, -1]
    tape.register_op("Cube", np.negative, replace=True)
    assert tape.execute("Cube", X).tolist() == [-1, -2]


def test_a_built_in_rule_can_be_replaced_after_it_has_run():
    assert_allclose(slope(tape.exp)(X), np.exp(X))
    tape.register_gradient("Exp", "inputs", replace=True)(lambda op, grad: grad * op.inputs[0])
    assert_array_equal(slope(tape.exp)(X), X)


@pytest.mark.parametrize("size", [3, 5000])
def test_a_persistent_tape_takes_up_a_replaced_rule(size):
    v = tape.Variable(np.zeros(size))
    with tape.GradientTape(persistent=True) as t:
        y = 2 * np.sin(v)
    assert_array_equal(t.gradient(y, v), 2)
    tape.register_gradient("Sin", replace=True)(lambda op, grad: 7 * grad)
    assert_array_equal(t.gradient(y, v), 14)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: tape.register_op("", np.sin),
        lambda: tape.register_op(np.sin, "Sine"),
        lambda: tape.register_op("Cube", np.sin, infer=(2,), replace=True),
        lambda: tape.register_gradient("Nothing"),
        lambda: tape.register_gradient("Cube", reads="input"),
        lambda: tape.register_gradient("Cube")(None),
        lambda: tape.not_differentiable("Nothing"),
        lambda: tape.override_gradients({"Nothing": print}).__enter__(),
        lambda: tape.override_gradients({"Cube": None}).__enter__(),
    ],
)
def test_a_bad_registration_changes_nothing(cube, mistake):
    with pytest.raises(tape.TapeError):
        mistake()
    tape.register_gradient("Cube")(lambda op, grad: grad)
    assert tape.execute("Cube", X).tolist() == [1, 8]


@pytest.mark.parametrize(
    ("reads", "kept"), [("all", "io"), ("inputs", "i"), ("outputs", "o"), ("nothing", "")]
)
@pytest.mark.parametrize("wanted", ["inputs", "outputs"])
def test_a_rule_can_read_only_what_it_declares(cube, reads, kept, wanted):
    tape.register_gradient("Cube", reads)(lambda op, grad: grad * getattr(op, wanted)[0])
    if wanted[0] in kept:
        assert_array_equal(slope(cube)(X), X if wanted == "inputs" else X**3)
    else:
        with pytest.raises(tape.GradientError, match=r"(?s)`reads`.*gradient of Cube"):
            slope(cube)(X)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda op, grad: (grad, grad), "2 gradients for 1 inputs"),
        (lambda op, grad: (), "0 gradients for 1 inputs"),
        (lambda op, grad: grad.sum(), r"shape \(\) for input 0, of shape \(2,\)"),
        (lambda op, grad: grad[:1], r"shape \(1,\)"),
        (lambda op, grad: grad[:, None] * X, r"shape \(2, 2\)"),
    ],
)
def test_a_wrong_count_or_shape_names_the_op(cube, rule, message):
    tape.register_gradient("Cube")(rule)
    with pytest.raises(tape.GradientError, match=f"the rule of Cube returned {message}"):
        slope(cube)(X)


def test_a_rule_that_gives_none_leaves_its_source_unconnected(cube):
    tape.register_gradient("Cube")(lambda op, grad: [None])
    w = tape.Variable(X)
    with tape.GradientTape() as t:
        y = cube(w)
    with pytest.raises(tape.UnconnectedError, match="returned None"):
        t.gradient(y, w)


def test_a_rule_that_forgets_to_return_is_an_error(cube):
    tape.register_gradient("Cube")(lambda op, grad: None)
    with pytest.raises(tape.GradientError, match="the rule of Cube returned"):
        slope(cube)(X)


@pytest.mark.parametrize("to_numpy", [np.asarray, tape.Tensor.numpy])
def test_a_rule_in_numpy_serves_first_order_only(cube, to_numpy):
    tape.register_gradient("Cube")(lambda op, grad: grad * (3 * to_numpy(op.inputs[0]) ** 2))
    assert slope(cube)(X).tolist() == [3, 12]
    with tape.GradientTape():
        assert slope(cube)(tape.Variable(X)).tolist() == [3, 12]
    with pytest.raises(tape.GradientError, match="gradient of Cube is not written in ops"):
        slope(slope(cube))(X)


def test_an_override_lasts_for_its_block_and_nests():
    def f(x):
        return tape.floor(x) + tape.exp(x - x)

    with tape.override_gradients({"Floor": lambda op, grad: grad}):
        with pytest.raises(KeyError), tape.override_gradients({"Floor": lambda op, grad: -grad}):
            assert slope(f)(X).tolist() == [-1, -1]
            raise KeyError
        assert slope(f)(X).tolist() == [1, 1]
    assert slope(f)(X).tolist() == [0, 0]


def test_an_override_stays_with_what_was_recorded_under_it():
    w, other = tape.Variable(X), tape.Variable(X)
    with tape.GradientTape() as t:
        with tape.override_gradients({"Add": lambda op, grad: [grad * x for x in op.inputs]}):
            inside = w + other
        y = inside + w
    assert t.gradient(y, w).tolist() == [2, 3]


def test_an_override_may_open_an_op_that_is_not_differentiable():
    with tape.override_gradients({"StopGradient": lambda op, grad: 2 * grad}):
        assert slope(tape.stop_gradient)(X).tolist() == [2, 2]


def test_a_late_override_has_only_the_values_that_were_kept():
    w = tape.Variable(X)
    with tape.GradientTape(persistent=True) as t:
        y = tape.sin(w)
    with tape.override_gradients({"Sin": lambda op, grad: grad * op.inputs[0]}):
        assert_array_equal(t.gradient(y, w), X)
    late = tape.override_gradients({"Sin": lambda op, grad: grad * op.outputs[0]})
    with late, pytest.raises(tape.GradientError, match="before the op runs"):
        t.gradient(y, w)
