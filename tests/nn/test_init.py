"""The initialisers, against the distributions that they name."""

import numpy as np
import pytest
from scipy import stats

import tape
from tape.nn import init


@pytest.mark.parametrize(
    ("fill", "settings", "expected"),
    [
        (init.uniform, {"low": -1, "high": 3}, stats.uniform(-1, 4)),
        (init.normal, {"mean": 1, "std": 2}, stats.norm(1, 2)),
        (init.truncated_normal, {"mean": 1, "std": 2}, stats.truncnorm(-2, 2, 1, 2)),
        (init.xavier_uniform, {}, stats.uniform(-0.1, 0.2)),
        (init.xavier_normal, {"gain": 3}, stats.norm(0, 3 / 300**0.5)),
        (init.kaiming_uniform, {}, stats.uniform(-(0.03**0.5), 2 * 0.03**0.5)),
        (init.kaiming_normal, {"mode": "fan_out"}, stats.norm(0, 0.005**0.5)),
    ],
)
@pytest.mark.parametrize("shape", [(400, 200), (2, 2, 50, 100)])
def test_distributions(fill, settings, expected, shape):
    x = tape.Variable(np.zeros(shape, np.float32))
    assert fill(x, **settings, rng=0) is x
    assert stats.kstest(x.numpy().ravel(), expected.cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (2, 2, 2, 3)])
def test_orthogonal(shape):
    matrix = init.orthogonal(tape.Variable(np.zeros(shape)), 2, rng=0).reshape(-1, shape[-1])
    np.testing.assert_allclose(np.linalg.svdvals(matrix.numpy()), [2, 2, 2])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: init.xavier_normal(x.numpy()),
        lambda x: init.orthogonal(tape.Variable(np.zeros(3))),
        lambda x: init.kaiming_normal(x, mode="in"),
        lambda x: init.normal(x, std=-1),
        lambda x: init.uniform(x, 1, 0),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(tape.TapeError):
        call(tape.Variable(np.zeros((2, 2))))
