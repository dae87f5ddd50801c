"""NumPy's functions that write into their first argument, as item assignments."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.errors import ShapeError
from tape.core.spec import Casting, shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand
from tape.ops.basic import elementwise
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import arange
from tape.ops.basic.shapes import reshape
from tape.ops.indexing.selecting import nonzero, take_along_axis
from tape.ops.interop.numpy.elementwise import cast
from tape.ops.interop.numpy.selecting import take
from tape.ops.interop.numpy.shapes import resize
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.interop.protocols import IMPLEMENTATIONS, with_numpy

_Writer = Callable[..., None]


def _writes(numpy_function: _Writer) -> Callable[[_Writer], _Writer]:
    """As `overrides`, but an ndarray as the target is left to NumPy."""

    def register(function: _Writer) -> _Writer:
        overrides(numpy_function)(function)
        adapter = IMPLEMENTATIONS[numpy_function]

        @functools.wraps(function)
        def write(*args: object, **kwargs: object) -> Any:
            target = args[0] if args else kwargs[function.__code__.co_varnames[0]]
            if isinstance(target, Tensor):
                return adapter(*args, **kwargs)
            name = f"np.{numpy_function.__name__}"
            return with_numpy(numpy_function, name, args, kwargs, writes=True)

        IMPLEMENTATIONS[numpy_function] = write
        return function

    return register


def _positions(a: Tensor) -> Tensor:
    return reshape(arange(a.size), a.shape)


def _put_flat(a: Tensor, places: Tensor, values: TensorLike) -> None:
    flat = a.flatten()
    flat[places] = values
    a[...] = reshape(flat, a.shape)


def _put_cycling(a: Tensor, places: Tensor, values: TensorLike) -> None:
    if (values := operand(values)).size:
        _put_flat(a, places, resize(values, places.shape))


@_writes(np.copyto)
def copyto(
    dst: Tensor, src: TensorLike, casting: Casting = "same_kind", where: TensorLike = True
) -> None:
    src = elementwise.where(where, src, dst)
    dst[...] = cast(src, dst.dtype, casting=casting)


@_writes(np.fill_diagonal)
def fill_diagonal(a: Tensor, val: TensorLike) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ShapeError(f"fill_diagonal finds no diagonal in an array of {a.shape}")
    _put_cycling(a, _positions(a)[(arange(min(a.shape)),) * a.ndim], val)


@_writes(np.put)
def put(a: Tensor, ind: TensorLike, v: TensorLike, mode: str = "raise") -> None:
    _put_cycling(a, take(_positions(a), ind, mode=mode), v)


@_writes(np.put_along_axis)
def put_along_axis(arr: Tensor, indices: TensorLike, values: TensorLike, axis: int | None) -> None:
    _put_flat(arr, take_along_axis(_positions(arr), indices, axis), values)


def _chosen(a: Tensor, mask: TensorLike) -> Tensor:
    if shapes_differ((mask := operand(mask)).shape, a.shape):
        raise ShapeError(f"a mask of shape {mask.shape} does not fit an array of {a.shape}")
    return astype(mask, bool)


@_writes(np.place)
def place(arr: Tensor, mask: TensorLike, vals: TensorLike) -> None:
    _put_cycling(arr, nonzero(reshape(_chosen(arr, mask), -1))[0], vals)


@_writes(np.putmask)
def putmask(a: Tensor, /, mask: TensorLike, values: TensorLike) -> None:
    a[...] = elementwise.where(_chosen(a, mask), resize(operand(values), a.shape), a)
