"""Reductions, and softmax and its relatives."""

import numpy as np
import scipy.special

import tape
from tests.table import ALL, FLOAT, Call, Row, indices, sample

BAD_AXES = [Call(sample("mn"), axis=axis) for axis in (2, -3, (0, 0), 0.5, "rows")]


def reduction(name, function, reference, *more, axes=((0, 2), ()), low=-3, high=3, **options):
    calls = [
        Call(sample("mn", low, high), axis=1),
        Call(sample("bmn", low, high)),
        Call(sample("bmn", low, high), axis=-3, keepdims=True),
        *[Call(sample("bmn", low, high), axis=axis) for axis in axes],
        Call(sample("", low, high)),
    ]
    return Row(name, function, reference, [*calls, *more], bad=BAD_AXES, **options)


def normalisation(name, function, reference):
    calls = [Call(sample("mn")), Call(sample("bmn"), axis=1), Call(sample("bmn"), axis=(0, 2))]
    return Row(name, function, reference, calls, bad=BAD_AXES)


def inexact(x):
    return x if x.dtype.kind in "fc" else x.astype(float)


def logsumexp(x, axis=None, keepdims=False):
    return np.log(np.exp(inexact(x)).sum(axis, keepdims=keepdims))


def log_softmax(x, axis=-1):
    return np.log(softmax(x, axis))


def softmax(x, axis=-1):
    return np.exp(inexact(x) - logsumexp(x, axis, keepdims=True))


def cross_entropy(logits, labels):
    logs = scipy.special.log_softmax(inexact(logits), axis=-1)
    if labels.dtype.kind == "f":
        return -(labels * logs).sum(-1).mean()
    return -np.take_along_axis(logs, labels[..., None], -1).mean()


def checked_labels(labels, classes):
    return np.arange(classes)[labels]


WIDENED = Call(sample("mn", dtype="float32"), axis=0, dtype="float64")

ROWS = [
    reduction("Sum", tape.sum, np.sum, WIDENED),
    reduction("Prod", tape.prod, np.prod, WIDENED, low=-2, high=2),
    reduction("Mean", tape.mean, np.mean, WIDENED),
    reduction("Norm", tape.linalg.vector_norm, np.linalg.vector_norm, axes=[(0, 2)]),
    reduction("Max", tape.max, np.max),
    reduction("Min", tape.min, np.min),
    reduction("ArgMax", tape.argmax, np.argmax, axes=[1]),
    reduction("ArgMin", tape.argmin, np.argmin, axes=[1]),
    reduction("any", tape.any, np.any, dtypes=("bool", *ALL)),
    reduction("all", tape.all, np.all, dtypes=("bool", *ALL)),
    reduction("LogSumExp", tape.logsumexp, logsumexp),
    normalisation("Softmax", tape.nn.softmax, softmax),
    normalisation("LogSoftmax", tape.nn.log_softmax, log_softmax),
    Row(
        "CrossEntropy",
        tape.nn.cross_entropy,
        cross_entropy,
        [
            Call(sample("m4"), indices("m", 4)),
            Call(sample("bmn"), sample("bm", 0, "n", "uint8")),
            Call(sample("n"), indices("", "n")),
            Call(sample("mn"), sample("mn", 0, 1)),
        ],
        (*FLOAT, "int64"),
        bad=[
            Call(sample("3n"), (0, 1, 4)),
            Call(sample("3n"), (0, -1, 2)),
            Call(sample("mn"), indices("n", "m")),
            Call(sample("mn"), sample("m", 0, 1)),
            Call(sample(""), 0),
        ],
    ),
    Row(
        "CheckLabels",
        lambda labels, classes: tape.execute("CheckLabels", labels, classes=classes),
        checked_labels,
        [Call(sample("mn", 0, 5), 5)],
        ("int64", "uint8", "float64"),
        bad=[Call(sample("n", 5, 9), 5), Call(sample("n", -5, 0), 5)],
    ),
]
