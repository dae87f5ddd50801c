"""Functions that reverse, repeat and mask, all made of views, joins and gathers."""

import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tape.core import spec
from tape.core.errors import ArgumentError, ShapeError
from tape.core.spec import Axes, as_shape, normalize_axes, normalize_axis
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic.casts import asarray, identity
from tape.ops.basic.creation import arange
from tape.ops.basic.elementwise import where
from tape.ops.basic.opaque import run_numpy
from tape.ops.basic.shapes import broadcast_to, concat, expand_dims, reshape
from tape.ops.indexing.selecting import along, part, take

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "flip",
    "meshgrid",
    "repeat",
    "roll",
    "tile",
    "tril",
    "triu",
    "unstack",
]


def broadcast_shapes(*shapes: int | Sequence[int]) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    return spec.broadcast_shapes("broadcast_shapes", *map(as_shape, shapes))


def broadcast_arrays(*arrays: TensorLike) -> list[Tensor]:
    """Each array, stretched to the shape that they have in common."""
    tensors = [*map(operand, arrays)]
    shape = spec.broadcast_shapes("broadcast_arrays", *(x.shape for x in tensors))
    return [asarray(x) if x.shape == shape else broadcast_to(x, shape) for x in tensors]


def meshgrid(
    *arrays: TensorLike, indexing: Literal["xy", "ij"] = "xy", sparse: bool = False
) -> list[Tensor]:
    """Each vector along an axis of its own. With "xy", the first two change places."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = [*range(len(arrays))]
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        reshape(x, [-1 if axis == own else 1 for axis in range(len(axes))])
        for x, own in zip(arrays, axes)
    ]
    return [*map(identity, lines if sparse else broadcast_arrays(*lines))]


def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Reverses some axes, or all."""
    x = operand(x)
    axes = normalize_axes("flip", axis, x.ndim)
    return x[tuple([slice(None, None, -1 if a in axes else None) for a in range(x.ndim)])]


def roll(x: TensorLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Shifts the elements along some axes, or as if flattened. Those that leave come round."""
    x = asarray(x)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x.shape)
    shifts, axes = as_shape(shift), as_shape(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"roll cannot match the shifts {shifts} with the axes {axes}")
    for steps, each in np.broadcast(shifts, axes):
        each = normalize_axis("roll", each, x.ndim)
        cut = -int(steps) % max(x.shape[each], 1)
        x = concat([part(x, each, cut, None), part(x, each, None, cut)], each)
    return x if shifts and axes else identity(x)


def repeat(x: TensorLike, repeats: TensorLike, /, axis: int | None = None) -> Tensor:
    """Repeats each element along an axis: all equally often, or each by its own count."""
    x, axis = along("repeat", x, axis)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not isinstance(repeats, int | np.integer):
        return take(x, run_numpy(np.repeat, arange(size), repeats)[0], axis)
    if (count := int(repeats)) < 0:
        raise ArgumentError(f"repeat cannot make {count} copies")
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, count, *after))
    return identity(reshape(copies, (*before, size * count, *after)))


def tile(x: TensorLike, repetitions: int | Sequence[int], /) -> Tensor:
    """Repeats the whole array along each axis."""
    x, counts = operand(x), as_shape(repetitions)
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    counts = (1,) * (x.ndim - len(counts)) + counts
    spaced = reshape(x, [n for size in sizes for n in (1, size)])
    copies = broadcast_to(spaced, [n for pair in zip(counts, sizes) for n in pair])
    return identity(reshape(copies, [*map(operator.mul, counts, sizes)]))


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The layers along an axis, each without that axis."""
    x = asarray(x)
    axis = normalize_axis("unstack", axis, x.ndim)
    return tuple([x[(*[slice(None)] * axis, i)] for i in range(x.shape[axis])])


def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """Zeros what lies above the diagonal that is `k` above the main one."""
    x = operand(x)
    return where(_diagonals("tril", x) <= k, x, x.dtype.type(0))


def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """Zeros what lies below the diagonal that is `k` above the main one."""
    x = operand(x)
    return where(_diagonals("triu", x) >= k, x, x.dtype.type(0))


def _diagonals(name: str, x: Tensor) -> Tensor:
    """For each place in a matrix, which diagonal it is on. A vector counts as every row."""
    if not x.ndim:
        raise ShapeError(f"{name} needs a matrix, not a scalar")
    return arange(x.shape[-1]) - arange(x.shape[-2:][0])[:, None]
