import numpy as np
import pytest

import tape
from tape.testing import GradientCheckError, check_op

X = np.random.default_rng(0).normal(size=(2, 3))


def test_a_right_op_passes_by_name_and_as_a_function(new_op):
    def rule(op, grad):
        a, b = op.inputs
        return grad * b * op.attrs["by"], grad * a * op.attrs["by"]

    def kernel(a, b, *, by):
        return a * b * by

    scaled = new_op(kernel, rule, "Scaled", elementwise=True)
    assert check_op(scaled, X, X[0], by=2.0, reference=kernel) is None
    assert check_op("Scaled", X, 3, by=2.0, order=1) is None


def test_an_op_without_a_gradient(new_op):
    rounded = new_op(np.round, None, "Rounded")
    with pytest.raises(tape.GradientError, match="no gradient rule"):
        check_op(rounded, X)
    tape.not_differentiable("Rounded")
    check_op(rounded, X)


def test_a_wrong_value(new_op):
    with pytest.raises(GradientCheckError, match="Same and the reference disagree"):
        check_op(new_op(np.copy, lambda op, grad: grad, "Same"), X, reference=np.negative)


def test_a_wrong_gradient(new_op):
    with pytest.raises(GradientCheckError, match="the gradient of Same is wrong"):
        check_op(new_op(np.copy, lambda op, grad: -grad, "Same"), X)


def test_a_false_promise_to_be_elementwise(new_op):
    centre = new_op(lambda x: x - x.mean(), lambda op, g: g - g.mean(), elementwise=True)
    with pytest.raises(GradientCheckError, match="under vmap"):
        check_op(centre, X)


def test_a_kernel_that_loses_too_much_in_float32(new_op):
    with pytest.raises(GradientCheckError, match="in float32"):
        check_op(new_op(lambda x: (x + 1e6) - 1e6, lambda op, grad: grad), X, order=1)


def test_a_dtype_may_be_refused_unless_it_is_asked_for(new_op):
    double = new_op(lambda x: x.astype(float, casting="no"), lambda op, grad: grad)
    check_op(double, X, order=1)
    with pytest.raises(TypeError, match="while check_op ran Trial0 in float32"):
        check_op(double, X, order=1, dtypes=["float32"])
