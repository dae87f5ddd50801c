"""Workloads of the kinds that scientists' array code has, in float64.

python benchmarks/speed.py tape.function torch jax.jit --suite numerics
"""

import numpy as np


def matrix_vector(rng):
    """Two products with a matrix of 128 MB, whose gradient is a sum of outer products."""

    def loss(L, p):
        a, x = p
        return L.xp.tanh(a @ L.xp.tanh(a @ x)).sum()

    return [rng.standard_normal((4000, 4000)) / 60, rng.standard_normal(4000)], [], loss


def least_squares(rng):
    """A fixed design matrix of 128 MB."""

    def loss(L, p, a, y):
        miss = a @ p[0] - y
        return (miss * miss).mean()

    return (
        [rng.standard_normal(800)],
        [rng.standard_normal((20_000, 800)), rng.random(20_000)],
        loss,
    )


def square_product(rng):
    """Matrices of side 1,000."""

    def loss(L, p):
        return L.xp.tanh(p[0] @ p[1]).sum()

    return [*rng.standard_normal((2, 1000, 1000)) / 30], [], loss


def histogram(rng):
    """A million weighted samples in 200 bins."""

    def loss(L, p, x):
        counts = L.histogram(x, 200, L.xp.exp(-p[0] * x * x))
        return (counts * counts).sum()

    return [np.ones(())], [rng.random(1_000_000)], loss


def transcendental(rng):
    """exp, log and sin of 100,000 values."""

    def loss(L, p):
        (x,) = p
        return (L.xp.exp(L.xp.sin(3 * x)) * L.xp.log(1 + x * x)).sum()

    return [rng.standard_normal(100_000)], [], loss


def stencil_in_place(rng):
    """40 steps of diffusion on a grid of 200 by 200, each assigned to its interior."""
    inner = slice(1, -1), slice(1, -1)

    def loss(L, p):
        u, k = p
        u = u * 1
        for _ in range(40):
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            u = L.assign(u, inner, u[inner] + k * (around - 4 * u[inner]))
        return (u * u).sum()

    return [rng.random((200, 200)), np.array(0.2)], [], loss


WORKLOADS = [
    matrix_vector,
    least_squares,
    square_product,
    histogram,
    transcendental,
    stencil_in_place,
]
