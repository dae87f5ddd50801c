"""Look-ups, segments, recurrent cells, and the layers' functions that build on other ops."""

import numpy as np
import scipy.special
from scipy.special import expit

from tape import execute, nn
from tests.table import Call, Row, indices, sample
from tests.table.networks import DOUBLE_AND_SINGLE, activation, in_double, layer_norm, reduced


def by_segment(fold):
    def reference(data, ids, count):
        result = np.zeros((count, *data.shape[1:]), data.dtype)
        for segment in {*ids.tolist()}:
            result[segment] = fold(data[ids == segment], axis=0)
        return result

    return reference


def segment_softmax(data, ids, count):
    return np.exp(data) / by_segment(np.sum)(np.exp(data), ids, count)[ids]


def segments(name, function, reference, dtypes=DOUBLE_AND_SINGLE):
    calls = [Call(sample("kn"), indices("k", 3), 4), Call(sample("k"), indices("k", 2), 2)]
    bad = [
        Call(sample("kn"), indices("n", 3), 4),
        Call(sample("kn"), sample("k"), 4),
        Call(sample("kn"), sample("k", 4, 9, "int64"), 4),
        Call(sample("kn"), sample("k", -2, 0, "int64"), 4),
        Call(sample("kn"), indices("k", 3), 4.0),
    ]
    return Row(name, function, reference, calls, dtypes, bad)


def lstm_cell(driven, recalled, cell):
    enter, keep, candidate, show = np.split(driven + recalled, 4, -1)
    cell = expit(keep) * cell + expit(enter) * np.tanh(candidate)
    return expit(show) * np.tanh(cell), cell


def gru_cell(driven, recalled, output):
    new, old = np.split(driven, 3, -1), np.split(recalled, 3, -1)
    keep = expit(new[1] + old[1])
    return (1 - keep) * np.tanh(new[2] + expit(new[0] + old[0]) * old[2]) + keep * output


def cell(name, reference, wide):
    products = sample(("m", wide)), sample(("m", wide))
    calls, bad = [Call(*products, sample("m2"))], [Call(*products, sample("m3"))]
    return Row(name, lambda *x: execute(name, *x), reference, calls, DOUBLE_AND_SINGLE, bad)


def group_norm(x, groups, weight=1.0, bias=0.0):
    grouped = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
    return layer_norm(grouped, axis=(1, 3)).reshape(x.shape) * weight + bias


def weighted(logits, labels, weight, ignore_index=None, label_smoothing=0.0, reduction="mean"):
    truth = labels[..., None] == np.arange(len(weight))
    shares = truth * (1 - label_smoothing) + label_smoothing / len(weight)
    counts = labels != ignore_index
    losses = -(shares * weight * scipy.special.log_softmax(logits, -1)).sum(-1) * counts
    total = (weight[labels] * counts).sum()
    return losses.sum() / (total or 1) if reduction == "mean" else reduced(losses, reduction)


def resize(x, size, method="linear", align_corners=False):
    old = x.shape[1]
    if method == "nearest":
        return x[:, [i * old // size for i in range(size)]]
    centres = (np.arange(size) + 0.5) * old / size - 0.5
    places = np.linspace(0, old - 1, size) if align_corners else centres
    matrix = np.array([np.interp(places, range(old), row) for row in np.eye(old)])
    return np.einsum("bic,io->boc", x, matrix)


WEIGHTED = sample("m3"), indices("m", 3)

ROWS = [
    activation(
        "LeakyRelu",
        nn.leaky_relu,
        lambda x, slope=0.01: np.maximum(x, slope * x),
        Call(sample("n"), 0.2),
    ),
    activation(
        "Elu",
        nn.elu,
        lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)),
        Call(sample("n"), 0.5),
    ),
    Row(
        "Lookup",
        lambda rows, table: nn.embedding(rows, table, sparse=True),
        lambda rows, table: table[rows],
        [Call(indices("mn", 5), sample("5k"))],
        DOUBLE_AND_SINGLE,
    ),
    Row(
        "FirstOccurrence",
        lambda keys: execute("FirstOccurrence", keys),
        lambda keys: np.array([keys.tolist().index(key) for key in keys], np.int64),
        [Call(sample("k")), Call(sample((300,), 0, 200, then=lambda x: x * 2**40))],
        ["int64", "uint8"],
        bad=[Call(sample("mn")), Call(sample("n", dtype="float64"))],
    ),
    segments("segment_sum", nn.segment_sum, by_segment(np.sum), ("float64", "float16", "int64")),
    segments("segment_mean", nn.segment_mean, by_segment(np.mean)),
    segments("SegmentMax", nn.segment_max, by_segment(np.max), ("float64", "float16", "int64")),
    segments("segment_softmax", nn.segment_softmax, segment_softmax),
    cell("LSTMCell", lstm_cell, 8),
    cell("GRUCell", gru_cell, 6),
    Row(
        "Normalize by group",
        nn.group_norm,
        in_double(group_norm),
        [Call(sample("bm6"), 2, sample("6"), sample("6")), Call(sample("bm6"), 3)],
        DOUBLE_AND_SINGLE,
        bad=[Call(sample("bm6"), 4), Call(sample("6"), 2), Call(sample("bm6"), 2, sample("2"))],
    ),
    Row(
        "cross_entropy with weights",
        lambda x, y, weight, **more: nn.cross_entropy(x, y, weight=weight, **more),
        in_double(weighted),
        [
            Call(*WEIGHTED, sample("3", 0.5, 2)),
            Call(*WEIGHTED, sample("3", 0.5, 2), ignore_index=1, label_smoothing=0.1),
        ],
        DOUBLE_AND_SINGLE,
        bad=[Call(*WEIGHTED, sample("2"))],
    ),
    Row(
        "kl_div",
        lambda x, y: nn.kl_div(x, y, reduction="none"),
        lambda x, y: scipy.special.rel_entr(y, np.exp(x)).sum(-1),
        [Call(sample("mn", -3, 0), sample("mn", 0.1, 1))],
        DOUBLE_AND_SINGLE,
        bad=[Call(sample("m1"), sample("m"))],
    ),
    Row(
        "resize",
        nn.resize,
        in_double(resize),
        [
            Call(sample("b5n"), 7),
            Call(sample("b5n"), 3, align_corners=True),
            Call(sample("b5n"), 8, "nearest"),
        ],
        DOUBLE_AND_SINGLE,
        bad=[Call(sample("mn"), 3), Call(sample("b5n"), 0), Call(sample("b5n"), 3, "cubic")],
    ),
    Row(
        "GammaQuantile",
        lambda a, u: execute("GammaQuantile", a, u),
        scipy.special.gammaincinv,
        [Call(sample("n", 1, 6), sample("n", 0.1, 0.9))],
        ["float64"],
    ),
]
