"""`execute`, attrs, and Python scalars as operands."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tape

X = np.arange(6.0).reshape(2, 3)


def test_an_op_runs_by_name():
    assert_array_equal(tape.execute("MatMul", X, X, transpose_a=True), X.T @ X)
    assert_array_equal(tape.execute("Add", X, 1), X + 1)


@pytest.mark.parametrize("dtype", ["float32", np.float32, np.dtype("float32")])
def test_a_dtype_is_an_attr_in_any_spelling(dtype):
    assert tape.execute("AsType", X, dtype=dtype).dtype == np.float32


@pytest.mark.parametrize("sequence", [list, np.array])
def test_attrs_are_copied(sequence):
    w, axes = tape.Variable(X), sequence([1, 0])
    with tape.GradientTape() as t:
        y = tape.execute("Transpose", w, axes=axes)
    axes[:] = [0, 1]
    assert t.records[0].attrs == {"axes": (1, 0)}
    with pytest.raises(TypeError):
        t.records[0].attrs["axes"] = (0, 1)
    assert_array_equal(t.gradient(y, w, X.T), X)


def test_an_unknown_op_is_answered_with_a_near_one():
    with pytest.raises(tape.RegistryError, match="Did you mean 'MatMul'"):
        tape.execute("matmul", X, X)


@pytest.mark.parametrize(
    ("name", "count", "attrs"),
    [
        ("Add", 1, {}),
        ("Add", 2, {"axis": 0}),
        ("Sum", 2, {}),
        ("Sum", 1, {"axes": 0}),
        ("Sum", 1, {"axis": {0}}),
        ("Reshape", 1, {}),
        ("Reshape", 1, {"shape": None}),
        ("Transpose", 1, {"axes": 1}),
        ("AsType", 1, {}),
        ("Slice", 1, {"key": 0}),
        ("Slice", 1, {"key": (False, True)}),
        ("Slice", 1, {"key": ("row",)}),
        ("Gather", 1, {}),
        ("Concat", 0, {}),
    ],
)
def test_a_wrong_call_is_refused(name, count, attrs):
    with pytest.raises(tape.TapeError):
        tape.execute(name, *[X] * count, **attrs)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "complex64"])
@pytest.mark.parametrize("scalar", [True, 2, 0.1, 1j, np.float64(0.1), np.int16(2)], ids=repr)
def test_python_scalars_are_weak_and_numpy_scalars_are_not(dtype, scalar):
    array = np.array([1, 3], dtype)
    assert_array_equal(tape.asarray(array) + scalar, array + scalar, strict=True)
    assert_array_equal(scalar + tape.asarray(array), array + scalar, strict=True)


def test_a_result_is_never_weak():
    for two in tape.add(1.0, 1.0), tape.asarray(2.0), tape.stop_gradient(2.0), tape.sum(2.0):
        assert (two * np.float32(1)).dtype == np.float64


def test_the_sign_of_a_scalar_zero_is_kept():
    one = tape.asarray(1.0)
    assert [(one / zero).item() for zero in (0.0, -0.0, 0)] == [np.inf, -np.inf, np.inf]


@pytest.mark.parametrize("number", [-1, 300, 2**63, 2**70])
def test_an_int_beyond_the_dtype_compares_but_does_not_add(number):
    array = np.uint8([0, 44, 255])
    for compare in operator.lt, operator.eq, operator.ge:
        assert_array_equal(compare(tape.asarray(array), number), compare(array, number))
    if number < 2**64:
        with pytest.raises(OverflowError, match="Add") as caught:
            tape.asarray(array) + number
        assert isinstance(caught.value, tape.TapeError)


def test_an_integer_has_no_negative_power():
    with pytest.raises(tape.ArgumentError, match="Power"):
        tape.asarray([2]) ** -1


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
    ],
)
def test_operators_agree_with_numpy_from_either_side(name):
    combine, a, b = getattr(operator, name), np.array([[7, 2], [3, 5]]), np.array([[2, 3], [1, 4]])
    for left, right in (tape.asarray(a), b), (a, tape.asarray(b)), (a.tolist(), tape.asarray(b)):
        result = combine(left, right)
        assert type(result) is tape.Tensor
        assert_array_equal(result, combine(a, b), strict=True)
