"""Traces that serve many sizes. A size is left open once it has been seen to vary."""

import dataclasses
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tape.core.execute import apply
from tape.core.sizes import Guard, Size, Sizes, Symbols, is_zero
from tape.core.tensor import Tensor, operand
from tape.jit.floats import WEAKEN, weakened
from tape.jit.keys import Call
from tape.jit.trace import Trace
from tape.kernels.runtime.layout import Layout, Shape
from tape.ops.basic.creation import RANGE

_MAX_TRACES = 16  # with open sizes, for one signature
_LEAST = 2  # a smaller size broadcasts or is empty, and so would take other ways


def signature(call: Call) -> Hashable:
    """Its key without the sizes and strides."""
    return tuple(
        [(x.dtype, x.ndim, x.kind, x.device) if type(x) is Layout else x for x in call.key]
    )


@dataclasses.dataclass
class OpenTraces:
    """What is known of the calls that have one signature."""

    first: list[Shape]  # the inputs' shapes in the first to be traced
    varying: set[tuple[int, int]] = dataclasses.field(default_factory=set)  # an input and an axis
    fixed: set[tuple[int, int]] = dataclasses.field(default_factory=set)  # whose values it needs
    traces: list[tuple[Trace, set[Guard]]] = dataclasses.field(default_factory=list)

    def instances(self, call: Call) -> Iterator[Trace]:
        """The traces that serve a call's sizes, made ready for them."""
        for trace, guards in self.traces:
            if (sizes := trace.sizes_for(call.inputs)) and sizes.satisfy(guards):
                yield trace.resized(call, sizes)

    def opened(self, call: Call) -> tuple[Sizes, list[Shape]] | None:
        """The inputs' shapes with the sizes that vary left open. Equal ones share a symbol."""
        shapes = [x.shape for x in call.inputs]
        sizes: dict[tuple[int, int], Any] = {
            (i, axis): n for i, shape in enumerate(shapes) for axis, n in enumerate(shape)
        }
        self.varying.update(at for at, n in sizes.items() if n != self.first[at[0]][at[1]])
        chosen = {at: sizes[at] for at in sorted(self.varying - self.fixed) if sizes[at] >= _LEAST}
        if not (values := [*dict.fromkeys(chosen.values())]):
            return None
        symbols = Symbols(len(values), _as_tensor, _with_float)
        symbol = dict(zip(values, symbols.all))
        sizes |= {at: symbol[n] for at, n in chosen.items()}
        opened = [tuple([sizes[i, axis] for axis in range(len(x))]) for i, x in enumerate(shapes)]
        return Sizes(symbols, values), opened

    def keep(self, trace: Trace, guards: set[Guard]) -> None:
        """A size whose very value it needed will not be left open again."""
        assert trace.sizes.symbols
        for symbol in trace.sizes.symbols.all:
            guards.add(Guard(symbol - _LEAST, operator.ge, True))
            if Guard(symbol - trace.sizes(symbol), is_zero, True) in guards:
                self.give_up(trace.shapes, symbol)
        self.traces = [(trace, guards), *self.traces[: _MAX_TRACES - 1]]

    def give_up(self, shapes: Sequence[tuple[object, ...]], symbol: Size | None = None) -> None:
        """Stops leaving open the sizes that a symbol stands for, or that any does."""
        self.fixed.update(
            (i, axis)
            for i, shape in enumerate(shapes)
            for axis, n in enumerate(shape)
            if type(n) is Size and (symbol is None or n is symbol)
        )


def _as_tensor(size: Size, dtype: type = int) -> Tensor:
    if not size.symbols.test(operator.lt, abs(size) - (1 << 63)):
        return operand(dtype(size))
    return apply(WEAKEN, apply(RANGE, start=size, step=0, shape=(), dtype=np.dtype(dtype)))


def _with_float(size: Size, name: str, other: Any) -> Any:
    """An operator that gives a float, unless Python might raise an error or give an int."""
    is_float = type(other) is float or "truediv" in name or (name == "__pow__" and other < 0)
    is_risky = (name == "__truediv__" and not other) or (name == "__rpow__" and other < 0)
    if not is_float or is_risky or not size.symbols.test(operator.gt, size):
        return NotImplemented
    return weakened(getattr(Tensor, name)(_as_tensor(size, float), other))
