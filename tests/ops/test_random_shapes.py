"""Broadcasting and indexing against NumPy, in values and gradients, on shapes drawn at random."""

import math

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

import tape

SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


def counting(shape):
    """Distinct small integers, so that every sum of products is exact."""
    return np.arange(1.0, math.prod(shape) + 1).reshape(shape)


def sent_back(weights, positions, shape):
    """The gradient of an array of this shape, whose flat `positions` were read."""
    weights, positions = np.broadcast_arrays(weights, positions)
    totals = np.bincount(positions.ravel().astype(int) - 1, weights.ravel(), math.prod(shape))
    return totals.reshape(shape).astype(float)


@seeded(150)
@given(arrays.mutually_broadcastable_shapes(num_shapes=3, max_dims=4, min_side=0, max_side=4))
def test_broadcasting(shapes):
    a, b, c = map(counting, shapes.input_shapes)
    weights = counting(shapes.result_shape)
    value, pull_back = tape.vjp(lambda a, b, c: a * b - c, a, b, c)
    assert_array_equal(value, a * b - c, strict=True)
    for grad, x, partial in zip(pull_back(weights), (a, b, c), (b, a, -1)):
        assert_array_equal(grad, sent_back(weights * partial, x, x.shape), strict=True)


@seeded(100)
@given(SHAPES, SHAPES)
def test_shapes_broadcast_exactly_when_numpys_do(first, second):
    try:
        shape = np.broadcast_shapes(first, second)
    except ValueError:
        with pytest.raises(tape.ShapeError):
            tape.add(np.ones(first), np.ones(second))
    else:
        assert tape.add(np.ones(first), np.ones(second)).shape == shape


@seeded(100)
@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3))
def test_broadcasting_of_products(shapes):
    a, b = map(counting, shapes.input_shapes)
    weights = counting(shapes.result_shape)
    value, pull_back = tape.vjp(tape.matmul, a, b)
    assert_array_equal(value, a @ b, strict=True)
    for_a, for_b = pull_back(weights)
    assert (for_a.shape, for_b.shape) == (a.shape, b.shape)
    assert np.sum(for_a * a**2) == np.sum(weights * (a**2 @ b))
    assert np.sum(for_b * b**2) == np.sum(weights * (a @ b**2))


def check_indexing(x, *keys):
    """Indexes by each key in turn."""

    def read(x):
        for key in keys:
            x = x[key]
        return x

    try:
        expected = np.asarray(read(x))
    except IndexError:
        with pytest.raises(tape.IndexingError):
            read(tape.asarray(x))
        return
    weights = counting(expected.shape)
    (value, _), pull_back = tape.vjp(lambda x: (read(x), read(x)), x)
    assert_array_equal(value, expected, strict=True)
    (grad,) = pull_back((weights, weights))
    assert_array_equal(grad, 2 * sent_back(weights, expected, x.shape), strict=True)


def basic_indices(shape):
    return arrays.basic_indices(shape, allow_newaxis=True)


@seeded(200)
@given(st.data())
def test_basic_indexing(data):
    x = counting(data.draw(SHAPES))
    first = data.draw(basic_indices(x.shape))
    check_indexing(x, first, data.draw(basic_indices(x[first].shape)))


@st.composite
def any_index(draw, shape):
    """Integers, slices, arrays, lists and masks in any mixture. Some are out of range."""
    common = draw(arrays.array_shapes(min_dims=0, max_dims=2, min_side=1, max_side=3))
    items, axis = [], 0
    for kind in draw(st.lists(st.sampled_from("aaalmmis.nb"), min_size=1, max_size=4)):
        size = shape[axis] if axis < len(shape) else 1
        positions = st.integers(-size, max(size - 1, 0) + draw(st.sampled_from([0] * 9 + [1])))
        if kind in "al":
            sizes = [draw(st.sampled_from([n, 1])) for n in common]
            index = draw(
                arrays.arrays(draw(st.sampled_from(["i8", "i1"])), sizes, elements=positions)
            )
            items.append(index if kind == "a" else index.tolist())
        elif kind == "m":
            items.append(draw(arrays.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
        else:
            others = {".": st.just(...), "n": st.none(), "b": st.booleans()}
            items.append(draw({"i": positions, "s": st.slices(size), **others}[kind]))
        axis += items[-1].ndim if kind == "m" else kind in "alis"
    return tuple(items)


@seeded(500)
@given(st.data())
def test_advanced_indexing(data):
    x = counting(data.draw(arrays.array_shapes(min_dims=2, max_dims=4, max_side=4)))
    view = data.draw(st.sampled_from([np.s_[...], np.s_[::-1], np.s_[..., ::2]]))
    check_indexing(x, view, data.draw(any_index(x[view].shape)))


@seeded(200)
@given(st.data())
def test_assignment_to_any_index(data):
    x = counting(data.draw(arrays.array_shapes(min_dims=2, max_dims=4, max_side=4)))
    key = data.draw(any_index(x.shape))

    def write(x, value):
        x = x.copy()
        x[key] = value
        return x

    try:
        value = x.size + counting(x[key].shape)
    except IndexError:
        with pytest.raises(tape.IndexingError):
            write(tape.asarray(x), 0.0)
        return
    result, pull_back = tape.vjp(write, x, value)
    assert_array_equal(result, write(x, value), strict=True)
    grads = np.concatenate(pull_back(x), axis=None)
    assert_array_equal(grads, sent_back(x, result, grads.shape))


@pytest.mark.parametrize(
    "key",
    [
        [],
        ([], [0]),
        (slice(0), [5]),
        [2**40],
        [-(2**63)],
        2**62,
        np.s_[:: 2**62],
        np.s_[-(2**70) : 2**70],
        np.s_[np.int8(1), np.uint64(2) :],
        np.uint64([1, 0]),
        range(2),
        ((0, 1), (2, 0)),
        np.True_,
    ],
    ids=repr,
)
def test_unusual_indices(key):
    check_indexing(counting((2, 3)), key)
