"""The transforms that go around a whole program.

Each takes a function of `(s, *arrays)` that gives a list, and makes another such function, so they
stack in any order. Those that differentiate give the function's results first.
"""

import numpy as np

import tape
from tests.programs.program import weights


def is_inexact(x):
    return x.dtype.kind in "fc"


def loss(results):
    """A weighted sum of the elements that are finite."""
    parts = [y for y in results if is_inexact(y)]
    return sum(
        (np.where(np.isfinite(y), y, 0) * weights(y.shape, y.dtype)).sum() for y in parts
    ).real


def plain_loss(results):
    """One that does not look at the sizes."""
    return sum(np.sin(np.where(np.isfinite(y), y, 0)).sum() for y in results if is_inexact(y)).real


def direction(x):
    """It leaves special values where they are, all of which are whole numbers or not finite."""
    moves = np.isfinite(x) & (x != np.round(x))
    return np.where(moves, weights(x.shape, x.dtype) * (1 - 0.5j if x.dtype.kind == "c" else 1), 0)


def _of_inexact(f, s, xs):
    def g(*inexact):
        rest = iter(inexact)
        return f(s, *[next(rest) if is_inexact(x) else x for x in xs])

    return g, [*filter(is_inexact, xs)]


def grad(f, loss=loss):
    def gradients(s, *xs):
        g, args = _of_inexact(f, s, xs)

        def scalar(args):
            results = g(*args)
            return loss(results) + tape.zeros(()), results

        grads, results = tape.grad(scalar, has_aux=True)(args)
        return [*results, *grads]

    return gradients


def jvp(f, directions):
    def slopes(s, *xs):
        g, args = _of_inexact(f, s, xs)

        def split(*args):
            results = g(*args)
            return [*filter(is_inexact, results)], results

        along = [d.astype(x.dtype) for d, x in zip(directions, args)]
        _, tangents, results = tape.jvp(split, args, along, has_aux=True)
        return [*results, *tangents]

    return slopes


def examples(xs):
    """Two sets of arguments, which share the last one."""
    return [xs, [*(np.flip(x) for x in xs[:-1]), xs[-1]]]


def vmap(f):
    def mapped(s, *xs):
        stacks = [np.stack(pair) for pair in zip(*examples(xs))][:-1]
        return tape.vmap(lambda *rows: f(s, *rows, xs[-1]))(*stacks)

    return mapped


def train(f, variables):
    def step(s, *xs):
        with tape.GradientTape() as t:
            results = f(s, *xs)
            total = loss([*results, *variables])
        for variable, gradient in zip(variables, t.gradient(total, variables)):
            variable.assign_sub(s * gradient)
        return results

    return step


def stacked(names, f, variables, directions):
    by_name = {"grad": grad, "vmap": vmap, "checkpoint": tape.checkpoint, "function": tape.function}
    by_name |= {"jvp": lambda f: jvp(f, directions), "train": lambda f: train(f, variables)}
    for name in names:
        f = by_name[name](f)
    return f
