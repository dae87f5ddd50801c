"""Ops that rearrange elements and compute nothing."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, AxisError, ShapeError
from tape.core.execute import apply
from tape.core.families import View
from tape.core.spec import (
    Axes,
    TensorSpec,
    as_shape,
    normalize_axes,
    normalize_axis,
    promoted,
    reduced_shape,
    shapes_differ,
)
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.plan import loops
from tape.kernels.runtime.layout import Array, Layout, Shape
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.aliases import origin, unlinked, view

__all__ = [
    "broadcast_to", "concat", "expand_dims", "matrix_transpose", "moveaxis", "permute_dims",
    "reshape", "squeeze", "stack", "swapaxes",
]  # fmt: skip


def _reshaped(x: Layout, *, shape: Shape) -> TensorSpec:
    shape = as_shape(shape)
    known = math.prod(size for size in shape if not size == -1)  # noqa: SIM201  (see `Unknown`)
    free = shape.count(-1)
    misfits = (known == 0 or x.size % known != 0) if free else known != x.size
    if free > 1 or misfits or any(size < -1 for size in shape):
        raise ShapeError(f"Reshape cannot turn {x.shape}, of {x.size} elements, into {shape}")
    return TensorSpec([x.size // known if size == -1 else size for size in shape], x.dtype)


def _transposed(x: Layout, *, axes: Shape) -> TensorSpec:
    if len(axes) != x.ndim:
        raise AxisError(f"Transpose needs all {x.ndim} axes of {x.shape}, not {axes}")
    return TensorSpec([x.shape[a] for a in normalize_axes("Transpose", axes, x.ndim)], x.dtype)


def _broadcast(x: Layout, *, shape: Shape) -> TensorSpec:
    shape = as_shape(shape)
    clashes = any(old != 1 and old != new for old, new in zip(x.shape[::-1], shape[::-1]))
    if clashes or x.ndim > len(shape) or any(size < 0 for size in shape):
        raise ShapeError(f"BroadcastTo cannot stretch {x.shape} to {shape}")
    return TensorSpec(shape, x.dtype)


def _broadcaster(*, shape: Shape) -> Callable[[Array], Array]:
    sizes = as_shape(shape)
    still = (0,) * len(sizes)

    def stretch(x: Array) -> Array:  # NumPy's own takes ten times as long over a scalar
        if x.ndim or x.dtype.kind == "T":
            return np.broadcast_to(x, sizes)
        return np.ndarray(sizes, x.dtype, x, 0, still)

    return stretch


def _joined(*inputs: Layout, axis: int = 0) -> TensorSpec:
    if not inputs:
        raise ShapeError("Concat needs at least one array")
    first = inputs[0].shape
    axis = normalize_axis("Concat", axis, len(first))
    rest = reduced_shape(first, (axis,), keepdims=True)
    for x in inputs:
        if shapes_differ(reduced_shape(x.shape, (axis,), keepdims=True), rest):
            raise ShapeError(f"Concat cannot join {first} and {x.shape} along axis {axis}")
    size = sum(x.shape[axis] for x in inputs)
    return TensorSpec((*first[:axis], size, *first[axis + 1 :]), promoted(*set(inputs)))


def _join(program: Program, *refs: Ref, axis: int) -> None:
    *inputs, out = refs
    strides, position = out.layout.strides, 0
    for x in inputs:
        loops.copy(program, x, out.view(x.layout.shape, strides, position * strides[axis]))
        position += x.layout.shape[axis]


RESHAPE = View(
    "Reshape", _reshaped, lambda shape: operator.methodcaller("reshape", shape, copy=False)
)
TRANSPOSE = View("Transpose", _transposed, lambda axes: operator.methodcaller("transpose", axes))
BROADCAST_TO = View("BroadcastTo", _broadcast, _broadcaster)
CONCAT = OpDef(
    "Concat", _joined, lambda *arrays, axis: np.concatenate(arrays, axis), _join, takes_strings=True
)


def reshape(x: TensorLike, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape. One size may be -1."""
    result = view(RESHAPE, x, shape=as_shape(shape))
    if (made := origin(result)) and made.parent and not made.place():  # NumPy would have copied
        unlinked(result)
    if copy is False and not origin(result):
        raise ArgumentError(f"copy=False cannot give a view of the shape {result.shape}")
    return unlinked(result) if copy else result


def permute_dims(x: TensorLike, /, axes: Sequence[int] | None = None) -> Tensor:
    """Reorders the axes. The default reverses them."""
    x = operand(x)
    return view(TRANSPOSE, x, axes=(*range(x.ndim),)[::-1] if axes is None else as_shape(axes))


def swapaxes(x: TensorLike, /, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    x = operand(x)
    return view(TRANSPOSE, x, axes=_swapped(x.ndim, *as_shape((axis1, axis2))))


@functools.cache
def _swapped(ndim: int, axis1: int, axis2: int) -> Shape:
    axes = list(range(ndim))
    first, second = (normalize_axis("swapaxes", axis, ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return tuple(axes)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """Exchanges the last two axes."""
    return swapaxes(x, -1, -2)


def moveaxis(x: TensorLike, source: Axes, destination: Axes, /) -> Tensor:
    """Moves some axes to new places, and leaves the rest in order."""
    x = operand(x)
    moved, places = (normalize_axes("moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(moved) != len(places):
        raise AxisError(f"moveaxis cannot move {len(moved)} axes to {len(places)} places")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Inserts axes of size 1."""
    x = operand(x)
    ndim = x.ndim + len(as_shape(axis))
    new, sizes = normalize_axes("expand_dims", axis, ndim), iter(x.shape)
    return reshape(x, [1 if index in new else next(sizes) for index in range(ndim)])


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Removes axes of size 1: all of them, by default."""
    x = operand(x)
    if axis is None:
        axis = [index for index, size in enumerate(x.shape) if int(size) == 1]
    axes = normalize_axes("squeeze", axis, x.ndim)
    if any(x.shape[index] != 1 for index in axes):
        raise ShapeError(f"squeeze cannot remove axis {axis} of {x.shape}: its size is not 1")
    return reshape(x, reduced_shape(x.shape, axes, keepdims=False))


def broadcast_to(x: TensorLike, /, shape: int | Sequence[int]) -> Tensor:
    """Repeats `x` to fill a shape, without copying."""
    return view(BROADCAST_TO, x, shape=as_shape(shape))


def concat(arrays: Iterable[object], /, axis: int | None = 0) -> Tensor:
    """Joins arrays along an axis that they have, or flat if the axis is None."""
    tensors = _operands("concat", arrays)
    if axis is None:
        return concat([reshape(x, -1) for x in tensors])
    return apply(CONCAT, *tensors, axis=axis)


def stack(arrays: Iterable[object], /, axis: int = 0) -> Tensor:
    """Joins arrays of one shape along a new axis."""
    tensors = _operands("stack", arrays)
    shape = tensors[0].shape
    for x in tensors:
        if shapes_differ(x.shape, shape):
            raise ShapeError(f"stack needs arrays of one shape, not {shape} and {x.shape}")
    axis = normalize_axis("stack", axis, len(shape) + 1)
    layer = (*shape[:axis], 1, *shape[axis:])
    return concat([apply(RESHAPE, x, shape=layer) for x in tensors], axis)


def _operands(name: str, arrays: Iterable[object]) -> list[Tensor]:
    if not isinstance(arrays, Iterable):
        raise ArgumentError(f"{name} needs a sequence of arrays, not {arrays!r}")
    if not (tensors := [*map(operand, arrays)]):
        raise ShapeError(f"{name} needs at least one array")
    return tensors
