"""Ten more kinds of loop program, to be timed against `primal`. They have no rewrite for JAX."""

import math

import numpy as np
from numba import njit


def _loss(f):
    return lambda L, params, *data: L.native(f, None)(*params, *data)


@njit
def _cholesky(matrix):
    a, total = matrix.copy(), 0.0
    for j in range(len(a)):
        for k in range(j):
            a[j, j] -= a[j, k] ** 2
        a[j, j] = math.sqrt(a[j, j])
        for i in range(j + 1, len(a)):
            for k in range(j):
                a[i, j] -= a[i, k] * a[j, k]
            a[i, j] /= a[j, j]
        total += math.log(a[j, j])
    return total


def cholesky(rng):
    """The log-determinant of a 150 x 150 matrix, factorised in place."""
    a = rng.standard_normal((150, 150))
    return [a @ a.T + 150 * np.eye(150)], [], _loss(_cholesky)


@njit
def _conjugate_gradients(values, b, columns, starts):
    x, r, p, q = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b)
    size = np.dot(r, r)
    for _ in range(20):
        for i in range(len(b)):
            total = 0.0
            for k in range(starts[i], starts[i + 1]):
                total += values[k] * p[columns[k]]
            q[i] = total
        step = size / np.dot(p, q)
        x += step * p
        r -= step * q
        size, old = np.dot(r, r), size
        p = r + size / old * p
    return np.dot(x, x)


def conjugate_gradients(rng):
    """20 iterations on a sparse matrix of 5,000 rows, with five entries in each."""
    columns = (np.arange(5000)[:, None] + [-70, -1, 0, 1, 70]) % 5000
    values = np.tile([-1.0, -1.0, 4.1, -1.0, -1.0], 5000)
    data = [columns.ravel(), np.arange(0, 25001, 5)]
    return [values, rng.standard_normal(5000)], data, _loss(_conjugate_gradients)


@njit
def _particle_mesh(start, speed):
    x, v, cells = start.copy(), speed.copy(), 128
    for _ in range(20):
        density = np.zeros(cells)
        for place in x:
            cell = math.floor(place)
            density[cell % cells] += 1 - (place - cell)
            density[(cell + 1) % cells] += place - cell
        field = np.cumsum(density - density.mean()) / len(x)
        for i in range(len(x)):
            cell = math.floor(x[i])
            share = x[i] - cell
            v[i] += (1 - share) * field[cell % cells] + share * field[(cell + 1) % cells]
            x[i] += 0.1 * v[i]
    return np.sum(v * v)


def particle_mesh(rng):
    """20 steps of 5,000 charges, deposited on 128 cells."""
    return [rng.random(5000) * 128, rng.standard_normal(5000)], [], _loss(_particle_mesh)


@njit
def _kalman(transition, noise, seen):
    mean, covariance, total = np.zeros(4), np.eye(4), 0.0
    for y in seen:
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + np.diag(noise)
        variance, surprise = covariance[0, 0] + 0.5, y - mean[0]
        gain = covariance[:, 0] / variance
        mean = mean + gain * surprise
        covariance = covariance - variance * np.outer(gain, gain)
        total += math.log(variance) + surprise**2 / variance
    return total


def kalman(rng):
    """The likelihood of 2,000 readings of four states, in small matrix products."""
    params = [0.8 * np.eye(4) + 0.05 * rng.standard_normal((4, 4)), np.full(4, 0.1)]
    return params, [rng.standard_normal(2000)], _loss(_kalman)


@njit
def _biquads(coefficients, signal):
    y = signal.copy()
    for b0, b1, b2, a1, a2 in coefficients:
        first = second = 0.0
        for i, x in enumerate(y):
            y[i] = b0 * x + first
            first, second = b1 * x - a1 * y[i] + second, b2 * x - a2 * y[i]
    return np.sum(y * y)


def biquads(rng):
    """Four recursive filters in series, on 48,000 samples."""
    coefficients = np.tile([0.2, 0.4, 0.2, -0.4, 0.2], (4, 1))
    return [coefficients], [rng.standard_normal(48_000)], _loss(_biquads)


@njit
def _heat(conductivity, start):
    u, new, n = start.copy(), start.copy(), len(start)
    for _ in range(20):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                for k in range(1, n - 1):
                    around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                    around += u[i, j, k - 1] + u[i, j, k + 1]
                    new[i, j, k] = u[i, j, k] + conductivity[i, j, k] * (around - 6 * u[i, j, k])
        u, new = new, u
    return np.sum(u * u)


def heat(rng):
    """20 steps of a seven-point stencil on 40 x 40 x 40 cells."""
    return [0.1 * rng.random((40, 40, 40)), rng.random((40, 40, 40))], [], _loss(_heat)


@njit
def _runoff(parameters, rain, flow):
    capacity, shape, drying, fast, slow = parameters
    soil, upper, lower, total = 0.5 * capacity, 0.0, 0.0, 0.0
    for day in range(len(rain)):
        if rain[day] > 0:
            recharge = rain[day] * min(soil / capacity, 1.0) ** shape
            soil, upper = soil + rain[day] - recharge, upper + recharge
        soil -= min(soil, drying * soil / capacity)
        seepage = min(upper, 1.0)
        upper, lower = upper - seepage, lower + seepage
        total += (fast * upper + slow * lower - flow[day]) ** 2
        upper, lower = (1 - fast) * upper, (1 - slow) * lower
    return total


def runoff(rng):
    """A catchment of three stores, over 100 years of days."""
    data = [rng.exponential(8, 36_500) * (rng.random(36_500) < 0.4), rng.random(36_500)]
    return [np.array([200.0, 2.1, 3.0, 0.2, 0.02])], data, _loss(_runoff)


@njit
def _forward_algorithm(transition, emission, symbols):
    belief, total = np.ones(len(transition)), 0.0
    for symbol in symbols:
        new = np.zeros(len(belief))
        for i in range(len(belief)):
            for j in range(len(belief)):
                new[j] += belief[i] * transition[i, j]
        new *= emission[symbol]
        total += math.log(new.sum())
        belief = new / new.sum()
    return total


def hidden_markov(rng):
    """The likelihood of 2,000 symbols under 32 hidden states."""
    params = [rng.random((32, 32)), rng.random((10, 32))]
    return params, [rng.integers(0, 10, 2000)], _loss(_forward_algorithm)


@njit
def _gravity(start, mass):
    x, v = start.copy(), np.zeros_like(start)
    for _ in range(20):
        for i in range(len(x)):
            for j in range(i):
                d = x[j] - x[i]
                pull = d / (np.sum(d * d) + 0.01) ** 1.5
                v[i] += 0.01 * mass[j] * pull
                v[j] -= 0.01 * mass[i] * pull
        x += 0.01 * v
    return np.sum(v * v)


def gravity(rng):
    """20 steps of 64 bodies, with a small array for each pair."""
    return [rng.standard_normal((64, 3)), rng.random(64)], [], _loss(_gravity)


@njit
def _rays(density, colour, directions, seen):
    total = 0.0
    for (dx, dy), target in zip(directions, seen):
        x, y, light, pixel = 32.0, 32.0, 1.0, 0.0
        while 0 <= x < 64 and 0 <= y < 64 and light > 1e-3:
            through = math.exp(-density[int(x), int(y)])
            pixel += light * (1 - through) * colour[int(x), int(y)]
            x, y, light = x + dx, y + dy, light * through
        total += (pixel - target) ** 2
    return total


def rays(rng):
    """2,000 rays, marched through fog until they leave it or fade."""
    angles = rng.random(2000) * 2 * np.pi
    data = [0.5 * np.column_stack([np.cos(angles), np.sin(angles)]), rng.random(2000)]
    return [0.1 * rng.random((64, 64)), rng.random((64, 64))], data, _loss(_rays)


WORKLOADS = [
    cholesky, conjugate_gradients, particle_mesh, kalman, biquads, heat, runoff, hidden_markov,
    gravity, rays,
]  # fmt: skip
