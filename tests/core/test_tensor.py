"""The ways into and out of a tensor: nothing leaves a tape by accident, and no value changes."""

import copy
import math
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tape
from tape.ops.interop.protocols import IMPLEMENTATIONS


@pytest.mark.parametrize(
    "value",
    [
        True,
        3,
        2.5,
        1j,
        [],
        [[1, 2], [3, 4.5]],
        range(3),
        np.float32(2),
        np.arange(6, dtype=np.int8).reshape(2, 3).T,
        np.arange(3, dtype=np.longdouble),
    ],
    ids=repr,
)
def test_asarray_agrees_with_numpy(value):
    x, expected = tape.asarray(value), np.asarray(value)
    assert (x.shape, x.ndim, x.size) == (expected.shape, expected.ndim, expected.size)
    assert_array_equal(x.numpy(), expected, strict=True)
    assert_array_equal((x * x).numpy(), expected * expected, strict=True)


def test_foreign_byte_order_and_misalignment_are_mended():
    swapped = np.arange(3.0).astype(np.dtype(float).newbyteorder())
    packed = np.array([(0, 0.0), (0, 1.0), (0, 2.0)], "u1, f8")["f1"]
    for array in swapped, packed:
        assert tape.add(array, 1.0).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "value", [b"raw", None, {}, [[1], [1, 2]], np.ma.masked_array([1.0]), np.datetime64("2000")]
)
def test_what_is_no_array_of_numbers_is_refused(value):
    with pytest.raises(tape.DTypeError):
        tape.asarray(value)


def store_in_array(x):
    np.zeros(2)[0] = x


def add_to_array(x):
    array = np.zeros(2)
    array += x


ACCIDENTS = [np.asarray, np.array, float, complex, math.sin, np.min_scalar_type, add_to_array]


@pytest.mark.parametrize(
    "convert", [*ACCIDENTS, lambda x: np.array([x, x]), lambda x: np.union1d(x, x)]
)
def test_a_recorded_tensor_does_not_leave_by_accident(convert):
    x = tape.Variable(2.0)
    with tape.GradientTape() as t:
        y = x * x
        for tracked in x, y:
            with pytest.raises(tape.ConversionError, match=r"\.numpy\(\)|\.item\(\)"):
                convert(tracked)
        convert(tape.asarray(2.0))
        convert(tape.stop_gradient(y))
        with t.stop_recording():
            convert(y)
    convert(y)
    assert t.gradient(y, x) == 4


def test_a_recorded_tensor_cannot_be_stored_in_an_array():
    with tape.GradientTape(), pytest.raises((tape.ConversionError, ValueError)) as caught:
        store_in_array(tape.Variable(2.0))
    assert isinstance(caught.value.__cause__ or caught.value, tape.ConversionError)


def test_an_outer_tape_guards_its_tensors_inside_a_transform():
    w = tape.Variable(2.0)
    with tape.GradientTape(), pytest.raises(tape.ConversionError):
        tape.grad(lambda x: x * float(w))(1.0)


def test_a_recorded_tensor_can_be_looked_at():
    with tape.GradientTape():
        y = tape.Variable(1.5) * 3
        assert (y.item(), y.numpy(), y.tolist(), int(y), bool(y)) == (4.5, 4.5, 4.5, 4, True)
        assert f"{y:.2f}" == "4.50"
        assert "4.5" in str(y)
        assert repr(y) == "Tensor(4.5, dtype=float64)"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, tape.Tensor, lambda x: x.copy()])
def test_a_copy_stays_on_the_tape(duplicate):
    assert tape.grad(lambda x: x * duplicate(x))(3.0) == 6


@pytest.mark.parametrize("convert", [float, int, complex, bool, operator.index, tape.Tensor.item])
def test_several_elements_are_no_number(convert):
    with pytest.raises(tape.TapeError):
        convert(tape.asarray([1, 2]))


def test_a_tensor_is_a_sequence_of_its_rows():
    x = tape.asarray([[1, 2], [3, 4], [5, 6]])
    assert len(x) == 3
    assert [row.tolist() for row in x] == x.tolist()
    assert "abc"[x[0, 1]] == "c"
    for use in len, iter:
        with pytest.raises(TypeError):
            use(x[0, 0])


def test_pickling_keeps_the_value():
    x = tape.asarray(np.arange(6, dtype=np.float32)).reshape(2, 3).T
    assert_array_equal(pickle.loads(pickle.dumps(x)).numpy(), x.numpy(), strict=True)


@pytest.mark.parametrize(
    "make",
    [
        tape.asarray,
        tape.Tensor,
        tape.Variable,
        tape.stop_gradient,
        tape.real,
        tape.conj,
        tape.squeeze,
        tape.permute_dims,
        lambda x: tape.reshape(x, -1),
        lambda x: tape.broadcast_to(x, (2, 4)),
        lambda x: tape.astype(x, x.dtype, copy=False),
        lambda x: tape.concat([x]),
        lambda x: tape.full((4,), x),
        lambda x: tape.sum(x, axis=()),
        lambda x: tape.mean(x, axis=()),
        lambda x: tape.Variable(np.zeros_like(x)).assign(x),
    ],
)
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_tensor_does_not_follow_the_array_that_it_was_made_of(make, dtype):
    array = np.ones(4, dtype)
    x = make(array)
    array[:] = 7
    assert (x.numpy() == 1).all()


@pytest.mark.parametrize("export", [np.asarray, np.array, tape.Tensor.numpy, np.asanyarray])
def test_what_numpy_is_handed_cannot_write_into_a_value(export):
    x = tape.asarray([1.0, 2.0])
    export(x)[:] = 7
    assert x.tolist() == [1, 2]


def test_a_numpy_function_that_we_lack_cannot_write_into_a_tensor(monkeypatch):
    monkeypatch.delitem(IMPLEMENTATIONS, np.putmask)
    x = tape.asarray([1.0, 2.0])
    with pytest.raises(ValueError, match="read-only"):
        np.putmask(x, [True, True], 7.0)
    assert x.tolist() == [1, 2]


def test_copy_false_shares_memory_or_refuses():
    array = np.ones(3)
    assert np.shares_memory(np.asarray(tape.asarray(array, copy=False), copy=False), array)
    with pytest.raises(ValueError, match="copy=False"):
        tape.asarray(array, np.float32, copy=False)


def test_a_record_keeps_its_own_copy_of_numpy_operands():
    w = tape.Variable(np.ones((2, 2)))
    factor, rows, keep = np.array([[2.0, 3], [4, 5]]).T, np.array([0, 0]), np.array([True, False])
    with tape.GradientTape() as t:
        parts = [w * factor, factor @ w, w[rows], w[keep], tape.where(keep, w, 0.0)]
    factor[:], rows[:], keep[:] = 0, 1, [False, True]
    expected = np.sum(
        [[[2, 4], [3, 5]], [[5, 5], [9, 9]], [[2, 2], [0, 0]], [[1, 1], [0, 0]], [[1, 0], [1, 0]]],
        0,
    )
    assert_array_equal(t.gradient(parts, w), expected)


class Unit:
    """A type that tensors do not know, and that answers every operator itself."""

    def answer(self, other):
        return "answered"

    __radd__ = __rmul__ = __rpow__ = __rmatmul__ = __rdivmod__ = __rlshift__ = answer
    __eq__ = __gt__ = answer


@pytest.mark.parametrize("name", ["add", "mul", "pow", "matmul", "lshift", "eq", "lt"])
def test_an_operator_leaves_an_unknown_type_to_its_own_method(name):
    assert getattr(operator, name)(tape.ones(2), Unit()) == "answered"


def test_operators_that_neither_side_knows():
    x = tape.asarray(1.0)
    assert x == pytest.approx(1) and x != pytest.approx(2) and divmod(x, Unit()) == "answered"
    assert (x == object()) is False
    with pytest.raises(TypeError, match="unsupported operand"):
        {} - x
    for target in tape.ones(2), tape.Variable(1.0):
        with pytest.raises(tape.DTypeError):
            target += Unit()


def test_a_wrapper_of_a_tensor_does_its_own_arithmetic():
    pint, xarray = pytest.importorskip("pint"), pytest.importorskip("xarray")
    for f in (
        lambda x: (x * pint.Quantity(x, "m")).magnitude.sum(),
        lambda x: (x * (x * pint.Unit("m"))).magnitude.sum(),
        lambda x: (x * xarray.DataArray(x)).data.sum(),
        lambda x: (x * xarray.DataArray([2.0, 4.0])).sum(),
    ):
        assert tape.grad(f)(np.array([1.0, 2.0])).tolist() == [2, 4]
