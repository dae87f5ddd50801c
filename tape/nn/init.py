"""Initialisers. Each gives a variable new values, drawn from `rng`, and returns the variable.

A matrix is (outputs, inputs), and a kernel (*window, inputs, outputs), as the layers' are.
"""

import math

import numpy as np

from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.tensor import Variable
from tape.nn.parameters import Seed, as_rng

__all__ = [
    "kaiming_normal",
    "kaiming_uniform",
    "normal",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "xavier_normal",
    "xavier_uniform",
]

_RELU_GAIN = math.sqrt(2)


def uniform(x: Variable, low: float = 0.0, high: float = 1.0, *, rng: Seed = None) -> Variable:
    """Spread evenly from `low` to `high`."""
    if not low <= high:
        raise ArgumentError(f"uniform needs low <= high, not {low} and {high}")
    return _checked(x).assign(as_rng(rng).uniform(low, high, x.shape))


def normal(x: Variable, mean: float = 0.0, std: float = 1.0, *, rng: Seed = None) -> Variable:
    """Normal, with this mean and standard deviation."""
    return _checked(x, std).assign(as_rng(rng).normal(mean, std, x.shape))


def truncated_normal(
    x: Variable, mean: float = 0.0, std: float = 1.0, *, rng: Seed = None
) -> Variable:
    """As `normal`, but a value more than two times `std` from the mean is drawn again."""
    rng = as_rng(rng)
    values = rng.standard_normal(_checked(x, std).size)
    while (strays := np.flatnonzero(abs(values) > 2)).size:
        values[strays] = rng.standard_normal(strays.size)
    return x.assign(mean + std * values.reshape(x.shape))


def xavier_uniform(x: Variable, gain: float = 1.0, *, rng: Seed = None) -> Variable:
    """Uniform, with a variance of gain**2 over the mean of the fans in and out."""
    bound = math.sqrt(3) * _deviation(x, gain, "fan_in", "fan_out")
    return uniform(x, -bound, bound, rng=rng)


def xavier_normal(x: Variable, gain: float = 1.0, *, rng: Seed = None) -> Variable:
    """Normal, with a variance of gain**2 over the mean of the fans in and out."""
    return normal(x, 0.0, _deviation(x, gain, "fan_in", "fan_out"), rng=rng)


def kaiming_uniform(
    x: Variable, gain: float = _RELU_GAIN, *, mode: str = "fan_in", rng: Seed = None
) -> Variable:
    """Uniform, with a variance of gain**2 over the "fan_in" or the "fan_out"."""
    bound = math.sqrt(3) * _deviation(x, gain, mode)
    return uniform(x, -bound, bound, rng=rng)


def kaiming_normal(
    x: Variable, gain: float = _RELU_GAIN, *, mode: str = "fan_in", rng: Seed = None
) -> Variable:
    """Normal, with a variance of gain**2 over the "fan_in" or the "fan_out"."""
    return normal(x, 0.0, _deviation(x, gain, mode), rng=rng)


def orthogonal(x: Variable, gain: float = 1.0, *, rng: Seed = None) -> Variable:
    """`gain` times a random matrix whose rows, or else whose columns, are orthonormal."""
    _fans(x)
    rows, columns = math.prod(x.shape[:-1]), x.shape[-1]
    q, r = np.linalg.qr(as_rng(rng).standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diagonal(r))  # or else the factorisation's choice of signs would bias it
    return x.assign(gain * (q if rows >= columns else q.T).reshape(x.shape))


def _checked(x: Variable, std: float = 1.0) -> Variable:
    if not isinstance(x, Variable):
        problem = f"an initialiser needs a Variable, not a {type(x).__name__}"
        raise DTypeError(problem, "Give it a layer's weight or bias.")
    if not std >= 0:
        raise ArgumentError(f"a standard deviation must be at least 0, not {std}")
    return x


def _fans(x: Variable) -> dict[str, int]:
    if _checked(x).ndim < 2 or not x.size:
        raise ShapeError(f"this initialiser needs a matrix or a kernel, not an array of {x.shape}")
    *window, inputs, outputs = x.shape if x.ndim > 2 else x.shape[::-1]
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _deviation(x: Variable, gain: float, *modes: str) -> float:
    fans = _fans(x)
    if modes[0] not in fans:
        raise ArgumentError(f'mode must be "fan_in" or "fan_out", not {modes[0]!r}')
    return gain * math.sqrt(len(modes) / sum(fans[mode] for mode in modes))
