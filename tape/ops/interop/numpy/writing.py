"""NumPy's functions and attributes that write into an array, as item assignments."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import DTypeError, ShapeError
from tape.core.spec import Casting, shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.runtime.layout import Array
from tape.ops.basic import elementwise
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import arange
from tape.ops.basic.shapes import reshape
from tape.ops.indexing.selecting import as_indices, nonzero, take_along_axis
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


def set_real(z: Tensor, value: TensorLike) -> None:
    z[...].real[...] = value


def set_imag(z: Tensor, value: TensorLike) -> None:
    if z.dtype.kind != "c":
        raise DTypeError(f"a tensor of {z.dtype} has no imaginary part to set")
    z[...].imag[...] = value


class Flat:
    """`x.flat`: the elements of a tensor in C order, to iterate over, index and assign to."""

    def __init__(self, base: Tensor) -> None:
        self.base, self._places = base, iter(range(base.size))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> "Flat":
        return self

    def __next__(self) -> Tensor:
        return self[next(self._places)]

    def __getitem__(self, key: object) -> Tensor:
        return self._array()[self._index(key)]

    def __setitem__(self, key: object, values: TensorLike) -> None:
        index, values = self._index(key), operand(values)
        if values.size:  # as in NumPy, too few of them are repeated
            self._array()[index] = resize(values, np.shape(index[0]))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.copy(), dtype)

    def copy(self) -> Tensor:
        return self.base.flatten()

    def _array(self) -> Tensor:
        return self.base if self.base.ndim else self.base[None]

    def _index(self, key: Any) -> tuple[Any, ...]:
        """The index along each axis, at a cost that follows the size of the selection."""
        size, index = self.base.size, []
        if key is ... or isinstance(key, slice):
            key = arange(*(slice(None) if key is ... else key).indices(size))
        elif not isinstance(key, int):
            key = arange(size)[key] if operand(key).dtype == bool else as_indices(key)
        for length in self._array().shape[:0:-1]:
            key, place = divmod(key, max(length, 1))
            index.append(place)
        return key, *index[::-1]


def set_flat(x: Tensor, values: TensorLike) -> None:
    Flat(x)[:] = values
