"""Arrays while a function is translated: views of buffers, and expressions not yet computed."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tape.adjoint import build
from tape.adjoint.build import add, multiply
from tape.adjoint.frontend import scalars
from tape.adjoint.frontend.scalars import Complex, Scalar, Unsupported
from tape.adjoint.ir import ONE, ZERO, Failure, Var, constant
from tape.core.errors import ShapeError
from tape.kernels.runtime.layout import DType

Index: TypeAlias = Sequence[Var]
Shape: TypeAlias = tuple[Var, ...]

SMALL = 4  # an axis or a loop of up to this length is written out
_MISMATCH = Failure(ShapeError, "arrays do not fit each other: sizes {} and {} differ")


class Array:
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Var:
        return product(self.shape)

    def at(self, index: Index) -> Scalar:
        """An element, whose index is known to be in range."""
        raise NotImplementedError

    def reads(self) -> list[tuple["View", bool]]:
        """The memory that it reads, and whether each element reads only its own place there."""
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class View(Array):
    """Its offset and strides count the pointer's elements, of which a complex number is two."""

    pointer: Var
    offset: Var
    shape: Shape
    strides: Shape
    dtype: DType

    def place(self, index: Index) -> Var:
        return functools.reduce(add, map(multiply, index, self.strides), self.offset)

    def at(self, index: Index) -> Scalar:
        first = build.load(self.pointer, place := self.place(index))
        if self.dtype.kind != "c":
            return first
        return Complex(first, build.load(self.pointer, add(place, 1)))

    def put(self, index: Index, x: Scalar, op: str = "store") -> None:
        x, place = scalars.converted(x, self.dtype), self.place(index)
        for step, part in enumerate([x] if isinstance(x, Var) else [x.real, x.imag]):
            build.store(self.pointer, add(place, step), part, op)

    def reads(self) -> list[tuple["View", bool]]:
        return [(self, True)]

    @property
    def is_contiguous(self) -> bool:
        expected = dense_strides(self.shape, self.dtype)
        return all(a is b or size is ONE for a, b, size in zip(self.strides, expected, self.shape))


class Lazy(Array):
    """An array that is a formula. Whatever consumes it computes it, in its own loop."""

    def __init__(
        self,
        shape: Shape,
        element: Callable[[Index], Scalar],
        sources: Sequence[object] = (),
        is_elementwise: bool = False,
    ) -> None:
        self.shape, self._element = shape, element
        arrays = [x for x in sources if isinstance(x, Array)]
        self._reads = [(view, is_elementwise and own) for x in arrays for view, own in x.reads()]
        undo = build.undo_point()
        self.dtype = element([Var(ZERO.dtype, build.state.block) for _ in shape]).dtype
        undo()

    def at(self, index: Index) -> Scalar:
        return self._element(index)

    def reads(self) -> list[tuple[View, bool]]:
        return self._reads


def product(sizes: Sequence[Var]) -> Var:
    return functools.reduce(multiply, sizes[::-1], ONE)


def dense_strides(shape: Shape, dtype: DType) -> Shape:
    unit = constant(1 + (dtype.kind == "c"))
    return tuple([multiply(product(shape[axis + 1 :]), unit) for axis in range(len(shape))])


def dense(pointer: Var, shape: Shape, dtype: DType) -> View:
    return View(pointer, ZERO, shape, dense_strides(shape, dtype), dtype)


def extent(shape: Shape, dtype: DType) -> Var:
    return multiply(product(shape), 1 + (dtype.kind == "c"))


def empty(shape: Shape, dtype: DType) -> View:
    return dense(build.allocate(extent(shape, dtype), scalars.real_dtype(dtype)), shape, dtype)


def each(shape: Shape, turn: Callable[..., Sequence[Var] | None], *initial: Var) -> Sequence[Var]:
    """Runs `carried = turn(index, *carried)` for every index, in C's order."""

    def along(index: list[Var], *carried: Var) -> Sequence[Var]:
        if len(index) == len(shape):
            return turn(index, *carried) or ()
        size = shape[len(index)]
        if size.constant is None or size.constant > SMALL or len(shape) - len(index) > 2:
            return build.loop(size, lambda i, *carried: along([*index, i], *carried), *carried)
        for i in range(int(size.constant)):
            carried = (*along([*index, constant(i)], *carried),)
        return carried

    return along([], *initial)


def copy(x: Array, dtype: DType | None = None) -> View:
    result = empty(x.shape, dtype or x.dtype)
    each(x.shape, lambda index: result.put(index, x.at(index)))
    return result


def require_equal(a: Var, b: Var) -> Var:
    """The one size that two must be: whichever is simpler."""
    build.check(build.equal(a, b), _MISMATCH, a, b)
    return b if b.constant is not None else a


def common_shape(shapes: Sequence[Shape]) -> Shape:
    def common(a: Var, b: Var) -> Var:
        a_is_one, b_is_one = build.equal(a, 1), build.equal(b, 1)
        build.check(
            build.either(build.equal(a, b), build.either(a_is_one, b_is_one)), _MISMATCH, a, b
        )
        if a.form == b.form or b is ONE or (b_is_one.constant is None and a_is_one.constant == 0):
            return a
        return b if b_is_one.constant == 0 else build.where(a_is_one, b, a)

    rank = max(map(len, shapes))
    padded = [(ONE,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple([functools.reduce(common, sizes) for sizes in zip(*padded)])


def broadcast(x: Array | Scalar, shape: Shape) -> Callable[[Index], Scalar]:
    """The element of `x` for each index of a shape that it fits."""
    if not isinstance(x, Array):
        return lambda index: x
    if x.ndim > len(shape):
        raise Unsupported("an assignment from an array of more axes")
    steps = []
    for own, size in zip(x.shape, shape[len(shape) - x.ndim :]):
        is_same, is_one = build.equal(own, size), build.equal(own, 1)
        build.check(build.either(is_same, is_one), _MISMATCH, own, size)
        steps.append(ONE if is_same.constant else build.cast(build.invert(is_one), ONE.dtype))
    return lambda index: x.at([*map(multiply, index[len(shape) - x.ndim :], steps)])


def elementwise(function: Callable[..., Scalar], *xs: object) -> Array | Scalar:
    operands = [*map(operand, xs)]
    shapes = [x.shape for x in operands if isinstance(x, Array)]
    if not any(shapes):
        return function(*[x.at([]) if isinstance(x, Array) else x for x in operands])
    shape = common_shape(shapes)
    elements = [broadcast(x, shape) for x in operands]
    return Lazy(shape, lambda index: function(*[at(index) for at in elements]), operands, True)


def apply(ufunc: np.ufunc, *xs: object) -> Array | Scalar:
    in_array = any(isinstance(x, Array) for x in xs)
    return elementwise(functools.partial(scalars.apply, ufunc, in_array=in_array), *xs)


def operand(x: object) -> Array | Scalar:
    if isinstance(x, tuple):
        return from_items(x)
    if not isinstance(x, Array | Var | Complex):
        raise Unsupported(f"arithmetic on a {type(x).__name__}")
    return x


def as_array(x: object) -> Array:
    value = operand(x)
    return value if isinstance(value, Array) else Lazy((), lambda index: value)


def from_items(items: Sequence[object], dtype: DType | None = None) -> View:
    """The array of some numbers, or of some arrays or tuples of one shape."""
    rows = [*map(as_array, items)]
    if len({x.ndim for x in rows}) != 1:
        raise Unsupported("an array of nothing, or of unlike things")
    shape = tuple(
        [functools.reduce(require_equal, sizes) for sizes in zip(*[x.shape for x in rows])]
    )
    result = empty((constant(len(rows)), *shape), dtype or np.result_type(*[x.dtype for x in rows]))
    for i, row in enumerate(rows):
        each(shape, lambda index: result.put([constant(i), *index], row.at(index)))  # noqa: B023
    return result


def settled(x: object, destination: View) -> Array | Scalar:
    """A value that writes to the destination will not change, even before it has all been read."""
    value = operand(x)
    for view, is_aligned in value.reads() if isinstance(value, Array) else ():
        is_apart = (
            view.pointer is not destination.pointer and _is_origin(view) and _is_origin(destination)
        )
        if not is_apart and not (is_aligned and vars(view) == vars(destination)):
            return copy(as_array(value))
    return value


def _is_origin(x: View) -> bool:
    return x.pointer.is_input or bool(x.pointer.node and x.pointer.node.op == "allocate")


def assign(destination: View, x: object, op: str = "store") -> None:
    element = broadcast(settled(x, destination), destination.shape)
    each(destination.shape, lambda index: destination.put(index, element(index), op))


@dataclasses.dataclass(eq=False)
class List(View):
    """A list of numbers. To append makes a new value, with the same `identity`."""

    capacity: Var
    identity: object

    def appended(self, x: Scalar) -> "List":
        (length,) = self.shape
        dtype = np.promote_types(self.dtype, x.dtype)

        def grow() -> list[Var]:
            capacity = add(multiply(length, 2), 8)
            larger = empty((capacity,), dtype)
            each(self.shape, lambda index: larger.put(index, self.at(index)))
            return [larger.pointer, capacity]

        has_room = build.less(length, self.capacity)
        pointer, capacity = (
            build.branch(has_room, lambda: [self.pointer, self.capacity], grow)
            if dtype == self.dtype
            else grow()
        )
        result = as_list(dense(pointer, (add(length, 1),), dtype), capacity, self.identity)
        result.put([length], x)
        return result


def as_list(x: View, capacity: Var | None = None, identity: object = None) -> List:
    return List(**vars(x), capacity=capacity or x.shape[0], identity=identity or object())


def new_list(items: Sequence[object]) -> List:
    """An empty one is of bools, which the first item replaces with its own dtype."""
    return as_list(from_items(items) if items else empty((ZERO,), np.dtype(bool)))
