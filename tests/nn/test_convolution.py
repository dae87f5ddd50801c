import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape import nn
from tape.testing import check_gradients
from tests.nn import sliding

CONV = {1: nn.conv1d, 2: nn.conv2d}
TRANSPOSE = {1: nn.conv_transpose1d, 2: nn.conv_transpose2d}


def normal(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape) for shape in shapes]


def random_case(seed):
    """An input, a kernel and settings, in every form that they may take."""
    rng = np.random.default_rng(seed)
    rank, groups, inputs, outputs = rng.integers(1, [3, 4, 4, 4]).tolist()
    taps, stride, dilation = rng.integers(1, 4, (3, rank)).tolist()
    pairs = rng.integers(4, size=(rank, 2)).tolist()
    padding = ["same", "valid", 2, pairs, [before for before, _ in pairs]][seed % 5]
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    image = (2, *rng.integers(7, 11, rank), inputs * groups)
    return *normal(image, (*taps, inputs, outputs * groups), seed=seed), settings


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_values_and_gradients_over_many_settings(dtype):
    for seed in range(50):
        x, w, settings = random_case(seed)
        x, w, rank = x.astype(dtype), w.astype(dtype), x.ndim - 2
        y, pull_back = tape.vjp(functools.partial(CONV[rank], **settings), x, w)
        assert_allclose(y, sliding.conv(x, w, **settings), atol=1e-12)
        image = sliding.conv_transpose(y, w, x.shape[1:-1], **settings)
        dx, dw = pull_back(y)
        assert_allclose(dx, image, atol=1e-11)
        assert_allclose(dw, sliding.conv_kernel(x, y, w.shape[:-2], **settings), atol=1e-10)
        transposed = TRANSPOSE[rank](y, w, output_size=x.shape[1:-1], **settings)
        assert_allclose(transposed, image, atol=1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_every_order_and_forward_mode(seed):
    x, w, settings = random_case(seed)
    conv = functools.partial(CONV[x.ndim - 2], **settings)
    check_gradients(lambda x, w: conv(x, w) ** 2, x, w, order=3)
    dx, dw = normal(x.shape, w.shape, seed=9)
    expected = sliding.conv(dx, w, **settings) + sliding.conv(x, dw, **settings)
    assert_allclose(tape.jvp(conv, (x, w), (dx, dw))[1], expected, atol=1e-12)


def test_a_signal_is_correlated_and_its_transpose_convolved():
    x, w = normal(40, 5)
    assert_allclose(nn.conv1d(x[None, :, None], w[:, None, None])[0, :, 0], np.correlate(x, w))
    full = nn.conv_transpose1d(x[None, :, None], w[:, None, None])
    assert_allclose(full[0, :, 0], np.convolve(x, w))
    causal = nn.conv1d(x[None, :, None], w[::-1, None, None], padding=(4, 0))
    assert_allclose(causal[0, :, 0], np.convolve(x, w)[:40])


@pytest.mark.parametrize(("rank", "name"), [(1, "NCW"), (1, "ncl"), (2, "NCHW"), (2, "nChw")])
def test_channels_first(rank, name):
    x, w = normal((2, *(6, 5)[:rank], 3), (*(3, 2)[:rank], 3, 3))
    for f in CONV[rank], TRANSPOSE[rank]:
        first = f(np.moveaxis(x, -1, 1).copy(), w, 2, "SAME", data_format=name)
        assert_allclose(np.moveaxis(first.numpy(), 1, -1), f(x, w, 2, "same"), atol=1e-12)


@pytest.mark.parametrize(("padding", "size"), [("valid", (9, 14)), ("same", (8, 15)), (1, (7, 12))])
def test_the_default_size_of_a_transpose(padding, size):
    y, w = normal((1, 4, 5, 6), (3, 2, 2, 6))
    assert nn.conv_transpose2d(y, w, (2, 3), padding, groups=2).shape == (1, *size, 4)


def test_nan_reaches_only_the_windows_that_hold_it():
    for channels, groups in (1, 1), (3, 3), (3, 1), (20, 1):
        x, w = normal((1, 9, 40, channels), (3, 3, channels // groups, groups))
        x[0, 4, 20, 0] = np.nan
        y = nn.conv2d(x, w, padding=1, groups=groups).numpy()
        assert_array_equal(np.isnan(y), np.isnan(sliding.conv(x, w, groups, padding=1)))


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize("count", [3, 0])
def test_mapped_values_and_gradients(axes, count):
    def both(x, w):
        y, pull_back = tape.vjp(lambda x, w: nn.conv2d(x, w, 2, "same", groups=2), x, w)
        return y, *pull_back(y)

    batches = normal((3, 2, 5, 4, 4), (3, 3, 2, 2, 6))
    args = [x[0] if axis is None else x[:count] for x, axis in zip(batches, axes)]
    each = [
        both(*[x[0 if axis is None else i] for x, axis in zip(batches, axes)]) for i in range(3)
    ]
    for result, expected in zip(tape.vmap(both, axes)(*args), zip(*each), strict=True):
        assert_allclose(result, np.stack(expected)[:count], atol=1e-11, strict=True)


def test_a_compiled_network_has_the_same_gradients():
    def loss(kernels, x):
        x = nn.max_pool2d(nn.relu(nn.conv2d(x, kernels[0], padding="same")), 2)
        return (nn.avg_pool2d(nn.conv_transpose2d(x, kernels[1], 2), 3, 2, "same") ** 2).mean()

    x, *kernels = normal((4, 12, 12, 3), (3, 3, 3, 8), (3, 3, 2, 8))
    compiled = tape.function(tape.grad(loss))
    for images in x, -x:
        for a, b in zip(compiled(kernels, images), tape.grad(loss)(kernels, images), strict=True):
            assert_allclose(a, b, atol=1e-12)


def test_sizes_may_be_unknown():
    def network(x, w):
        return nn.conv_transpose2d(nn.avg_pool2d(nn.conv2d(x, w, 2, "same"), 2), w, 2, "same")

    w = tape.TensorSpec((3, 3, 2, 5))
    assert tape.infer_shapes(network, tape.TensorSpec((None, 8, 12, 2)), w).shape == (None, 4, 6, 2)
    free = tape.infer_shapes(network, tape.TensorSpec((1, None, 12, 2)), w)
    assert free.shape == (1, None, 6, 2)


@pytest.mark.parametrize(
    ("x", "w", "settings", "message"),
    [
        ((5, 5, 2), (3, 3, 2, 4), {}, "input of 4 dimensions"),
        ((1, 5, 5, 2), (3, 2, 4), {}, "needs a kernel of"),
        ((1, 5, 5, 2), (0, 3, 2, 4), {}, "needs a kernel of"),
        ((1, 5, 5, 3), (3, 3, 2, 4), {}, "has 3 channels"),
        ((1, 5, 5, 4), (3, 3, 2, 5), {"groups": 2}, "5 channels into 2 groups"),
        ((1, 5, 5, 2), (3, 3, 2, 4), {"dilation": 3}, r"window of \(7, 7\)"),
        *[
            ((1, 5, 5, 2), (3, 3, 2, 4), {name: value}, name)
            for name, values in {
                "stride": [0, 1.5, (1, 1, 1), "2", None],
                "dilation": [-1, ()],
                "groups": [0, (1, 1)],
                "padding": ["full", -1, (1, 1, 1, 1), ((1, 2, 3), 1), 0.5, None],
                "data_format": ["HWCN", "NWC", None],
            }.items()
            for value in values
        ],
    ],
)
def test_bad_shapes_and_settings(x, w, settings, message):
    with pytest.raises(tape.TapeError, match=message) as caught:
        nn.conv2d(np.ones(x), np.ones(w), **settings)
    assert "test_convolution.py" in str(caught.value)


def test_bad_transposes():
    y, w = normal((1, 2, 2, 4), (3, 3, 2, 4))
    with pytest.raises(tape.ShapeError, match=r"gives \(3, 3\), not \(2, 2\)"):
        nn.conv_transpose2d(y, w, 2, output_size=7)
    with pytest.raises(tape.ShapeError, match="into one of"):
        nn.conv_transpose2d(y, w, padding=2)
    with pytest.raises(tape.ShapeError, match="channels"):
        nn.conv_transpose2d(y, w.mT)


def test_against_pytorch():
    torch = pytest.importorskip("torch")
    x, w = normal((2, 4, 9, 8), (3, 2, 2, 4))
    theirs = torch.tensor(x), torch.tensor(w).permute(3, 2, 0, 1)
    for name, stride, dilation in itertools.product(["conv2d", "conv_transpose2d"], [1, 2], [1, 2]):
        settings = {"stride": stride, "padding": (2, 1), "dilation": dilation, "groups": 2}
        ours = getattr(nn, name)(x, w, data_format="NCHW", **settings)
        assert_allclose(ours, getattr(torch.nn.functional, name)(*theirs, **settings), atol=1e-12)
