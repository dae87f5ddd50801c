"""Workloads in the shapes and layouts at which a tuned library tends to fall off a cliff.

python benchmarks/speed.py tape torch --suite cliffs
"""

import numpy as np
from workloads import F32, _mlp

SIZES = [784, 512, 256, 10]


def odd_sizes(rng):
    return _mlp(rng, [783, 509, 251, 11], 253)


def float64(rng):
    params, (x, y), loss = _mlp(rng, SIZES, 256)
    return [p.astype(float) for p in params], [x.astype(float), y], loss


def batch_1(rng):
    return _mlp(rng, SIZES, 1)


def batch_2560(rng):
    return _mlp(rng, SIZES, 2560)


def after_numpy(rng):
    """Each step follows a product by NumPy, whose BLAS has a thread pool of its own."""
    return _mlp(rng, SIZES, 256)


def _with_a_product_first(step):
    a = np.ones((256, 256), F32)
    return lambda: (a @ a, step())[1]


after_numpy.wrap = _with_a_product_first


def _pointwise(rng, shape, view):
    def loss(L, p):
        x, y = view(*p)
        return (L.xp.tanh(x * y + 0.5) * L.xp.exp(-x * x)).mean()

    return [rng.standard_normal(shape, F32) for _ in range(2)], [], loss


def transposed(rng):
    return _pointwise(rng, (1000, 1000), lambda x, y: (x.T, y))


def sliced(rng):
    return _pointwise(rng, (1000, 2000), lambda x, y: (x[:, ::2], y[:, 500:1500]))


def ten_million(rng):
    return _pointwise(rng, 10_000_000, lambda x, y: (x, y))


def _directions(rng, size):
    """The alignment with a direction of many unit vectors."""

    def loss(L, p):
        x, direction = p
        units = x / L.xp.sqrt((x * x).sum(1))[:, None]
        return L.xp.tanh((units * direction).sum(1)).mean()

    return [rng.standard_normal((900_000 // size, size), F32), rng.random(size, F32)], [], loss


def last_axis_3(rng):
    return _directions(rng, 3)


def last_axis_6(rng):
    return _directions(rng, 6)


WORKLOADS = [odd_sizes, float64, batch_1, batch_2560, after_numpy]
WORKLOADS += [transposed, sliced, ten_million, last_axis_3, last_axis_6]
