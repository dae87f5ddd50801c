"""Item assignment and in-place operators, against the same code on NumPy arrays."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

import tape
from tape.ops.basic import aliases
from tape.testing import check_gradients


def writes(key, value=lambda x: x.sum()):
    def program(x):
        y = x * 2
        y[key] = value(x)
        return y

    return program


def masked_add(x):
    y = x * 1
    y[y > 0.5] += x[x > 0.5] ** 2
    return y


def through_a_view(x):
    y = x * 1
    y[0][1] = x[2, 2] ** 2
    y.T[3] *= x[:, 0]
    y.reshape(-1)[5:7] = x[1, :2]
    return y


def seen_by_views(x):
    y = x * 1
    row, flat, other = y[1], y.reshape(-1), y[2]
    y[1, 2] = x[0, 0] ** 3
    row += other
    return flat * row.sum() + other.sum()


def copies_stay_apart(x):
    y = x * 1
    scalar, flat, picked, copied = y[0, 0], y.flatten(), y[[0, 1]], y.T.reshape(-1)
    tail = copied[1:]
    y[...] = 0
    copied[2] = 5
    scalar += 1
    return y.sum() + scalar + flat.sum() + picked.sum() + tail


def ravel_copies_what_is_not_adjacent(x):
    y = x * 1
    for view in y[0, ::2], y[::-1, 0], np.broadcast_to(y[1, 0], 3), (y + 0j).real:
        view.ravel()[0] = 7
    y[2].ravel()[0] = x[0, 0] ** 2
    y.T.ravel("F")[1] = 3
    return y


def parts_of_complex_numbers(x):
    z = x * (1 + 2j)
    seen, row = z.imag, z[1]
    z.real += x**2
    z.real[0] = x[1]
    z.T.imag[1, ::2] *= x[0, 0]
    z[1:].imag[[0, 1], [1, 0]] = x[2, 1] ** 2
    z.real[z.real > 1] = 0.5
    element = z[0, 0]
    part = element.real
    part += 1
    return z.real * z.imag + seen + row.real + element.real * part


def degenerate_copies_and_views(x):
    y = x * 1
    np.roll(y, 1, ())[0] = 7
    np.broadcast_arrays(y, y[0])[0][1] = 5
    element = y[2, 3, ...]
    element *= x[0, 0]
    return y


def recurrence(x):
    y = np.zeros_like(x)
    y[0] = x[0]
    for i in range(1, len(x)):
        previous = y[i - 1]
        y[i] = np.sin(previous) * x[i] + previous
        y[i] += previous
    return y


def overlapping(x):
    y = x * 1
    y[1:] = y[:-1]
    y[:, 1:] += y[:, :-1]
    return y


PROGRAMS = [
    writes(1),
    writes((slice(None, None, -2), -1)),
    writes((..., None, slice(1, 3)), lambda x: x[:1, None, :2]),
    writes([0, 0, 2], lambda x: x**2),
    writes(([0, 2, 0], [1, 1, 1]), lambda x: x[:, 0] ** 3),
    writes((slice(1, None), [3, 3, 0]), lambda x: x[0, :3]),
    writes(([0, 1], None, [1, 2]), lambda x: x[:2, :1]),
    writes(np.array([True, False, True])),
    writes(np.arange(12).reshape(3, 4) % 5 == 0, lambda x: x[:, 1]),
    writes([]),
    writes(([], [9])),
    *[masked_add, through_a_view, seen_by_views, copies_stay_apart, recurrence, overlapping],
    *[ravel_copies_what_is_not_adjacent, degenerate_copies_and_views, parts_of_complex_numbers],
]
X = np.random.default_rng(0).random((3, 4))


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients_are_numpys(program, compile):
    x = tape.asarray(X)
    np.testing.assert_allclose(compile(program)(x).numpy(), program(X), rtol=1e-14)
    np.testing.assert_array_equal(x.numpy(), X)

    def loss(x):
        return np.sum(np.sin(program(x)))

    steps = 1e-6 * np.eye(12).reshape(12, 3, 4)
    slopes = [(loss(X + step) - loss(X - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(compile(tape.grad(loss))(X).ravel(), slopes, atol=1e-6)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_transforms_and_the_checker_follow_writes(program):
    direction = X[::-1]
    slope = (program(X + 1e-6 * direction) - program(X - 1e-6 * direction)) / 2e-6
    for f in program, tape.checkpoint(program):
        np.testing.assert_allclose(tape.jvp(f, (X,), (direction,))[1], slope, atol=1e-6)
        check_gradients(f, X, order=2)
    if program is not masked_add:  # whose shapes depend on values
        batch = np.stack([X, direction])
        np.testing.assert_allclose(tape.vmap(program)(batch), [*map(program, batch)])


def test_a_mapped_value_that_is_written_to_a_shared_tensor_cannot_be_used_outside():
    shared = tape.zeros(2)
    tape.vmap(shared.fill)(np.ones(3))
    with pytest.raises(tape.ConversionError, match="outlive"):
        shared + 1


def test_records_and_copies_keep_the_old_value():
    x = tape.asarray([1.0, 2.0])
    with tape.GradientTape() as t:
        t.watch(x)
        y = x * 3
        y[0] = x[1]
        before, copy = (y * y).sum(), y.copy()
        y[1] = 0.0
    np.testing.assert_array_equal(t.gradient(before, x).numpy(), [0, 2 * 2 + 2 * 6 * 3])
    np.testing.assert_array_equal(copy.numpy(), [2, 6])


def test_a_watched_tensor_is_the_value_that_it_had_when_watched():
    x = tape.asarray([1.0, 2.0])
    with tape.GradientTape() as t:
        t.watch(x)
        x *= 3
        loss = (x * x).sum()
    np.testing.assert_array_equal(t.gradient(loss, x).numpy(), [18, 36])


def test_writes_keep_no_copies():
    def fill(x):
        y = tape.zeros((200, 4000))
        for i in range(1, 200):
            y[i] = tape.sin(y[i - 1]) + x
        return y.sum()

    tracemalloc.start()
    tape.grad(fill)(np.ones(4000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 200 * 4000 * 8


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
def test_a_function_writes_to_its_argument_and_to_its_views(compile):
    @compile
    def clear_first(x):
        x[0] = 0.0

    for _ in range(2):
        x, y = tape.ones(3), tape.ones((2, 3))
        tail = x[:2]
        clear_first(x)
        clear_first(y[1])
        assert (x.tolist(), tail.tolist()) == ([0, 1, 1], [0, 1])
        assert y.tolist() == [[1, 1, 1], [0, 1, 1]]


def test_variables_take_item_assignment():
    w = tape.Variable(np.zeros((2, 2)))
    w[0] += 1
    w[1][0] = 5
    assert w.tolist() == [[1, 1], [5, 0]]
    with tape.GradientTape(), pytest.raises(tape.GradientError, match="view of a variable"):
        w[0] += 1


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        (5, 0.0, tape.IndexingError),
        ([0, 5], 0.0, tape.IndexingError),
        (0, np.ones(3), tape.ShapeError),
        (0, 1j, tape.DTypeError),
        (np.ones(2, bool), 0.0, tape.IndexingError),
    ],
)
def test_a_bad_write_changes_nothing(key, value, error):
    y = tape.asarray(X) * 1
    with pytest.raises(error, match=r"test_setitem\.py"):
        y[key] = value
    np.testing.assert_array_equal(y.numpy(), X)


def test_what_numpy_refuses_or_would_lose_is_refused():
    with pytest.raises(tape.ArgumentError, match="read-only"):
        tape.broadcast_to(tape.ones(2), (2, 2))[0] = 1.0
    counts = tape.zeros(2, int)
    with pytest.raises(tape.DTypeError):
        counts += 0.5
    with tape.GradientTape(), pytest.raises(tape.DTypeError, match="lose its gradient"):
        counts[0] = tape.Variable(1.5)


def test_a_chain_of_views_takes_each_step_once(monkeypatch):
    after = mock.Mock(wraps=aliases._after)
    monkeypatch.setattr(aliases, "_after", after)
    rest = whole = tape.zeros(400)
    for _ in range(100):
        block, rest = rest[:4].reshape(2, 2), rest[4:]
    assert after.call_count <= 3 * 100
    block[1, 0] = 7
    assert np.flatnonzero(whole).tolist() == [398]


def test_an_element_written_with_no_tape_changes_no_other_value():
    x = tape.zeros((2, 2))
    x[0, 0] = 1.0
    with tape.GradientTape() as t:
        t.watch(x)
        total = (x * x).sum()
    element, row, kept = x[0, 0], x[1], x.copy()
    for value in 2.0, element, 3, tape.asarray(4.0, np.float32):
        x[0, 0] = x[1, -1] = value
        assert x[0, 0] == row[1] == value
    assert element == 1 and kept.tolist() == [[1, 0], [0, 0]] and total == 1
    for access in lambda: x[2, 0], lambda: x.__setitem__((0, 2), 1.0):
        with pytest.raises(tape.IndexingError):
            access()
