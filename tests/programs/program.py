"""A program's text and inputs, and the two libraries that it runs on: `tape` and plain NumPy."""

import dataclasses
import functools
import re

import numpy as np
import scipy.special

import tape

ROUNDS = "  # rounds"  # marks a line whose last bits are not promised
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.0, 1.0, 1.0, -1.0, 2.0])
_STEP = 2.0**-30


@dataclasses.dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str
    special: int = 0  # from here on in SPECIAL, if not 0
    reversed: bool = False  # whether it lies backwards in memory, in Fortran's order

    def draw(self, rng):
        x = np.array(rng.standard_normal(self.shape))
        kind = np.dtype(self.dtype).kind
        if kind == "c":
            x = x + 1j * rng.standard_normal(self.shape)
        elif kind != "f":
            x = rng.integers(-3 * (kind == "i"), 2 if kind == "b" else 4, self.shape)
        elif self.special:
            chosen = rng.random(self.shape) < min(0.3, 8 / max(x.size, 1))
            x = np.where(chosen, rng.choice(SPECIAL[self.special :], self.shape), x)
        x = np.array(x, self.dtype, order="F" if self.reversed else "C")
        return x[::-1] if self.reversed and x.ndim else x


@dataclasses.dataclass
class Program:
    """`text` defines `program(s, x0, x1, ...)`, for a Python float s. It gives a list of arrays."""

    seed: int
    inputs: list[Input]
    text: str
    transforms: list[str]  # from the innermost outwards
    state: Input | None  # the variables w and u, if it has them

    def __str__(self):
        facts = [f"seed {self.seed}, under {self.transforms}", *self.inputs, f"w, u: {self.state}"]
        return "".join(f"# {fact}\n" for fact in facts) + self.text

    def define(self, names, jitter=None, everywhere=False):
        """The function. `jitter` is applied to what rounds, or else to every value."""
        text = self.text
        if jitter:
            ending = f"(?:{ROUNDS})?" if everywhere else ROUNDS
            text = re.sub(rf"(?m)^( *v\d+ = )([^#\n]*?){ending}$", r"\1jitter(\2)", text)
        scope = {**names, "jitter": jitter}
        exec(_compiled(text, f"<program {self.seed}>"), scope)
        return scope["program"]


@functools.lru_cache(maxsize=8)
def _compiled(text, name):
    return compile(text, name, "exec")


def weights(shape, dtype=float):
    """Uneven constants between -1 and 1."""
    return np.cos(np.arange(np.prod(shape, dtype=int)) ** 1.5 + 1).reshape(shape).astype(dtype)


def square(x):
    """Matrices far from singular, of the size of the last axis."""
    size = x.shape[-1]
    return np.sin(x[..., None] * weights((size, size), x.dtype)) / size + 3 * np.eye(
        size, dtype=x.dtype
    )


class ArrayVariable(np.ndarray):
    """What programs use of `tape.Variable`, in NumPy."""

    def __new__(cls, value):
        return np.array(value).view(cls)

    def assign(self, value):
        if value.shape != self.shape:
            raise ValueError("a variable keeps its shape")
        self[...] = value

    def assign_sub(self, value):
        self.assign(self - value)


def _jvp(f, args, tangents):
    """By a complex step, which is exact for an analytic function."""
    (x,), (tangent,) = args, tangents
    return None, f(x + _STEP * 1j * tangent).imag / _STEP


def _jacobian(f):
    def columns(x):
        units = np.eye(x.size, dtype=x.dtype).reshape(x.size, *x.shape)
        slopes = np.stack([_jvp(f, (x,), (unit,))[1] for unit in units], -1)
        return slopes.astype(x.dtype).reshape(slopes.shape[:-1] + x.shape)

    return columns


def _vmap(f, axis):
    return lambda x: np.stack([f(example) for example in np.moveaxis(x, axis, 0)])


def _scan(f, carry, xs, reverse=False, checkpoint=False):
    ys, order = [], -1 if reverse else 1
    for x in xs[::order]:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.stack(ys[::order])


def _fori_loop(lower, upper, body, carry):
    return functools.reduce(lambda carry, i: body(i, carry), range(lower, upper), carry)


def _while_loop(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


def _softmax(x, axis):
    """By its definition. SciPy's own makes a whole row NaN if one element is infinite."""
    wide = x.astype(np.longdouble)
    return np.exp(wide - scipy.special.logsumexp(wide, axis, keepdims=True)).astype(x.dtype)


def _floats_only(function):
    def checked(x, *args):
        if x.dtype.kind != "f" or not x.size:
            raise TypeError("SciPy has its own rules for other arrays")
        return function(x, *args)

    return checked


COMMON = {"np": np, "weights": weights, "square": square}
COMMON |= {code: np.dtype(code) for code in ("f2", "f4", "f8", "c8", "c16", "i4", "i8", "u1", "b1")}
WIDER = {"f2": np.dtype("f8"), "f4": np.dtype("f8"), "c8": np.dtype("c16")}

ON_NUMPY = COMMON | {
    "grad": _jacobian,
    "jacobian": _jacobian,
    "jvp": _jvp,
    "vmap": _vmap,
    "scan": _scan,
    "fori_loop": _fori_loop,
    "while_loop": _while_loop,
    "cond": lambda test, yes, no, x: (yes if test else no)(x),
    "checkpoint": lambda f: f,
    "function": lambda f: f,
    "stop_gradient": lambda x: x,
    "relu": _floats_only(lambda x: np.maximum(x, 0)),
    "sigmoid": _floats_only(lambda x: 1 / (1 + np.exp(-x))),
    "softmax": _floats_only(_softmax),
    "logsumexp": _floats_only(scipy.special.logsumexp),
}
ON_TAPE = COMMON | {
    "grad": tape.grad,
    "jacobian": tape.jacobian,
    "jvp": tape.jvp,
    "vmap": tape.vmap,
    "scan": tape.scan,
    "fori_loop": tape.fori_loop,
    "while_loop": tape.while_loop,
    "cond": tape.cond,
    "checkpoint": tape.checkpoint,
    "function": tape.function,
    "stop_gradient": tape.stop_gradient,
    "relu": tape.nn.relu,
    "sigmoid": tape.nn.sigmoid,
    "softmax": lambda x, axis: tape.nn.softmax(x, axis=axis),
    "logsumexp": lambda x, axis: tape.logsumexp(x, axis=axis),
}
