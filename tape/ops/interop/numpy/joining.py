"""NumPy's functions that join arrays and split them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError, ShapeError
from tape.core.spec import Casting, as_shape
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic import shapes
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.creation import arange
from tape.ops.basic.opaque import run_numpy
from tape.ops.basic.shapes import concat, reshape
from tape.ops.indexing.selecting import along, part, take
from tape.ops.interop.numpy.elementwise import cast
from tape.ops.interop.numpy.shapes import at_least
from tape.ops.interop.numpy.signatures import overrides


def _cast_all(arrays: Sequence[object], dtype: DTypeLike | None, casting: Casting) -> Sequence[Any]:
    return arrays if dtype is None else [cast(operand(x), dtype, casting=casting) for x in arrays]


@overrides(np.concatenate)
def concatenate(
    arrays: Sequence[object],
    /,
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Tensor:
    return concat(_cast_all(arrays, dtype, casting), axis)


@overrides(np.stack)
def stack(
    arrays: Sequence[object],
    axis: int = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Tensor:
    return shapes.stack(_cast_all(arrays, dtype, casting), axis)


@overrides(np.vstack)
def vstack(
    tup: Sequence[TensorLike], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Tensor:
    return concatenate([at_least(2, x) for x in tup], 0, dtype=dtype, casting=casting)


@overrides(np.hstack)
def hstack(
    tup: Sequence[TensorLike], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Tensor:
    arrays = [at_least(1, x) for x in tup]
    return concatenate(arrays, int(arrays[0].ndim > 1), dtype=dtype, casting=casting)


@overrides(np.dstack)
def dstack(tup: Sequence[TensorLike]) -> Tensor:
    return concat([at_least(3, x) for x in tup], 2)


@overrides(np.column_stack)
def column_stack(tup: Sequence[object]) -> Tensor:
    return concat([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in map(operand, tup)], 1)


@overrides(np.block)
def block(arrays: object) -> Tensor:
    def leaves(item: object, depth: int) -> list[tuple[int, int]]:
        if type(item) is tuple or (type(item) is list and not item):
            raise ArgumentError("block needs nested lists, of which none is empty")
        if type(item) is list:
            return [leaf for each in item for leaf in leaves(each, depth + 1)]
        return [(depth, operand(item).ndim)]

    def joined(item: Any, depth: int) -> Tensor:
        if depth:
            return concat([joined(each, depth - 1) for each in item], -depth)
        x = operand(item)
        return reshape(x, (1,) * (rank - x.ndim) + x.shape, copy=True)

    depths, ranks = zip(*leaves(arrays, 0))
    if len(set(depths)) > 1:
        raise ArgumentError("block needs all its arrays at the same depth of lists")
    rank = max(*depths, *ranks)
    return joined(arrays, depths[0])


@overrides(np.append)
def append(arr: TensorLike, values: TensorLike, axis: int | None = None) -> Tensor:
    return concat([asarray(arr), asarray(values)], axis)


@overrides(np.insert)
def insert(arr: TensorLike, obj: object, values: TensorLike, axis: int | None = None) -> Tensor:
    """NumPy does it to the positions of the elements, and a gather follows those."""
    arr = operand(arr)
    values = astype(values, arr.dtype)
    old, new = arange(arr.size), arange(arr.size, arr.size + values.size)
    (places,) = run_numpy(np.insert, reshape(old, arr.shape), obj, reshape(new, values.shape), axis)
    return take(concat([arr, values], None), places)


@overrides(np.delete)
def delete(arr: TensorLike, obj: object, axis: int | None = None) -> Tensor:
    arr, axis = along("delete", arr, axis)
    return take(arr, run_numpy(np.delete, arange(arr.shape[axis]), obj)[0], axis)


@overrides(np.array_split)
def array_split(ary: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    ary, axis = along("split", asarray(ary), axis)
    cuts: Sequence[int] = as_shape(indices_or_sections)
    if not np.ndim(indices_or_sections):
        if (count := cuts[0]) < 1:
            raise ArgumentError(f"split cannot make {count} sections")
        size, longer = divmod(ary.shape[axis], count)
        cuts = [index * size + min(index, longer) for index in range(1, count)]
    return [part(ary, axis, *ends) for ends in itertools.pairwise([None, *cuts, None])]


@overrides(np.split)
def split(ary: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    pieces = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and pieces[0].shape != pieces[-1].shape:
        problem = (
            f"split cannot cut axis {axis} of {operand(ary).shape} into {len(pieces)} equal parts"
        )
        raise ShapeError(problem, "np.array_split allows unequal ones.")
    return pieces


def _split_along(axis: int, rank: int) -> Callable[[Tensor, Any], list[Tensor]]:
    def function(ary: Tensor, indices_or_sections: object) -> list[Tensor]:
        if ary.ndim < rank:
            raise ShapeError(f"this split needs {rank} dimensions or more, not {ary.shape}")
        return split(ary, indices_or_sections, min(axis, ary.ndim - 1))

    return function


overrides(np.vsplit)(_split_along(0, rank=2))
overrides(np.hsplit)(_split_along(1, rank=1))
overrides(np.dsplit)(_split_along(2, rank=3))
