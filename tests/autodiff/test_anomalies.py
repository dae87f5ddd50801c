"""`detect_anomaly` blames the op whose NaN or infinity matters, and no other."""

import gc
import inspect
import threading
import weakref

import numpy as np
import pytest

import tape

X = np.array([4.0, -1.0, 0.0])


def anomaly(f, *args):
    with pytest.raises(tape.AnomalyError) as caught, tape.detect_anomaly():
        result = f(*args)  # noqa: F841
    return caught.value


def test_the_op_its_line_and_its_input_are_named():
    line = inspect.currentframe().f_lineno + 3

    def f(x):
        roots = np.sqrt(x)
        return (roots * 2).sum()

    error = anomaly(tape.grad(f), X)
    assert str(error) == (
        f"Sqrt made nan, which reaches the result (test_anomalies.py:{line}). "
        "At [1], its input was -1.0."
    )
    np.testing.assert_array_equal(error.inputs[0], X)
    assert isinstance(error, FloatingPointError)


@pytest.mark.parametrize("finish", [lambda y: y, float, tape.Tensor.item, tape.Tensor.numpy])
def test_a_result_without_a_gradient(finish):
    assert anomaly(lambda: finish(np.log(tape.asarray(X)).sum())).op_name == "Log"


def test_a_gradient_is_blamed_on_the_forward_line():
    w, line = tape.Variable(abs(X)), inspect.currentframe().f_lineno + 2
    with pytest.raises(tape.AnomalyError) as caught, tape.detect_anomaly():
        with tape.GradientTape() as t:
            y = np.sqrt(w * 2).sum()
        t.gradient(y, w)
    assert str(caught.value) == (
        f"the gradient of Sqrt made inf, which reaches a gradient (test_anomalies.py:{line + 1}). "
        "At [2], its input was 0.0."
    )


def test_under_vmap():
    error = anomaly(tape.vmap(tape.grad(np.sqrt)), abs(X))
    assert error.op_name == "Sqrt" and str(error).endswith("At [2], its input was 0.0.")


def test_inside_a_tape_s_block():
    w = tape.Variable(X)
    with tape.GradientTape() as t:
        assert anomaly(np.sqrt, w).op_name == "Sqrt"
        with tape.detect_anomaly():
            y = w * w
    np.testing.assert_array_equal(t.gradient(y, w), 2 * X)


def test_an_unselected_branch_is_no_alarm():
    with tape.detect_anomaly():
        grad = tape.grad(lambda x: np.where(x > 0, np.log(x), 0.0).sum())(X)
        logs = np.log(tape.asarray(X))
        masked = np.where(X > 0, logs, 0.0)
    assert type(grad) is np.ndarray and grad.tolist() == [0.25, 0, 0] and masked[1] == 0


def test_what_reaches_neither_result_nor_gradient_is_no_alarm():
    w = tape.Variable(X)
    with tape.detect_anomaly():
        with tape.GradientTape() as t:
            unused = np.log(w)
            y = (w * w).sum() + np.exp(-1 / abs(w)).sum() * 0
        assert np.isfinite(t.gradient(y, w)).all()
    assert np.isnan(unused[1])


def test_a_masked_nan_is_not_blamed_for_another():
    def f(x):
        masked = np.sqrt(x)  # bad at [1]
        selected = 1 / x  # bad at [2]
        return (masked + selected)[::2].sum()

    assert anomaly(tape.grad(f), X).op_name == "Divide"


def test_an_op_is_blamed_for_its_own_nan_though_it_was_given_another():
    assert anomaly(lambda: np.sqrt(1 / tape.asarray(X))[:2]).op_name == "Sqrt"


def test_an_overflow_is_blamed_for_the_nan_that_follows():
    def f(x):
        big = np.exp(x * 1000)
        return (big / big.sum()) @ np.ones(3)

    assert "Exp made inf" in str(anomaly(tape.grad(f), X))


def test_a_nan_from_outside_is_reported_where_it_came_in():
    error = anomaly(tape.grad(lambda x: (x * np.array([1, np.nan, 1])).sum()), X)
    assert "Multiply was given nan from outside the block" in str(error)


def test_an_infinity_from_outside_may_be_meant():
    with tape.detect_anomaly():
        scores = np.where(X > 0, tape.asarray(X), -np.inf)
    assert anomaly(lambda: scores - scores).op_name == "Subtract"


def test_compiled_functions_are_looked_into():
    f = tape.function(lambda x: np.tanh(np.log(x)).sum())
    f(abs(X) + 1)
    assert anomaly(f, X).op_name == "Log"


def test_a_variable_is_not_spoilt():
    w = tape.Variable(X)
    assert "reaches a variable" in str(anomaly(lambda: w.assign_sub(np.sqrt(w))))
    np.testing.assert_array_equal(w, X)


def test_a_rule_in_numpy_is_blamed():
    @tape.custom_gradient
    def careless(x):
        return x, lambda grad: np.full(3, np.nan)

    error = anomaly(tape.grad(lambda x: careless(x * 2).sum()), X)
    assert str(error).startswith("the gradient of careless made nan")


def test_it_ends_with_its_block_and_keeps_to_its_thread():
    results = []
    with tape.detect_anomaly():
        thread = threading.Thread(target=lambda: results.append(tape.sqrt(X).numpy()))
        thread.start()
        thread.join()
    anomaly(tape.sqrt, X)
    assert np.isnan([results[0][1], tape.sqrt(X).numpy()[1]]).all()


def test_harmless_values_are_not_kept():
    with tape.detect_anomaly():
        x = tape.asarray(X)
        array = weakref.ref(x._data)
        np.where(x > 0, np.log(x), 0.0)
        del x
        gc.collect()
        assert array() is None


def test_values_on_a_device_are_not_passed_over_in_silence():
    x = tape.asarray([-1.0], device=tape.devices.Async())
    with pytest.warns(UserWarning, match="on a device"), tape.detect_anomaly():
        tape.log(x)
