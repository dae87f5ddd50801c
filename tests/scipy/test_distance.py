import numpy as np
import pytest

import tape
from tape.scipy.spatial import distance
from tests.scipy.table import Table, row

RNG = np.random.default_rng(0)
A, B, W = RNG.normal(size=(4, 3)), RNG.normal(size=(2, 3)), RNG.uniform(1, 2, 3)
METRICS = [
    "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation", "seuclidean", "mahalanobis"
]  # fmt: skip


class TestDistance(Table):
    module = "scipy.spatial.distance"
    rows = (
        row("cdist", A, B, batches=True),
        *[row(f"cdist {metric}", A, B, metric, order=1) for metric in METRICS],
        row(
            "cdist weighted", A, B, W, call=lambda m, a, b, w: m.cdist(a, b, "minkowski", p=3, w=w)
        ),
        row("cdist to itself", A, call=lambda m, a: m.cdist(a, a)),
        row("pdist", A),
        row("pdist seuclidean", A, "seuclidean", order=1),
        row("squareform", A[:2].ravel(), call=lambda m, v: (x := m.squareform(v), m.squareform(x))),
    )


def test_the_gradient_keeps_its_digits_far_from_the_origin():
    gradient = tape.grad(lambda a, b: distance.cdist(a, b).sum())
    a, b = A + 1e9, B + 1e9
    np.testing.assert_allclose(gradient(a, b), gradient(a - 1e9, b - 1e9), rtol=1e-12)


def test_another_metric_is_scipys_unless_a_gradient_is_lost():
    assert distance.cdist(tape.asarray(A), A, "canberra").diagonal().tolist() == [0] * 4
    with pytest.raises(tape.ConversionError, match="cdist with metric='canberra'"):
        tape.grad(lambda a: distance.cdist(a, B, "canberra").sum())(A)
    with pytest.raises(ValueError, match="symmetric"):
        distance.squareform(A[:3])
