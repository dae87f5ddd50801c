import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape import nn
from tape.testing import check_gradients
from tests.nn import sliding

MAX = {1: nn.max_pool1d, 2: nn.max_pool2d}
AVERAGE = {1: nn.avg_pool1d, 2: nn.avg_pool2d}

both_kinds = pytest.mark.parametrize("pool", [nn.max_pool2d, nn.avg_pool2d])


def random_case(seed):
    """An input with many ties, and settings."""
    rng = np.random.default_rng(seed)
    size = [(3,), (10,), (2, 2), (4, 3)][seed % 4]
    stride = rng.integers(1, 5, len(size)).tolist()
    padding = ["same", "valid", [rng.integers(n, size=2).tolist() for n in size]][seed % 3]
    x = rng.integers(-3, 1, (2, *rng.integers(10, 14, len(size)), 3)).astype(float)
    return x, {"size": size, "stride": stride, "padding": padding}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 2e-2)])
def test_values_and_gradients_over_many_settings(dtype, tolerance):
    for seed in range(36):
        x, settings = random_case(seed)
        x, rank = x.astype(dtype), x.ndim - 2
        y, pull_back = tape.vjp(functools.partial(MAX[rank], **settings), x)
        assert_array_equal(y, sliding.max_pool(x, **settings), strict=True)
        weights = np.random.default_rng(seed).random(y.shape).astype(dtype)
        expected = sliding.max_pool_spread(x, weights, **settings)
        assert_allclose(pull_back(weights)[0], expected, atol=tolerance)
        means = AVERAGE[rank](x, **settings)
        assert_allclose(means, sliding.avg_pool(x, **settings), atol=tolerance, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_ties_share_and_nan_propagates(dtype):
    x = np.array([1, 1, 0, np.nan, -np.inf, -np.inf, 2, 3, 9], dtype)[None, :, None]
    y, pull_back = tape.vjp(lambda x: nn.max_pool1d(x, 2), x)
    assert_array_equal(y.ravel(), [1, np.nan, -np.inf, 3])
    assert_array_equal(pull_back(np.ones_like(y))[0].ravel(), [0.5, 0.5, 0, 1, 0.5, 0.5, 0, 1, 0])


def test_an_infinite_gradient_reaches_only_the_maximum():
    _, pull_back = tape.vjp(lambda x: nn.max_pool1d(x, 2), np.array([[[1.0], [2.0]]]))
    assert_array_equal(pull_back(np.full((1, 1, 1), np.inf))[0].ravel(), [0, np.inf])


@both_kinds
def test_every_order_and_forward_mode(pool):
    x = np.random.default_rng(0).standard_normal((2, 5, 6, 3))
    check_gradients(lambda x: pool(x, (4, 3), 2, "same") ** 3, x, order=3)
    assert_allclose(*tape.jvp(lambda x: pool(x, 2), (x,), (x,)))


@both_kinds
def test_mapped_gradients(pool):
    x = np.random.default_rng(1).standard_normal((3, 2, 4, 6, 3))
    gradient = tape.grad(lambda x: (pool(x, 2, 1, "same") ** 2).sum())
    assert_allclose(tape.vmap(gradient)(x), [*map(gradient, x)])
    jacobian = tape.jacobian(lambda x: pool(x, 2))(x[0])
    assert_allclose(np.tensordot(jacobian, x[0], 4), pool(x[0], 2))


def test_channels_first_and_the_whole_image():
    x = np.random.default_rng(2).standard_normal((2, 3, 4, 5))
    for pools, reduce in (MAX, np.max), (AVERAGE, np.mean):
        assert_allclose(pools[2](x, (4, 5), data_format="nchw"), reduce(x, (2, 3), keepdims=True))
        assert_allclose(pools[1](x[0], 5, data_format="NCW"), reduce(x[0], 2, keepdims=True))


@both_kinds
def test_an_empty_or_unknown_batch(pool):
    assert tape.grad(lambda x: pool(x, 2).sum())(np.ones((0, 4, 4, 3))).shape == (0, 4, 4, 3)
    spec = tape.infer_shapes(lambda x: pool(x, 3, 2, "same"), tape.TensorSpec((None, 7, 8, 3)))
    assert spec.shape == (None, 4, 4, 3)


@both_kinds
@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((4, 4, 1), {"size": 2}, "4 dimensions"),
        ((1, 4, 4, 1), {"size": 0}, "size"),
        ((1, 4, 4, 1), {"size": (2, 2, 2)}, "size"),
        ((1, 4, 4, 1), {"size": 5}, "cannot fit"),
        ((1, 4, 4, 1), {"size": 2, "stride": 0}, "stride"),
        ((1, 4, 4, 1), {"size": 2, "padding": 2}, "only padding"),
        ((1, 0, 4, 1), {"size": 2, "padding": 1}, "only padding"),
    ],
)
def test_bad_shapes_and_settings(pool, shape, settings, message):
    with pytest.raises(tape.TapeError, match=message):
        pool(np.ones(shape), **settings)


def test_against_pytorch():
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(3).standard_normal((2, 3, 9, 8))
    theirs, settings = torch.nn.functional, ((4, 3), 2, 1)
    assert_allclose(
        nn.max_pool2d(x, *settings, "NCHW"), theirs.max_pool2d(torch.tensor(x), *settings)
    )
    means = theirs.avg_pool2d(torch.tensor(x), *settings, count_include_pad=False)
    assert_allclose(nn.avg_pool2d(x, *settings, "NCHW"), means)
