"""Writes reach what they would in NumPy, whichever way they take to avoid a copy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape

BIG = np.arange(40.0 * 30 * 8).reshape(40, 30, 8)


def random_view(rng, x):
    for _ in range(rng.integers(1, 4)):
        match rng.integers(4):
            case 0 if x.ndim > 1:
                x = x[(slice(None),) * rng.integers(x.ndim) + (rng.integers(-1, 1),)]
            case 1:
                x = x.T
            case _:
                start = rng.integers(len(x))
                x = x[start : start + rng.integers(1, 30)][:: rng.choice([1, 2, -1])]
    return x


@pytest.mark.parametrize("seed", range(6))
def test_many_views_see_each_write(seed):
    def run(x):
        rng = np.random.default_rng(seed)
        views = [
            x.reshape(-1),
            x.T,
            *x[:12],
            *x.T,
            *[random_view(rng, x[:, 1:]) for _ in range(20)],
        ]
        for step in range(40):
            view = views[rng.integers(len(views))]
            view[rng.integers(len(view))] = -step
            view += step % 3
            views.append(random_view(rng, view[..., :-1] if view.shape[-1] > 1 else view))
            yield from (np.array(y) for y in (x, *views[::5]))

    for actual, expected in zip(run(tape.asarray(BIG)), run(BIG.copy())):
        assert_array_equal(actual, expected)


def through_views(x, i):
    x = x * 1
    flat, rows = x.reshape(-1), x[1:]
    flat[3] = flat[4] * x[2, 2, 2]
    flat[5:7] = flat[8:10] ** 2
    rows[2].T[3, 4] = flat[3] * 2
    x[i][2] = rows[0, 0] * x[i, 1]
    picked = x[:, i]
    picked *= flat[5]
    x[i, :, i] = picked[:30, 0]
    x[5:7, [1, 1, -29], None] = picked[:3, None]
    x[5:9:2, [3, 2, 3]] = picked[:3]
    np.add.at(x, ([1, 1, 7], slice(2, 4)), picked[:2])
    np.add.at(x, 3, flat[9])
    return (np.sin(x) * BIG).sum() + picked.sum() + flat[3]


@pytest.mark.parametrize("mode", [lambda f: f, tape.function])
def test_the_gradient_of_writes_through_views(mode):
    x, direction = np.random.default_rng(0).normal(size=(2, *BIG.shape))
    value, gradient = mode(tape.value_and_grad(through_views))(x, tape.asarray(3))
    ahead, behind = (through_views(x + h * direction, 3) for h in (1e-6, -1e-6))
    assert_allclose(value, through_views(x, 3))
    assert_allclose(np.vdot(gradient, direction), (ahead - behind) / 2e-6, rtol=1e-6)


def test_a_view_that_a_compiled_function_picks_is_still_one():
    x = tape.zeros((3, 2)) + 0
    row = tape.function(lambda x, i: x[i])(x, tape.asarray(1))
    row += 1
    assert_array_equal(x, [[0, 0], [1, 1], [0, 0]])


def test_a_long_chain_of_views():
    views = [tape.arange(4.0)]
    for _ in range(3001):
        views.append(views[-1][::-1])
    views[-1][0] = 9.0
    assert_array_equal(views[0], [0, 1, 2, 9])
    assert_array_equal(views[1001], [9, 2, 1, 0])


def test_a_backward_pass_leaves_the_gradient_that_it_was_given():
    def f(x):
        y = x * 1
        y[0] = y[1]
        y[[2]] = y[[3]]
        return y

    seed = tape.ones(500) + 0
    (gradient,) = tape.vjp(f, tape.ones(500))[1](seed)
    assert_array_equal(gradient[:5], [0, 2, 0, 2, 1])
    assert_array_equal(seed, 1)


@pytest.mark.parametrize("mode", [lambda f: f, tape.function])
def test_a_large_variable_changes_in_place_unless_its_value_is_held(mode):
    v, expected = tape.Variable(BIG), BIG.copy()

    @mode
    def step(i):
        v[:, i] = v[:, i - 1] + 1
        v[0, 0] = 5.0
        return v[:, :, 0].sum()

    held = v.copy()
    for i in 1, 2, 3:
        address = v._data.ctypes.data
        expected[:, i], expected[0, 0] = expected[:, i - 1] + 1, 5.0
        assert step(tape.asarray(i)) == expected[:, :, 0].sum()
        assert (v._data.ctypes.data == address) == (i > 1)
    assert_array_equal(v, expected)
    assert_array_equal(held, BIG)


def test_a_compiled_call_that_fails_after_a_write_in_place_makes_it_just_once():
    def run(mode):
        v, w = tape.Variable(BIG), tape.Variable(BIG)

        @mode
        def step(rows, shift):
            v[rows] += shift
            v[-1] -= 1.0
            w[rows] *= 2.0
            return tape.arange(100.0)[v[0, 0, 0].astype(int)]

        assert step(tape.asarray([0, 2]), 1.0) == 1
        for rows in [0, 3], [3, 40]:
            with pytest.raises(tape.IndexingError):
                step(tape.asarray(rows), 1000.0)
        return v.numpy(), w.numpy()

    assert_array_equal(run(tape.function), run(lambda f: f))


def test_pieces_of_different_dtypes_are_assembled():
    keys = ((0, 1, None),), ((1, 3, None),)
    total = tape.execute("Assemble", np.array([0.5]), np.array([1, 2]), shape=(4,), keys=keys)
    assert_array_equal(total, [0.5, 1, 2, 0])
