"""Activations, norms, attention and losses."""

import math

import numpy as np
import scipy.special

from tape import execute, nn
from tests.table import FLOAT, Call, Row, indices, mask, sample

DOUBLE_AND_SINGLE = ("float64", "float32")


def in_double(reference):
    """The reference, computed in float64 and rounded to the dtype of its first argument."""

    def rounded(x, *args, **kwargs):
        dtype = x.dtype if x.dtype.kind == "f" else float
        return np.asarray(reference(x.astype(float), *args, **kwargs)).astype(dtype)

    return rounded


def gelu(x, approximate="none"):
    if approximate == "none":
        return x * scipy.special.ndtr(x)
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def mean(x, axis):
    total = x.sum(axis, keepdims=True)
    return total * (total.size / max(x.size, 1))


def rms_norm(x, weight=1.0, axis=-1, eps=1e-6):
    return x / np.sqrt(mean(x * x, axis) + eps) * weight


def layer_norm(x, weight=1.0, bias=0.0, axis=-1, eps=1e-5):
    return rms_norm(x - mean(x, axis), weight, axis, eps) + bias


def batch_norm(x, running_mean, running_var, weight, bias, training):
    if training:
        return layer_norm(x, weight, bias, tuple(range(x.ndim - 1)))
    return (x - running_mean) / np.sqrt(running_var + 1e-5) * weight + bias


def masked_softmax(x, mask, scale=1.0):
    weights = np.exp(x * scale) * (mask if mask.dtype == bool else np.exp(mask))
    total = weights.sum(-1, keepdims=True)
    return weights / np.where(total == 0, 1, total)


def attention(query, key, value, mask=np.True_, causal=False, scale=None):
    scores = query @ key.mT * (scale or 1 / math.sqrt(query.shape[-1] or 1))
    if causal:
        queries, keys = scores.shape[-2:]
        scores = np.where(np.tri(queries, keys, keys - queries), scores, -np.inf)
    return masked_softmax(scores, mask) @ value


def reduced(losses, reduction):
    return {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction](losses)


def cross_entropy(logits, labels, ignore_index=None, label_smoothing=0.0, reduction="mean"):
    classes = logits.shape[-1]
    soft = labels.dtype.kind == "f"
    truth = labels if soft else labels[..., None] == np.arange(classes)
    truth = truth * (1 - label_smoothing) + label_smoothing / classes
    losses = -(truth * scipy.special.log_softmax(logits, axis=-1)).sum(-1)
    if ignore_index is not None:
        counts = labels != ignore_index
        losses = losses * counts
        if reduction == "mean":
            return losses.sum() / max(counts.sum(), 1)
    return reduced(losses, reduction)


def binary_cross_entropy(x, y, pos_weight=1.0, reduction="mean"):
    p = scipy.special.expit(x)
    return reduced(-pos_weight * y * np.log(p) - (1.0 - y) * np.log1p(-p), reduction)


def activation(name, function, reference, *more, bad=()):
    calls = [Call(sample("mn")), Call(sample("")), *more]
    bad = [Call(sample("n", dtype="complex128")), *bad]
    return Row(name, function, in_double(reference), calls, (*FLOAT, "int64"), bad)


def loss(name, function, reference, *more, bad=()):
    pair = sample("mn"), sample("mn", 0, 1)
    calls = [Call(*pair, reduction="none"), Call(*pair), Call(*pair, reduction="sum"), *more]
    bad = [Call(sample("m1"), sample("m")), Call(*pair, reduction="average"), *bad]
    return Row(name, function, in_double(reference), calls, FLOAT, bad)


QKV = sample("bmk", -1, 1), sample("bnk", -1, 1), sample("bn2")
AFFINE = sample("n"), sample("n")

ROWS = [
    activation(
        "Gelu", nn.gelu, gelu, Call(sample("mn"), "tanh"), bad=[Call(sample("n"), "sigmoid")]
    ),
    activation("Silu", nn.silu, lambda x: x * scipy.special.expit(x)),
    activation("softplus", nn.softplus, lambda x: np.log1p(np.exp(x))),
    activation("log_sigmoid", nn.log_sigmoid, scipy.special.log_expit),
    Row(
        "Normalize by layer",
        nn.layer_norm,
        in_double(layer_norm),
        [
            Call(sample("mn"), *AFFINE),
            Call(sample("mn"), axis=0, eps=0.1),
            Call(sample("bmn"), sample("mn"), axis=(1, 2)),
        ],
        FLOAT,
        bad=[
            Call(sample("mn"), sample("m")),
            Call(sample("mn"), None, sample("1")),
            Call(sample("mn"), axis=2),
            Call(sample("mn"), eps=-1.0),
            Call(sample("mn", dtype="complex128")),
        ],
    ),
    Row(
        "Normalize by RMS",
        nn.rms_norm,
        in_double(rms_norm),
        [Call(sample("mn"), sample("n")), Call(sample("mn", dtype="int64"))],
        DOUBLE_AND_SINGLE,
    ),
    Row(
        "Normalize by batch",
        nn.batch_norm,
        in_double(batch_norm),
        [
            Call(sample("b3n"), sample("n"), sample("n", 1, 2), *AFFINE, training=False),
            Call(sample("b3n"), None, None, *AFFINE, training=True),
        ],
        DOUBLE_AND_SINGLE,
        bad=[
            Call(sample("1n"), training=True),
            Call(sample("mn"), training=False),
            Call(sample("mn"), *AFFINE, training=True),
        ],
    ),
    Row(
        "SumOfSquares",
        lambda x: execute("SumOfSquares", x),
        lambda x: np.sum(abs(x.astype(complex)) ** 2),
        [Call(sample("mn"))],
    ),
    Row(
        "MaskedSoftmax",
        lambda *inputs, **attrs: execute("MaskedSoftmax", *inputs, **attrs),
        in_double(masked_softmax),
        [Call(sample("bmn"), mask("mn"), scale=0.5), Call(sample("bmn"), sample("b1n"))],
        FLOAT,
        bad=[Call(sample("mn"), mask("bmn")), Call(sample("mn"), indices("mn", 2))],
    ),
    Row(
        "attention",
        nn.scaled_dot_product_attention,
        in_double(attention),
        [
            Call(*QKV, causal=True),
            Call(*QKV, mask("bm1"), scale=0.3),
            Call(*QKV, sample("mn"), causal=True),
        ],
        DOUBLE_AND_SINGLE,
        bad=[
            Call(sample("mk"), sample("nk"), sample("mk")),
            Call(sample("k"), sample("nk"), sample("nk")),
            Call(*QKV, indices("mn", 2), causal=True),
        ],
    ),
    Row(
        "embedding",
        nn.embedding,
        lambda indices, table: table[indices],
        [Call(indices("bm", 5), sample("5n"))],
        DOUBLE_AND_SINGLE,
        bad=[Call(index, sample("5n")) for index in (5, -1, 0.0, True)] + [Call(0, sample(""))],
    ),
    Row(
        "linear",
        nn.linear,
        lambda x, weight, bias=0.0: x @ weight.T + bias,
        [Call(sample("bmk"), sample("nk"), sample("n")), Call(sample("k"), sample("nk"))],
        DOUBLE_AND_SINGLE,
        bad=[Call(sample("mk"), sample("kn"))],
    ),
    Row(
        "CrossEntropy with options",
        nn.cross_entropy,
        in_double(cross_entropy),
        [
            Call(sample("bm4"), sample("bm", -1, 4, "int64"), ignore_index=-1, label_smoothing=0.2),
            Call(sample("m4"), indices("m", 2), ignore_index=1, reduction="none"),
            Call(sample("m4"), indices("m", 4), reduction="sum"),
            Call(sample("mn"), sample("mn", 0, 1), label_smoothing=0.1, reduction="none"),
        ],
        DOUBLE_AND_SINGLE,
        bad=[
            Call(sample("3n"), (0, -1, 2), ignore_index=-100),
            Call(sample("3n"), (0, 1, 2), ignore_index=0.5),
            Call(sample("3n"), (0, 1, 2), label_smoothing=1.5),
            Call(sample("3n"), (0, 1, 2), reduction="average"),
            Call(sample("mn"), sample("mn", 0, 1), ignore_index=0),
        ],
    ),
    loss("mse_loss", nn.mse_loss, lambda x, y, reduction="mean": reduced((x - y) ** 2, reduction)),
    loss(
        "huber_loss",
        nn.huber_loss,
        lambda x, y, delta=1.0, reduction="mean": reduced(
            scipy.special.huber(delta, x - y), reduction
        ),
        Call(sample("mn"), sample("mn"), delta=2.0),
        bad=[Call(sample("n"), sample("n"), delta=0.0)],
    ),
    loss(
        "binary_cross_entropy_with_logits",
        nn.binary_cross_entropy_with_logits,
        binary_cross_entropy,
        Call(sample("mn"), mask("mn"), pos_weight=sample("n", 1, 3)),
    ),
]
