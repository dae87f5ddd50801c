"""The functions of `tape.nn` where a naive formula overflows, cancels or gives NaN."""

import numpy as np
import pytest

import tape
from tape import nn

FAR = np.array([-np.inf, -1e30, -200, 200, 1e30, np.inf], np.float32)


def value_and_slope(function, x):
    y, pull_back = tape.vjp(function, x)
    return y, pull_back(np.ones_like(y))[0]


@pytest.mark.parametrize(
    "function",
    [nn.gelu, lambda x: nn.gelu(x, "tanh"), nn.silu, nn.softplus, lambda x: -nn.log_sigmoid(-x)],
)
def test_activations_tend_to_relu(function):
    y, slope = value_and_slope(function, FAR)
    np.testing.assert_allclose(y, np.maximum(FAR, 0), atol=1e-30, strict=True)
    np.testing.assert_allclose(slope, FAR > 0, atol=1e-30)
    assert np.isnan(function(tape.asarray(np.nan)).item())


def test_binary_cross_entropy_of_confident_logits():
    def losses(x):
        return nn.binary_cross_entropy_with_logits(x, [1, 0, 1, 0], reduction="none")

    y, slope = value_and_slope(losses, np.array([30, 1000, np.inf, 0], np.float32))
    np.testing.assert_allclose(y, [np.exp(-30), 1000, 0, np.log(2)], 1e-6)
    np.testing.assert_allclose(slope, [-np.exp(-30), 1, 0, 0.5], 1e-6)


@pytest.mark.parametrize("mask", [np.tri(3, k=-1) > 0, np.where(np.tri(3, k=-1), 0, -np.inf)])
def test_a_fully_masked_row_gives_zeros_and_poisons_no_derivative(mask):
    def attend(x):
        return nn.scaled_dot_product_attention(x, x, x, mask)

    x = np.random.default_rng(0).normal(size=(3, 2))
    y, slope = value_and_slope(attend, x)
    second = tape.grad(lambda x: tape.grad(lambda x: (attend(x) ** 2).sum())(x).sum())(x)
    np.testing.assert_array_equal(y[:2], [[0, 0], x[0]])
    assert np.isfinite([slope, second]).all()


def test_ignored_rows_may_hold_anything_and_may_be_all():
    logits = np.array([[0.0, 0.0], [np.nan, np.inf]])
    loss = tape.value_and_grad(lambda x, y: nn.cross_entropy(x, y, ignore_index=-100))
    value, gradient = loss(logits, np.array([1, -100]))
    assert (value, gradient.tolist()) == (pytest.approx(np.log(2)), [[0.5, -0.5], [0, 0]])
    value, gradient = loss(logits, np.array([-100, -100]))
    assert (value, gradient.any()) == (0, False)


@pytest.mark.parametrize(("dtype", "offset", "spread"), [("f4", 1e6, 1), ("f2", 0, 1000)])
def test_layer_norm_neither_cancels_nor_overflows(dtype, offset, spread):
    x = (offset + spread * np.array([-1, 1, -1, 1])).astype(dtype)
    np.testing.assert_allclose(nn.layer_norm(x), np.array([-1, 1, -1, 1], dtype), 1e-3, strict=True)


def test_look_ups_cost_by_the_rows_touched():
    table = tape.broadcast_to(tape.asarray([1.0, 2.0]), (10**12, 2))  # far too large to copy
    assert nn.embedding([5, 10**11], table).tolist() == [[1, 2], [1, 2]]

    def loss(table):
        return sum(nn.embedding([index, 3], table).sum() for index in range(3))

    graph = tape.function(tape.grad(loss)).graph(np.zeros((1000, 2)))
    assert str(graph).count("ScatterAdd") == 1
