"""Other shapes and parts of an array, and its attributes and methods."""

from collections.abc import Callable

import numpy as np

from tape.adjoint import build
from tape.adjoint.frontend import arrays, indexing
from tape.adjoint.frontend.arrays import Array, Lazy, View, as_array
from tape.adjoint.frontend.library.registry import (
    FUNCTIONS,
    as_shape,
    as_view,
    astype,
    known,
    new_array,
    serves,
)
from tape.adjoint.frontend.scalars import Scalar, Unsupported, integer
from tape.adjoint.ir import ONE, ZERO, constant


@serves(np.expand_dims)
def expand_dims(a: object, axis: object) -> object:
    x = as_array(a)
    return indexing.get(x, (*[slice(None)] * ((known(axis) or 0) % (x.ndim + 1)), None))


@serves(np.reshape)
def _reshape(a: object, shape: object) -> View:
    x, sizes = as_array(a), [*map(integer, shape if isinstance(shape, tuple) else [shape])]
    if (unknown := constant(-1)) in sizes:
        rest = arrays.product([size for size in sizes if size is not unknown])
        sizes[sizes.index(unknown)] = (
            x.size if rest is ONE else build.pure("floor_divide", x.size, rest)
        )
    arrays.require_equal(x.size, arrays.product(new := as_shape(tuple(sizes))))
    source = x if isinstance(x, View) and x.is_contiguous else arrays.copy(x)
    return View(source.pointer, source.offset, new, arrays.dense_strides(new, x.dtype), x.dtype)


@serves(np.transpose)
def _transpose(a: object, axes: object = None) -> Array:
    x = as_array(a)
    order = (
        [(known(i) or 0) % x.ndim for i in axes]
        if isinstance(axes, tuple)
        else [*range(x.ndim)][::-1]
    )
    if sorted(order) != [*range(x.ndim)]:
        raise Unsupported("a transpose with these axes")
    shape = tuple([x.shape[axis] for axis in order])
    if isinstance(x, View):
        return View(x.pointer, x.offset, shape, tuple([x.strides[axis] for axis in order]), x.dtype)
    return Lazy(shape, lambda index: x.at([index[order.index(i)] for i in range(x.ndim)]), [x])


@serves(np.ravel)
def ravel(a: object) -> View:
    return _reshape(a, as_array(a).size)


def _part(is_imaginary: bool, x: object) -> object:
    if isinstance(x, View) and x.dtype.kind == "c":
        return View(
            x.pointer, build.add(x.offset, is_imaginary), x.shape, x.strides, x.pointer.dtype
        )
    if as_array(x).dtype.kind != "c":
        return arrays.elementwise(lambda each: constant(0, each.dtype), x) if is_imaginary else x
    return arrays.elementwise(lambda z: z.imag if is_imaginary else z.real, x)


@serves(np.real)
def real_part(val: object) -> object:
    return _part(False, val)


@serves(np.imag)
def imag_part(val: object) -> object:
    return _part(True, val)


serves(np.flip)(
    lambda m: indexing.get(as_array(m), (slice(None, None, constant(-1)),) * as_array(m).ndim)
)
serves(np.shape)(lambda a: as_array(a).shape)
serves(np.size)(lambda a: as_array(a).size)


def _flat(x: object) -> View:
    if not as_view(x).is_contiguous:
        raise Unsupported("`.flat` of a strided view")
    return ravel(x)


# The methods that NumPy has no function for.
_METHODS: dict[str, Callable[..., object]] = {
    "astype": astype,
    "fill": lambda x, value: arrays.assign(as_view(x), value),
    "flatten": lambda x: ravel(new_array(x)),
    "item": lambda x: indexing.get(ravel(x), ZERO),
    "reshape": lambda x, *shape: _reshape(x, shape[0] if len(shape) == 1 else shape),
    "transpose": lambda x, *axes: _transpose(x, axes[0] if len(axes) == 1 else axes or None),
}
FUNCTIONS.update({x: x for x in _METHODS.values()})

ATTRIBUTES: dict[str, Callable[[Array | Scalar], object]] = {
    "shape": lambda x: as_array(x).shape,
    "size": lambda x: as_array(x).size,
    "ndim": lambda x: constant(as_array(x).ndim),
    "dtype": lambda x: x.dtype,
    "T": _transpose,
    "flat": _flat,
    "real": real_part,
    "imag": imag_part,
}


def method(name: str) -> object:
    """The function that a method of arrays stands for."""
    if name not in _METHODS and not (hasattr(np, name) and hasattr(np.ndarray, name)):
        raise Unsupported(f"the method {name!r}")
    return _METHODS.get(name) or getattr(np.ndarray if name == "sort" else np, name)
