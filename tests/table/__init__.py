"""The op table. Each module here has a list `ROWS`, and `test_ops.py` puts every row to every test.

    Row("Sum", tape.sum, np.sum, [Call(sample("mn"), axis=1), Call(sample(""))],
        bad=[Call(sample("mn"), axis=2)])

A row's first call is made in each of its dtypes, and on strided, large and empty inputs. Every
call is made in float64, differentiated, compiled and batched. Where the reference raises, the
function must raise a `TapeError`.
"""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Sequence

import numpy as np
import optree

FLOAT = ("float64", "float32", "float16")
COMPLEX = ("complex128", "complex64")
INTEGER = ("int64", "uint8", "bool")
REAL = FLOAT + INTEGER
ALL = REAL + COMPLEX

SMALL = {"b": 2, "m": 3, "n": 4, "k": 5}
LARGE = {"b": 3, "m": 17, "n": 19, "k": 23}  # the compiler fuses from 256 elements on


@dataclasses.dataclass(frozen=True)
class Sample:
    """An array argument. See `sample`."""

    shape: Sequence
    low: float
    high: float | str
    dtype: str | None
    then: Callable | None

    def draw(self, rng, dtype, sizes):
        dtype = np.dtype(self.dtype or dtype)
        shape = [int(sizes.get(size, size)) for size in self.shape]
        x = rng.uniform(self.low, sizes.get(self.high, self.high), shape)
        if dtype.kind == "c":
            x = x + 1j * rng.uniform(-1, 1, shape)
        elif dtype.kind == "b":
            x = rng.random(shape) < 0.5
        elif dtype.kind in "iu":
            x = np.floor(x if dtype.kind == "i" else abs(x))
        return np.asarray(self.then(x) if self.then else x).astype(dtype, order="C")


def sample(shape, low=-3, high=3, dtype=None, then=None):
    """An array drawn evenly from [low, high), and passed through `then` to give it structure.

    The shape is a string such as "bm1", or a tuple. A number is a fixed size. The letters b, m, n
    and k are sizes that the tests vary, to zero too; `high` may be one. Without a dtype of its own,
    the array takes the one under test.
    """
    return Sample(shape, low, high, dtype, then)


def indices(shape, below):
    """Positions along an axis of size `below`."""
    return sample(shape, 0, below, "int64")


def mask(shape):
    return sample(shape, dtype="bool")


class Call:
    """Arguments. Samples, in lists too, become arrays; anything else is passed as it is."""

    def __init__(self, *args, **kwargs):
        self._leaves, self._structure = optree.tree_flatten((args, kwargs))
        self.samples = [leaf for leaf in self._leaves if isinstance(leaf, Sample)]

    def draw(self, dtype="float64", sizes=SMALL, seed=0):
        rng = np.random.default_rng(seed)
        return [x.draw(rng, dtype, sizes) for x in self.samples]

    def bind(self, function):
        """The call, as a function of its arrays alone."""

        def bound(*arrays):
            rest = iter(arrays)
            leaves = [next(rest) if isinstance(x, Sample) else x for x in self._leaves]
            args, kwargs = self._structure.unflatten(leaves)
            return function(*args, **kwargs)

        return bound


@dataclasses.dataclass(frozen=True)
class Row:
    """An op, by its name, or a function composed of ops, by a name in lower case.

    After a space, the name may say what sets the row apart from the op's other rows.
    """

    name: str
    function: Callable  # of tensors; it gives a tensor or a container of them
    reference: Callable  # of arrays
    calls: Sequence[Call]
    dtypes: Sequence[str] = ALL  # the first is the one for the calls after the first
    bad: Sequence[Call] = ()  # each must raise a `TapeError`
    order: int = 2  # up to which the gradient is the derivative: 0 for `stop_gradient`
    ulps: float = 16  # the error allowed, relative to the largest element or to 1
    reads_values: bool = False  # whether the result's shape depends on them


def all_rows():
    modules = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    return [row for module in modules for row in importlib.import_module(module).ROWS]
