"""`x[key] = value` and `x += value`: they say which part is to be replaced, and by what."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.core.errors import DTypeError, ShapeError
from tape.core.execute import apply
from tape.core.sizes import estimate
from tape.core.spec import promoted, shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand, wrap
from tape.kernels.runtime.layout import Shape
from tape.ops.basic import aliases
from tape.ops.basic.casts import astype
from tape.ops.basic.elementwise import where
from tape.ops.basic.shapes import BROADCAST_TO, RESHAPE
from tape.ops.basic.slicing import SLICE, sliced_shape
from tape.ops.indexing import direct
from tape.ops.indexing.gathering import SCATTER_ADD
from tape.ops.indexing.getitem import basic_key, select
from tape.ops.indexing.writes import is_sparse, is_watched, scattered, write


def setitem(x: Tensor, key: object, value: TensorLike) -> None:
    if direct.is_element(x, key) and direct.write_element(x, key, value):
        return
    items = key if type(key) is tuple else (key,)
    basic, value = basic_key(items), operand(value)
    if basic is not None and direct.write(x, items, basic, value):
        return
    value = _held(_cast(value, x))
    if basic is not None:
        piece = _fitted(value, sliced_shape(x.shape, basic))
        write(x, [(SLICE, {"key": basic})], lambda _: piece)
    elif value.size == 1 and len(items) == 1 and _is_mask(items[0], x.shape):
        mask = operand(items[0])  # no shape then depends on the data
        mask = apply(RESHAPE, mask, shape=mask.shape + (1,) * (x.ndim - mask.ndim))
        write(x, [], lambda old: where(mask, apply(RESHAPE, value, shape=()), old()))
    else:
        selection = select(x.shape, items)
        selection.indices[:] = map(_held, selection.indices)
        updates = _fitted(value, selection.shape(x.shape))
        write(x, [], lambda old: scattered(old(), selection, updates), within=selection.key)


def add_few(x: Tensor, key: object, value: TensorLike) -> bool:
    """Does `np.add.at` in place, if it selects a small part of `x` and needs no wider dtype."""
    items, value = key if type(key) is tuple else (key,), operand(value)
    if x.dtype.kind not in "fc" or promoted(x._layout, value._layout) != x.dtype:
        return False
    if basic_key(items) is not None:
        setitem(x, key, x[items] + value)
        return True
    selection = select(x.shape, items)
    if not is_sparse(estimate(math.prod(shape := selection.shape(x.shape))), estimate(x.size)):
        return False
    selection.indices[:], updates = (
        map(_held, selection.indices),
        _fitted(_held(_cast(value, x)), shape),
    )
    write(x, [], lambda old: scattered(old(), selection, updates, SCATTER_ADD), selection.key)
    return True


def _held(x: Tensor) -> Tensor:
    """A handle that the write will not change, if `x` is a view of what is written."""
    return wrap(x._data, x._layout, x._id) if x._aliases and not x._is_variable else x


def in_place(
    operator: Callable[[Tensor, TensorLike], Tensor],
) -> Callable[[Tensor, TensorLike], Tensor]:
    """The augmented form of an operator."""

    def update(x: Tensor, other: TensorLike) -> Tensor:
        result = operator(x, other)
        if not x.ndim and not aliases.origin(x):  # NumPy would have a scalar, which never changes
            return result
        if result._layout is x._layout and direct.replace(x, result):
            return x
        if shapes_differ(result.shape, x.shape):
            raise ShapeError(f"a result of shape {result.shape} does not fit in place of {x.shape}")
        if not np.can_cast(result.dtype, x.dtype, "same_kind"):
            raise DTypeError(f"a tensor of {x.dtype} cannot hold {result.dtype} values in place")
        write(x, [], lambda _: astype(result, x.dtype, copy=False))
        return x

    return update


def _cast(value: TensorLike, x: Tensor) -> Tensor:
    value = operand(value)
    if x.dtype.kind not in "fc" and is_watched(value):
        advice = "Make the tensor of floats, or round the value first with .astype()."
        raise DTypeError(
            f"a watched value would lose its gradient in a tensor of {x.dtype}", advice
        )
    if value.dtype.kind == "c" and x.dtype.kind != "c":
        raise DTypeError(f"a tensor of {x.dtype} cannot hold complex values")
    return astype(value, x.dtype, copy=False)


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    """The value, broadcast to the selection. As in NumPy, it may have leading axes of size 1."""
    extra = max(value.ndim - len(shape), 0)
    sizes: Sequence[int] = value.shape[extra:]
    clashes = any(old != 1 and old != new for old, new in zip(sizes[::-1], shape[::-1]))
    if clashes or any(size != 1 for size in value.shape[:extra]):
        raise ShapeError(f"a value of shape {value.shape} cannot fill a selection of {shape}")
    value = apply(RESHAPE, value, shape=sizes) if extra else value
    return value if sizes == shape else apply(BROADCAST_TO, value, shape=shape)


def _is_mask(item: Any, shape: Shape) -> bool:
    if getattr(item, "dtype", None) != np.bool_:
        return False
    return not shapes_differ(item.shape, shape[: item.ndim])
