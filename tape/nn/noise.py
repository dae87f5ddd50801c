"""Dropout, as a function and as a layer."""

from tape.core.errors import ArgumentError
from tape.core.tensor import Tensor, TensorLike, operand
from tape.nn.module import Module
from tape.nn.parameters import Seed, as_rng
from tape.ops.basic.casts import asarray
from tape.ops.basic.elementwise import where
from tape.ops.math.activations import as_floats
from tape.random import Generator


def dropout(x: TensorLike, rate: float, rng: Generator | None, *, training: bool = True) -> Tensor:
    """In training, zeroes each element with the chance `rate`, and scales the rest to make up."""
    if not (rate := checked_rate(rate)) or not training:
        return asarray(x)
    if not isinstance(rng, Generator):  # a compiled function would repeat any other's first draw
        raise ArgumentError(f"dropout needs a tape.random.Generator, not {rng!r}")
    x = as_floats(operand(x))
    kept = rng.random(x.shape, "float32") >= rate
    return where(kept, x * (1 / (1 - rate) if rate < 1 else 0.0), 0.0)


def checked_rate(rate: float) -> float:
    if not 0 <= float(rate) <= 1:
        raise ArgumentError(f"the rate of dropout must be from 0 to 1, not {rate}")
    return float(rate)


def as_generator(rng: Seed) -> Generator:
    return rng if isinstance(rng, Generator) else Generator(int(as_rng(rng).integers(2**63)))


class Dropout(Module):
    """`dropout`, in training mode only. The state of its generator is part of its own."""

    def __init__(self, rate: float = 0.5, *, rng: Seed = None) -> None:
        self.rate, self.rng = checked_rate(rate), as_generator(rng)

    def forward(self, x: TensorLike) -> Tensor:
        return dropout(x, self.rate, self.rng, training=self.training)
