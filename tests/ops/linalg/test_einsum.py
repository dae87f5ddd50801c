"""`einsum` against NumPy's, and what the op table cannot say of the other products."""

import itertools
import math

import numpy as np
import pytest

import tape


def random_case(rng, most=4):
    """Subscripts and shapes, with repeats, ellipses, broadcasting and empty axes."""
    sizes = dict(zip("abcdE", rng.choice([0, 1, 2, 3, 4], 5, p=[0.03, 0.12, 0.4, 0.3, 0.15])))
    terms, shapes = [], []
    for _ in range(rng.integers(1, most + 1)):
        letters = [*rng.choice([*sizes], rng.integers(4))]
        own = {letter: 1 if rng.random() < 0.1 else size for letter, size in sizes.items()}
        shape = [own[letter] for letter in letters]
        if rng.random() < 0.25:
            at = rng.integers(len(letters) + 1)
            letters.insert(at, "...")
            shape[at:at] = [rng.choice([1, n]) for n in (3, 2)][rng.integers(3) :]
        terms.append("".join(letters))
        shapes.append(shape)
    subscripts = ",".join(terms)
    if rng.random() < 0.7:
        kept = [letter for letter in sizes if letter in subscripts and rng.random() < 0.5]
        subscripts += "->" + "".join(rng.permutation(kept + ["..."] * ("." in subscripts)))
    return subscripts, shapes


def test_random_subscripts_give_numpys_values():
    rng = np.random.default_rng(0)
    for _ in range(600):
        subscripts, shapes = random_case(rng, most=7)
        # Complex ops run in NumPy, so that this many layouts compile nothing.
        arrays = [rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in shapes]
        actual, expected = tape.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays)
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-9, err_msg=subscripts, strict=True)


def test_mistyped_subscripts_are_refused_exactly_when_numpy_refuses_them():
    rng = np.random.default_rng(2)
    for _ in range(600):
        subscripts, shapes = random_case(rng)
        at, typo = rng.integers(len(subscripts) + 1), rng.choice([*".->,a1", ""])
        subscripts = subscripts[:at] + typo + subscripts[at + rng.integers(2) :]
        arrays = [rng.normal(size=np.maximum(shape, 1).astype(int)) + 0j for shape in shapes]
        try:
            expected = np.einsum(subscripts, *arrays)
        except ValueError:
            with pytest.raises(tape.TapeError):
                tape.einsum(subscripts, *arrays)
        else:
            np.testing.assert_allclose(tape.einsum(subscripts, *arrays), expected, 1e-9, 1e-9)


def test_random_subscripts_give_the_right_gradients():
    rng = np.random.default_rng(1)
    for _ in range(20):
        subscripts, shapes = random_case(rng)
        arrays = [rng.normal(size=shape) for shape in shapes]
        result, pull_back = tape.vjp(lambda *xs, s=subscripts: np.einsum(s, *xs), *arrays)
        weights = rng.normal(size=result.shape)
        for place, gradient in enumerate(pull_back(weights)):  # it is linear in each operand
            change = rng.normal(size=shapes[place])
            changed = np.einsum(subscripts, *arrays[:place], change, *arrays[place + 1 :])
            assert np.vdot(gradient, change) == pytest.approx(np.vdot(weights, changed)), subscripts


def test_a_repeated_label_sends_its_gradient_to_the_diagonal():
    gradient = tape.grad(lambda x: np.einsum("n,nn->", np.array([1.0, 5.0]), x))(np.ones((2, 2)))
    assert gradient.tolist() == [[1, 0], [0, 5]]


@pytest.mark.parametrize(
    "lists",
    [([0, 1], [1, 2]), ([30, 1], [1, 2]), ([..., 1], [1, 0], [0, ...]), ([0, 1], [1, 2], [])],
)
def test_sublists(lists):
    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    left, right, *output = lists
    actual = np.einsum(tape.asarray(a), left, b, right, *output)
    np.testing.assert_array_equal(actual, np.einsum(a, left, b, right, *output), strict=True)


@pytest.mark.parametrize("dtypes", [("bool", "bool"), ("int8", "int8"), ("uint8", "float32")])
@pytest.mark.parametrize("subscripts", ["ij,jk", "ij,kl->i", "ij,ij"])
def test_dtypes_follow_numpy(subscripts, dtypes):
    arrays = [(np.arange(9).reshape(3, 3) * 15).astype(dtype) for dtype in dtypes]
    actual, expected = tape.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_the_result_does_not_share_an_arrays_memory():
    x = np.ones((2, 2))
    results = [tape.einsum(subscripts, x) for subscripts in ("ij", "ji", "ii->i")]
    x[:] = 0
    assert all(result.numpy().all() for result in results)


def test_a_write_to_the_result_acts_as_in_numpy_or_raises():
    x = tape.ones((2, 2, 1)) * 1
    tape.einsum("ijk->ij", x)[0] = 5
    tape.einsum("ijk->kji", x)[0, 0] = 2
    assert x.ravel().tolist() == [2, 1, 2, 1]
    with pytest.raises(tape.TapeError, match="read-only"):
        tape.einsum("iik->ik", x)[0] = 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "at least one operand"),
        (("ij,jk", (2, 3)), "2 terms"),
        (("i1", (2, 3)), "cannot read the '1'"),
        (("i..j", (2, 3)), "cannot read the '.'"),
        (("ij->i->j", (2, 3)), "cannot read the '-'"),
        (("i", (2, 3)), "cannot label operand 0"),
        (("ijk...", (2, 3)), "cannot label operand 0"),
        (("ij->k", (2, 3)), "'k' in the output .* in no operand"),
        (("ij->ii", (2, 3)), "'i' in the output .* twice"),
        (("...j->j", (2, 3)), "needs '...' in the output"),
        (("ij,jk", (2, 3), (4, 2)), "'j' is both 3 and 4"),
        (("ii", (1, 3)), "'i' is both 1 and 3"),
        (("...,...", (2,), (3,)), "ellipsis is both 2 and 3"),
        (((2,), [52]), "labels from 0 to 51"),
        (((2,), ["i"]), "expected integers"),
        (((2,), 0), "list of labels"),
    ],
)
def test_bad_subscripts(arguments, message):
    with pytest.raises(tape.TapeError, match=f"{message}.*test_einsum.py"):
        tape.einsum(*[np.ones(x) if type(x) is tuple else x for x in arguments])


@pytest.mark.parametrize("count", [2, 7])
def test_no_intermediate_is_larger_than_it_need_be(count):
    letters = "abcdefgh"[: count + 1]
    subscripts = ",".join([*map("".join, itertools.pairwise(letters)), letters[-1]])
    matrix = tape.Variable(np.eye(8) * 2)
    with tape.GradientTape() as t:
        result = tape.einsum(subscripts, *[matrix] * count, np.ones(8))
    assert result.tolist() == [2**count] * 8
    assert max(math.prod(op.outputs[0].shape) for op in t.records) == 8


def test_numpys_keywords():
    x, out = np.arange(4.0).reshape(2, 2), tape.zeros((2, 2))
    np.testing.assert_array_equal(np.tensordot(a=tape.asarray(x), b=x, axes=1), x @ x)
    np.testing.assert_array_equal(np.dot(tape.asarray(x), x, out=None), x @ x)
    np.testing.assert_array_equal(np.vecdot(tape.asarray(x), x, axis=0), [4, 10])
    assert np.einsum("ij,jk", tape.asarray(x), x, out=out, optimize="greedy") is out
    np.testing.assert_array_equal(out, x @ x)


def test_methods():
    x = np.arange(6.0).reshape(2, 3)
    t = tape.asarray(x)
    np.testing.assert_array_equal(t.dot(x.T), x.dot(x.T))
    np.testing.assert_array_equal(t.diagonal(1), x.diagonal(1))
    assert t.trace().item() == x.trace()


@pytest.mark.parametrize(("m", "n"), [(2, 2), (2, 3), (3, 2)])
def test_cross_takes_vectors_in_the_plane(m, n):
    a, b = np.array([1.0, 2, 3])[:m], np.array([5.0, 7, 13])[:n]
    expected = np.cross(np.pad(a, (0, 3 - m)), np.pad(b, (0, 3 - n)))
    np.testing.assert_array_equal(np.cross(tape.asarray(a), b), expected[2 if m == n else ...])
