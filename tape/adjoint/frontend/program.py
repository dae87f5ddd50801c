"""Translates a function for one kind of call."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tape.adjoint import build
from tape.adjoint.analysis import Memory, prune
from tape.adjoint.frontend import arrays, values
from tape.adjoint.frontend.arrays import Array, Shape, View
from tape.adjoint.frontend.expressions import Captures
from tape.adjoint.frontend.frames import definition_of
from tape.adjoint.frontend.scalars import Complex, Unsupported, real_dtype
from tape.adjoint.frontend.statements import Call
from tape.adjoint.ir import INT, Buffer, Function, Var, constant
from tape.adjoint.optimize import place_buffers, sink_into_branches
from tape.adjoint.transform import new_input
from tape.core.errors import GradientError, TapeError
from tape.core.location import Location
from tape.kernels.runtime.layout import Array as NumpyArray, DType


class Compiled(Protocol):
    _snapshot: dict[tuple[object, str], object]  # see `Captures`

    @property
    def py_func(self) -> Any: ...  # the Python function


class Number(NamedTuple):
    """An integer that is given at run time, by its place among the numbers."""

    place: int
    least: int | None = None


class Operand(NamedTuple):
    """An input of the op. Of no axes it is a scalar."""

    dtype: DType
    shape: tuple[Number | int, ...]


class Window(NamedTuple):
    """An argument that is an operand, or else a part of one, as views of one tensor are."""

    operand: int
    geometry: tuple[Number | int, tuple[Number | int, ...], tuple[Number | int, ...]] | None = None
    is_list: bool = False


class Group(NamedTuple):
    """A tuple or a named tuple of arguments."""

    kind: type
    items: tuple[Hashable, ...]


class Signature(NamedTuple):
    """A kind of call. An argument is a `Number`, a `Window`, a `Group`, or else itself."""

    operands: tuple[Operand, ...]
    numbers: int
    arguments: tuple[tuple[str, Hashable], ...]


@dataclasses.dataclass
class Translation:
    """The function's results are those of `result`, and then the operands that are `written`."""

    function: Function
    captured: list[NumpyArray]  # more inputs, after the operands
    result: object  # a tree, with None for nothing and an `Ellipsis` for each result
    outputs: list[tuple[Shape, DType]]
    written: list[int]


def translate(
    dispatcher: Compiled, signature: Signature, checkpoints: bool, shapes_only: bool = False
) -> Translation:
    """With `shapes_only`, the one result is all the sizes of the others."""
    python = dispatcher.py_func
    line = Location(python.__code__.co_filename, python.__code__.co_firstlineno)
    written: list[int] = []
    while True:  # an operand that turns out to be written is copied, and the work begins again
        with build.new_function(line):
            translator = _Translator(signature, written)
            try:
                translation = translator.run(dispatcher, checkpoints, shapes_only)
            except Unsupported as reason:
                problem = f"{python.__name__} cannot take tensors, because of {reason}"
                advice = "See the language of tape.njit, and write that another way."
                raise GradientError(problem, advice, reason.line or line) from reason.__cause__
        memory, inputs = Memory(translation.function), translation.function.inputs
        if not (more := [i for i, x in enumerate(inputs) if memory.is_written(x.pointer)]):
            break
        if more[-1] >= len(signature.operands):
            raise TapeError(
                f"{python.__name__} writes to a global array", "Pass it as an argument.", line
            )
        written = sorted(written + more)
    sink_into_branches(prune(translation.function))
    place_buffers(prune(translation.function))
    return translation


class _Translator:
    def __init__(self, signature: Signature, written: list[int]) -> None:
        self.signature, self.written, self.body = signature, written, build.state.block
        self.line = build.state.line
        self.numbers = [Var(INT, self.body) for _ in range(signature.numbers)]
        self.inputs: list[Buffer] = []
        self.captured: list[NumpyArray] = []
        self.operands = [self._input(x.dtype, self._shape(x.shape)) for x in signature.operands]
        for place in written:
            self.operands[place] = arrays.copy(self.operands[place])

    def run(self, dispatcher: Compiled, checkpoints: bool, shapes_only: bool) -> Translation:
        captures = Captures(self._captured, dispatcher._snapshot)
        names = {name: captures.value(self._argument(x)) for name, x in self.signature.arguments}
        definition = definition_of(dispatcher.py_func)
        value = Call(definition, names, None, captures).inline(
            dispatcher, definition, names, checkpoints
        )
        outputs: list[View] = []
        result = _outline(value, outputs)
        outputs += [self.operands[place] for place in self.written]
        if shapes_only:
            outputs = [arrays.from_items([size for x in outputs for size in x.shape])]
        results = [Buffer(x.pointer, arrays.extent(x.shape, x.dtype)) for x in outputs]
        function = Function(self.inputs, self.numbers, self.body, results, self.line)
        return Translation(
            function, self.captured, result, [(x.shape, x.dtype) for x in outputs], self.written
        )

    def _input(self, dtype: DType, shape: Shape) -> View:
        with build.inside(self.body):
            self.inputs.append(new_input(real_dtype(dtype)))
            return arrays.dense(self.inputs[-1].pointer, shape, dtype)

    def _captured(self, x: NumpyArray) -> View:
        self.captured.append(np.array(x, order="C"))
        return self._input(x.dtype, tuple(map(constant, x.shape)))

    def _integer(self, x: Number | int) -> Var:
        if not isinstance(x, Number):
            return constant(x)
        self.numbers[x.place].least = None if x.least is None else constant(x.least).form
        return self.numbers[x.place]

    def _shape(self, sizes: Sequence[Number | int]) -> Shape:
        return tuple(map(self._integer, sizes))

    def _argument(self, x: Hashable) -> object:
        if isinstance(x, Number):
            return self._integer(x)
        if isinstance(x, Group):
            return getattr(x.kind, "_make", tuple)([*map(self._argument, x.items)])
        if not isinstance(x, Window):
            return x
        view = self.operands[x.operand]
        if x.geometry:
            offset, shape, strides = x.geometry
            view = View(
                view.pointer,
                self._integer(offset),
                self._shape(shape),
                self._shape(strides),
                view.dtype,
            )
        return arrays.as_list(view) if x.is_list else view if view.ndim else view.at([])


def _outline(x: object, outputs: list[View]) -> object:
    if isinstance(x, tuple):
        return values.retupled(x, [_outline(item, outputs) for item in x])
    if x is None:
        return None
    if not isinstance(x, Array | Var | Complex):
        raise Unsupported("a result that is no number, array or tuple")
    array = arrays.as_array(x)
    node = array.pointer.node if isinstance(array, View) else None
    is_whole = (
        node and node.op == "allocate" and node.inputs[0] is arrays.extent(array.shape, array.dtype)
    )
    outputs.append(
        array
        if is_whole and isinstance(array, View) and array.is_contiguous
        else arrays.copy(array)
    )
    return ...
