"""Each construct gives the value that Python gives, and the slopes that finite differences do."""

import cmath
import collections
import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape

Pair = collections.namedtuple("Pair", "left right")
TABLE, SCALE = np.linspace(1, 2, 6), 0.75
PROGRAMS = []


def program(f):
    """Adds a function of a vector of 6 and a 6 by 6 matrix."""
    PROGRAMS.append(f)
    return f


@numba.njit
def scaled(x, by=2.0, offset=0.5):
    return x * by + offset


@tape.njit
def swap_ends(x):
    x[0], x[-1] = x[-1] * x[1], x[0]


@numba.njit
def horner(x, n):
    return 1.0 if n == 0 else 1.0 + x * horner(x, n - 1)


@numba.njit
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@program
def ranges(x, a):
    total = 0
    for i in range(len(x) - 1, 0, -2):
        for j in range(i, 6):
            total += x[i] * a[j, i - 6] / (1 + i)
    return total


@program
def iterators(x, a):
    total = 0.0
    for i, (u, row) in enumerate(zip(x, a), 1):
        for v in row:
            total += i * u * v
    for i, j in np.ndindex(a.shape):
        total += a[i, j] ** 2 * x[j]
    for index, v in np.ndenumerate(a):
        total *= 1 + 0.01 * v * index[1]
    for k in (1, 2.5):
        total += k * x[2]
    return total


@program
def exits(x, a):
    total = 1.0
    for row in a:
        for v in row:
            if v < -1:
                break
            if v > 1:
                total += v
                continue
            total *= np.cos(v)
        else:
            total += row[0] * x[0]
        if abs(total) > 1e6:
            raise ValueError("it blew up")
    return total


@program
def early_return(x, a):
    for i in range(6):
        for j in range(6):
            if i > 1 and a[i, j] > 0.5:
                return a[i, j] * x[j], i
    return x[0], -1


@program
def newton(x, a):
    root, steps = 1.0, 0
    while True:
        change = (root**3 - 2 - x[0] ** 2) / (3 * root**2)
        root -= change
        steps += 1
        if abs(change) < 1e-14 or steps > 50:
            break
    return root + change


@program
def helpers(x, a):
    y = scaled(x) + scaled(a[1], by=x[0])
    swap_ends(y)
    swap_ends(y[1:4])
    return y * horner(x[1], 3) * TABLE * SCALE


@program
def closures(x, a):
    def weighted(v, w=2.0):
        return v * w * x[0]

    twice = lambda v: weighted(v) + weighted(v, a[0, 0])  # noqa: E731
    return twice(x[1]) * twice(a[2])


@program
def tuples(x, a):
    pair = Pair(x[0], right=a[1])
    for i in range(6):
        pair = Pair(pair.left * pair.right[i], pair.right)
    choices = (x[1], x[2], x[3])
    return pair.left + choices[int(abs(a[0, 0]) * 7) % 3], pair.right


@program
def lists(x, a):
    kept = []
    for row in a:
        for v in row:
            if v > 0:
                kept.append(v * x[len(kept) % 6])
    fixed = [0.0] * 3
    fixed[1] += kept[-1]
    squares = [v * v for v in x if v > -1]
    return np.array(kept).sum() * fixed[1] + sum(squares) + max([x[0], x[1]])


@program
def views(x, a):
    b = a.copy()
    b[1:] += b[:-1] * x
    b[:, ::2] = b[::-1, 1::2] ** 2
    b.T[2] *= b[3]
    flat = b.reshape(-1)
    flat[3:30:5] -= x
    b[..., None][0, 0, 0] = x[0]
    return b.ravel()[::-1]


@program
def masks_and_index_arrays(x, a):
    b, order = a.copy(), np.array([4, 0, 0, -1])
    b[b < -0.5] = x[0]
    y = x.copy()
    y[order] += a[0, :4]
    y[y > 0] *= 2
    return b[order].sum(0) * y + b[:, order].sum() + np.sum(x[x > 0] ** 2)


@program
def result_of_a_size_from_the_data(x, a):
    return x[x > 0] * a[0, 0]


@program
def buffers_that_trade_places(x, a):
    old, now, new = x.copy(), a[0].copy(), np.zeros(6)
    for _ in range(7):
        for i in range(1, 5):
            new[i] = now[i] - old[i] + 0.3 * np.tanh(now[i - 1] + now[i + 1] + now[i])
        old, now, new = now, new, old
    return now


@program
def stencil_in_place(x, a):
    u = x.copy()
    for step in range(5):
        source = u if step % 2 else a[step]
        for i in range(1, 5):
            u[i] = 0.3 * source[i - 1] * source[i] + source[i + 1]
    return u


@program
def fresh_array_each_turn(x, a):
    u, before = x, x
    for row in a:
        u, before = np.sin(u) * row + before, u
    return u


@program
def array_that_grows(x, a):
    u = x[:1]
    for row in a:
        u = np.concatenate((u * row[0], row[:2]))
    return u.sum()


@program
def reductions(x, a):
    spread = a.std() + x.var() + a.mean() + np.prod(x) + a.max() * x.min() + a[np.argmax(x), 0]
    return spread + a.sum(axis=1) + np.cumsum(x) + np.cumprod(x) + float((a > 0).any())


@program
def products(x, a):
    return a @ a.T @ x + np.dot(x, a) * x.dot(x) + np.outer(x, x)[1] + np.cross(x[:3], x[3:])[1]


@program
def creation_and_joining(x, a):
    rows = np.vstack((np.linspace(x[0], x[1], 6), np.full(6, x[2]), np.arange(6) * x, a[:2]))
    columns = np.column_stack((x, np.ones_like(x))).T + np.stack((x, x * x))
    square = np.diag(x) + np.eye(6) * np.trace(a) + np.array([[x[0]], [x[1]]])[0]
    return np.hstack((rows.sum(0), columns[1], square[2], np.append(np.diff(x), np.roll(x, 2))))


@program
def sorting_and_interpolation(x, a):
    places = np.sort(a[0])
    return (
        np.interp(x, places, a[1])
        + np.interp(x[0] / 9, places, x)
        + np.sort(x)
        + x[np.argsort(a[2])]
    )


@program
def linear_algebra(x, a):
    sign, size = np.linalg.slogdet(a)
    lower = np.linalg.cholesky(a @ a.T + np.eye(6))
    scalars = sign * size + np.linalg.det(a) + np.linalg.norm(a) + np.linalg.norm(x, 3)
    return np.linalg.solve(a, x) + np.linalg.inv(a)[0] + lower[4] + scalars


@program
def scalar_functions(x, a):
    u, v = x[0], 1.5 + abs(x[1])
    total = (
        math.erf(u) + math.lgamma(v) + math.atan2(u, v) + math.hypot(u, v) + v**u + math.log1p(v)
    )
    total += np.tanh(u) + np.arcsinh(u) + math.floor(v) * u + u % 0.7 + min(u, v, 0.1) + round(v)
    return (
        total + np.maximum(x, a[0]) + np.clip(x, -0.5, 0.5) + np.where(x > 0, np.sqrt(np.abs(x)), x)
    )


@program
def complex_numbers(x, a):
    z, waves = complex(x[0], x[1]), np.exp(1j * x) * a[0]
    for w in waves:
        z = z * w / (2 + w.conjugate()) + cmath.sqrt(w + 3)
    return abs(z) + waves.imag, waves * z**2


@program
def parallel(x, a):
    total = 0.0
    for i in numba.prange(6):
        total += np.sin(x[i] * a[i]).sum() * x[0]
    return total


@program
def code_that_no_derivative_reaches(x, a):
    counts = {1: 0.5}
    for i in range(3):
        counts[i + 2] = i / 2
    weights = np.percentile(TABLE, np.arange(6) * 10.0) * len("four")
    return (
        x * weights * counts[4] * fibonacci(int(abs(a[0, 0]) * 9))
        + x[np.searchsorted(TABLE, x[0] + 1) % 6]
    )


def flat(result):
    parts = [np.asarray(x).ravel() for x in (result if isinstance(result, tuple) else [result])]
    return np.concatenate([*[x.real for x in parts], *[x.imag for x in parts]])


def loss(result):
    parts = result if isinstance(result, tuple) else [result]
    return sum(
        np.sum(np.sin(np.real(x) + 2 * np.imag(x) + np.arange(x.size).reshape(x.shape)))
        for x in parts
    )


@pytest.mark.filterwarnings("ignore:.*casting")
@pytest.mark.parametrize("f", PROGRAMS)
def test_values_and_slopes(f):
    rng = np.random.default_rng(1)
    (x, dx), (a, da) = rng.standard_normal((2, 6)), rng.standard_normal((2, 6, 6))
    compiled = tape.njit(f)
    assert_allclose(flat(compiled(tape.asarray(x), tape.asarray(a))), flat(f(x, a)), 1e-11, 1e-13)

    def plain(step):
        result = f(x + step * dx, a + step * da)
        return loss(tuple(map(np.asarray, result if isinstance(result, tuple) else [result])))

    def ours(x, a):
        return loss(compiled(x, a))

    slope = (plain(1e-6) - plain(-1e-6)) / 2e-6
    gradient = tape.grad(ours, (0, 1))
    assert_allclose(sum(map(np.vdot, gradient(x, a), (dx, da))), slope, 1e-6)
    assert_allclose(tape.jvp(ours, (x, a), (dx, da))[1], slope, 1e-6)
    ahead, behind = (gradient(x + step * dx, a + step * da) for step in (1e-6, -1e-6))
    curvature = [(p - q) / 2e-6 for p, q in zip(ahead, behind)]
    by_forward = tape.jvp(gradient, (x, a), (dx, da))[1]
    by_reverse = tape.vjp(gradient, x, a)[1]((dx, da))
    for expected, *results in zip(curvature, by_forward, by_reverse):
        assert_allclose(results, [expected] * 2, 1e-4, 1e-5 * (1 + abs(expected).max()))
