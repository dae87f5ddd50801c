"""bfloat16 is stored and moved as it is, and computes as float32."""

import numpy as np
import pytest

import tape
from tape import nn

ml_dtypes = pytest.importorskip("ml_dtypes")
both_ways = pytest.mark.parametrize("compile", [lambda f: f, tape.function], ids=["eager", "jit"])


def narrow(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(ml_dtypes.bfloat16)


def test_it_rounds_to_nearest_even_and_takes_two_bytes():
    x = tape.asarray(np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3e38, np.inf]), tape.bfloat16)
    assert x.dtype == ml_dtypes.bfloat16 == tape.Variable([1.0], tape.bfloat16).dtype
    assert x.numpy().nbytes == 8
    assert x.tolist() == [1, 1 + 2**-6, pytest.approx(3e38, 2**-8), np.inf]


@both_ways
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + x,
        lambda x: x.T * 0.1,
        lambda x: np.exp(x[::2]),
        lambda x: x.sum(0),
        lambda x: np.reciprocal(np.round(x)),
        lambda x: np.nanmax((x**0.5).astype(x.dtype), 0) > 0,
        lambda x: x.mean(),
        lambda x: np.var(x, axis=1),
        lambda x: np.where(x > 0, x, 0.5),
        lambda x: x.astype(np.float64),
        lambda x: x.argmax(1),
        lambda x: nn.layer_norm(x, x[0], x[1]),
        lambda x: nn.gelu(x),
        lambda x: x @ x.T,
        lambda x: np.einsum("ij,kj->ik", x, x),
        lambda x: x.astype(np.float64) @ x[0],
    ],
)
def test_arithmetic_is_that_of_float32(compile, f):
    x = tape.asarray(narrow(5, 7))
    actual, expected = compile(f)(x), f(x.astype(np.float32))
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)


@both_ways
@pytest.mark.parametrize(
    "f", [lambda x: x.T.reshape(-1), lambda x: x[[3, 0]], lambda x: x.T[[1]], lambda x: x.copy()]
)
def test_moving_keeps_the_dtype(compile, f):
    x = narrow(5, 7)
    result = compile(f)(tape.asarray(x))
    assert (result.dtype, result.tolist()) == (x.dtype, f(x).tolist())


@pytest.mark.parametrize("sizes", [(1, 70, 33), (3, 5, 1), (50, 450, 37), (1, 9000, 2), (7, 1, 9)])
@pytest.mark.parametrize("lie", [np.copy, np.asfortranarray, lambda b: b.repeat(2, 1)[:, ::2]])
def test_a_product_reads_it_where_it_lies(sizes, lie):
    m, k, n = sizes
    a, b = narrow(m, k).astype(np.float32), lie(narrow(k, n))
    np.testing.assert_allclose(tape.matmul(a, b), a.astype(float) @ b.astype(float), 1e-4, 1e-4)


@both_ways
def test_gradients_pass_frozen_values_and_a_rounding(compile):
    w, x = tape.Variable(narrow(3, 4)), np.float32([1, 2, 3, 4])
    f = compile(lambda x: nn.linear(x.astype(tape.bfloat16), w).sum())
    expected = w.numpy().astype(float).sum(0)
    np.testing.assert_allclose(tape.grad(f)(x), expected, 2**-8)
    np.testing.assert_allclose(tape.jvp(f, [x], [np.ones_like(x)])[1], expected.sum(), 1e-5)


@both_ways
def test_a_variable_takes_floats_but_is_not_trained(compile):
    w = tape.Variable(np.zeros(3), tape.bfloat16)

    def write():
        w.assign_add(np.float32([1, 2, 3]))
        w[0] = 0.5

    compile(write)()
    assert (w.dtype, w.tolist()) == (ml_dtypes.bfloat16, [0.5, 2, 3])
    with pytest.raises(tape.DTypeError, match="bfloat16, which is for frozen values"):
        tape.optim.SGD([w])
