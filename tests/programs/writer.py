"""Draws a program, a statement at a time. Each is tried on NumPy, for its shape and dtype."""

import copy
import itertools
import math
import random
import re
import warnings

import numpy as np

from tests.programs import templates
from tests.programs.program import ON_NUMPY, ROUNDS, SPECIAL, ArrayVariable, Input, Program

# Compiling fused loops takes most of a run's time, and only large arrays are fused or threaded.
LARGE_SHARE = 0.01
SMALL = [(), (1,), (5,), (7,), (17,), (3, 3), (3, 4), (4, 1), (5, 2), (2, 19), (2, 3, 4), (0, 3)]
LARGE = [(300,), (7, 41), (33, 33), (129, 3), (4, 9, 19), (6, 1, 50), (40, 33, 30), (257, 131)]
# The dtypes of a program's inputs. Its casts are to the same ones.
DTYPES = {
    ("f8", "f8", "f8"): 10,
    ("f4", "f4", "f4"): 3,
    ("f4", "f8", "f4"): 2,
    ("f8", "i8", "b1"): 2,
    ("f4", "i4", "u1"): 1,
    ("f2", "f4", "f2"): 0.5,
    ("c16", "f8", "c16"): 1,
    ("c8", "f4", "c8"): 0.5,
}
NUMBERS = ["0", "1", "2", "-1", "0.5", "1.0", "-1.5", "0.0", "3"]
CONTROL = [
    "scan(lambda c, r: ({f}(c) + r, c), {x}, np.stack([{x}, -{x}]), reverse={option})[1].mean(0)",
    "scan(lambda c, r: ({f}(c * r), r), {x}, weights(5, {x}.dtype), checkpoint={option})[0]",
    "fori_loop(1, 4, lambda i, c: {f}(c) / i, {x})",
    "while_loop(lambda c: c[0] < 2 + ({test}), lambda c: (c[0] + 1, {f}(c[1])), (0, {x}))[1]",
    "cond({test}, {f}, np.cos, {x})",
]
LARGEST = 100  # values stay moderate, so that a fault is not lost beside a huge element
REFUSALS = (ValueError, TypeError, IndexError, AttributeError, OverflowError, ZeroDivisionError)


def write(seed, large_share=LARGE_SHARE):
    draw = random.Random(seed)
    is_large = draw.random() < large_share
    shape = draw.choice(LARGE if is_large else SMALL)
    (dtypes,) = draw.choices([*DTYPES], DTYPES.values())
    special = draw.choice([0, 0, 0, 0, -len(SPECIAL), -7]) if dtypes[0][0] == "f" else 0
    shapes = [shape, draw.choice([shape, shape[-1:]]), draw.choice([shape, (*shape[:-1], 1), ()])]
    inputs = [Input(*pair, special, draw.random() < 0.1) for pair in zip(shapes, dtypes)]
    state = Input(shape or (1,), dtypes[0]) if draw.random() < (0.3 if is_large else 0.1) else None

    outermost = ["grad"] * 4 + ["jvp", "checkpoint", "function", "train" if state else "vmap"] * 2
    transforms = draw.choices(outermost, k=draw.choices(range(4), [2, 16, 4, 1])[0])
    if state:  # an update is the last thing that a step does
        transforms = sorted(dict.fromkeys(transforms), key="train".__eq__)
    while transforms[-1:] == ["function"]:  # every program is compiled in the end
        transforms.pop()

    writer = Writer(draw, inputs, state, is_large)
    writer.is_mapped = "vmap" in transforms
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        writer.statements(draw.randint(3, 14 if is_large else 8))
    body = "\n".join(writer.lines)
    unused = [name for name in writer.names[3:] if len(re.findall(rf"\b{name}\b", body)) == 1]
    results = dict.fromkeys([*unused[-2:], *writer.writable[-1:], writer.names[-1]])
    lines = indented([*writer.lines, f"return [{', '.join(results)}]"])
    return Program(
        seed, inputs, "\n".join(["def program(s, x0, x1, x2):", *lines]), transforms, state
    )


def most_made(line, shapes):
    """Roughly, the most elements that a line could make from operands of these shapes."""
    sizes = [*map(max, itertools.zip_longest(*[shape[::-1] for shape in shapes], fillvalue=1))]
    if re.search(r"outer|kron|tensordot|->ji|argmin|take\(|diag\(|convolve", line):
        return max(map(math.prod, shapes)) ** 2
    if "@" in line:
        return math.prod(sizes[2:]) * max(sizes[:2], default=1) ** 2
    return math.prod(sizes)


def indented(lines):
    return ["    " + line for line in lines]


class Writer:
    """One block of a program, and the variables that it can see."""

    def __init__(self, draw, inputs, state, is_large):
        rng = np.random.default_rng(draw.getrandbits(32))
        self.draw, self.lines, self.depth, self.numbers = draw, [], 0, itertools.count()
        self.names, self.writable = ["x2", "x1", "x0"], []
        self.scope = {**ON_NUMPY, "s": 0.5, **{f"x{i}": x.draw(rng) for i, x in enumerate(inputs)}}
        if state:
            self.scope |= {name: ArrayVariable(state.draw(rng)) for name in "wu"}
        self.dtypes = [x.dtype for x in inputs]
        self.most_elements = 100_000 if is_large else 120
        self.is_complex, self.is_special = inputs[0].dtype[0] == "c", bool(inputs[0].special)
        self.is_mapped, self.is_analytic, self.may_update = False, False, bool(state)

    def statements(self, count):
        """Adds so many, unless NumPy keeps refusing them."""
        blocks = 0.6 / (1 + self.depth) if self.depth < 2 else 0
        kinds = {self.expression: 14, self.assignment: 2, self.update: 3 * self.may_update}
        kinds |= {self.loop: blocks, self.branch: blocks, self.nested: 1.5 * blocks}
        kinds |= {self.control: 3 * blocks}
        for _ in range(10 * count):
            try:
                self.draw.choices([*kinds], kinds.values())[0]()
            except REFUSALS:
                continue
            if not (count := count - 1):
                return

    def recent(self, names):
        return names[-min(1 + int(self.draw.expovariate(0.7)), len(names))]

    def fill(self, choices, x=None):
        line = self.draw.choice(choices).format_map(Fields(self, x or self.recent(self.names)))
        operands = [self.scope[name] for name in re.findall(r"\b(?:[vx]\d+|[wu])\b", line)]
        if most_made(line, [x.shape for x in operands]) > 4_000_000:
            raise ValueError("too large even to try")
        return line

    def run(self, *lines):
        exec("\n".join(lines), self.scope)
        self.lines += lines

    def define(self, expression, rounds=False):
        value, name = eval(expression, self.scope), f"v{next(self.numbers)}"
        if value.size > self.most_elements or value.ndim > 4:
            raise ValueError("too large")
        if (abs(value) > LARGEST).any(where=np.isfinite(value)):
            raise ValueError("too great")
        if not (self.is_special or np.isfinite(value).all()):
            raise ValueError("not finite")
        if value.dtype == "f2" and "f2" not in self.dtypes:
            raise TypeError("a function of small integers has too few digits")
        self.scope[name] = value
        self.lines.append(f"{name} = {expression}{ROUNDS * rounds}")
        self.names.append(name)
        is_view = any(np.shares_memory(value, self.scope[other]) for other in self.writable)
        if is_view and value.flags.writeable and not re.search("broadcast|real|imag", expression):
            self.writable.append(name)
        return name

    def expression(self):
        only_analytic = self.is_analytic or self.is_complex
        families = [each for each in templates.FAMILIES if each.analytic or not only_analytic]
        families += [templates.COMPLEX] * self.is_complex
        families += [templates.DATA_DEPENDENT] * (not only_analytic and not self.is_mapped)
        (family,) = self.draw.choices(families, [each.weight for each in families])
        self.define(self.fill(family.templates), family.rounds or self.is_complex)

    def assignment(self):
        """Only copies are written to: whether other results share memory depends on their order."""
        if self.is_analytic:
            raise TypeError("a real array would drop the complex step")
        if not self.writable or self.draw.random() < 0.3:
            self.writable.append(self.define(self.fill(["{x}[..., :].copy()"])))
        choices = templates.WRITES + templates.MASKED_WRITES * (not self.is_complex)
        x = self.recent(self.writable)
        line = self.fill(choices, x)
        if not all(
            self.fits(name, x) for name in re.findall(r"\b[vx]\d+", line) if "> 0" not in line
        ):
            raise TypeError("it would lose its gradient")
        self.run(line)
        self.names.append(self.names.pop(self.names.index(x)))

    def fits(self, source, target):
        return np.can_cast(self.scope[source].dtype, self.scope[target].dtype, "same_kind")

    def update(self):
        for _ in range(self.draw.randint(1, 3)):
            line = self.fill(templates.UPDATES)
            self.run(re.sub(r"\b[vx]\d+", r"stop_gradient(\g<0>)", line))
        self.define(self.fill(templates.READS), rounds=True)

    def block(self, x, **changes):
        """The lines of an inner block, and an expression of its results in the shape of x."""
        inner = copy.copy(self)
        inner.lines, inner.depth, inner.writable = [], self.depth + 1, [*self.writable]
        inner.names = [*(name for name in self.names if name != x), x]
        inner.scope = {**self.scope, **{name: self.scope[name].copy() for name in self.writable}}
        vars(inner).update(changes)
        inner.statements(self.draw.randint(1, 4))
        last, shape = inner.names[-1], inner.scope[x].shape
        pairs = itertools.zip_longest(inner.scope[last].shape[::-1], shape[::-1])
        mean = "" if all(size in (None, 1, other) and other for size, other in pairs) else ".mean()"
        return inner.lines, f"0.5 * {x} + np.sin(0.5 * {last}{mean})"

    def loop(self):
        x = self.define(self.fill(["{x} * 0.5"]), self.is_complex)
        lines, result = self.block(x)
        varying = [f"2 + int({x}.real.sum() > 0.123)"] * (not self.is_mapped)
        turns = self.draw.choice([2, 3, 4, *varying])
        self.run(f"for _ in range({turns}):", *indented([*lines, f"{x} = {result}{ROUNDS}"]))

    def branch(self):
        if self.is_mapped:
            raise TypeError("examples may disagree")
        test = self.fill(["{x}.real.sum() > 0.123", "{x}.real.reshape(-1)[0] < 0.123"])
        x = self.define(self.fill(["{x} * 0.5"]), self.is_complex)
        lines, result = self.block(x)
        self.run(f"if {test}:", *indented([*lines, f"{x} = {result}{ROUNDS}"]))

    def control(self):
        """A loop or a branch as an op. Its function closes over the variables so far."""
        x, number = self.define(self.fill(["{x} * 0.5"]), self.is_complex), next(self.numbers)
        f, a, call = f"f{number}_", f"x{number + 3}", self.draw.choice(CONTROL)
        test = self.fill(["{x}.real.sum() > 0.123"])
        self.scope[a] = self.scope[x]
        alone = {"writable": [], "may_update": False} if self.is_mapped else {}
        lines, result = self.block(a, **alone)
        definition = [f"def {f}({a}):", *indented([*lines, f"return {result}"])]
        trial = {name: copy.copy(value) for name, value in self.scope.items()}
        exec("\n".join(definition), trial)
        if trial[f](trial[x]).dtype != trial[x].dtype:
            raise TypeError("a carry keeps its dtype")
        call = call.format(f=f, x=x, test=test, option=self.draw.random() < 0.5)
        self.run(*definition, f"{x} = {call}{ROUNDS}")

    def nested(self):
        """A transform of an inner function, which closes over the variables so far."""
        x, number = self.recent(self.names), next(self.numbers)
        value, f, a = self.scope[x], f"f{number}_", f"x{number + 3}"
        calls = ["checkpoint({f})({x})", "function({f})({x})", "vmap({f}, {axis})({x})"]
        if value.dtype in ("f4", "f8") and not (
            self.is_analytic or self.is_complex or self.is_special
        ):
            calls += ["jvp({f}, ({x},), (np.cos({x}),))[1]"]
            calls += ["grad(lambda x: {f}(x).sum())({x})"] * (value.size < 40)
            calls += ["jacobian({f})({x})"] * (value.size < 11)
        call, axis = self.draw.choice(calls), self.draw.randrange(max(value.ndim, 1))
        self.scope[a] = np.take(value, 0, axis) if "vmap" in call else value
        lines, result = self.block(
            a,
            writable=[],
            may_update=False,
            is_mapped=self.is_mapped or "vmap" in call,
            is_analytic=self.is_analytic or call.startswith(("jvp", "grad", "jacobian")),
        )
        definition = [f"def {f}({a}):", *indented([*lines, f"return {result}"])]
        exec("\n".join(definition), self.scope)
        if call.startswith(("jvp", "grad", "jacobian")) and np.isnan(self.scope[f](value)).any():
            raise TypeError("a complex step cannot find the slope of NaN")
        self.define(call.format(f=f, x=x, axis=axis), rounds=True)
        self.lines[-1:-1] = definition


class Fields(dict):
    """What a template's braces stand for, each drawn on first use to suit the operand x."""

    def __init__(self, writer, x):
        super().__init__(x=x)
        self.writer, self.draw, self.value = writer, writer.draw, writer.scope[x]

    def __missing__(self, field):
        self[field] = getattr(self, field)()
        return self[field]

    def y(self):
        """A variable that broadcasts with x."""

        def fits(name):
            pairs = zip(self.writer.scope[name].shape[::-1], self.value.shape[::-1])
            return all(a == b or 1 in (a, b) for a, b in pairs)

        return self.draw.choice([*filter(fits, self.writer.names)][-4:])

    z = y

    def any(self):
        return self.draw.choice(self.writer.names)

    def number(self):
        return self.draw.choice(NUMBERS + ["np.inf", "np.nan"] * self.writer.is_special)

    def dtype(self):
        """NumPy leaves it open what a float becomes in an integer that cannot hold it."""
        is_risky = self.value.dtype.kind == "f"
        refused = "iu" if self.writer.is_special else "u"
        return self.draw.choice(
            [t for t in self.writer.dtypes if not (is_risky and t[0] in refused)]
        )

    def row(self):
        return f"weights({self.value.shape[-1:]}, {self.writer.dtypes[0]})"

    def matrix(self):
        size = self.value.shape[-1]
        columns = self.draw.choice([min(size, 150), min(size, 150), 1, 3])
        return f"(weights({size, columns}, {self.writer.dtypes[0]}) / {max(size // 4, 1)})"

    def square(self):
        if self.value.shape[-1] > 9 or self.value.dtype.kind != "f" or self.writer.is_special:
            raise ValueError("not a small system of numbers")
        return f"square({self['x']})"

    def axis(self):
        return self.draw.randrange(-self.value.ndim, self.value.ndim)

    def axes(self):
        axes = tuple(axis for axis in range(self.value.ndim) if self.draw.random() < 0.5)
        return f"axis={axes or None}, keepdims={self.draw.random() < 0.5}"

    def order(self):
        return self.draw.sample(range(self.value.ndim), self.value.ndim)

    def shape(self):
        shape = self.value.shape
        return self.draw.choice([shape[::-1], (-1, *shape[-1:]), (*shape[:1], -1), (2, -1)])

    def slices(self):
        choices = [":", ":", "1:", ":-1", "::-1", "::2", "-2::-2", "0", "-1", ":1", "None"]
        items = self.draw.choices(choices, k=self.draw.randint(1, max(self.value.ndim, 1)))
        return "..., " * (self.draw.random() < 0.3) + ", ".join(items)

    def indices(self):
        count, items = self.draw.randint(1, 4), []
        for size in self.value.shape[: self.draw.randint(1, 3)]:
            positions = str([self.draw.randrange(-size, size) for _ in range(count)])
            items.append(self.draw.choice([positions, positions, ":", "::-1"]))
        return ", ".join(items) or "None"
