"""The hard points of segments, resizing, transposed layers and divergences."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape import nn
from tape.jit.function import counts


def test_ties_share_a_maximum_s_gradient_and_nan_stays_in_its_segment():
    x, ids = np.array([-2.0, -2.0, -3.0, np.nan, 1.0]), [0, 0, 0, 2, 2]
    assert_array_equal(nn.segment_max(x, ids, 3), [-2, 0, np.nan])
    assert_array_equal(tape.grad(lambda x: nn.segment_max(x, ids, 3)[0])(x), [0.5, 0.5, 0, 0, 0])


def test_a_softmax_of_huge_and_of_masked_scores():
    x, ids = np.array([1e4, 1e4, -np.inf, -np.inf, -1e4]), [0, 0, 0, 1, 2]
    assert_array_equal(nn.segment_softmax(x, ids, 4), [0.5, 0.5, 0, 0, 1])
    slopes = tape.grad(lambda x: nn.segment_softmax(x, ids, 4)[::3].sum())(x)
    assert_allclose(slopes, [0.25, -0.25, 0, 0, 0])


def test_a_class_of_no_chance_adds_nothing_to_a_divergence():
    logs = np.array([np.log(0.5), np.log(0.5), -np.inf])
    value, slopes = tape.value_and_grad(nn.kl_div)(logs, np.array([1.0, 0.0, 0.0]))
    assert_allclose([value, *slopes], [np.log(2), -1, 0, 0])


def test_the_convolution_layers_by_hand():
    layer, x = nn.Conv1d(1, 1, 2), np.float32([1, 2, 4]).reshape(1, 3, 1)
    layer = layer.with_variables([[[[1]], [[10]]], [0.5]])
    assert layer(x).ravel().tolist() == [21.5, 42.5]
    layer = nn.ConvTranspose2d(1, 1, (1, 2), stride=2)
    layer = layer.with_variables([[[[[1]], [[10]]]], [0.5]])
    assert layer(x[None], output_size=(1, 7)).ravel().tolist() == [
        value + 0.5 for value in (1, 10, 2, 20, 4, 40, 0)
    ]


def test_a_loss_s_own_plans_are_not_taken_for_the_caller_s_state():
    loss, before = tape.function(lambda x: nn.kl_div(x, tape.maximum(x, 0.5))), counts["traces"]
    for rows in range(101, 106):
        assert loss(np.ones((rows, 3))) == -3
    assert counts["traces"] - before == 2
