"""Random programs that read and change Python state and write to their arguments.

Each is called several times, with changes in between, both compiled and eagerly. The results, the
gradients, the arguments and the state must all agree.
"""

import collections
import dataclasses
import itertools
import random
import types
import warnings

import numpy as np
from numpy.testing import assert_allclose

import tape

PLACES = [
    "config.solver.rate", "config.slotted.rate", "config.table['rate']", "config.layers[0].rate",
    "table['rate']", "rates[1]", "recent[0]", "data[2]", "batch.scale", "Slotted.shared",
]  # fmt: skip
SCALARS = [
    *PLACES, "s", "config.slotted.doubled", "data.mean()", "sum(recent)", "len(items)",
    "len(rates)", "helper()", "u[0]", "v.sum()", "w[1]",
]  # fmt: skip
DRAWS = ["next(counter)", "rng.random()", "dice.random()"]
VECTORS = ["u", "v", "w", "y", "data", "batch.x", "u[::-1]", "items[-1]", "config.weights"]
STATEMENTS = [
    *["y = np.sin(y) + {vector} * {scalar}"] * 6,
    "y = y * 0.5 if {scalar} > 0.5 else y + {vector}",
    "u[{index}] = {scalar}", "v[1:] = 0.5 * {vector}[:-1]", "u *= 0.5", "v += np.cos({vector})",
    "u, v = v, u", "batch.x[{index}] = {scalar}", "items.append(y * 2)", "items[0] = y + 1",
    "w.assign(np.tanh(tape.stop_gradient(y)))", "batch.x = np.cos(y)",
]  # fmt: skip
EFFECTS = ["{place} += 0.25", "y = y + {draw}", "rates.append(0.5)", "recent.rotate()"]
CHANGES = [
    "pass", "pass", "{place} = {number}", "{place} = {number}", "{place} = {number}",
    "config.solver = types.SimpleNamespace(rate={number})", "config.layers.insert(0, Slotted(2.0))",
    "data[:] = {number}", "data = data + 1", "config.weights = config.weights * 2", "s = {number}",
    "w.assign(w + 1)", "rates.append({number})", "recent.append({number})", "items.append(u * 1)",
    "batch = Batch(u * 2, {number})", "helper = lambda: {number}", "v = u", "v = u[::-1]",
]  # fmt: skip
SETUP = """
class Slotted:
    __slots__ = ("rate",)
    shared = 0.7
    doubled = property(lambda self: 2 * self.rate)
    def __init__(self, rate):
        self.rate = rate

config = types.SimpleNamespace(
    solver=types.SimpleNamespace(rate=0.1), slotted=Slotted(0.2), layers=[Slotted(0.3)],
    table=collections.UserDict(rate=0.4), weights=tape.asarray([0.5, 0.25, 1.0]),
)
table, rates, recent = {"rate": 0.6}, [0.1, 0.8], collections.deque([0.9, 0.3], 3)
data, w, s = np.array([0.2, 0.4, 0.6]), tape.Variable([1.0, 2.0, 3.0]), 0.75
counter, rng, dice = itertools.count(), np.random.default_rng(0), random.Random(0)
helper = lambda: table["rate"] * 2
u, v = tape.asarray([0.3, -0.2, 0.9]), tape.asarray([1.0, 0.5, -1.5])
batch, items = Batch(tape.asarray([0.1, 0.7, 0.2]), 0.45), [tape.ones(3)]
"""


@dataclasses.dataclass
class Batch:
    x: object
    scale: float


def write(seed):
    """A function's text, the changes to make before each call, and whether a tape records it."""
    rng = random.Random(seed)

    def filled(templates):
        pools = {"scalar": SCALARS, "vector": VECTORS, "place": PLACES, "draw": DRAWS}
        words = {name: rng.choice(pool) for name, pool in pools.items()}
        return rng.choice(templates).format(**words, index=rng.randrange(3), number=rng.random())

    lines = [
        filled(EFFECTS if rng.random() < 0.06 else STATEMENTS) for _ in range(rng.randint(2, 7))
    ]
    lines = ["y = u + 1", *lines, f"return {rng.choice(['y', 'y', 'y + u', 'u[1:]', 'v'])}"]
    text = "def step(u, v, s, batch, items):\n" + "".join(f"    {line}\n" for line in lines)
    return text, [filled(CHANGES) for _ in range(6)], rng.random() < 0.4


def run(seed, wrap):
    text, changes, is_recorded = write(seed)
    names = dict(globals(), __name__="program", np=np, tape=tape, types=types)
    names |= {"collections": collections, "itertools": itertools}
    exec(compile(SETUP + text, f"<stateful program {seed}>", "exec"), names)
    step, seen = wrap(names["step"]), []
    for change in changes:
        exec(change, names)
        arguments = [names[name] for name in ("u", "v", "s", "batch", "items")]
        if is_recorded:
            with tape.GradientTape() as t:
                t.watch(sources := arguments[:2])
                result = step(*arguments)
                total = np.sum(result**2) + np.sum(np.sin(sources[0]) + 2 * sources[1])
            seen += [x.numpy() for x in t.gradient(total, [*sources, names["w"]], None, "zero")]
        else:
            result = step(*arguments)
        seen.append(result.numpy())
        result[0] += 1  # which reaches an argument that it is a view of
        state = eval(f"[{', '.join(PLACES)}, u, v, w, batch.x, rates, recent, *items]", names)
        seen += map(np.array, state)
    return seen


def check(seed):
    with warnings.catch_warnings(action="ignore"):
        expected, actual = run(seed, lambda f: f), run(seed, tape.function)
    for a, b in zip(actual, expected, strict=True):
        assert_allclose(a, b, rtol=1e-9, atol=1e-9, strict=True)
