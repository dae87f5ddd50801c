"""Variables: watched on use, and assigned without touching what was recorded."""

import copy
import operator
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tape


def test_assignment_keeps_the_variable_its_shape_and_its_dtype():
    w = tape.Variable([1, 2], np.float32)
    assert w.assign(np.array([3.0, 4.0])).assign_add(1).assign_sub([0.5, 1.5]) is w
    assert_array_equal(w.numpy(), np.float32([3.5, 3.5]), strict=True)
    assert w.assign(0).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow"])
def test_an_in_place_operator_assigns(name):
    update, array = getattr(operator, name), np.float32([[3, 5], [7, 9]])
    w = tape.Variable(array)
    assert update(w, np.array([2.0, 1.0])) is w
    assert_array_equal(w.numpy(), update(array, np.array([2.0, 1.0])), strict=True)


@pytest.mark.parametrize("shape", [(2,), (3, 2), (4, 3, 2)])
def test_an_in_place_matrix_product_must_keep_the_shape(shape):
    array, matrix = np.arange(np.prod(shape), dtype=float).reshape(shape), np.tri(2)
    w = tape.Variable(array)
    w @= matrix
    for narrow in matrix[:, :1], matrix[0]:
        with pytest.raises(tape.ShapeError, match="a variable of shape"):
            w @= narrow
    assert_array_equal(w.numpy(), array @ matrix, strict=True)


@pytest.mark.parametrize("method", ["assign", "assign_add", "assign_sub"])
@pytest.mark.parametrize("value", [[1, 2, 3], [[1, 2], [3, 4]], 0.5, [1j, 2j], "text", None, 300])
def test_a_bad_assignment_changes_nothing(method, value):
    w = tape.Variable([1, 2], np.int8)
    with pytest.raises(tape.TapeError):
        getattr(w, method)(value)
    assert_array_equal(w.numpy(), np.int8([1, 2]), strict=True)


def test_assignment_reaches_no_earlier_reader():
    w = tape.Variable([1.0, 2.0])
    earlier = [tape.asarray(w), w[:], w.reshape(2), copy.copy(w), copy.deepcopy(w), +w, w.real]
    w += 10
    assert [x.tolist() for x in earlier] == [[1, 2]] * len(earlier)


def test_a_gradient_is_taken_at_the_values_that_were_used():
    w = tape.Variable(3.0)
    with tape.GradientTape() as t:
        first = w * w
        w.assign(5.0)
        both = first + w * w
    w.assign(100.0)
    assert t.gradient(both, w) == 6 + 10


def test_assignment_is_not_recorded_and_is_named_if_it_cuts_the_path():
    w, v = tape.Variable(3.0), tape.Variable(0.0)
    with tape.GradientTape() as t:
        v += w
        y = v * v
    assert [op.name for op in t.records] == ["Multiply"]
    with pytest.raises(tape.UnconnectedError, match="assignment to a variable"):
        t.gradient(y, w)


def test_an_integer_variable_is_not_watched():
    step = tape.Variable(1)
    with tape.GradientTape() as t:
        step += 1
        assert float(step * 0.5) == 1
    assert t.records == []


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))]
)
def test_a_copy_is_another_variable(duplicate):
    w = tape.Variable(2.0, name="weight")
    other = duplicate(w).assign_add(1)
    with tape.GradientTape() as t:
        y = w * other
    assert (other.name, len({w, other})) == ("weight", 2)
    assert t.gradient(y, [w, other]) == [3, 2]


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
@pytest.mark.parametrize("use", [lambda v: np.ones(2) @ v, np.sin, lambda v: np.stack([v, v])])
def test_a_tape_warns_of_a_kept_view(compile, use):
    w = tape.Variable(np.eye(2))
    kept = w.T

    def gradient(view):
        with tape.GradientTape() as t:
            loss = (use(view()) @ w).sum()
        return t.gradient(loss, w)

    with pytest.warns(UserWarning, match="view of a variable was taken before") as caught:
        compile(lambda: gradient(lambda: kept))()
    assert caught[0].filename == __file__
    constant = kept.copy()
    with warnings.catch_warnings(action="error"):
        compile(lambda: [gradient(lambda: w.T), gradient(lambda: constant)])()
        use(kept)


def test_a_tape_warns_of_an_outdated_handle():
    w = tape.Variable(1.0)
    anchor = tape.asarray(w)
    w += 1
    with pytest.warns(UserWarning, match="earlier value of a variable"), tape.GradientTape():
        w - anchor
