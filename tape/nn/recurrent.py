"""Recurrent layers. Each direction of each layer is one large product, and then a `scan`."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.core.arrays import Placeholder
from tape.core.definition import OpDef
from tape.core.errors import DTypeError, ShapeError
from tape.core.execute import apply, apply_all
from tape.core.spec import promoted, shapes_differ
from tape.core.tensor import Tensor, TensorLike, Variable, operand, snapshot
from tape.jit.control import scan
from tape.jit.function import function
from tape.nn.layers import linear
from tape.nn.module import Module
from tape.nn.noise import as_generator, checked_rate, dropout as drop
from tape.nn.parameters import Seed, as_rng, check_sizes, parameter, uniform
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import arange, zeros
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import concat, moveaxis, stack
from tape.ops.nn.cells import GRU_CELL, LSTM_CELL
from tape.ops.nn.sampling import CHECK_PARAMETERS

State: TypeAlias = list[Tensor]  # the output comes first


class _Recurrent(Module):
    """The variables of later layers have names that end in _l1, _l2 and so on, and those of the
    backward direction in _reverse."""

    weight_ih: Variable
    weight_hh: Variable
    _name: str
    _cell: OpDef
    _gates: int
    _parts: int  # of its state
    _biases: tuple[str, ...]  # the first is added to the input's product, and any other the state's

    def __init__(
        self,
        features: int,
        hidden: int,
        *,
        layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_sizes(features=features, hidden=hidden, layers=layers)
        self.layers, self.bidirectional = layers, bool(bidirectional)
        rng, rows, directions = as_rng(rng), self._gates * hidden, 1 + self.bidirectional
        for layer, is_reverse in np.ndindex(layers, directions):
            inputs = hidden * directions if layer else features
            shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, hidden)}
            for stem, shape in [*shapes.items(), *[(bias, (rows,)) for bias in self._biases]]:
                name, values = _named(stem, layer, is_reverse), uniform(rng, shape, hidden)
                setattr(self, name, parameter(f"{self._name}.{name}", values, dtype))
        self.dropout = checked_rate(dropout)
        self.rng = as_generator(rng) if dropout else None

    def _run(
        self, x: TensorLike, state: Sequence[TensorLike] | None, lengths: TensorLike | None
    ) -> tuple[Tensor, State]:
        x = snapshot(operand(x))  # a trace knows no devices
        if x.ndim < 2 or x.shape[-2] == 0:
            problem = f"{self._name} needs (..., time, features), with some time, not {x.shape}"
            raise ShapeError(problem)
        starts, ends = iter(self._starts(x, state)), []
        is_live = None if lengths is None else self._live(x, operand(lengths))
        x = _masked(moveaxis(x, -2, 0), is_live)  # padding may hold anything, even NaN
        for layer in range(self.layers):
            if layer and self.dropout:
                x = drop(x, self.dropout, self.rng, training=self.training)
            outputs = []
            for is_reverse in range(1 + self.bidirectional):
                end, output = self._sweep(x, next(starts), is_live, layer, is_reverse)
                ends.append(end)
                outputs.append(output)
            x = concat(outputs, -1) if self.bidirectional else outputs[0]
        last = ends[0] if len(ends) == 1 else [*map(stack, zip(*ends))]
        return moveaxis(_masked(x, is_live), 0, -2), last

    def _sweep(
        self, x: Tensor, start: State, is_live: Tensor | None, layer: int, is_reverse: int
    ) -> tuple[State, Tensor]:
        """One direction of one layer, over inputs whose first axis is time."""
        names = [_named(x, layer, is_reverse) for x in ("weight_ih", "weight_hh", *self._biases)]
        entering, recurring, bias, *rest = [getattr(self, name) for name in names]
        driven = linear(x, entering, bias)
        dtype = promoted(driven._layout, recurring._layout, *[part._layout for part in start])
        start = [astype(part, dtype, copy=False) for part in start]
        kind = self._cell, is_reverse, recurring._layout, dtype, x.ndim, is_live is None
        is_eager = not isinstance(driven._data, Placeholder)  # traced, mapped or on a device
        sweep = _compiled_sweep(*kind) if is_eager else _sweep_over_time
        return sweep(self._cell, bool(is_reverse), recurring, rest, start, driven, is_live)

    def _starts(self, x: Tensor, state: Sequence[TensorLike] | None) -> list[State]:
        """The first state of each direction of each layer."""
        count = self.layers * (1 + self.bidirectional)
        own = (*x.shape[:-2], self.weight_hh.shape[1])
        if state is None:
            return [[zeros(own, bool, device=x._layout.device)] * self._parts] * count
        given, shape = [*map(operand, state)], own if count == 1 else (count, *own)
        if len(given) != self._parts or any(shapes_differ(part.shape, shape) for part in given):
            arrays = "two arrays of " if self._parts == 2 else ""
            shapes = [part.shape for part in given]
            raise ShapeError(f"{self._name} needs a state of {arrays}{shape}, not {shapes}")
        return [given] if count == 1 else [[part[i] for part in given] for i in range(count)]

    def _live(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Which steps count, as (time, ..., 1)."""
        if lengths.dtype.kind not in "iu":
            raise DTypeError(f"lengths must be integers, not {lengths.dtype}")
        if shapes_differ(lengths.shape, x.shape[:-2]):
            problem = f"an input of {x.shape} needs lengths of {x.shape[:-2]}, not {lengths.shape}"
            raise ShapeError(problem)
        problem = f"{self._name} needs lengths from 0 to the size of the time axis"
        apply(CHECK_PARAMETERS, (lengths < 0) | (lengths > x.shape[-2]), problem=problem)
        times = arange(x.shape[-2], device=x._layout.device)
        return (times.reshape(-1, *[1] * lengths.ndim) < lengths)[..., None]


class LSTM(_Recurrent):
    """Long short-term memory, for inputs of (..., time, features).

    The rows of its weights are those of the input, forget, candidate and output gates, in turn.
    """

    _name, _gates, _parts, _biases = "LSTM", 4, 2, ("bias",)
    _cell = LSTM_CELL
    bias: Variable

    def forward(
        self,
        x: TensorLike,
        state: tuple[TensorLike, TensorLike] | None = None,
        lengths: TensorLike | None = None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The output at each time, and the last (output, cell), to go on from later.

        Past its entry in `lengths`, a sequence keeps its state and its outputs are zero. With
        several layers or directions, the parts of a state have a first axis for those.
        """
        outputs, (output, cell) = self._run(x, state, lengths)
        return outputs, (output, cell)


class GRU(_Recurrent):
    """Gated recurrent units, for inputs of (..., time, features).

    The rows of its weights are those of the reset, update and candidate gates, in turn.
    """

    _name, _gates, _parts, _biases = "GRU", 3, 1, ("bias_ih", "bias_hh")
    _cell = GRU_CELL
    bias_ih: Variable
    bias_hh: Variable

    def forward(
        self, x: TensorLike, state: TensorLike | None = None, lengths: TensorLike | None = None
    ) -> tuple[Tensor, Tensor]:
        """The output at each time, and the last one, to go on from later.

        Past its entry in `lengths`, a sequence keeps its state and its outputs are zero. With
        several layers or directions, a state has a first axis for those.
        """
        outputs, (output,) = self._run(x, None if state is None else [state], lengths)
        return outputs, output


def _sweep_over_time(
    cell: OpDef,
    is_reverse: bool,
    weight: Tensor,
    biases: Sequence[Tensor],
    start: State,
    driven: Tensor,
    is_live: Tensor | None,
) -> tuple[State, Tensor]:
    matrix = weight.T.copy()  # whose rows each turn's product reads where they lie

    def turn(state: State, inputs: tuple[Tensor, Tensor | None]) -> tuple[State, Tensor]:
        new = [*apply_all(cell, [inputs[0], sum(biases, state[0] @ matrix), state[-1]], {})]
        if inputs[1] is not None:
            new = [where(inputs[1], *pair) for pair in zip(new, state)]
        return new, new[0]

    return scan(turn, start, (driven, is_live), reverse=is_reverse)


@functools.lru_cache(maxsize=64)
def _compiled_sweep(*kind: Hashable) -> Callable[..., tuple[State, Tensor]]:
    """Op by op, a turn's Python costs more than its arithmetic. Each kind of layer has a function
    of its own, since one that is traced many times warns."""
    return function(_sweep_over_time)


def _named(stem: str, layer: int, is_reverse: int) -> str:
    return stem + (f"_l{layer}" if layer else "") + "_reverse" * is_reverse


def _masked(x: Tensor, is_live: Tensor | None) -> Tensor:
    return x if is_live is None else where(is_live, x, 0)
