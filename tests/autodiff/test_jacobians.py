"""`jacobian`, `hessian`, and the tape's `jacobian` and `batch_jacobian`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import tape
from tape.autodiff import sweeps

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3))


@pytest.mark.parametrize("chunk_bytes", [1, 600, 1 << 20])
@pytest.mark.parametrize("shape", [(), (0,), (2, 2), (3, 4)], ids=str)
def test_both_modes_in_any_chunks(shape, chunk_bytes, monkeypatch):
    monkeypatch.setattr(sweeps, "_CHUNK_BYTES", chunk_bytes)
    w = np.random.default_rng(1).normal(size=(*shape, 2, 3))
    actual = tape.jacobian(lambda x: (w * tape.sin(x)).sum((-2, -1)))(X.astype(np.float32))
    assert_allclose(actual, (w * np.cos(X)).astype(np.float32), rtol=1e-5, strict=True)


def test_the_mode_with_fewer_directions_is_chosen():
    x = RNG.normal(size=300_000)  # the other mode would take hours
    assert_allclose(tape.jacobian(lambda a: a * x)(2.0), x)
    assert_allclose(tape.jacobian(lambda y: y @ x)(x), x)


@pytest.mark.parametrize("copies", [1, 9])
def test_nests_are_the_results_and_then_the_arguments(copies):
    def f(p, scale, unused):
        return {"y": p["a"] * scale * np.ones((copies, 1)), "z": p["b"] ** 2}, "aux"

    result, aux = tape.jacobian(f, (0, 1, 2), True)({"a": X[0], "b": 3.0}, 2.0, X)
    (y_p, y_scale, y_unused), (z_p, _, _) = result["y"], result["z"]
    assert_array_equal(y_p["a"], [2 * np.eye(3)] * copies)
    assert_array_equal(y_scale, [X[0]] * copies)
    assert_array_equal(y_unused, np.zeros((copies, 3, 2, 3)), strict=True)
    assert (z_p["b"], aux) == (6, "aux")


@pytest.mark.parametrize("copies", [1, 9])
def test_one_side_may_be_complex(copies):
    x, z, ones = X[0], X[0] + 1j * X[1], np.ones((copies, 1))
    turns = tape.jacobian(lambda x: tape.exp(1j * x[:2]).sum() * ones[:, 0])(x)
    assert_allclose(turns, ones * 1j * np.exp(1j * x) * [1, 1, 0])
    assert_allclose(tape.jacobian(lambda z: abs(z) * ones)(z), [np.diag(z / abs(z))] * copies)


@pytest.mark.parametrize("compile", [tape.function, lambda f: f])
def test_hessian(compile):
    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    assert_allclose(compile(tape.hessian(rosenbrock))(X.ravel()), optimize.rosen_hess(X.ravel()))


def test_hessian_of_several_arguments_and_of_a_vector():
    assert tape.hessian(lambda a, b: (a * a * b, "aux"), (0, 1), True)(2.0, 3.0) == (
        ((6, 4), (4, 0)),
        "aux",
    )
    expected = np.einsum("i,ij,ik->ijk", 6 * X[0], np.eye(3), np.eye(3))
    assert_allclose(tape.hessian(lambda x: x**3)(X[0]), expected)


def test_a_function_may_branch_and_select():
    f = tape.jacobian(lambda x: x[x > 0] ** 2 if x[0] > 0 else x)
    assert_array_equal(f(np.array([1.0, -1.0, 2.0])), [[2, 0, 0], [0, 0, 4]])


def test_a_custom_gradient_in_numpy():
    @tape.custom_gradient
    def exp(x):
        y = np.exp(x.numpy())
        return y, lambda grad: grad.numpy() * y

    expected = np.stack([np.diag(np.exp(X[0]))] * 2)
    assert_allclose(tape.jacobian(lambda x: exp(x) * np.ones((2, 1)))(X[0]), expected)


@pytest.mark.parametrize("copies", [1, 9])
def test_a_tape_takes_variables_and_intermediate_values(copies):
    w, unused = tape.Variable(X[0]), tape.Variable(1.0)
    with tape.GradientTape() as t:
        hidden = w**2
        y = hidden * w * np.ones((copies, 1))
    for_w, for_hidden, nothing = t.jacobian(y, [w, hidden, unused], unconnected="none")
    assert_allclose(for_w, [np.diag(3 * X[0] ** 2)] * copies)
    assert_allclose(for_hidden, [np.diag(X[0])] * copies)
    assert nothing is None
    with pytest.raises(tape.GradientError, match="already given"):
        t.jacobian(y, w)


def test_a_tape_differentiates_anothers_jacobian():
    w = tape.Variable(X[0])
    with tape.GradientTape() as outer:
        with tape.GradientTape() as inner:
            y = w**3
        first = inner.jacobian(y, w)
    assert_allclose(outer.gradient(first, w), 6 * X[0])


def test_batch_jacobian_and_its_refusals_which_use_nothing_up():
    x, unused, w = tape.Variable(X), tape.Variable(X), RNG.normal(size=(3, 4))
    with tape.GradientTape() as t:
        y = tape.sin(x @ w)
        flipped = y.T
    with pytest.raises(tape.ShapeError, match="same first axis"):
        t.batch_jacobian(flipped, x)
    with pytest.raises(tape.ArgumentError, match="one target"):
        t.batch_jacobian([y], x)
    with pytest.raises(tape.UnconnectedError):
        t.batch_jacobian(y, unused)
    assert_allclose(t.batch_jacobian(y, x), np.cos(X @ w)[:, :, None] * w.T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tape.hessian(3), "hessian needs a function"),
        (lambda: tape.jacobian(tape.sin, 1)(X), "argnums"),
        (lambda: tape.jacobian(tape.sin)(np.arange(3)), r"args\[0\] has the dtype"),
        (lambda: tape.jacobian(lambda x: [x, x > 0])(X), r"result\[1\] has the dtype"),
        (lambda: tape.jacobian(lambda x: (x, "aux"))(X), r"result\[1\]"),
        (lambda: tape.jacobian(tape.sin, has_aux=True)(X), "pair"),
        (lambda: tape.jacobian(tape.sin)(1j), "both complex"),
        (lambda: tape.jacobian(lambda x: x.numpy())(X), r"\.numpy\(\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tape.TapeError, match=message):
        call()
