"""The LSTM layer."""

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ShapeError
from tape.core.spec import shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand
from tape.nn.layers import linear
from tape.nn.module import Module
from tape.nn.parameters import Seed, as_rng, check_sizes, parameter, uniform
from tape.ops.basic.creation import zeros
from tape.ops.basic.elementwise import sigmoid, tanh
from tape.ops.basic.shapes import stack


class LSTM(Module):
    """One layer of long short-term memory, for inputs of (..., time, features).

    The rows of its weights are those of the input, forget, candidate and output gates, in turn.
    """

    def __init__(
        self, features: int, hidden: int, *, rng: Seed = None, dtype: DTypeLike = np.float32
    ) -> None:
        check_sizes(features=features, hidden=hidden)
        rng, gates = as_rng(rng), 4 * hidden
        self.weight_ih = parameter("LSTM.weight_ih", uniform(rng, (gates, features), hidden), dtype)
        self.weight_hh = parameter("LSTM.weight_hh", uniform(rng, (gates, hidden), hidden), dtype)
        self.bias = parameter("LSTM.bias", uniform(rng, (gates,), hidden), dtype)

    def forward(
        self, x: TensorLike, state: tuple[TensorLike, TensorLike] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The output at each time, and the last (output, cell), to go on from later."""
        x, size = operand(x), self.weight_hh.shape[1]
        if x.ndim < 2 or x.shape[-2] == 0:
            raise ShapeError(f"LSTM needs (..., time, features), with some time, not {x.shape}")
        driven = linear(x, self.weight_ih, self.bias)  # one large product serves every time
        shape = (*x.shape[:-2], size)
        given = [zeros(shape, driven.dtype)] * 2 if state is None else [*map(operand, state)]
        if len(given) != 2 or any(shapes_differ(part.shape, shape) for part in given):
            shapes = [part.shape for part in given]
            raise ShapeError(f"LSTM needs a state of two arrays of {shape}, not {shapes}")
        (output, cell), outputs = given, []
        recurrent = self.weight_hh.T
        for time in range(x.shape[-2]):
            gates = output @ recurrent + driven[..., time, :]
            enter, keep, candidate, show = (
                gates[..., start : start + size] for start in range(0, 4 * size, size)
            )
            cell = sigmoid(keep) * cell + sigmoid(enter) * tanh(candidate)
            outputs.append(output := sigmoid(show) * tanh(cell))
        return stack(outputs, -2), (output, cell)
