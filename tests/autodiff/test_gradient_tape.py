"""`GradientTape`."""

import collections
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape


def last_line():
    return inspect.currentframe().f_back.f_lineno - 1


def test_variables_are_watched_on_use_and_tensors_on_request():
    w, x = tape.Variable([0.1, 0.2, 0.3]), tape.asarray([1.0, 2.0, 3.0])
    with tape.GradientTape() as t:
        t.watch(x)
        loss = np.sum(np.tanh(w * x))
    dw, dx = t.gradient(loss, [w, x])
    slope = np.cosh(w.numpy() * x.numpy()) ** -2
    assert_allclose(dw, slope * x.numpy())
    assert_allclose(dx, slope * w.numpy())


def test_variables_can_be_left_unwatched():
    a, b = tape.Variable(2.0), tape.Variable(3.0)
    with tape.GradientTape(watch_variables=False) as t:
        t.watch({"only": a})
        y = a * tape.square(b)
    assert [op.name for op in t.records] == ["Multiply"]
    assert t.gradient(y, [a, b], unconnected="none") == [9, None]


def test_records_show_each_op_that_used_a_tracked_value():
    w = tape.Variable(np.ones((2, 3)))
    with tape.GradientTape() as t:
        constant = tape.exp(tape.ones(3))
        y = np.sum(w * constant, axis=1)
        line = last_line()
        (y > 0) * 2.0
    product, total, comparison = t.records
    assert (product.name, total.name, comparison.name) == ("Multiply", "Sum", "Greater")
    assert [x.shape for x in product.inputs + total.outputs] == [(2, 3), (3,), (2,)]
    assert [product.needs_gradient(i) for i in range(2)] == [True, False]
    assert_array_equal(product.inputs[1], constant)
    assert total.attrs == {"axis": 1, "keepdims": False}
    assert product.location == total.location == (__file__, line)
    assert f"test_gradient_tape.py:{line}" in repr(total)


def test_a_value_that_was_not_kept_has_a_shape_and_a_dtype_only():
    with tape.GradientTape() as t:
        tape.exp(tape.Variable(np.zeros(3, np.float32)))
    (x,), (y,) = t.records[0].inputs, t.records[0].outputs
    assert (x.shape, x.dtype, y.tolist()) == ((3,), np.float32, [1, 1, 1])
    assert "not kept" in repr(x)
    for use in tape.Tensor.numpy, tape.sin, tape.sum, tape.Variable, lambda x: x[0]:
        with pytest.raises(tape.GradientError, match="not kept"):
            use(x)


def test_gradients_come_in_the_structure_of_the_sources():
    Pair = collections.namedtuple("Pair", "left right")
    a, b = tape.Variable(2.0), tape.Variable(3.0)
    with tape.GradientTape() as t:
        y = a * b
    grads = t.gradient(y, {"z": Pair(a, [b]), "a": (a, None)})
    assert grads == {"z": Pair(3, [2]), "a": (3, None)}
    assert [*grads] == ["z", "a"]
    assert type(grads["z"]) is Pair


def test_a_gradient_has_its_sources_shape_and_dtype():
    sources = [tape.Variable(np.ones(s, t)) for s, t in [((), "f2"), ((2, 1), "f4"), (3, "c8")]]
    with tape.GradientTape() as t:
        y = sources[0] * np.ones(3) * sources[1] * sources[2]
    for grad, x in zip(t.gradient(y, sources), sources):
        assert_array_equal(grad, np.full(x.shape, 6 / x.size, x.dtype), strict=True)


def test_targets_are_summed_with_their_weights():
    w = tape.Variable([1.0, 2.0])
    with tape.GradientTape(persistent=True) as t:
        squares, total = w * w, w.sum()
    assert t.gradient(squares, w).tolist() == [2, 4]
    assert t.gradient([squares, total, squares], w).tolist() == [5, 9]
    assert t.gradient(squares, w, np.array([10, 0])).tolist() == [20, 0]
    assert t.gradient(squares, w, [10, 0]).tolist() == [20, 0]
    assert t.gradient({"a": squares, "b": total}, w, {"b": 10, "a": None}).tolist() == [12, 14]


def test_a_source_may_be_a_target_an_intermediate_or_repeated():
    w = tape.Variable(3.0)
    with tape.GradientTape(persistent=True) as t:
        middle = w * w
        y = middle * w
    assert t.gradient(y, [y, middle, w, middle]) == [1, 3, 27, 3]
    assert t.gradient([y, middle], middle) == 4
    assert t.gradient(w, w) == 1


def test_a_value_may_be_watched_after_a_stop():
    w = tape.Variable(3.0)
    with tape.GradientTape() as t:
        frozen = tape.stop_gradient(w)
        t.watch(frozen)
        y = frozen * frozen * w
    assert t.gradient(y, [frozen, w]) == [18, 9]


def test_a_tape_gives_one_gradient_until_it_is_reset():
    w = tape.Variable(3.0)
    with tape.GradientTape() as t:
        y = w * w
    assert t.gradient(y, w) == 6
    assert t.records == []
    with pytest.raises(tape.GradientError, match="persistent=True"):
        t.gradient(y, w)
    t.reset()
    with t:
        y = w * w * w
    assert t.gradient(y, w) == 27


def test_a_tape_may_be_entered_again_but_not_twice_at_once():
    w = tape.Variable(3.0)
    with tape.GradientTape() as t:
        y = w * w
        with pytest.raises(tape.GradientError, match="already recording"), t:
            pass
    with t:
        y = y * w
    assert t.gradient(y, w) == 27


def test_stop_recording_pauses_one_tape():
    w = tape.Variable(3.0)
    with tape.GradientTape() as outer, tape.GradientTape() as inner:
        with outer.stop_recording(), outer.stop_recording():
            square = w * w
        y = square * w
    assert (outer.gradient(y, w), inner.gradient(y, w)) == (9, 27)


def test_an_exception_ends_the_recording():
    w = tape.Variable(3.0)
    with pytest.raises(KeyError), tape.GradientTape() as t, t.stop_recording():
        raise KeyError
    assert float(w * w) == 9
    assert t.records == []


def test_nested_tapes_give_higher_derivatives():
    w = tape.Variable(2.0)
    with tape.GradientTape() as third:
        with tape.GradientTape() as second:
            with tape.GradientTape() as first:
                y = w**4
            y = first.gradient(y, w)
        y = second.gradient(y, w)
    assert third.gradient(y, w) == 48


def test_a_persistent_tape_records_its_own_backward_pass():
    w = tape.Variable(2.0)
    with tape.GradientTape(persistent=True) as t:
        slope = t.gradient(w**4, w)
    assert (slope, t.gradient(slope, w)) == (32, 48)


def test_an_outer_tape_follows_the_output_gradients():
    w, weight = tape.Variable(3.0), tape.Variable(5.0)
    with tape.GradientTape() as outer:
        with tape.GradientTape() as inner:
            y = w * w
        slope = inner.gradient(y, w, weight)
    assert outer.gradient(slope, [w, weight]) == [10, 6]


def test_an_unconnected_source_gives_what_is_asked_for():
    used, unused = tape.Variable(3.0), tape.Variable(np.ones(2, np.float32), name="bias")
    with tape.GradientTape(persistent=True) as t:
        y = used * used
    with pytest.raises(tape.UnconnectedError, match="does not depend on 'bias'"):
        t.gradient(y, [used, unused])
    assert t.gradient(y, unused, unconnected="none") is None
    assert_array_equal(t.gradient(y, unused, unconnected="zero"), np.zeros(2, "f4"), strict=True)


@pytest.mark.parametrize(
    ("cut", "cause"),
    [
        (lambda w: w.argmax() * 1.0, "ArgMax"),
        (lambda w: w.astype(int) * 1.0, "AsType"),
        (lambda w: tape.stop_gradient(w), "StopGradient"),
        (lambda w: tape.asarray(w.numpy()), r"\.numpy\(\)"),
        (lambda w: tape.asarray(w.sum().item()), r"\.item\(\)"),
    ],
)
def test_the_end_of_a_path_is_named(cut, cause):
    w = tape.Variable([1.0, 2.0])
    with tape.GradientTape() as t:
        y = cut(w)
    place = rf"\(test_gradient_tape.py:{cut.__code__.co_firstlineno}\)"
    with pytest.raises(
        tape.UnconnectedError, match=rf"sources\['w'\].* ends at {cause} {place}[^(]*$"
    ):
        t.gradient(y, {"w": w})


def test_a_forgotten_watch_and_a_late_target_are_named():
    w, x = tape.Variable(1.0), tape.asarray(2.0)
    with tape.GradientTape() as t:
        y = w * x
    with pytest.raises(tape.UnconnectedError, match="not watched"):
        t.gradient(y, x)
    with pytest.raises(tape.UnconnectedError, match="computed outside the tape's block"):
        t.gradient(y * 2, w)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda t, y, w: t.gradient(y, tape.Variable(1)), tape.DTypeError),
        (lambda t, y, w: t.gradient(y, np.ones(2)), tape.DTypeError),
        (lambda t, y, w: t.gradient("loss", w), tape.DTypeError),
        (lambda t, y, w: t.gradient(y, w, np.array(["1", "2"])), tape.DTypeError),
        (lambda t, y, w: t.gradient(None, w), tape.UnconnectedError),
        (lambda t, y, w: t.gradient(y, [w, tape.Variable(1.0)]), tape.UnconnectedError),
        (lambda t, y, w: t.gradient(y, w, np.ones(3)), tape.ShapeError),
        (lambda t, y, w: t.gradient([y, y], w, [np.ones(2)]), tape.ArgumentError),
        (lambda t, y, w: t.gradient(y, w, unconnected="zeros"), tape.ArgumentError),
        (lambda t, y, w: t.watch(tape.asarray([1, 2])), tape.DTypeError),
        (lambda t, y, w: t.watch(np.ones(2)), tape.DTypeError),
    ],
)
def test_bad_input_leaves_the_tape_usable(mistake, error):
    w = tape.Variable([1.0, 2.0])
    with tape.GradientTape() as t:
        y = w * w
    with pytest.raises(error):
        mistake(t, y, w)
    assert t.gradient(y, w).tolist() == [2, 4]
