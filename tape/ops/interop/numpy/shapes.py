"""NumPy's functions that reshape and reorder."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from tape.core.errors import AxisError, ShapeError
from tape.core.spec import Axes, as_shape, normalize_axes, normalize_axis
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic import aliases, shapes
from tape.ops.basic.casts import asarray, identity
from tape.ops.basic.creation import zeros
from tape.ops.basic.shapes import expand_dims, moveaxis, permute_dims, stack, swapaxes
from tape.ops.indexing import rearranging
from tape.ops.indexing.rearranging import flip, tile
from tape.ops.indexing.sliding import WINDOWS
from tape.ops.interop.numpy.signatures import overrides, unsupported

overrides(np.broadcast_arrays)(lambda *args: tuple(rearranging.broadcast_arrays(*args)))
overrides(np.broadcast_to)(shapes.broadcast_to)
overrides(np.expand_dims)(expand_dims)
overrides(np.flip)(flip)
overrides(np.fliplr)(lambda m: flip(m, 1))
overrides(np.flipud)(lambda m: flip(m, 0))
overrides(np.matrix_transpose)(shapes.matrix_transpose)
overrides(np.moveaxis)(moveaxis)
overrides(np.repeat)(rearranging.repeat)
overrides(np.roll)(rearranging.roll)
overrides(np.squeeze)(shapes.squeeze)
overrides(np.swapaxes)(swapaxes)
overrides(np.tile)(tile)
overrides(np.transpose)(permute_dims)
overrides(np.tril)(rearranging.tril)
overrides(np.triu)(rearranging.triu)
overrides(np.unstack)(rearranging.unstack)


@overrides(np.reshape)
def reshape(
    a: TensorLike, /, shape: int | Sequence[int], order: str = "C", *, copy: bool | None = None
) -> Tensor:
    if order in ("C", None):
        return shapes.reshape(a, shape, copy=copy)
    if order != "F":  # "A" and "K" follow the memory, whose order a compiler may choose
        unsupported("reshape", "order", order)
    return shapes.reshape(permute_dims(a), as_shape(shape)[::-1], copy=copy).T


@overrides(np.ravel)
def ravel(a: TensorLike, order: str = "C") -> Tensor:
    """The elements along one axis. Unlike `reshape`, it copies unless they are adjacent."""
    flat = reshape(a, -1, order)
    made = aliases.origin(flat)
    return (
        aliases.unlinked(flat) if made and made.parent and not aliases.is_contiguous(flat) else flat
    )


@overrides(np.copy)
def copy(a: Tensor, order: str = "K", subok: bool = False) -> Tensor:
    """A tensor of the same value, which no assignment to this one will change."""
    return identity(a)


@overrides(np.resize)
def resize(a: Tensor, new_shape: int | Sequence[int]) -> Tensor:
    size = math.prod(as_shape(new_shape))
    if not a.size:
        return zeros(new_shape, a.dtype)
    return reshape(tile(ravel(a), -(-size // a.size))[:size], new_shape)


@overrides(np.rollaxis)
def rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    axis, place = normalize_axis("rollaxis", axis, a.ndim), start + a.ndim * (start < 0)
    if not 0 <= place <= a.ndim:
        raise AxisError(f"rollaxis cannot start at {start} in an array of {a.ndim} dimensions")
    return moveaxis(a, axis, place - (axis < place))


@overrides(np.rot90)
def rot90(m: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    if len(axes) != 2:
        raise AxisError(f"rot90 needs two axes, not {axes}")
    first, second = normalize_axes("rot90", tuple(axes), m.ndim)
    flipped = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@overrides(np.meshgrid)
def meshgrid(
    *xi: TensorLike, copy: bool = True, sparse: bool = False, indexing: Literal["xy", "ij"] = "xy"
) -> tuple[Tensor, ...]:
    return tuple(rearranging.meshgrid(*xi, indexing=indexing, sparse=sparse))


@overrides(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Tensor, window_shape: int | Sequence[int], axis: Axes = None, *, subok: bool = False
) -> Tensor:
    sizes, axes = as_shape(window_shape), range(x.ndim) if axis is None else as_shape(axis)
    if len(sizes) != len(axes):
        raise ShapeError(f"sliding_window_view has {len(sizes)} sizes for {len(axes)} axes")
    for size, each in zip(sizes, [normalize_axis("Windows", a, x.ndim) for a in axes]):
        x = aliases.view(WINDOWS, x, size=size, axis=each)
    return x


def at_least(rank: int, x: TensorLike) -> Tensor:
    """With axes of size 1 added, in front but for a third, which goes last."""
    x = asarray(x)
    shape = (1,) * (min(rank, 2) - x.ndim) + x.shape
    return x if x.ndim >= rank else reshape(x, shape + (1,) * (rank - len(shape)))


def _each_at_least(rank: int) -> Callable[..., Tensor | tuple[Tensor, ...]]:
    def each(*arys: TensorLike) -> Tensor | tuple[Tensor, ...]:
        results = tuple([at_least(rank, x) for x in arys])
        return results[0] if len(results) == 1 else results

    return each


overrides(np.atleast_1d)(_each_at_least(1))
overrides(np.atleast_2d)(_each_at_least(2))
overrides(np.atleast_3d)(_each_at_least(3))


@overrides(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., object], axis: int, arr: TensorLike, *args: object, **kwargs: object
) -> Tensor:
    arr = asarray(arr)
    axis = normalize_axis("apply_along_axis", axis, arr.ndim)
    lines = moveaxis(arr, axis, -1)
    others = lines.shape[:-1]
    if 0 in others:
        raise ShapeError(f"apply_along_axis has no line to work on in {arr.shape}")
    results = stack([func1d(lines[index], *args, **kwargs) for index in np.ndindex(others)])
    rank = results.ndim - 1
    return moveaxis(
        reshape(results, others + results.shape[1:]), range(-rank, 0), range(axis, axis + rank)
    )


@overrides(np.apply_over_axes)
def apply_over_axes(func: Callable[..., object], a: Tensor, axes: Axes) -> Tensor:
    for axis in normalize_axes("apply_over_axes", axes, a.ndim):
        result = operand(func(a, axis))
        a = asarray(result) if result.ndim == a.ndim else expand_dims(result, axis)
    return a
