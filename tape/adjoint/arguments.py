"""Takes a call of a loop function apart: its kind, its tensors and its integers."""

import collections
from collections.abc import Hashable, Mapping

import numpy as np

from tape.adjoint.frontend.arrays import SMALL
from tape.adjoint.frontend.program import Group, Number, Operand, Signature, Window
from tape.core.errors import ArgumentError, DTypeError
from tape.core.tensor import Tensor, operand
from tape.kernels.runtime.layout import NATIVE_DTYPES
from tape.ops.basic import aliases


class Arguments:
    """Sizes are given at run time, so one translation serves all arrays whose axes are equal in
    the same pattern. Only small sizes are constants.

    With `shares_roots`, views of one tensor come as that tensor, so that writes reach them all.
    """

    def __init__(self, named: Mapping[str, object], shares_roots: bool = False) -> None:
        self.sources: list[object] = []  # the caller's own object for each tensor
        self.tensors: list[Tensor] = []
        self.numbers: list[int] = []
        self._sizes: dict[int, Number] = {}
        self._operands: list[Operand] = []
        self._shared = self._shared_roots(named) if shares_roots else set()
        arguments = tuple([(name, self._describe(name, x)) for name, x in named.items()])
        self.signature = Signature(tuple(self._operands), len(self.numbers), arguments)

    def overlap(self, place: int) -> bool:
        """Whether a write to one operand could be meant to reach another."""
        x, others = self.sources[place], self.sources[:place] + self.sources[place + 1 :]
        if isinstance(x, np.ndarray) and any(
            np.shares_memory(x, y) for y in others if isinstance(y, np.ndarray)
        ):
            advice = "Make their array a tensor, and pass views of that."
            raise ArgumentError(
                "an array that the function writes to overlaps another argument", advice
            )
        return any(_root(x) is _root(y) for y in others if isinstance(y, Tensor))

    def _shared_roots(self, named: Mapping[str, object]) -> set[int]:
        tensors = {id(x): x for x in Arguments(named).sources if isinstance(x, Tensor)}
        counts = collections.Counter(id(_root(x)) for x in tensors.values())
        return {root for root, count in counts.items() if count > 1}

    def _describe(self, name: str, x: object) -> Hashable:
        if isinstance(x, Tensor) and id(_root(x)) in self._shared and (origin := aliases.origin(x)):
            view, start = (aliases.phantom(origin.root, steps) for steps in (origin.steps(), []))
            unit = 1 + (x.dtype.kind == "c")
            offset, *strides = (
                unit * n for n in (view.ctypes.data - start.ctypes.data, *view.strides)
            )
            geometry = (
                self._number(offset),
                (*map(self._size, x.shape),),
                (*map(self._number, strides),),
            )
            return Window(self._operand(name, origin.root), geometry)
        if isinstance(x, bool | str | None | type | np.dtype) or callable(x):
            return x
        if isinstance(x, int):
            return self._number(x)
        if isinstance(x, tuple):
            return Group(type(x), tuple([self._describe(name, item) for item in x]))
        return Window(self._operand(name, x), is_list=isinstance(x, list))

    def _operand(self, name: str, x: object) -> int:
        for place, source in enumerate(self.sources if not isinstance(x, float) else ()):
            if source is x:
                return place
        try:
            tensor = operand(x)
        except DTypeError:
            tensor = None
        if tensor is None or (tensor.dtype not in NATIVE_DTYPES and tensor.dtype.char not in "FD"):
            kind = getattr(x, "dtype", type(x).__name__)
            problem = f"beside tensors, {name!r} cannot be a {kind} like this"
            raise DTypeError(
                problem, "Pass numbers, arrays, strings, functions and tuples of them."
            )
        self.sources.append(x)
        self.tensors.append(tensor)
        self._operands.append(Operand(tensor.dtype, tuple(map(self._size, tensor.shape))))
        return len(self.tensors) - 1

    def _number(self, value: int, least: int | None = None) -> Number:
        self.numbers.append(value)
        return Number(len(self.numbers) - 1, least)

    def _size(self, size: int) -> Number | int:
        if size > SMALL and size not in self._sizes:
            self._sizes[size] = self._number(size, SMALL + 1)
        return self._sizes.get(size, size)


def _root(x: object) -> object:
    return origin.root if (origin := aliases.origin(x)) else x
