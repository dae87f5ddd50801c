"""Seeded random programs: views, broadcasts, reductions, products, branches and updates.

A program is written against NumPy's names, so it runs on arrays and on tensors alike.
"""

import numpy as np

UNARY = [np.tanh, np.sin, np.negative, np.square, lambda x: np.exp(-x * x), lambda x: x / 3 + 1]
BINARY = [np.add, np.subtract, np.multiply, np.logaddexp, lambda a, b: a / (2 + b * b)]
SHAPES = [(3, 4), (2, 3, 5), (7, 41), (4, 9, 19), (300,), (6, 1, 50), (40, 33, 30)]


class RandomProgram:
    """Makes the same choices on every call, apart from where the data takes a branch."""

    def __init__(self, seed, length=12):
        self.seed, self.length = seed, length
        self.shape = SHAPES[seed % len(SHAPES)]

    def inputs(self, rng, dtype=np.float64):
        shapes = self.shape, self.shape[-1:], (*self.shape[:-1], 1)
        return [rng.standard_normal(shape).astype(dtype) for shape in shapes]

    def __call__(self, inputs, scale, state=None):
        rng, values = np.random.default_rng(self.seed), list(inputs)
        for _ in range(self.length):
            step = STEPS[rng.integers(len(STEPS))]
            values.append(step(rng, _recent(rng, values), values))
            if rng.random() < 0.15:
                values[-1] = values[-1] * scale
            if state is not None and rng.random() < 0.2:
                state.assign(0.5 * state + np.tanh(values[-1]).mean())
                values.append(np.sin(state) * inputs[0])
        return values[-1], sum(np.sin(x).mean() for x in values[-5:])


def _recent(rng, values):
    return values[-min(rng.geometric(0.4), len(values))]


def _partner(rng, x, values):
    def fits(y):
        pairs = zip(x.shape[::-1], y.shape[::-1])
        return y.ndim <= x.ndim and all(b in (a, 1) for a, b in pairs)

    return _recent(rng, [y for y in values if fits(y)])


def unary(rng, x, values):
    return UNARY[rng.integers(len(UNARY))](x)


def binary(rng, x, values):
    pair = [x, _partner(rng, x, values)]
    return BINARY[rng.integers(len(BINARY))](*pair[:: rng.choice([1, -1])])


def choose(rng, x, values):
    return np.where(x > 0.1234, _partner(rng, x, values), x / 2)


def reduce(rng, x, values):
    axes = tuple(axis for axis in range(x.ndim) if rng.random() < 0.4)
    function = [np.sum, np.mean, np.max][rng.integers(3)]
    return np.tanh(function(x, axis=axes or None, keepdims=bool(rng.integers(2))) / 4)


def normalise(rng, x, values):
    if not x.ndim:
        return x
    centred = x - x.mean(-1)[..., None]
    return centred / np.sqrt(1 + (centred * centred).sum(-1, keepdims=True))


def view(rng, x, values):
    if not x.ndim:
        return np.broadcast_to(x, (3, 100))
    views = [
        lambda: np.transpose(x, rng.permutation(x.ndim)),
        lambda: x.reshape(-1),
        lambda: x.reshape(x.shape[::-1]),
        lambda: x[::-1],
        lambda: x[..., ::2],
        lambda: x[-1],
        lambda: x[None] if x.ndim < 4 else x,
        lambda: np.broadcast_to(x, (2, *x.shape)) if x.ndim < 4 else x,
    ]
    return views[rng.integers(len(views))]()


def rearrange(rng, x, values):
    if not x.ndim:
        return np.stack([x, 2 * x])
    if rng.integers(2):
        return x[rng.integers(-len(x), len(x), 5)]
    return np.concatenate([x[..., :1], x], axis=-1)


def product(rng, x, values):
    if not x.ndim or x.shape[-1] > 100:
        return x
    weights = (rng.standard_normal((x.shape[-1],) * 2) / x.shape[-1]).astype(x.dtype)
    return x @ weights.T + _partner(rng, x, values)


def assign(rng, x, values):
    y = x * 2
    if y.ndim:
        y[[slice(None, None, 2), 0, [0, -1, 0]][rng.integers(3)]] = np.cos(x[-1])
        y += x
    return y


def branch(rng, x, values):
    return np.cos(x) if x.reshape(-1)[0] > 0.1234 else x * 0.5


STEPS = [*[unary, binary, binary, reduce, view] * 2, choose, normalise, rearrange, product]
STEPS += [assign, branch]
