"""Random loop programs: `tape.njit` must agree with the same Python run on eager tensors."""

import linecache
import random

import numpy as np
from numpy.testing import assert_allclose

import tape

SIZE = 6
VECTORS, SCALARS = ["u", "v", "w"], ["s", "t"]


class Writer:
    def __init__(self, seed):
        self.rng, self.lines, self.counters = random.Random(seed), [], []

    def pick(self, *choices):
        return self.rng.choice(choices)

    def index(self):
        counter = self.pick("k", *self.counters * 2)
        return self.pick(
            counter, f"{counter} - 2", f"({counter} * 2 + 1) % 6", str(self.rng.randrange(-6, 6))
        )

    def scalar(self, depth=2):
        if not depth or self.rng.random() < 0.25:
            vector = self.pick(*VECTORS)
            return self.pick(*SCALARS, *[f"{vector}[{self.index()}]"] * 3, f"m[{self.index()}, 1]")
        a, b = self.scalar(depth - 1), self.scalar(depth - 1)
        return self.pick(
            f"np.sin({a} * {b})", f"0.5 * ({a} - {b})", f"np.tanh({a} + {b})", f"max({a}, {b})",
            f"{a} / (2 + ({b}) ** 2)", f"np.minimum({a}, {b})", f"({a} if {self.test()} else {b})",
            f"np.cos({self.vector(0)}).sum() / 6", f"np.tanh({self.vector(0)}).max()",
        )  # fmt: skip

    def vector(self, depth=1):
        name = self.pick(*VECTORS)
        if not depth:
            return self.pick(name, name, f"{name}[::-1]", f"m[{self.index()}]", "m[:, 2]")
        a, b = self.vector(0), self.vector(0)
        return self.pick(
            f"np.sin({a} * {b})", f"0.5 * ({a} + {self.scalar(1)})", f"{a} - 0.3 * np.cos({b})"
        )

    def test(self):
        simple = f"{self.scalar(0)} {self.pick('<', '>')} {self.rng.uniform(-0.6, 0.6):.4f}"
        return self.pick(simple, simple, f"{self.index()} > 2", f"{simple} and k != 3")

    def statement(self, depth):
        a, b = self.rng.sample(VECTORS, 2)
        x, element = self.pick(*SCALARS), f"{a}[{self.index()}]"
        return self.pick(
            f"{x} = {self.scalar()}", f"{x} = {x} + {self.scalar()}",
            f"{element} = {self.scalar()}",
            f"{element} += {self.scalar()}", f"{element} *= np.cos({self.scalar(1)})",
            f"m[{self.index()}, {self.index()}] = {self.scalar()}", f"{a}, {b} = {b}, {a}",
            f"{a} = {self.vector(self.pick(0, 1))}",
            f"{a}[:] = {self.vector(self.pick(0, 1))}",
            f"{a}[1:] -= 0.5 * np.sin({b}[:-1])", f"{a} += 0.3 * np.sin({self.vector()})",
            f"k = (k + {self.index()} + 7) % 6", f"{element}, {x} = {x}, {element}",
        )  # fmt: skip

    def block(self, depth):
        for _ in range(self.rng.randint(1, 3) + 2 * (depth == 1)):
            kind, pad = self.rng.random() if depth < 4 else 1, "    " * depth
            if kind < 0.3 and len(self.counters) < 2:
                self.loop(depth, pad)
            elif kind < 0.42:
                for header in [f"if {self.test()}:", "else:"][: self.rng.randint(1, 2)]:
                    self.lines.append(pad + header)
                    self.block(depth + 1)
            elif kind < 0.55 and self.counters:
                leave = self.pick(
                    "break", "continue", "break", "continue", f"return s * {self.scalar(1)}"
                )
                self.lines += f"{pad}if {self.test()}:", f"{pad}    {leave}"
            else:
                self.lines.append(pad + self.statement(depth))

    def loop(self, depth, pad):
        counter, last = f"i{depth}", self.pick("k", "3", "5", "len(u)", *self.counters)
        if self.rng.random() < 0.25:
            self.lines += f"{pad}{counter} = 0", f"{pad}while {counter} < 4 and s < 0.9:"
            self.lines.append(f"{pad}    {counter} += 1")
        else:
            self.lines.append(
                f"{pad}for {counter} in range({self.pick(last, f'1, {last}', '5, 0, -2')}):"
            )
        self.counters.append(counter)
        self.block(depth + 1)
        self.counters.pop()
        if self.rng.random() < 0.2:
            self.lines += f"{pad}else:", f"{pad}    {self.statement(depth)}"


def write(seed):
    writer = Writer(seed)
    writer.block(1)
    start = "def program(u, v, m, s):", "    w, t, k = np.sin(u), s * 0.5, 2"
    return "\n".join([*start, *writer.lines, "    return s + t * np.sin(u + v * w).sum()", ""])


def check(seed):
    text, name, rng = write(seed), f"<loop program {seed}>", np.random.default_rng(seed)
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), names := {"np": np})
    shapes = SIZE + 2, SIZE, (SIZE, SIZE), ()
    xs, directions = ([rng.uniform(-1, 1, shape) for shape in shapes] for _ in range(2))

    def calling(f):
        def loss(long, v, m, s):
            long, v, m = long * 1, v * 1, m * 1
            u = long[:SIZE]
            result = f(u, [v, v, u, long[2:], m[:, 0]][seed % 5], m, s)
            return result + np.sum(np.cos(long)) + np.sum(v**2) + np.sum(np.sin(m))

        value, gradients = tape.value_and_grad(loss, range(4))(*xs)
        return value, *gradients, tape.jvp(loss, xs, directions)[1]

    compiled = tape.njit(names["program"], checkpoint=seed % 3 == 0)
    for ours, eager in zip(calling(compiled), calling(names["program"])):
        assert_allclose(ours, eager, rtol=1e-7, atol=1e-8)
