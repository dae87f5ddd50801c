"""Times jobs at a size n and at 10n, to show that none grows faster than it should.

    python benchmarks/growth.py [name ...]

A job's order says how its time should grow: 0 if n is only the size of what holds the elements that
it touches, and 1 if it touches n of them. It fails if it grows over twice as fast as that.
"""

import functools
import sys
import time

import numpy as np

import tape

JOBS = {}


def job(n, order, first_call=False):
    """Registers `make(n)`, which gives the function to time."""
    return lambda make: JOBS.setdefault(make.__name__, (make, n, order, first_call))


@job(800, order=0)
def variable_write(n):
    cache, k = tape.Variable(np.zeros((8, 4, n, 64), np.float32)), tape.ones((8, 4, 64), np.float32)

    def run():
        for i in range(100):
            cache[:, :, i] = k

    return run


@job(800, order=0)
def compiled_variable_write(n):
    cache, k = tape.Variable(np.zeros((8, 4, n, 64), np.float32)), tape.ones((8, 4, 64), np.float32)

    @tape.function
    def write(i):
        cache[:, :, i] = k
        return cache[:, :, 0].sum()

    positions = [*map(tape.asarray, range(100))]
    return lambda: [*map(write, positions)]


@job(10_000, order=0)
def gradient_of_writes(n):
    def f(x):
        y = tape.zeros(n)
        for i in range(500):
            y[7 * i] = x[i] * y[7 * i - 7] + 1
        return y[3493]

    return lambda: tape.grad(f)(np.ones(500))


@job(10_000, order=0)
def gradient_of_scatters(n):
    def f(x):
        y = tape.zeros(n)
        for i in range(200):
            y[[i, i + 1]] = x[i] * y[[i - 1, i]] + 1
        return y[199]

    return lambda: tape.grad(f)(np.ones(200))


@job(100, order=0)
def writes_through_a_view(n):
    flat = (tape.zeros((n, 1000)) + 0).reshape(-1)

    def run():
        for i in range(500):
            flat[i] = 1.0

    return run


@job(1000, order=1)
def new_slices(n):
    def f(x):
        return sum((x[i : i + 4] * x[i + 1]).sum() for i in range(n))

    return lambda: tape.grad(f)(np.ones(n + 4))


def cholesky(a):
    a = a * 1
    for i in range(len(a)):
        for j in range(i + 1):
            a[i, j] -= a[i, :j] @ a[j, :j]
            a[i, j] = a[i, j] ** 0.5 if i == j else a[i, j] / a[j, j]
    return a.sum()


def positive_definite(side):
    return np.eye(side) * side + np.random.default_rng(0).random((side, side))


@job(1000, order=1)
def cholesky_elements(n):
    return lambda: tape.grad(cholesky)(positive_definite(round(n**0.5)))


@job(1000, order=1)
def rows_in_place(n):
    def run():
        x = tape.zeros((n, 8)) + 0
        for row in list(x):
            row += 1

    return run


@job(1000, order=1)
def columns_in_place(n):
    def run():
        x = tape.zeros((8, n)) + 0
        for column in list(x.T):
            column += 1

    return run


@job(1000, order=1)
def chain_of_views(n):
    def run():
        views = [tape.zeros(8) + 0]
        for _ in range(n):
            views.append(views[-1][::-1])
        views[-1][0] = 1.0

    return run


def _recurrence(x, loop):
    def step(i, y):
        y[i] = y[i - 1] * 0.5 + x[i]
        return y

    return (loop(1, len(x), step, tape.zeros(x.shape)) ** 2).sum()


def _unrolled(start, stop, body, state):
    for i in range(start, stop):
        state = body(i, state)
    return state


@job(100, order=1)
def compiled_recurrence(n):
    f, x = tape.function(tape.grad(lambda x: _recurrence(x, _unrolled))), tape.ones((n, 64)) + 0
    return lambda: f(x)


@job(1000, order=1)
def recurrence_in_fori_loop(n):
    f, x = (
        tape.function(tape.grad(lambda x: _recurrence(x, tape.fori_loop))),
        tape.ones((n, 64)) + 0,
    )
    return lambda: f(x)


@job(1000, order=1)
def nested_loops_and_branches(n):
    def row(x, i, y):
        def cell(j, y):
            def write(y):
                y[4 * i + j] = y[4 * i + j - 1] * 0.5 + x[4 * i + j]
                return y

            return tape.cond(j != 2, write, lambda y: y, y)

        return tape.fori_loop(0, 4, cell, y)

    f = tape.function(
        tape.grad(lambda x: tape.fori_loop(0, n, functools.partial(row, x), x * 1).sum())
    )
    return lambda: f(np.ones(4 * n))


@job(10_000, order=0)
def writes_in_an_eager_loop(n):
    def step(i, y):
        y[i] = y[i - 1] * 0.5
        return y

    return lambda: tape.fori_loop(1, 1000, step, tape.ones(n))


@job(2000, order=1, first_call=True)
def many_leaves(n):
    leaves = [tape.ones(3) + 0 for _ in range(n)]
    return lambda: tape.function(lambda xs: [x * 2 for x in xs])(leaves)


@job(10, order=1, first_call=True)
def random_ops(n):
    ops, rng, x = (
        [tape.sin, tape.tanh, tape.cos, tape.atan, abs],
        np.random.default_rng(n),
        np.ones(8192),
    )

    def f(x):
        for choice in rng.integers(len(ops), size=12):
            x = ops[choice](x) * 0.9
        return x.sum()

    return lambda: [tape.grad(f)(x) for _ in range(n)]


@job(1000, order=1, first_call=True)
def reduceat(n):
    x, rng = np.ones(8 * n), np.random.default_rng(n)
    return lambda: tape.grad(
        lambda x: np.add.reduceat(x, np.sort(rng.integers(8 * n, size=n))).sum()
    )(x)


@job(100_000, order=0, first_call=True)
def compiling_a_scan(n):
    def f(w, xs):
        return tape.scan(lambda h, x: (tape.tanh(h * w + x), None), 0.0, xs)[0]

    xs = np.zeros(n)
    return lambda: tape.function(tape.grad(f)).graph(np.ones(()), xs)


def seconds(run, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def main(names):
    print(f"{'job':26} {'n':>8} {'ms at n':>10} {'at 10n':>10} {'ratio':>7} {'should be':>10}")
    failures = 0
    for name in names or JOBS:
        make, n, order, first_call = JOBS[name]
        make(n)()  # kernels are compiled or loaded once
        small, large = (seconds(make(size), 2 if first_call else 4) for size in (n, 10 * n))
        failures += (is_cliff := large / small > 2 * 10**order)
        figures = (
            f"{n:8} {small * 1e3:10.2f} {large * 1e3:10.2f} {large / small:7.1f} {10**order:10}"
        )
        print(f"{name:26} {figures}{'  TOO STEEP' * is_cliff}", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
