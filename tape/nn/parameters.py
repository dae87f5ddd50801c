"""How layers check their sizes and make their variables."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.core.bfloat16 import computed_as
from tape.core.errors import ArgumentError, DTypeError
from tape.core.spec import as_dtype
from tape.core.tensor import TensorLike, Variable
from tape.kernels.runtime.layout import Array, Shape
from tape.random import Generator

Seed: TypeAlias = int | np.random.Generator | Generator | None


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise ArgumentError(f"{name} must be a positive integer, not {size!r}")


def as_rng(rng: Seed) -> np.random.Generator:
    if isinstance(rng, Generator):
        rng = int(rng.integers(2**63))
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ArgumentError(f"rng must be a seed or a generator, not {rng!r}") from None


def parameter(name: str, values: TensorLike, dtype: DTypeLike) -> Variable:
    if computed_as(as_dtype(dtype)).kind not in "fc":
        raise DTypeError(f"{name} must be of floats, not {as_dtype(dtype)}")
    return Variable(values, dtype, name)


def uniform(rng: np.random.Generator, shape: Shape, fan_in: int) -> Array:
    bound = 1 / math.sqrt(fan_in)
    return rng.uniform(-bound, bound, shape)
