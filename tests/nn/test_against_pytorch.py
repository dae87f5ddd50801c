"""Values and gradients of layers and losses, beside PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional
LABELS, IDS, WEIGHT = np.array([0, 2, 1, 2, 2]), np.array([3, 0, 3, 1, 0]), np.array([0.5, 2, 1])


def compare(ours, theirs, *shapes):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected, (actual, pull_back) = theirs(*tensors), tape.vjp(ours, *arrays)
    assert_allclose(actual, expected.detach(), atol=1e-12, strict=True)
    cotangent = rng.normal(size=expected.shape)
    expected.backward(torch.tensor(cotangent))
    for grad, x in zip(pull_back(cotangent), tensors):
        assert_allclose(grad, x.grad, atol=1e-12)


@pytest.mark.parametrize(("name", "setting"), [("leaky_relu", 0.2), ("elu", 0.7)])
def test_activations(name, setting):
    compare(lambda x: getattr(nn, name)(x, setting), lambda x: getattr(F, name)(x, setting), 9)


@pytest.mark.parametrize("name", ["Conv1d", "ConvTranspose1d", "ConvTranspose2d"])
def test_convolution_layers(name):
    rank, settings = int(name[-2]), {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
    ours = getattr(nn, name)(4, 6, 3, **settings, data_format=("NCW", "NCHW")[rank - 1])
    theirs = getattr(torch.nn, name)(4, 6, 3, **settings)

    def their_layer(x, weight, bias):
        values = {"weight": weight.permute(rank + 1, rank, *range(rank)), "bias": bias}
        return torch.func.functional_call(theirs, values, x)

    shapes = (2, 4, 7, 5)[: rank + 2], ours.weight.shape, 6
    compare(lambda x, *values: ours.astype(float).with_variables(values)(x), their_layer, *shapes)


def test_group_norm():
    layer = nn.GroupNorm(2, 6, axis=1, dtype=float)
    compare(
        lambda x, *values: layer.with_variables(values)(x),
        lambda x, *values: F.group_norm(x, 2, *values),
        *[(2, 6, 3, 4), 6, 6],
    )


@pytest.mark.parametrize(
    ("method", "corners"), [("nearest", None), ("bilinear", False), ("bilinear", True)]
)
@pytest.mark.parametrize("size", [(8, 3), (1, 13)])
def test_resize(method, corners, size):
    compare(
        lambda x: nn.resize(x, size, method, align_corners=bool(corners), data_format="NCHW"),
        lambda x: F.interpolate(x, size, mode=method, align_corners=corners),
        (2, 3, 4, 5),
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("labels", [LABELS, np.random.default_rng(0).dirichlet([1] * 3, 5)])
def test_class_weights(labels, reduction):
    more = {"reduction": reduction, "label_smoothing": 0.2}
    more |= {"ignore_index": 1} if labels is LABELS else {}
    compare(
        lambda x: nn.cross_entropy(x, labels, weight=WEIGHT, **more),
        lambda x: F.cross_entropy(x, torch.tensor(labels), torch.tensor(WEIGHT), **more),
        (5, 3),
    )


@pytest.mark.parametrize("logs", [False, True])
def test_kl_div(logs):
    compare(
        lambda x, y: nn.kl_div(x, y if logs else abs(y), log_target=logs),
        lambda x, y: F.kl_div(x, y if logs else abs(y), reduction="batchmean", log_target=logs),
        *[(5, 3)] * 2,
    )


def their_segments(x, how):
    index = torch.tensor(IDS)[:, None].expand(5, 3)
    return x.new_zeros(4, 3).scatter_reduce(0, index, x, how, include_self=False)


@pytest.mark.parametrize(("name", "how"), [("sum", "sum"), ("mean", "mean"), ("max", "amax")])
def test_segments(name, how):
    ours = getattr(nn, f"segment_{name}")
    compare(lambda x: ours(x, IDS, 4), lambda x: their_segments(x, how), (5, 3))


def test_segment_softmax():
    compare(
        lambda x: nn.segment_softmax(x, IDS, 4),
        lambda x: x.exp() / their_segments(x.exp(), "sum")[IDS],
        (5, 3),
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("xavier_uniform", {"gain": 2.0}),
        ("xavier_normal", {}),
        ("kaiming_uniform", {}),
        ("kaiming_normal", {"mode": "fan_out"}),
    ],
)
def test_initialisers_have_the_same_spread(name, settings):
    torch.manual_seed(0)
    for own, shape in ((300, 100), (300, 100)), ((3, 3, 40, 90), (90, 40, 3, 3)):
        ours = getattr(nn.init, name)(tape.Variable(np.zeros(own)), **settings, rng=0)
        theirs = getattr(torch.nn.init, f"{name}_")(torch.empty(shape), **settings)
        assert ours.std().item() == pytest.approx(theirs.std().item(), 0.03)
